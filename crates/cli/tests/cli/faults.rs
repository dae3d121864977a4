//! Parties that drop out or cheat.

use hushsum_sim::{CommitteeCheat, SumCheat};
use serde_json::json;
use strum::VariantArray;

use crate::lab::*;

#[test]
fn the_mean_is_that_of_the_parties_who_stayed() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[1.0, 2.0, 4.0, 1000.0, 8.0]));
    for threat in ["malicious", "honest-keys", "curious"] {
        let args = format!("simulate mean {files} --weights 1,2,5,9,2 --drop 3 --threat {threat} -o out.npy");
        assert_eq!(lab.report(&args)["included"], json!([0, 1, 2, 4]));
        assert_close(&lab.load("out.npy"), &[4.1]);
    }
}

#[test]
fn a_client_may_vanish_in_any_round() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[1.0, 2.0, 4.0, 8.0, 16.0]));
    let before_its_upload = ["silent", "drop-after-keys", "drop-after-shares", "drop-mid-upload"];
    let after_its_upload = ["drop-after-upload", "drop-before-unmask"];
    for (cheats, sum) in [(&before_its_upload[..], 29.0), (&after_its_upload, 31.0)] {
        for cheat in cheats {
            lab.run(&format!("simulate sum {files} --cheat {cheat} --cheaters 1 -o out.npy"));
            assert_eq!(values(&lab.load("out.npy")), [sum], "{cheat}");
        }
    }
}

#[test]
fn a_spoiled_sum_is_a_failure_and_not_a_result() {
    let lab = Lab::new();
    for cheat in ["bad-upload", "lying-server"] {
        let args = format!("simulate mean --parties 7 --dim 100 --cheat {cheat} --cheaters 1 -o out.npy");
        lab.fails(3, lab.command(&args), &["the aggregation failed"]);
    }
}

#[test]
fn too_many_dropouts_fail_cleanly() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[0.5; 5]));
    let drop_three = |rule| lab.command(&format!("simulate {rule} {files} --drop 0,1,2 --json -o out.npy"));
    lab.fails(3, drop_three("mean"), &["only 2"]);
    lab.fails(3, drop_three("median"), &["failed"]);

    lab.write("out.npy", "an earlier result");
    lab.fails(3, drop_three("mean"), &[]);
    assert_eq!(std::fs::read(lab.path("out.npy")).unwrap(), b"an earlier result");
}

#[test]
fn no_cheat_pushes_the_median_out_of_its_bracket() {
    let lab = Lab::new();
    let updates =
        [50.0, 1.0, 2.0, -50.0, 3.0, 4.0, 5.0, 6.0, 7.0].map(|value| vector(hushsum::DType::Int8, &[value]));
    let files = lab.save_all("npy", &updates);
    for cheat in CommitteeCheat::VARIANTS {
        let report =
            lab.report(&format!("simulate median {files} --cheat {cheat} --cheaters 0,3 -o out.npy"));
        let median = values(&lab.load("out.npy"))[0];
        assert!((3.0..=5.0).contains(&median), "{cheat}: {median}");
        assert_eq!(report["max_error"], 0.0, "{cheat}");
        let included = report["included"].as_array().unwrap();
        assert!([1, 2, 4, 5, 6, 7, 8].iter().all(|honest| included.contains(&json!(honest))), "{cheat}");
    }
}

#[test]
fn the_help_lists_every_cheat() {
    let help = Lab::new().run("simulate --help");
    let sums = SumCheat::VARIANTS.iter().map(ToString::to_string);
    for cheat in sums.chain(CommitteeCheat::VARIANTS.iter().map(ToString::to_string)) {
        assert!(help.contains(&format!("\n  {cheat} ")), "{cheat}");
    }
}

#[test]
fn faults_must_name_real_parties_and_cheats() {
    let lab = Lab::new();
    for rule in ["mean", "median"] {
        let refuses =
            |faults, words| lab.refuses(&format!("simulate {rule} --parties 5 --dim 1 {faults}"), words);
        refuses("--drop 5", &["--drop", "from 0 to 4"]);
        refuses("--cheaters 1", &["needs --cheat"]);
        refuses("--cheat bribery --cheaters 1", &["bribery", "mixed"]);
    }
}
