//! One site has the wrong file, model, key or id.

use hushsum::DType;

use super::sites::{FILE, Sites, left_out, until, update};
use super::{PEERS, RELAY, SUM, side_by_side};
use crate::lab::vector;

#[derive(Debug, Clone, Copy)]
enum Mistake {
    Shape,
    Base,
    Federation,
    Nan,
}

#[test]
fn the_odd_one_is_told_and_the_others_finish_without_it() {
    let mistakes = [Mistake::Shape, Mistake::Base, Mistake::Federation, Mistake::Nan];
    let cases = [SUM, PEERS, RELAY].into_iter().flat_map(|shape| mistakes.map(|mistake| (shape, mistake)));
    side_by_side(cases, |(shape, mistake)| {
        let sites = Sites::hasty(shape, 3);
        sites.edit("other.toml", "# faulty = 1", "bits = 16\nrange = 8.0 #");
        let (words, reason): (&[&str], _) = match mistake {
            Mistake::Shape => {
                sites.lab.save("p0.npz", &update(0.0, 4));
                (&["party 0 (party-0)", "\"w\" has shape [4], not [3]"], "layout-differs")
            }
            Mistake::Base => (&["party 0 (party-0)", "base models"], "base-differs"),
            Mistake::Federation => {
                (&["federation files differ in their rule or options"], "federation-differs")
            }
            Mistake::Nan => {
                sites.lab.save("p0.npz", &vector(DType::Float32, &[1.0, f64::NAN, 1.0]));
                (&["party 0 (party-0)", "\"w\" holds NaN"], "absent")
            }
        };
        // Four voters have two middle values, which are equal this way.
        if shape != SUM {
            sites.lab.save("p3.npz", &update(2.0, 3));
        }
        // It comes first, and yet does not get its way.
        let server = sites.serve("");
        let odd = sites.join_with(0, |args| match mistake {
            Mistake::Base => args + " --base p1.npz",
            Mistake::Federation => args.replace(FILE, "other.toml"),
            _ => args,
        });
        let others = sites.join(1..5);
        odd.fails(2, words);
        let reports = sites.expect(others.into_iter().chain(server), if shape == SUM { 2.5 } else { 2.0 });
        let reasons: Vec<_> = reports.iter().map(|report| &left_out(report, 0)["reason"]).collect();
        // A peer that starts late may never meet the odd one.
        let told = |found: &str| found == reason || reason == "absent" && found == "unreachable";
        let count = reasons.iter().filter(|found| told(found.as_str().unwrap())).count();
        assert!(count >= if shape == PEERS { 2 } else { 5 }, "{shape} {mistake:?}: {reasons:?}");
    });
}

#[test]
fn a_site_that_mends_its_mistake_in_time_is_included() {
    let sites = Sites::new(SUM, 5, 3);
    sites.lab.save("wrong.npz", &update(0.0, 4));
    let (others, server) = (sites.join(1..5), sites.serve(""));
    sites.join_with(0, |args| args.replace("p0.npz", "wrong.npz")).fails(2, &["has shape [4]"]);
    sites.expect(sites.join([0]).into_iter().chain(others).chain(server), 2.0);
}

#[test]
fn a_server_without_the_base_says_so() {
    let sites = Sites::new(SUM, 2, 3);
    let parties = [0, 1].map(|party| sites.join_with(party, |args| args + " --base p0.npz"));
    sites.serve("").unwrap().fails(2, &["the server", "--base"]);
    parties.into_iter().for_each(|party| _ = party.fails(3, &["the server gave up", "--base"]));
}

#[test]
fn ids_and_updates_are_used_once() {
    for shape in [SUM, PEERS] {
        let sites = Sites::new(shape, 5, 3);
        sites.expect(sites.join(0..5).into_iter().chain(sites.serve("")), 2.0);
        let again = |more: &str| sites.join_args(0).replace("o0.npz", "again.npz").replace("--id one", more);
        sites.lab.refuses(&again("--id one --allow-repeat"), &["already taken part", "\"one\""]);
        sites.lab.refuses(&again("--id two"), &["already entered", "--allow-repeat"]);

        let two = |args: String| args.replace("--id one", "--id two");
        let parties: Vec<_> =
            (0..5).map(|party| sites.join_with(party, |args| two(args) + " --allow-repeat")).collect();
        let server =
            (shape == SUM).then(|| sites.spawn("server", sites.lab.command(&two(sites.serve_args()))));
        sites.expect(parties.into_iter().chain(server), 2.0);
    }
}

