//! A cheater cannot make honest members time each other out, while their messages keep to the bound.

use hushsum::committee::Job;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{CommitteeId, Kind, PartyId};
use hushsum::crypto::Digest;
use hushsum::{Options, Rule, Session, Timeouts};
use hushsum_sim::committee::{Batch, Outbound, Role};
use hushsum_sim::network::Transit;

use crate::complaints::committee;
use crate::fixture::{Fixture, NOBODY, counted, members, short_search};
use crate::tap::attack;

fn delay(batch: &Batch, messages: &mut [Outbound], rounds: u32) {
    messages.iter_mut().for_each(|message| message.delay = rounds * batch.job.session().timeouts.round);
}

/// The cheater sends its report to the `favoured` alone. The others wait for it, and then are slow.
fn split_the_committee(favoured: &[usize]) {
    let fixture = committee(1, 1);
    let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(REPORT)) => messages.retain(|message| favoured.contains(&message.seat)),
        (1.., Kind::Round(VOTE)) if !favoured.contains(&batch.me) => delay(batch, messages, 1),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}

#[test]
fn a_member_that_is_sent_ahead_waits_for_the_rest() {
    split_the_committee(&[1]);
}

#[test]
fn a_member_that_is_left_behind_catches_up() {
    split_the_committee(&[1, 2]);
}

#[test]
fn evidence_may_take_as_long_as_t_dealings() {
    let fixture = committee(5, 1);
    let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(REPORT)) => messages.iter_mut().for_each(|message| message.write(&None::<Digest>)),
        (15, Kind::Round(FORWARD..=AGREE)) => delay(batch, messages, 5),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}

#[test]
fn a_party_may_join_late() {
    let fixture = committee(1, 2);
    let timeouts = fixture.job.session().timeouts;
    let mut link = |Transit { now, from, to, .. }: Transit| {
        Some((timeouts.round + timeouts.join.saturating_sub(now)) * u32::from(from == 3 || to == 3))
    };
    assert_eq!(fixture.verify(&fixture.run(|_| Role::Honest, &mut link), &[]), NOBODY);
}

#[test]
fn timeouts_that_would_overflow_the_clock_are_refused() {
    let job = committee(1, 1).job;
    let (usual, endless) = (job.session().timeouts, std::time::Duration::MAX);
    for timeouts in [Timeouts { round: endless, ..usual }, Timeouts { join: endless, ..usual }] {
        let error = Job::new(job.plan().clone(), Session { timeouts, ..job.session().clone() }).unwrap_err();
        assert!(error.to_string().contains("at most a year"), "{error}");
    }
}

/// While one hello is on its way, many passes go by without its sender. Then a cheater stops helping.
#[test]
fn a_slow_hello_loses_nothing_that_is_still_needed() {
    let options =
        counted(Options { bits: Some(12), committees: Some(3), fanout: Some(3), ..short_search(1) });
    let fixture = Fixture::new(Rule::Median, 12, 10, &options, 0);
    let (tree, round) = (fixture.job.seating(), fixture.job.session().timeouts.round);
    let (root, code) = (&members(&fixture.job, 3), fixture.job.code(CommitteeId(3)));
    assert_eq!(code.members, code.dimension() + 2 * code.tolerated);
    let base = |party| tree.places(party).next().unwrap().committee;
    let (slow, cheater) = (root[0], root[1]);
    let victim =
        (0..12).find(|party| !root.contains(party) && base(PartyId(*party)) != base(PartyId(slow))).unwrap();

    let stop = |batch: &Batch, messages: &mut Vec<Outbound>| {
        messages.retain(|_| batch.kind != Kind::Down || batch.pass.index < 10)
    };
    let mut hello = Some(round);
    let mut link = |Transit { from, to, .. }: Transit| {
        Some(hello.take_if(|_| (from, to) == (slow, victim)).unwrap_or_default())
    };
    let role = |party| if party == cheater { Role::Script(Box::new(stop)) } else { Role::Honest };
    assert_eq!(fixture.verify(&fixture.run(role, &mut link), &[cheater]), NOBODY);
}
