//! Passes that overlap, as they do in a single committee that fails on an exit.

use std::time::Duration;

use hushsum::committee::Failure;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{CommitteeId, Kind, opening};
use hushsum::crypto::{Digest, Secret};
use hushsum::{AggregationError, Error, OnExit, Options, Rule};
use hushsum_math::F;
use hushsum_sim::committee::{Batch, Outbound, Role, forge};
use hushsum_sim::network::Transit;

use crate::fixture::{Fixture, NOBODY, short_search};
use crate::tap::{attack, basis, to};

fn committee(faulty: usize, steps: u32, on_exit: OnExit) -> Fixture {
    let options = Options { bits: Some(steps), on_exit: Some(on_exit), ..short_search(faulty) };
    Fixture::new(Rule::Median, 3 * faulty + 1, 20, &options, 0)
}

#[test]
fn a_pass_takes_two_hops_and_gives_the_same_result() {
    for (steps, hops) in [(1, 6), (2, 10), (3, 12), (10, 26)] {
        let [apart, overlapping] = [OnExit::Continue, OnExit::Fail].map(|on_exit| {
            let fixture = committee(2, steps, on_exit);
            let hop = fixture.job.session().timeouts.round;
            let run = fixture.run(|_| Role::Honest, &mut |_: Transit| Some(hop));
            assert_eq!(run.elapsed, hop * fixture.job.plan().cost().hops as u32);
            (fixture.job.plan().cost().hops, run.outcomes[0].clone().unwrap().unwrap())
        });
        assert_eq!((apart.0, overlapping.0), (1 + 5 * steps as usize, hops));
        assert_eq!(apart.1, overlapping.1);
    }
}

/// In a step that opens early, a cheater can see the honest total before it settles on its own input.
#[test]
fn a_one_step_rule_opens_no_segment_early() {
    let options = Options { on_exit: Some(OnExit::Fail), faulty: Some(1), ..Options::default() };
    let fixture = Fixture::new(Rule::BoundedMean, 4, 50_000, &options, 0);
    let (plan, hop) = (fixture.job.plan(), fixture.job.session().timeouts.round);
    assert_eq!((plan.passes(), plan.cost().hops), (2, 11));
    assert_eq!(fixture.run(|_| Role::Honest, &mut |_: Transit| Some(hop)).elapsed, 11 * hop);
}

/// A relay lets party 3's first dealing reach one member only. Sums with and without it must not both appear.
#[test]
fn the_first_count_is_not_opened_early() {
    let fixture = committee(1, 2, OnExit::Fail);
    let (_, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (3, Kind::Round(DEAL)) => messages.retain(|message| message.seat == 0),
        (3, _) => messages.clear(),
        _ => {}
    });
    let opened = tap.find(|sent| sent.kind == Kind::Open && sent.pass.index == 0);
    let source = |body: &[u8]| *body.last_chunk::<32>().unwrap();
    assert_eq!(opened.len(), 3);
    assert!(opened.iter().all(|sent| source(&sent.messages[0].body) == source(&opened[0].messages[0].body)));
}

/// The cheater keeps member 6 in a slow dispute, while the others deal the next pass.
#[test]
fn members_that_go_ahead_wait_for_one_in_a_dispute() {
    let fixture = committee(2, 3, OnExit::Fail);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.pass.index, batch.kind) {
        (0, 1, Kind::Round(REPORT)) => to(messages, 6).for_each(|message| message.write(&None::<Digest>)),
        (0, 1, Kind::Round(ACCUSE..)) => {
            messages.iter_mut().for_each(|message| message.delay = 3 * batch.job.session().timeouts.round)
        }
        _ => {}
    });
    assert!(tap.all(Kind::Round(AGREE)).iter().any(|sent| sent.pass.index == 1));
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}

