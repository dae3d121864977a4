//! Connections that break, and processes that die, freeze or are interrupted.

use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;
use serde_json::json;

use super::sites::{Sites, left_out, until};
use super::wire::Wire;
use super::{PEERS, RELAY, SUM, side_by_side};
use crate::lab::values;

/// With this many values, a search over them is well under way after `MIDWAY` bytes.
const DIM: usize = 2000;
const MIDWAY: u64 = 1_000_000;

#[test]
fn broken_connections_lose_nothing() {
    side_by_side([(SUM, 100_000), (PEERS, 10_000), (RELAY, 3000)], |(shape, dim)| {
        let sites = Sites::new(shape, 5, dim);
        let wire = Wire::breaking(&sites, 100_000);
        let reports = sites.expect(sites.join(0..5).into_iter().chain(sites.serve("")), 2.0);
        assert!(reports.iter().all(|report| report["counted"] == 5));
        assert!(wire.connections.load(Relaxed) > 20, "{shape}");
    });
}

#[test]
fn a_sum_survives_a_client_that_dies_or_freezes_at_any_moment() {
    // Uploads are 4 MB in all, and the results 2 MB.
    let moments = [5_000, 22_000, 1_000_000, 3_900_000, 4_500_000].map(|at| (at, Signal::KILL));
    side_by_side(moments.into_iter().chain([(1_000_000, Signal::STOP)]), |(at, signal)| {
        let sites = Sites::hasty(SUM, 100_000);
        let wire = Wire::holding(&sites, at);
        let (mut parties, server) = (sites.join(0..5), sites.serve("").unwrap());
        let victim = parties.pop().unwrap();
        wire.meanwhile(|| victim.signal(signal));
        let report = server.succeeds();
        let mean = if report["counted"] == 5 { 2.0 } else { 1.5 };
        assert!(at > 22_000 || left_out(&report, 4)["reason"].is_string());
        assert!(sites.expect(parties, mean).iter().all(|own| own["included"] == report["included"]));
    });
}

#[test]
fn a_search_goes_on_without_a_party_that_dies_or_freezes() {
    let continuing = format!("{RELAY} --on-exit continue");
    let cases =
        [(PEERS, Signal::KILL), (PEERS, Signal::STOP), (PEERS, Signal::INT), (&continuing, Signal::KILL)];
    side_by_side(cases, |(shape, signal)| {
        let sites = Sites::hasty(shape, DIM);
        let wire = Wire::holding(&sites, MIDWAY);
        let (mut parties, relay) = (sites.join(0..5), sites.serve(""));
        let victim = parties.pop().unwrap();
        wire.meanwhile(|| victim.signal(signal));
        // A wait in each of the remaining steps would outlast the test's patience.
        for process in parties.into_iter().chain(relay) {
            let report = process.succeeds();
            let reason = left_out(&report, 4)["reason"].as_str().unwrap();
            assert!(["disconnected", "silent", "left"].contains(&reason), "{report}");
        }
        let result = sites.lab.load("o0.npz");
        assert!((1..4).all(|party| sites.lab.load(&format!("o{party}.npz")) == result));
        assert!((1.0..=2.0).contains(&values(&result)[0]));
        if signal != Signal::KILL {
            victim.signal(Signal::CONT);
            victim.fails(3, &[if signal == Signal::INT { "interrupted" } else { "failed" }]);
        }
    });
}