#[test]
fn of_two_processes_with_one_key_only_one_takes_part() {
    let sites = Sites::new(SUM, 3, 3);
    let twin = |name| sites.spawn(name, sites.lab.command(&(sites.join_args(0) + " --log info")));
    let mut twins = [twin("a"), twin("b")];
    until(|| twins.iter().all(|twin| twin.said("stderr").contains("waiting")).then_some(()));
    sites.expect(sites.join(1..3).into_iter().chain(sites.serve("")), 1.0);
    let winner = until(|| {
        twins
            .iter_mut()
            .position(|twin| twin.child.try_wait().unwrap().is_some_and(|status| status.success()))
    });
    assert!(!twins[1 - winner].said("stderr").contains(": started"));
}

#[test]
fn both_ends_check_the_others_key() {
    let (sites, strangers) = (Sites::new(SUM, 2, 3), Sites::new(SUM, 2, 3));
    let (ours, theirs) = (sites.federation(), strangers.federation());
    let spell = |site: &hushsum_net::Site| hushsum_net::key::format_public(&site.key);
    let _server = sites.serve("");

    sites.edit("own.toml", &spell(&ours.members()[0]), &spell(&theirs.members()[0]));
    let key = strangers.lab.path("f/party-0.key");
    let intruder = sites
        .join_with(0, |args| args.replace(FILE, "own.toml").replace("f/party-0.key", key.to_str().unwrap()));
    intruder.fails(2, &["does not accept the key", "federation files differ"]);

    sites.edit("own.toml", &spell(ours.server().unwrap()), &spell(theirs.server().unwrap()));
    let wary = sites.join_with(1, |args| args.replace(FILE, "own.toml"));
    until(|| wary.said("stderr").contains("has another key").then_some(()));
}

#[test]
fn an_odd_one_that_cannot_be_spared_is_named_to_everyone() {
    let sites = Sites::new(SUM, 4, 3);
    sites.edit(FILE, "# dropouts = 1", "dropouts = 0");
    sites.lab.save("p0.npz", &update(0.0, 4));
    for (at, process) in sites.join(0..4).into_iter().chain(sites.serve("")).enumerate() {
        process.fails(if at == 0 { 2 } else { 3 }, &["party 0 (party-0)", "\"w\" has shape [4], not [3]"]);
    }
}

#[test]
fn a_tie_blames_neither_side() {
    let sites = Sites::new(SUM, 2, 3);
    sites.lab.save("p0.npz", &update(0.0, 4));
    for process in sites.join(0..2).into_iter().chain(sites.serve("")) {
        let words = ["party 1 (party-1) differs from party 0 (party-0)", "\"w\" has shape [3], not [4]"];
        assert_eq!(process.fails(3, &words)["left_out"], serde_json::json!([]));
    }
}

#[test]
fn a_member_whose_names_have_a_prefix_sees_them_beside_those_expected() {
    // The prefixes of so many names are longer than a short list of tensors may grow.
    let model = |prefix: &str| {
        let tensor = |at| (format!("{prefix}layers.{at}.weight"), vec![0u8].into());
        hushsum::Update::new((0..30_000).map(tensor)).unwrap()
    };
    side_by_side([SUM, PEERS], |shape| {
        let sites = Sites::new(&format!("{shape} --bits 1 --range 1"), 5, 1);
        let join = |party| {
            sites
                .lab
                .save(&format!("p{party}.safetensors"), &model(if party == 4 { "_orig_mod." } else { "" }));
            sites.join_with(party, |args| args.replacen(".npz", ".safetensors", 1))
        };
        let _others: Vec<_> = (0..4).map(join).chain(sites.serve("")).collect();
        join(4).fails(2, &["\"_orig_mod.layers.0.weight\"", "\"layers.0.weight\""]);
    });
}
