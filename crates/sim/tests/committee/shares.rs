//! What dealings, hand-ups and openings must not give away, and what they must not accept.

use std::collections::BTreeSet;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{Claim, CommitteeId, Kind, SeatId, Shared};
use hushsum::committee::{Aggregated, Failure};
use hushsum::crypto::{Digest, Secret};
use hushsum::{Inputs, OnExit, Options, Rule, Tensor, Update, plain};
use hushsum_math::{F, Large, P};
use hushsum_sim::committee::{Batch, Outbound, forge};
use hushsum_sim::{Scenario, simulate};

use crate::fixture::{Fixture, NOBODY, counted, members, short_search};
use crate::tap::{attack, basis, to, vote};

/// The smallest committee for `faulty` cheaters, with the sumcheck.
fn committee(faulty: usize, steps: u32) -> Fixture {
    Fixture::large(
        Rule::Median,
        3 * faulty + 1,
        20,
        &counted(Options { bits: Some(steps), ..short_search(faulty) }),
    )
}

/// Four leaf committees, two above them, and the root.
fn tree(options: Options) -> Fixture {
    Fixture::new(Rule::Median, 20, 50, &Options { committees: Some(4), fanout: Some(2), ..options }, 0)
}

#[test]
fn the_root_of_a_mean_sees_only_the_sum() {
    let opened = |values: [f32; 4]| {
        let fixture = Fixture::new(Rule::BoundedMean, 4, 1, &short_search(1), 0);
        let fixture = Fixture { updates: values.map(|value| vec![value].into()).into(), ..fixture };
        let opened = attack(&fixture, |_, _, _| {}).1.all(Kind::Open(0));
        let shares: Vec<_> = opened
            .iter()
            .map(|sent| {
                (sent.party, sent.totals(&fixture.job, &fixture.job.code(CommitteeId(sent.committee))).0)
            })
            .collect();
        let rows = basis(
            &fixture.job.code(CommitteeId(0)),
            shares.iter().map(|(seat, column)| (*seat, &column[..])),
        );
        rows.unwrap()[..shares[0].1.len()].to_vec()
    };
    assert_eq!(opened([0.5, 0.5, 0.0, 0.0]), opened([0.25; 4]));
    assert_ne!(opened([0.5, 0.5, 0.0, 0.25]), opened([0.25; 4]));
}

#[test]
fn a_members_seed_grows_no_other_column() {
    let fixture = committee(2, 3);
    let dealings = attack(&fixture, |_, _, _| {}).1.all(Kind::Round(DEAL));
    let salts = dealings.iter().flat_map(|sent| sent.columns(&fixture.job, Large)).map(|(.., salt)| salt);
    assert_eq!(salts.collect::<BTreeSet<_>>().len(), 3 * 7 * 6);
}

/// Whether member 2, whose column comes in full, accepts what `forge` makes of a valid dealing.
fn is_accepted(forge: impl Fn(&Batch, &mut Outbound) + Sync) -> bool {
    let fixture = committee(1, 1);
    let (run, tap) = attack(&fixture, |_, batch, messages| {
        to(messages, 2)
            .filter(|_| (batch.me, batch.kind) == (0, Kind::Round(DEAL)))
            .for_each(|l| forge(batch, l))
    });
    fixture.verify(&run, &[0]);
    tap.sent_by::<Option<Digest>>(2, REPORT)[0].is_some()
}

#[test]
fn a_dealing_of_another_length_fails() {
    assert!(is_accepted(|_, _| {}));
    for cut in [1, 4, 32, 64, 500] {
        assert!(!is_accepted(|_, message| _ = message.body.drain(..cut)));
        assert!(!is_accepted(|_, message| message.body.truncate(cut)));
        assert!(!is_accepted(|_, message| message.body.extend(vec![0; cut])));
    }
}

