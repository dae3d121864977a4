//! Links that need more time than a round has.

use serde_json::json;

use super::sites::{FILE, Process, Sites, update};
use super::wire::{SLOW_FILE, throttle};
use super::{RELAY, SUM, side_by_side};

const ROUND: f64 = 2.0;

/// Five parties, of which the last two are on slow links. Each of those takes so many rounds for all that it
/// sends, and for a result.
fn run(options: &str, dim: usize, [up, down]: [f64; 2], check: impl Fn(&Sites, Vec<Process>)) {
    let sites = Sites::new(&format!("{options} --timeout {ROUND}"), 5, dim);
    sites.edit(FILE, "join = 8", "join = 60");
    let layout = update(0.0, dim).layout();
    let traffic = sites.federation().plan(&layout).unwrap().cost().bytes.party_max as f64;
    // A member of a committee receives as much as it sends.
    let sent = if options.starts_with(SUM) { traffic } else { traffic / 2.0 };
    throttle(&sites, [sent / (up * ROUND), layout.bytes() as f64 / (down * ROUND)]);
    let slow = [3, 4].map(|party| sites.join_with(party, |args| args.replace(FILE, SLOW_FILE)));
    check(&sites, sites.join(0..3).into_iter().chain(slow).chain(sites.serve("")).collect());
}

#[test]
fn a_transfer_that_makes_headway_goes_on_within_a_limit() {
    let all_count = |sites: &Sites, all: Vec<Process>| {
        assert!(sites.expect(all, 2.0).iter().all(|report| report["counted"] == 5));
    };
    let upload = || run(SUM, 300_000, [3.0, 0.0], all_count);
    let download = || run(SUM, 1_000_000, [0.0, 7.0], all_count);
    let through_a_relay = || {
        run(&format!("{RELAY} --bits 2 --range 8"), 100_000, [10.0, 0.0], |_, all| {
            all.into_iter().for_each(|process| assert_eq!(process.succeeds()["counted"], 5));
        })
    };
    let beyond_the_limit = || {
        run(SUM, 500_000, [15.0, 0.0], |_, all| {
            for process in all {
                process.fails(3, &["only 3 of 5", "party-3", "party-4", "upload", "`bandwidth`", "`round`"]);
            }
        })
    };
    let one_is_left_out = || {
        run(&format!("{SUM} --faulty 0"), 500_000, [15.0, 0.0], |sites, mut all| {
            all.drain(3..5).for_each(|slow| _ = slow.fails(3, &["went on without", "`bandwidth`"]));
            for report in sites.expect(all, 1.0) {
                assert_eq!(report["included"], json!([0, 1, 2]));
                assert_eq!(report["left_out"][1]["reason"], "dropped");
            }
        })
    };
    let cases: [&(dyn Fn() + Sync); 5] =
        [&upload, &download, &through_a_relay, &beyond_the_limit, &one_is_left_out];
    side_by_side(cases, |case| case());
}
