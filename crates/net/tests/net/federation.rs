//! The federation file.

use hushsum::{DType, Layout, OnExit, Options, Plan, Rule, TensorSpec};
use hushsum_net::federation::Section;
use hushsum_net::{Draft, Federation, Shape};

fn text(rule: &str, more: &str) -> String {
    let member = |n: u8| {
        format!(
            "[[member]]\nname = \"site {n}\"\nkey = \"ed25519:{}\"\naddress = \"h:{}\"\n",
            format!("a{n}").repeat(32),
            n + 1
        )
    };
    format!("version = 1\nrule = \"{rule}\"\n{more}\n{}", (0..5).map(member).collect::<String>())
}

fn server() -> String {
    format!("[server]\nkey = \"ed25519:{}\"\naddress = \"[::1]:9\"", "f".repeat(64))
}

fn parse(text: &str) -> Federation {
    Federation::parse(text).unwrap()
}

#[test]
fn the_fingerprint_ignores_spelling_defaults_and_addresses() {
    let plain = text("median", "");
    let same = [
        format!("\u{feff}# ours\n{plain}").replace('\n', "\r\n"),
        plain.replace("a0", "A0").replace("\"site 1\"", "' site 1 '"),
        plain.replace("\"h:1\"", "\"elsewhere:7\"\nlisten = \"0.0.0.0:7\"\nmetrics = \"localhost:8\""),
        text(
            "median",
            "[options]\nfaulty = 1\non-exit = \"continue\"\nclip = false\n[timeouts]\njoin = 120.0\nbandwidth = 20",
        ),
    ];
    let [composed, decomposed] =
        ["\u{e9}", "e\u{301}"].map(|name| parse(&plain.replace("site 1", name)).fingerprint());
    assert_eq!(composed, decomposed);
    same.iter().for_each(|same| assert_eq!(parse(same).fingerprint(), parse(&plain).fingerprint(), "{same}"));
}

#[test]
fn the_fingerprint_names_the_section_that_differs() {
    let plain = text("median", "");
    for (other, section) in [
        (plain.replacen("a3", "b3", 1), Section::Members),
        (plain.replace("site 3", "site 9"), Section::Members),
        (text("median", &server()), Section::Members),
        (text("sign", ""), Section::Rule),
        (text("median", "[options]\nbits = 10"), Section::Rule),
        (text("median", "[timeouts]\nround = 30"), Section::Timeouts),
        (text("median", "[timeouts]\njoin = 121"), Section::Timeouts),
    ] {
        let [ours, theirs] = [&plain, &other].map(|text| parse(text).fingerprint());
        assert_eq!(ours.difference(&theirs), Some(section), "{other}");
        assert_ne!(ours.to_string(), theirs.to_string());
    }
}

#[test]
fn an_exit_fails_by_default_only_through_a_relay() {
    let exit = |federation: Federation| (federation.shape(), federation.options().on_exit);
    assert_eq!(exit(parse(&text("median", ""))), (Shape::PeerToPeer, Some(OnExit::Continue)));
    assert_eq!(exit(parse(&text("median", "")).through_relay()), (Shape::Relay, Some(OnExit::Fail)));
    assert_eq!(exit(parse(&text("median", &server()))), (Shape::Relay, Some(OnExit::Fail)));
    let chosen = text("median", &format!("[options]\non-exit = \"continue\"\n{}", server()));
    assert_eq!(exit(parse(&chosen)), (Shape::Relay, Some(OnExit::Continue)));
}

#[test]
fn timeouts_grow_with_the_model_unless_they_are_fixed() {
    let round = |more: &str, values| {
        let (session, _) =
            parse(&text("mean", more)).session("id", Layout::flat(DType::Float32, values), None).unwrap();
        session.timeouts.round.as_secs()
    };
    assert_eq!(round("", 1000), 30);
    // 1.6 GB at 20 Mbit/s.
    assert_eq!(round("", 100_000_000), 30 + 640);
    assert_eq!(round("[timeouts]\nbandwidth = 1000", 100_000_000), 30 + 12);
    assert_eq!(round("[timeouts]\nround = 5", 100_000_000), 5);
}

#[test]
fn a_short_step_gives_the_long_ones_no_less_time() {
    let round = |dtypes: &[(DType, usize)]| {
        let tensor = |(at, &(dtype, values)): (usize, &(DType, usize))| {
            TensorSpec::new(at.to_string(), dtype, vec![values])
        };
        let layout = Layout::new(dtypes.iter().enumerate().map(tensor)).unwrap();
        let federation = parse(&text("median", "[options]\nbits = 8\n[timeouts]\nbandwidth = 1"));
        federation.timeouts(&federation.plan(&layout).unwrap()).round.as_secs()
    };
    let floats = (DType::Float32, 1_000_000);
    // The counter adds 56 steps of one value each.
    assert!(round(&[floats]) > 60 && round(&[floats, (DType::Int64, 1)]) >= round(&[floats]));
}