#[test]
fn a_share_that_is_not_canonical_fails() {
    for (excess, accepted) in [(0, true), (P, false)] {
        let forge = |batch: &Batch, message: &mut Outbound| {
            let context = batch.context();
            let bits = forge::constant_bits(&context, false);
            let mut shared = Shared::new(&context, SeatId(0), &bits, &Secret::new([1; 32]));
            for (_, column) in shared.columns::<F>() {
                column[0] = F::from_residue(column[0].residue() + excess);
            }
            message.body = shared.prove().sign(batch.identity).remove(2);
        };
        assert_eq!(is_accepted(forge), accepted);
    }
}

/// Two cheaters and a lost message make member 5 accuse more dealers than anyone heeds.
#[test]
fn a_member_that_lacks_a_column_sends_no_sum() {
    let fixture = committee(2, 1);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0 | 1, Kind::Round(DEAL)) => to(messages, 5).for_each(|message| message.body.clear()),
        (6, Kind::Round(DEAL)) => messages.retain(|message| message.seat != 5),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0, 1]), NOBODY);
    let senders: BTreeSet<usize> = tap.all(Kind::Open(0)).iter().map(|sent| sent.party).collect();
    assert_eq!(senders, [0, 1, 2, 3, 4, 6].into());
}

/// Cheater 0 deals member 5 under another proof. The network hides that from member 6, which leaves the
/// honest members split, so the cheater's word as king keeps it counted.
#[test]
fn a_member_with_a_column_under_another_proof_sends_no_sum() {
    let (_, tap) = attack(&committee(2, 1), |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(DEAL)) => to(messages, 5)
            .for_each(|message| message.body = forge::valid(batch, true, &Secret::new([1; 32])).remove(5)),
        (0 | 1, _) => vote(true, batch, messages),
        (5, Kind::Round(REPORT)) => messages.retain(|message| message.seat != 6),
        _ => {}
    });
    let senders: BTreeSet<usize> = tap.all(Kind::Open(0)).iter().map(|sent| sent.party).collect();
    assert_eq!(senders, [0, 1, 2, 3, 4, 6].into());
}

/// If a fresh row served twice, `t` parents could take the difference of two hand-ups.
#[test]
fn no_fresh_row_hides_two_blocks() {
    let fixture = tree(short_search(1));
    let hand_ups = attack(&fixture, |_, _, _| {}).1.all(Kind::Up);
    assert!(hand_ups.iter().any(|sent| sent.committee == 6 && sent.pass.step == 2));
    let fresh: Vec<F> = hand_ups
        .iter()
        .flat_map(|sent| sent.totals(&fixture.job, &fixture.job.code(CommitteeId(sent.committee))).1)
        .chain([F::ZERO])
        .collect();
    assert!(fresh.len() > 2 * hand_ups.len());
    assert_eq!(fresh.iter().map(|share| share.value()).collect::<BTreeSet<_>>().len(), fresh.len());
}

/// The `rewrite` rewrites the hand-ups of the first leaf committee. Nothing may pass its parent.
fn cut_off_a_child(rewrite: impl Fn(&mut Vec<Outbound>) + Sync) -> Failure {
    let fixture = tree(short_search(1));
    let (run, tap) = attack(&fixture, |_, batch, messages| {
        if (batch.kind, batch.committee) == (Kind::Up, CommitteeId(4))
            && members(batch.job, 0).contains(&batch.me)
        {
            rewrite(messages);
        }
    });
    let parents = &members(&fixture.job, 4);
    assert!(!tap.all(Kind::Up).iter().any(|sent| sent.committee == 6 && parents.contains(&sent.party)));
    assert!(tap.all(Kind::Open(0)).is_empty());
    (0..20).map(|party| Fixture::failure(&run, party)).nth(parents[0]).unwrap()
}

#[test]
fn a_parent_adds_all_its_children_or_none() {
    assert_eq!(cut_off_a_child(Vec::clear), Failure::NoVerdict);
}