#[test]
fn losing_the_server_or_too_much_else_is_a_clear_failure() {
    let through_a_relay_an_exit_fails_the_search = || {
        let sites = Sites::hasty(RELAY, DIM);
        let wire = Wire::holding(&sites, MIDWAY);
        let (mut parties, relay) = (sites.join(0..5), sites.serve("").unwrap());
        wire.meanwhile(|| drop(parties.pop()));
        for party in parties {
            assert_eq!(party.fails(3, &["[4] left in mid-search"])["left_out"][0]["name"], "party-4");
        }
        relay.fails(3, &["none of the parties"]);
    };
    let the_server_dies = |shape| {
        let sites = Sites::hasty(shape, 100_000);
        let wire = Wire::holding(&sites, MIDWAY);
        let (parties, server) = (sites.join(0..5), sites.serve(""));
        wire.meanwhile(|| drop(server));
        parties.into_iter().for_each(|party| _ = party.fails(3, &["the server is gone"]));
    };
    let too_many_clients_die = || {
        let sites = Sites::hasty(SUM, 1_000_000);
        let wire = Wire::holding(&sites, MIDWAY);
        let (mut parties, server) = (sites.join(0..5), sites.serve(""));
        wire.meanwhile(|| parties.truncate(3));
        parties.into_iter().chain(server).for_each(|process| _ = process.fails(3, &["only 3 of 5"]));
    };
    let cases: [&(dyn Fn() + Sync); 4] = [
        &through_a_relay_an_exit_fails_the_search,
        &|| the_server_dies(SUM),
        &|| the_server_dies(RELAY),
        &too_many_clients_die,
    ];
    side_by_side(cases, |case| case());
}

#[test]
fn too_few_parties_fail_and_use_up_nothing() {
    side_by_side([SUM, PEERS], |shape| {
        let sites = Sites::hasty(shape, 10);
        for process in sites.join(0..3).into_iter().chain(sites.serve("")) {
            assert_eq!(process.fails(3, &["only 3 of 5", "party-4"])["included"], json!([]));
        }
        sites.expect(sites.join(0..5).into_iter().chain(sites.serve("")), 2.0);
    });
}

#[test]
fn a_restarted_process_does_not_rejoin_even_without_its_ledger() {
    let sites = Sites::hasty(PEERS, DIM);
    let wire = Wire::holding(&sites, MIDWAY);
    let mut parties = sites.join(0..5);
    wire.meanwhile(|| drop(parties.pop()));
    sites.join_with(4, |args| args).fails(2, &["already taken part"]);
    sites.join_with(4, |args| args + " --ledger elsewhere").fails(3, &["failed"]);
    parties.into_iter().for_each(|party| assert_eq!(left_out(&party.succeeds(), 4)["reason"], "restarted"));
}

#[test]
fn ctrl_c_ends_a_wait() {
    let sites = Sites::new(SUM, 5, 10);
    for process in [sites.join_with(0, |args| args + " --log info"), sites.serve("--log info").unwrap()] {
        until(|| process.said("stderr").contains("waiting").then_some(()));
        process.signal(Signal::INT);
        process.fails(3, &["interrupted"]);
    }
}

#[test]
fn a_server_saves_the_sum_while_members_download_and_keeps_it_on_ctrl_c() {
    side_by_side([false, true], |interrupt| {
        let sites = Sites::new(SUM, 2, 100_000);
        // Uploads are 3.2 MB in all, and each result 0.4 MB.
        let wire = Wire::holding(&sites, 3_300_000);
        let (parties, server) = (sites.join(0..2), sites.serve("").unwrap());
        let saved = || until(|| sites.lab.path("server.npz").exists().then_some(()));
        if interrupt {
            wire.meanwhile(|| {
                server.signal(Signal::INT);
                sites.expect([server], 0.5);
            });
        } else {
            wire.meanwhile(saved);
            sites.expect(parties.into_iter().chain([server]), 0.5);
        }
    });
}

#[test]
fn a_party_that_is_slow_but_in_time_is_included() {
    side_by_side([(SUM, 100_000), (PEERS, DIM), (RELAY, DIM)], |(shape, dim)| {
        let sites = Sites::hasty(shape, dim);
        let wire = Wire::holding(&sites, MIDWAY);
        let (parties, server) = (sites.join(0..5), sites.serve(""));
        wire.meanwhile(|| parties[4].signal(Signal::STOP));
        // On committees this is long enough for its connections to be given up.
        std::thread::sleep(std::time::Duration::from_secs(2));
        parties[4].signal(Signal::CONT);
        assert!(
            sites.expect(parties.into_iter().chain(server), 2.0).iter().all(|report| report["counted"] == 5)
        );
    });
}
