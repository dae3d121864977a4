//! Runs without faults.

use std::sync::atomic::Ordering::Relaxed;

use hushsum::{DType, Update};
use hushsum_net::{Contribution, Party};
use serde_json::json;

use super::sites::{FILE, Sites, until, update};
use super::wire::Wire;
use super::{PEERS, RELAY, SUM, side_by_side};
use crate::lab::{RULES, tensor};

#[test]
fn every_site_gets_the_result_in_every_shape_whoever_starts_first() {
    for shape in [SUM, PEERS, RELAY] {
        let sites = Sites::new(shape, 5, 1000);
        let early = sites.join_with(3, |args| args + " --log info");
        until(|| early.said("stderr").contains("waiting").then_some(()));
        let all = sites.join([4, 0, 2, 1]).into_iter().chain([early]).chain(sites.serve(""));
        for report in sites.expect(all, 2.0) {
            assert_eq!((&report["included"], &report["left_out"]), (&json!([0, 1, 2, 3, 4]), &json!([])));
            assert_eq!(report["federation"], sites.federation().fingerprint().to_string());
        }
    }
}

#[test]
fn every_rule_gives_what_the_simulator_gives() {
    let model = |shift: f64| {
        let tensors = [
            ("a.empty", tensor(DType::Float32, &[0, 3], &[])),
            ("count", tensor(DType::Int8, &[], &[(shift * 4.0).floor()])),
            ("half", tensor(DType::Float16, &[2, 2], &[shift, -shift, 0.25, 0.0])),
            ("z.empty", tensor(DType::Int64, &[0], &[])),
        ];
        Update::new(tensors).unwrap()
    };
    for rule in RULES {
        let sites = Sites::new(&format!("--rule {rule}"), 4, 1);
        let files = sites.lab.save_all("npz", &[-0.125, 0.0, 0.125, 0.375].map(model));
        sites.lab.save("base.npz", &model(0.0));
        sites.lab.run(&format!("simulate {rule} {files} --base base.npz --id one -o simulated.npz"));
        let parties: Vec<_> =
            (0..4).map(|party| sites.join_with(party, |args| args + " --base base.npz")).collect();
        parties.into_iter().chain(sites.serve("--base base.npz")).for_each(|process| _ = process.succeeds());
        assert_eq!(sites.lab.load("o2.npz"), sites.lab.load("simulated.npz"), "{rule}");
    }
}

#[test]
fn weights_count_and_only_the_server_learns_their_total() {
    let sites = Sites::new(SUM, 3, 10);
    let join = |(party, weight)| sites.join_with(party, |args| format!("{args} --weight {weight}"));
    let parties = [(0, 1), (1, 2), (2, 5)].map(join);
    let reports = sites.expect(sites.serve("").into_iter().chain(parties), 1.5);
    assert_eq!((&reports[0]["weight"], reports[1].get("weight")), (&json!(8), None));
}

#[test]
fn a_tree_connects_only_neighbours() {
    let sites = Sites::new("--rule median --faulty 1 --committees 4 --bits 12", 16, 1);
    // Both middle values are 8.
    sites.lab.save("p7.npz", &update(8.0, 1));
    let wire = Wire::breaking(&sites, u64::MAX);
    assert_eq!(sites.expect(sites.join(0..16), 8.0)[0]["counted"], 16);
    // Four committees of four, and a root that talks to everyone.
    assert!(wire.connections.load(Relaxed) < 16 * 15 / 2);
}

#[test]
fn uploads_beyond_the_servers_budget_pass_through_its_spool() {
    // One upload alone exceeds 64 MiB.
    let (sites, dim) = (Sites::new(SUM, 2, 1), 9_000_000);
    (0..2).for_each(|party| sites.lab.save(&format!("p{party}.npz"), &update(2.0 * party as f64, dim)));
    sites.join(0..2).into_iter().chain(sites.serve("")).for_each(|process| _ = process.succeeds());
    assert!(sites.lab.load("o1.npz") == update(1.0, dim));
}

#[test]
fn a_training_loop_keeps_its_connections() {
    let sites = Sites::new(PEERS, 5, 1);
    let wire = Wire::breaking(&sites, u64::MAX);
    let open =
        |me| Party::open(&sites.lab.path(FILE), &sites.lab.path(&format!("f/party-{me}.key"))).unwrap();
    side_by_side([0, 1, 2, 3, 4].map(open), |mut party| {
        for round in [0.0, 10.0, 20.0] {
            let contribution = Contribution::new(round.to_string(), update(round + party.number() as f64, 1));
            assert_eq!(party.aggregate(contribution, &mut |_| true).unwrap().value, update(round + 2.0, 1));
        }
    });
    assert_eq!(wire.connections.load(Relaxed), 5 * 4 / 2);
}