#[test]
fn a_child_on_another_search_fails_the_run() {
    let diverge = |message: &mut Outbound| {
        let claim = Claim::detach(&mut message.body).unwrap();
        message.body = Claim { history: [1; 32], ..claim }.attach(bytemuck::cast_slice(&message.body));
    };
    assert_eq!(cut_off_a_child(|messages| messages.iter_mut().for_each(diverge)), Failure::Diverged);
}

#[test]
fn a_relay_gets_no_count_without_the_party_that_it_cuts_off() {
    let fixture =
        Fixture::new(Rule::Median, 9, 20, &Options { on_exit: Some(OnExit::Fail), ..short_search(2) }, 0);
    let (run, tap) =
        attack(&fixture, |_, batch, messages| messages.retain(|_| (batch.me, batch.pass.index) != (6, 1)));
    assert!((0..6).all(|party| Fixture::failure(&run, party) == Failure::Left { parties: vec![6] }));
    assert!(tap.all(Kind::Open(0)).iter().all(|sent| sent.pass.index == 0 || sent.party == 6));
}

#[test]
fn a_party_that_leaves_cannot_keep_its_name_out() {
    let fixture = tree(Options { on_exit: Some(OnExit::Fail), ..short_search(1) });
    let leaver = members(&fixture.job, 0)[0];
    let (run, _) = attack(&fixture, |_, batch, messages| match batch.kind {
        Kind::Round(DEAL) if batch.me == leaver && batch.pass.index == 1 => {
            messages.iter_mut().for_each(|message| message.body.clear())
        }
        Kind::Abort if batch.me == leaver => {
            messages.iter_mut().for_each(|message| message.write(&Failure::NoVerdict))
        }
        Kind::Abort => {
            messages.iter_mut().for_each(|message| message.delay = batch.job.session().timeouts.round)
        }
        _ => {}
    });
    for party in (0..20).filter(|&party| party != leaver) {
        assert_eq!(Fixture::failure(&run, party), Failure::Left { parties: vec![leaver] });
    }
}

#[test]
fn a_cheater_cannot_drag_a_mean_out_of_its_dtype() {
    let fixture = Fixture::new(Rule::Median, 4, 1, &short_search(1), 0);
    let update = Update::new([("a", Tensor::from(vec![0u8, 1])), ("b", vec![0u64, 1].into())]).unwrap();
    let (updates, layout) = (vec![update.clone(); 4], update.layout());
    let options = Options { range: Some(100.0), ..Options::default() };
    let plan = hushsum::committee::Plan::new(Rule::BoundedMean, 4, &layout, &options).unwrap();
    let session = hushsum::Session { layout, ..fixture.job.session().clone() };
    let fixture = Fixture { job: hushsum::committee::Job::new(plan, session).unwrap(), updates, ..fixture };
    // Zero bits stand for the bottom of the range.
    let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(DEAL)) => {
            let lowest = forge::valid(batch, false, &Secret::new([1; 32]));
            messages.iter_mut().for_each(|message| message.body = lowest[message.seat].clone());
        }
        (0, Kind::Round(_)) => messages.iter_mut().for_each(|message| message.body.clear()),
        _ => {}
    });
    let Aggregated { value, counted, .. } = run.outcomes[1].clone().unwrap().unwrap();
    assert!(counted == 4 && value.tensors().iter().all(|tensor| tensor.to_floats() == [0.0; 2]));
}

#[test]
fn a_sign_vote_stops_at_the_ends_of_a_dtype() {
    let updates = vec![Update::from(vec![0u8, 7]); 4];
    let voted = simulate(&Scenario::new(Rule::Sign), Inputs::new(&updates)).unwrap().value;
    assert_eq!(voted, vec![0u8, 1].into());
    assert_eq!(plain(Rule::Sign, Inputs::new(&updates), &Options::default()), Ok(voted));
}