/// The cheater gives member 2 another valid dealing, badly signed, and then repairs it.
#[test]
fn a_member_that_opened_other_columns_opens_again() {
    let fixture = committee(1, 2, OnExit::Fail);
    let (run, tap) =
        attack(&fixture, |_, batch: &Batch, messages| match (batch.me, batch.pass.index, batch.kind) {
            (0, 1, Kind::Round(DEAL)) => to(messages, 2).for_each(|message| {
                message.body = forge::valid(batch, true, &Secret::new([7; 32])).swap_remove(2);
                *message.body.last_mut().unwrap() ^= 1;
            }),
            (0, 1, Kind::Open) => messages.clear(),
            _ => {}
        });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
    assert_eq!(tap.find(|sent| (sent.party, sent.pass.index, sent.kind) == (2, 1, Kind::Open)).len(), 2);
}

/// The cheater deals well, lets everyone go ahead but one, and then convicts itself.
#[test]
fn a_trailing_agreement_can_still_fail_the_run() {
    let fixture = committee(1, 3, OnExit::Fail);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.pass.index, batch.kind) {
        (0, 1, Kind::Round(REPORT)) => messages
            .iter_mut()
            .filter(|message| message.seat > 1)
            .for_each(|message| message.write(&None::<Digest>)),
        (0, 1, Kind::Round(CONVICT)) => {
            messages.iter_mut().for_each(|message| message.write(&forge::two_proofs(batch)))
        }
        (0, 1, Kind::Round(AGREE..)) => messages
            .iter_mut()
            .for_each(|message| message.write(&[false, true, true, true].map(Some).to_vec())),
        _ => {}
    });
    assert!(tap.all(Kind::Round(DEAL)).iter().any(|sent| (sent.party, sent.pass.index) == (1, 2)));
    let left = Error::from(AggregationError::from(Failure::Left { parties: vec![0] }));
    assert!(
        run.outcomes[1..].iter().all(|outcome| *outcome == Some(Err(left.clone()))),
        "{:?}",
        run.outcomes
    );
}

/// The worst case for the timers. Members 5 and 6 are slow, and the cheaters stop talking to them once
/// they have reported. The others end the trailing agreement two delays before these two, who then wait
/// a third for the cheaters' dealings, and take a fourth to be heard.
#[test]
fn the_last_to_end_a_trailing_agreement_are_still_heard_in_time() {
    let fixture = committee(2, 3, OnExit::Fail);
    let shun = |batch: &Batch, messages: &mut Vec<Outbound>| {
        let has_reported = batch.pass.index > 1
            || batch.pass.index == 1 && matches!(batch.kind, Kind::Round(VOTE..) | Kind::Confirm);
        messages.retain(|message| message.seat < 5 || !has_reported)
    };
    let slow = fixture.job.session().timeouts.round - Duration::from_nanos(1);
    let run = fixture.run(
        |party| if party < 2 { Role::Script(Box::new(shun)) } else { Role::Honest },
        &mut |Transit { from, to, .. }: Transit| Some(slow * u32::from(from.max(to) >= 5)),
    );
    assert_eq!(fixture.verify(&run, &[0, 1]), NOBODY);
}

