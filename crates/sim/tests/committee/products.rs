//! Attacks on the multiplications: to have a false product accepted, to see one too early or under a used mask, or
//! to make honest members time each other out.

use std::collections::BTreeSet;
use std::time::Duration;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{CommitteeId, Kind, Pass};
use hushsum::committee::{Failure, Plan};
use hushsum::crypto::Secret;
use hushsum::{DType, Layout, Options, Rule, Update};
use hushsum_math::{Field, Large, Wiped};
use hushsum_sim::committee::{Batch, Cheat, Outbound, Role, forge};
use hushsum_sim::generate;
use hushsum_sim::network::{Transit, instant};

use crate::fixture::{Fixture, NOBODY, Tuning, short_search};
use crate::tap::{Sent, Tap, alter, attack, to};

fn committee(parties: usize, faulty: usize, two_hops: bool) -> Fixture {
    let tuning = Tuning { two_hops, ..Tuning::default() };
    Fixture::tuned(Rule::Median, generate(parties, 200, 0), &short_search(faulty), tuning, 0)
}

/// The hops of the first pass in which a party has sent something.
fn hops_of(tap: &Tap, party: usize) -> Vec<u16> {
    let hop = |sent: Sent| if let Kind::Open(hop) = sent.kind { Some(hop) } else { None };
    tap.find(|sent| (sent.party, sent.pass.index) == (party, 0)).into_iter().filter_map(hop).collect()
}

/// The network cuts party 4 off, so that it is left out. Party 1 then gets just enough shares to fix a product, and
/// one of them is false. Had it taken that for the one faulty member, it would go on from a false product.
#[test]
fn no_product_is_accepted_on_fewer_shares_once_a_member_is_left_out() {
    for two_hops in [false, true] {
        let fixture = committee(5, 1, two_hops);
        let field = fixture.job.plan().tree().prime.unwrap();
        let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
            (4, _) => messages.clear(),
            (3, Kind::Open(_)) => messages.retain(|message| message.seat != 1),
            (0, Kind::Open(0)) => to(messages, 1)
                .for_each(|message| alter(batch, field, message, |shares| field.add_constant(shares, 1))),
            _ => {}
        });
        assert_eq!(hops_of(&tap, 1), [0]);
        assert!(run.outcomes[1].as_ref().unwrap().is_err());
    }
}

/// The cheater gives member 2 another valid dealing, and the confirms are slow. Products of such shares would differ by
/// errors that depend on honest members' shares.
#[test]
fn no_product_leaves_a_member_before_it_has_enough_confirms() {
    for equivocates in [false, true] {
        let (_, tap) = attack(&committee(5, 1, false), |_, batch, messages| match (batch.me, batch.kind) {
            (0, Kind::Round(DEAL)) if equivocates => to(messages, 2).for_each(|message| {
                message.body = forge::valid(batch, true, &Secret::new([1; 32])).remove(2)
            }),
            (0 | 3, Kind::Confirm) => messages.retain(|message| message.seat != 1),
            _ => {}
        });
        assert_eq!((hops_of(&tap, 1).is_empty(), hops_of(&tap, 4).is_empty()), (true, false));
    }
}

/// All parties hold the same values, so every row of a layer has the same secret, and only masks make them differ. The
/// large field makes chance repeats rare.
#[test]
fn no_mask_serves_twice() {
    let tree = Options { committees: Some(2), ..short_search(1) };
    for (parties, options) in [(7, short_search(1)), (12, tree)] {
        let (updates, tuning) = (
            vec![Update::from(vec![0.3f32; 40]); parties],
            Tuning { large_field: true, ..Tuning::default() },
        );
        let fixture = Fixture::tuned(Rule::Median, updates, &options, tuning, 0).in_segments(20, 1);
        let tap = attack(&fixture, |_, _, _| {}).1;
        let code = fixture.job.code(CommitteeId(fixture.job.seating().committees.len() - 1));
        let (mut seen, mut count) = (BTreeSet::new(), 0);
        let firsts = tap.find(|sent| matches!(sent.kind, Kind::Open(_)) && sent.messages[0].seat == 1);
        for Sent { pass, kind, committee, .. } in &firsts {
            let members = crate::fixture::members(&fixture.job, *committee);
            let of = |party| {
                tap.find(|sent| (sent.party, sent.pass, sent.kind) == (party, *pass, *kind)).remove(0)
            };
            let columns = Vec::from_iter(
                members.iter().map(|&party| of(party).shares(&fixture.job, Large).remove(0).1),
            );
            let known = (0..code.product_dimension()).map(|seat| (code.point(seat), &columns[seat][..]));
            // A random row shows in the slots, and a zero row beside them. The last opening has no random row.
            let is_last = *kind == Kind::Open(2 * fixture.job.tally(*pass).openings.len() as u16 - 2);
            let opened = code.interpolate(
                known,
                [code.point(0)].into_iter().chain((!is_last).then_some(0)),
                columns[0].len(),
            );
            count += opened.len();
            seen.extend(opened.iter().map(|element| element.value()));
        }
        assert!(count > 400 && seen.len() == count, "{} of {count}", seen.len());
    }
}

