//! What `simulate` and `plan` print.

use serde_json::json;

use crate::lab::*;

#[test]
fn the_json_report_has_its_keys() {
    for rule in RULES {
        let report = Lab::new().report(&format!("simulate {rule} --parties 5 --dim 1000"));
        assert_eq!(report["rule"], rule.split(' ').next().unwrap());
        assert_eq!([&report["parties"], &report["dim"]], [5, 1000]);
        assert_eq!(report["included"], json!([0, 1, 2, 3, 4]));
        assert!(report["plan"].is_object() && report["max_error"].as_f64().unwrap() < 1e-6);
        for key in [
            "/rounds",
            "/bytes/party_max",
            "/bytes/total",
            "/cpu_s/party_mean",
            "/cpu_s/party_max",
            "/cpu_s/total",
        ] {
            assert!(report.pointer(key).unwrap().as_f64().unwrap() > 0.0, "{rule}: {key}");
        }
        assert_eq!(report["cpu_s"]["server"].as_f64().unwrap() > 0.0, ["sum", "mean"].contains(&rule));
    }
}

#[test]
fn the_plan_predicts_the_run() {
    let lab = Lab::new();
    for rule in
        RULES.into_iter().chain(["mean --bits 16 --range 1 --threat curious", "median --bits 6 --range 1"])
    {
        let [plan, run] =
            ["plan", "simulate"].map(|verb| lab.report(&format!("{verb} {rule} --parties 7 --dim 2e4")));
        for key in ["rule", "parties", "dim", "plan", "rounds"] {
            assert_eq!(plan[key], run[key], "{rule}: {key}");
        }
        for key in ["party_max", "total"] {
            let ratio = plan["bytes"][key].as_f64().unwrap() / run["bytes"][key].as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 0.02, "{rule}: {key} is off by a factor of {ratio}");
        }
    }
}

#[test]
fn the_time_on_a_link_follows_its_bandwidth_and_latency() {
    // Each link carries a million bytes a second, and the result takes four million.
    for (settings, busiest, download_s) in [
        ("mean", "/bytes/server", 40.1),
        ("mean --server-bandwidth 1Gbit", "/bytes/party_max", 4.1),
        ("median", "/bytes/party_max", 0.0),
    ] {
        let plan = Lab::new()
            .report(&format!("plan {settings} --parties 10 --dim 1e6 --bandwidth 8Mbit --latency 100ms"));
        let number = |key| plan.pointer(key).unwrap().as_f64().unwrap();
        let expected = number(busiest) / 1e6 + number("/hops") * 0.1 + download_s;
        assert!((number("/link/time_s") - expected).abs() < 1e-6, "{settings}");
    }
    let large = Lab::new().report("plan mean --parties 7 --dim 1e9");
    assert!(large["link"]["time_s"].as_f64().unwrap() > 75.0 * 60.0);
    Lab::new().refuses("plan median --parties 7 --dim 1 --server-bandwidth 1Gbit", &["--server-bandwidth"]);
}

#[test]
fn a_plan_says_what_a_base_saves() {
    let lab = Lab::new();
    let busiest = |report: &serde_json::Value, key: &str| report[key]["party_max"].as_f64().unwrap();
    let plain = lab.report("plan mean --parties 3 --dim 1e5");
    assert!(lab.run("plan mean --parties 3 --dim 1e5").contains("With --base"));
    // A base of zeros says nothing about the size of the values.
    for (value, promised) in [(0.5, "with_base"), (0.0, "bytes")] {
        lab.save("base.npy", &vector(hushsum::DType::Float32, &vec![value; 100_000]));
        let plan = lab.report("plan mean --parties 3 --base base.npy");
        let run = lab.report("simulate mean base.npy base.npy base.npy --base base.npy -o out.npy");
        for predicted in [busiest(&plan, "bytes"), busiest(&plain, promised)] {
            assert!((predicted / busiest(&run, "bytes") - 1.0).abs() < 0.02, "{value}");
        }
        assert!(plan["with_base"].is_null());
    }
    assert!(busiest(&plain, "with_base") < 0.51 * busiest(&plain, "bytes"));
    for rule in ["mean", "median"] {
        lab.refuses(
            &format!("plan {rule} --parties 4 --dim 7 --base base.npy"),
            &["the base model", "shape"],
        );
    }
}

#[test]
fn a_plan_can_take_a_real_layout() {
    let lab = Lab::new();
    lab.save("half.npz", &vector(hushsum::DType::Float16, &[0.0; 5000]));
    let [half, single] =
        ["--like half.npz", "--dim 5000"].map(|size| lab.report(&format!("plan median --parties 5 {size}")));
    assert_eq!([&half["dim"], &half["update_bytes"]], [5000, 10_000]);
    assert!(half["rounds"].as_u64() < single["rounds"].as_u64());
}

#[test]
fn the_plan_in_words_has_every_guarantee() {
    let lab = Lab::new();
    for rule in RULES {
        let args = format!("plan {rule} --parties 20 --dim 1000");
        let words = lab.run(&args).split_whitespace().collect::<Vec<_>>().join(" ");
        let report = lab.report(&args);
        let guarantees = report["guarantees"].as_array().unwrap();
        assert!(
            !guarantees.is_empty() && guarantees.iter().all(|said| words.contains(said.as_str().unwrap()))
        );
        assert!(
            words.contains(&format!("Rounds {}", report["rounds"])) && words.contains("100 Mbit/s"),
            "{words}"
        );
    }
}

#[test]
fn the_summary_says_who_was_left_out() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[0.5; 5]));
    for rule in ["mean", "median"] {
        let summary = lab.run(&format!("simulate {rule} {files} --drop 3 -o out.npy"));
        for words in [
            "4 of 5 parties",
            "party 3 (p3.npy, dropped out)",
            "Error",
            "Rounds",
            "Traffic",
            "CPU",
            "out.npy",
        ] {
            assert!(summary.contains(words), "no {words:?} in {summary}");
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let lab = Lab::new();
    for args in [
        "--help",
        "demo",
        "plan mean --parties 3 --dim 1 --json",
        "simulate mean --parties 3 --dim 1 -o out.npy",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = lab.command(args).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args}");
    }
    assert_eq!(lab.listing(), ["out.npy"]);
}

#[test]
fn the_bgw_engine_has_its_own_plan_and_limits() {
    let lab = Lab::new();
    let job = "median --parties 9 --dim 20 --bits 4 --range 1";
    let [plan, run] = ["plan", "simulate"].map(|verb| lab.report(&format!("{verb} {job} --engine bgw")));
    for key in ["plan", "rounds", "bytes"] {
        assert_eq!(plan[key], run[key], "{key}");
    }
    assert_ne!(plan["guarantees"], lab.report(&format!("plan {job}"))["guarantees"]);
    lab.refuses("simulate median --parties 100 --dim 1e6 --engine bgw", &["--engine bgw", "finish"]);
}

#[test]
fn a_verified_beacon_round_seats_the_parties() {
    let lab = Lab::new();
    let signature =
        "b75c69d0b72a5d906e854e808ba7e2accb1542ac355ae486d591aa9d43765482e26cd02df835d3546d23c4b13e0dfc92";
    for (name, round) in [("true.json", 123), ("false.json", 124)] {
        lab.write(name, json!({"round": round, "signature": signature}).to_string());
    }
    let job = "simulate sign --parties 20 --dim 3 --faulty 1 --committees 2 --beacon";
    assert_eq!(lab.report(&format!("{job} true.json"))["plan"]["seed"], "beacon");
    lab.refuses(&format!("{job} false.json"), &["false.json", "signature"]);
}