/// The network makes member 2 take a report for unanimous, and cheater 0 then repairs its dealing for members
/// 3 and 4 under another proof. Participant 2 has its own share and that of 3 from the first proof, and that of 4
/// from the second. The cheaters send shares that fit those three.
#[test]
fn shares_from_two_sources_are_never_decoded_together() {
    let fixture = committee(2, 2, OnExit::Fail);
    let (code, moment) = (fixture.job.code(CommitteeId(0)), fixture.job.session().timeouts.round / 4);
    let (run, tap) = attack(&fixture, |tap, batch, messages| {
        let sent =
            |party, kind| tap.find(|sent| (sent.party, sent.pass.index, sent.kind) == (party, 1, kind));
        match (batch.me, batch.kind) {
            _ if batch.pass.index == 0 => {}
            (0, Kind::Round(DEAL)) => {
                let other = forge::valid(batch, true, &Secret::new([7; 32]));
                for message in messages.iter_mut().filter(|message| (2..=4).contains(&message.seat)) {
                    message.body = other[message.seat].clone();
                    *message.body.last_mut().unwrap() ^= 1;
                }
            }
            (6, Kind::Round(DEAL)) => messages[..2].iter_mut().for_each(|message| message.delay = moment),
            (0 | 1, Kind::Round(REPORT)) => to(messages, 2)
                .for_each(|message| message.body = sent(2, batch.kind)[0].messages[0].body.clone()),
            (5 | 6, Kind::Round(REPORT)) => messages.retain(|message| message.seat != 2),
            (4, Kind::Open) if sent(4, Kind::Open).is_empty() => messages.retain(|message| message.seat != 2),
            (0, Kind::Round(number)) if number == AGREE + 1 => {
                to(messages, 2).for_each(|message| message.delay = moment)
            }
            (0 | 1, Kind::Confirm) => {
                let first = |party| (party, sent(party, Kind::Open)[0].shares(&fixture.job).0);
                let extend = |known: [(usize, Vec<F>); 3], seat| {
                    let basis =
                        basis(&code, known.iter().map(|(seat, column)| (*seat, &column[..]))).unwrap();
                    (seat, code.encode(&basis, known[0].1.len(), [seat]).to_vec())
                };
                let (_, shares) = extend([first(2), first(3), extend([1, 5, 6].map(first), 4)], batch.me);
                let source = *sent(5, Kind::Open)[0].messages[0].body.last_chunk().unwrap();
                messages.push(Outbound {
                    seat: 2,
                    kind: Kind::Open,
                    body: opening(&shares, &source),
                    delay: 2 * moment,
                });
            }
            _ => {}
        }
    });
    assert_eq!(tap.sent_by::<bool>(2, VOTE).last(), Some(&true));
    let value = |party: usize| run.outcomes[party].clone().unwrap().map(|result| result.value);
    let right = value(3).unwrap();
    assert!(value(2).into_iter().all(|value| value == right), "member 2 took a false count");
    assert_eq!(run.outcomes[2], Some(Err(AggregationError::from(Failure::NoVerdict).into())));
}

/// The network makes member 1 take a report for unanimous, and it decodes a count with the cheater's first
/// dealing in it. The others then agree on the cheater's second.
#[test]
fn a_verdict_on_an_overturned_report_is_dropped() {
    for (steps, failure) in [(2, Failure::NoVerdict), (3, Failure::Diverged)] {
        let fixture = committee(1, steps, OnExit::Fail);
        let (code, moment) = (fixture.job.code(CommitteeId(0)), fixture.job.session().timeouts.round / 4);
        let (run, _) = attack(&fixture, |tap, batch, messages| {
            let sent = |party| {
                tap.find(|sent| (sent.party, sent.pass.index, sent.kind) == (party, 1, batch.kind)).remove(0)
            };
            match (batch.me, batch.kind) {
                _ if batch.pass.index != 1 => {}
                (0, Kind::Round(DEAL)) => {
                    let first = forge::valid(batch, true, &Secret::new([7; 32]));
                    for message in &mut messages[..2] {
                        message.body = first[message.seat].clone();
                        *message.body.last_mut().unwrap() ^= 1;
                    }
                }
                (3, Kind::Round(DEAL)) => to(messages, 0).for_each(|message| message.delay = moment),
                (3, Kind::Round(REPORT)) => messages.retain(|message| message.seat != 1),
                (0, Kind::Round(REPORT)) => {
                    to(messages, 1).for_each(|message| message.body = sent(1).messages[0].body.clone())
                }
                (0, Kind::Open) => to(messages, 1).for_each(|message| {
                    let known = [1, 2].map(|party| sent(party).shares(&fixture.job).0);
                    let basis = basis(&code, [(1, &known[0][..]), (2, &known[1][..])]).unwrap();
                    let source = *sent(1).messages[0].body.last_chunk().unwrap();
                    message.body = opening(&code.encode(&basis, known[0].len(), [0]), &source);
                }),
                // Participant 1 hears the others confirm before it can confirm its own proofs.
                (0, Kind::Round(number)) if number == AGREE + 1 => {
                    to(messages, 1).for_each(|message| message.delay = moment)
                }
                _ => {}
            }
        });
        assert!(steps == 3 || matches!(run.outcomes[2..], [Some(Ok(_)), Some(Ok(_))]), "{:?}", run.outcomes);
        assert_eq!(run.outcomes[1], Some(Err(AggregationError::from(failure).into())));
    }
}