#[test]
fn a_dealer_of_bad_masks_is_left_out() {
    for large_field in [false, true] {
        let tuning = Tuning { large_field, ..Tuning::default() };
        let fixture = Fixture::tuned(Rule::Median, generate(9, 50, 0), &short_search(2), tuning, 0);
        let left_out = |forge: fn(&Batch, bool, &Secret) -> Vec<Wiped<u8>>, choice| {
            let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
                (0, Kind::Round(DEAL)) => {
                    let dealing = forge(batch, choice, &Secret::new([1; 32]));
                    messages.iter_mut().for_each(|message| message.body = dealing[message.seat].clone());
                }
                // The honest member inside has dealt itself other rows, and would give that away.
                (0, Kind::Round(_)) => messages.iter_mut().for_each(|message| message.body.clear()),
                _ => {}
            });
            fixture.verify(&run, &[0])
        };
        assert_eq!(left_out(forge::valid, false), NOBODY);
        assert_eq!([false, true].map(|spoils_zero| left_out(forge::bad_masks, spoils_zero)), [[0]; 2]);
    }
}

/// With the cheaters' help, the first eleven members take all hops at once. The last two hear each other only
/// after a whole timeout, in every hop, and so deal late.
#[test]
fn members_that_are_left_behind_in_every_hop_still_count() {
    let fixture = committee(13, 3, true);
    let round = fixture.job.session().timeouts.round;
    assert!(fixture.job.tally(Pass::default()).hops() >= 8);
    let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0..3, Kind::Open(_)) => messages.retain(|message| message.seat < 11),
        (11.., Kind::Open(_) | Kind::Round(DEAL)) => {
            messages.iter_mut().for_each(|message| message.delay = round)
        }
        _ => {}
    });
    assert!(run.elapsed > 16 * round);
    assert_eq!(fixture.verify(&run, &[0, 1, 2]), NOBODY);
}

/// All but the last member are fast, so it has every hop's shares before it starts. The one before it needs its shares.
#[test]
fn a_member_sends_all_that_it_owes_even_if_it_could_have_the_verdict() {
    let fixture = committee(9, 2, true);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0 | 1, Kind::Open(hop)) if hop > 0 => messages.retain(|message| message.seat != 7),
        (_, Kind::Confirm) => {
            to(messages, 8).for_each(|message| message.delay = batch.job.session().timeouts.round)
        }
        _ => {}
    });
    assert_eq!(hops_of(&tap, 8), Vec::from_iter(0..fixture.job.tally(Pass::default()).hops() as u16));
    assert_eq!(fixture.verify(&run, &[0, 1]), NOBODY);
}

#[test]
fn a_run_takes_the_hops_that_were_planned() {
    for (parties, faulty, two_hops, hops) in [(5, 1, false, 7), (5, 1, true, 10), (16, 3, false, 9)] {
        let (fixture, hop) = (committee(parties, faulty, two_hops), Duration::from_secs(1));
        assert_eq!(fixture.job.plan().cost().hops, 1 + 3 * hops as usize);
        assert_eq!(fixture.run(|_| Role::Honest, &mut |_: Transit| Some(hop)).elapsed, (1 + 3 * hops) * hop);
    }
}

#[test]
fn too_few_members_to_correct_a_product_fail_cleanly_and_the_plan_says_so() {
    let fixture = committee(4, 1, false);
    assert_eq!(fixture.verify(&fixture.run(|_| Role::Honest, &mut instant), &[]), NOBODY);
    let with = |role: fn() -> Role<'static>| {
        fixture.run(|party| if party == 0 { role() } else { Role::Honest }, &mut instant)
    };
    let (absent, lying) = (with(|| Role::Absent), with(|| Role::Cheat(Cheat::WrongShares)));
    for party in 1..4 {
        assert_eq!(Fixture::failure(&absent, party), Failure::TooFew { stayed: 3, members: 4, needed: 4 });
        assert_eq!(Fixture::failure(&lying, party), Failure::NoVerdict);
    }
    let plan = |parties| {
        Plan::new(Rule::Median, parties, &Layout::flat(DType::Float32, 9), &Options::default()).unwrap()
    };
    assert!(plan(4).guarantees().concat().contains("take 5 parties, or reveal the counts"));
    assert!(!plan(5).guarantees().concat().contains("The run fails"));
    assert_eq!([plan(4).dropouts(), plan(5).dropouts()], [0, 1]);
}

/// Eight members can spare one, and two cheat. If the others went on without the member that those starve of
/// shares, three voters would be out of place.
#[test]
fn cheaters_cannot_have_an_honest_member_left_out_of_a_result() {
    let (run, _) = attack(&committee(8, 2, false), |_, batch, messages| {
        messages.retain(|message| !(batch.me < 2 && message.seat == 7 && matches!(batch.kind, Kind::Open(_))))
    });
    assert!(run.outcomes[2..].iter().all(|outcome| outcome.as_ref().unwrap().is_err()));
}

/// Hops that the pass lacks, and shares of a wrong length or out of the field.
#[test]
fn malformed_shares_count_as_none() {
    let fixture = committee(5, 1, true);
    let (run, _) = attack(&fixture, |_, batch: &Batch, messages: &mut Vec<Outbound>| {
        if let (0, Kind::Open(hop)) = (batch.me, batch.kind) {
            messages[0].kind = Kind::Open(u16::MAX - hop);
            messages[1].body.fill(0xff);
            messages[2].body.pop();
            messages[3].body.clear();
        }
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}