#[test]
fn a_cohort_is_taken_to_hold_every_faulty_member() {
    let layout = Layout::flat(DType::Float32, 1);
    let cohort = |rule, more, members: &[usize]| parse(&text(rule, more)).cohort(members, &layout);
    let (roster, Plan::Sum(plan)) = cohort("mean", "", &[0, 2, 4]).unwrap() else { panic!("not a sum") };
    assert_eq!((plan.colluders(), plan.minimum_cohort()), (1, 3));
    assert_eq!(roster.keys()[1], parse(&text("mean", "")).members()[2].key);
    for (rule, more, members, words) in [
        ("mean", "", &[0, 1][..], "at least 3"),
        ("mean", "[options]\ndropouts = 0", &[0, 1, 2, 3], "at least 5"),
        ("median", "", &[0, 1, 2], "at least 4"),
        ("median", "", &[0, 1, 1, 2, 3], "rising order"),
        ("median", "", &[1, 2, 3, 4, 5], "from 0 to 4"),
    ] {
        let message = cohort(rule, more, members).unwrap_err().to_string();
        assert!(message.contains(words), "no {words:?} in {message:?}");
    }
}

#[test]
fn a_beacon_round_must_be_published_and_genuine() {
    let named = "[options]\nseed = \"beacon\"\n[beacon]\nchain = \"quicknet\"\nround = 123";
    let pending = parse(&text("median", named)).session("id", Layout::flat(DType::Float32, 1), None);
    assert!(pending.unwrap_err().to_string().contains("/public/123"));
    let forged = format!("{named}\npublished = '{{\"round\": 123, \"signature\": \"{}\"}}'", "ab".repeat(48));
    assert!(Federation::parse(&text("median", &forged)).unwrap_err().to_string().contains("[beacon]"));
}

#[test]
fn a_bad_file_gets_an_error_that_names_the_cause() {
    let plain = text("median", "");
    for (bad, words) in [
        (plain.replace("version = 1", "version = 2\nnew = 1"), "format version 2"),
        (plain.replace("version = 1", ""), "version"),
        (text("krum", ""), "line 2"),
        (plain.replace("rule =", "rule\u{a0}="), "no-break spaces"),
        (plain.replace("\"median\"", "“median”"), "curly quotes"),
        (text("median", "[options]\nfaulti = 1"), "line 4: unknown field `faulti`"),
        (text("median", "[options]\nfaulty = 2"), "faulty"),
        (text("median", "[options]\nseed = \"beacon\""), "[beacon]"),
        (text("median", "[timeouts]\nround = \"30s\""), "line 4: a timeout is a number of seconds"),
        (text("median", "[timeouts]\njoin = -1"), "line 4: a timeout"),
        (plain.replacen("a1a1", "a1", 1), "line 10: a key is"),
        (plain.replace("a1", "a0"), "party 0 (site 0) and party 1 (site 1) have the same key"),
        (plain.replace("site 1", "Site 0"), "the same name"),
        (plain.replace("name = \"site 1\"\n", ""), "party 1 has no name"),
        (plain.replace("site 1", "\\u001b[2J"), "control characters"),
        (plain.replace("h:2", "h:1"), "the same address"),
        (plain.replace("h:2", "https://h"), "a host and a port"),
    ] {
        let message = Federation::parse(&bad).unwrap_err().to_string();
        assert!(message.contains(words), "no {words:?} in {message:?}");
    }
}

#[test]
fn bad_entries_and_options_are_named_before_a_file_is_written() {
    let folder = tempfile::TempDir::new().unwrap();
    let (path, entries) =
        (folder.path().join("sites.pub"), text("mean", &server()).replace("version = 1\nrule", "#"));
    let assemble = |entries: &str, options| {
        std::fs::write(&path, entries).unwrap();
        Draft { options, ..Draft::new(Rule::Mean) }.assemble(folder.path(), &[&path]).unwrap_err().to_string()
    };
    let nameless = assemble(&entries.replace("name = \"site 1\"", ""), Options::default());
    assert!(nameless.ends_with("sites.pub: party 1 has no name"), "{nameless}");
    let absurd = assemble(&entries, Options { faulty: Some(usize::MAX), ..Options::default() });
    assert!(absurd.contains("faulty"), "{absurd}");
}
