//! Steps that ask about many pivots at once.

use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{CommitteeId, Kind, Pass, Shared};
use hushsum::committee::{Aggregated, Plan};
use hushsum::crypto::Secret;
use hushsum::{DType, Inputs, Layout, OnExit, Options, Rule, Tensor, Update, plain};
use hushsum_math::bits::BitRows;
use hushsum_sim::committee::Role;
use hushsum_sim::generate;
use hushsum_sim::network::{Run, instant};

use crate::fixture::{Fixture, NOBODY, Tuning};
use crate::tap::{Tap, attack};

fn failing() -> Options {
    Options { on_exit: Some(OnExit::Fail), ..Options::default() }
}

/// The tensors' keys end in the middle of a step, and in different steps.
#[test]
fn every_width_gives_the_same_result() {
    for (extra_width, parties) in [(1, 5), (2, 4), (3, 8), (4, 7), (6, 6)] {
        let with_integers = |(party, floats): (usize, Update)| {
            let counters = Tensor::from(vec![i64::MIN + party as i64, 77 * party as i64]);
            Update::new([
                ("f", floats.tensors()[0].clone()),
                ("n", counters),
                ("u", vec![party as u8 * 31; 3].into()),
            ])
            .unwrap()
        };
        let updates = Vec::from_iter(generate(parties, 70, 0).into_iter().enumerate().map(with_integers));
        for (rule, options) in [
            (Rule::Median, Options { bits: Some(13), ..failing() }),
            (Rule::Quantile, Options { q: Some(0.3), ..failing() }),
        ] {
            let tuning = Tuning { most_slots: true, extra_width, ..Tuning::default() };
            let fixture = Fixture::tuned(rule, updates.clone(), &options, tuning, 0);
            assert_eq!(fixture.job.plan().schedule().width(), 1 + extra_width);
            let expected =
                plain(rule, Inputs { id: Some("test 0"), ..Inputs::new(&updates) }, &options).unwrap();
            assert_eq!(
                fixture.run(|_| Role::Honest, &mut instant).outcomes[0].clone().unwrap().unwrap().value,
                expected
            );
        }
    }
}

/// Party 0 votes 0 and 1 by turns, from pivot to pivot.
fn vote_by_turns(fixture: &Fixture) -> (Run<Aggregated>, Tap) {
    attack(fixture, |_, batch, messages| {
        if (batch.me, batch.kind) == (0, Kind::Round(DEAL)) {
            let (context, tally) = (batch.context(), batch.job.tally(batch.pass));
            let planes = Vec::from_iter([&[0][..], &[u64::MAX]].into_iter().cycle().take(tally.pivots()));
            let bits = BitRows::new(&tally.packing, &planes);
            let dealing = Shared::new(&context, batch.seat(), &bits, &Secret::new([1; 32]))
                .prove()
                .sign(batch.identity);
            messages.iter_mut().for_each(|message| message.body = dealing[message.seat].clone());
        }
        // The honest member inside has dealt itself other votes, and would give that away.
        if batch.me == 0 && matches!(batch.kind, Kind::Round(round) if round > DEAL) {
            messages.iter_mut().for_each(|message| message.body.clear());
        }
    })
}

/// With votes by turns, an answer for each pivot would show both ends of the bracket, here 1 and
/// 6, and with more cheaters every rank in it. Their number stays between those ends, and is all that is opened.
#[test]
fn a_cheater_whose_votes_are_not_in_order_learns_one_number_in_the_bracket() {
    let updates = [0u8, 0, 1 << 5, 6 << 5, 7 << 5].map(|key| Update::from(vec![key; 8])).into();
    let fixture =
        Fixture::tuned(Rule::Median, updates, &failing(), Tuning { extra_width: 2, ..Tuning::default() }, 0);
    let (run, tap) = vote_by_turns(&fixture);
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
    assert_eq!(
        run.outcomes[1].clone().unwrap().unwrap().value.tensors()[0].to_vec::<u8>().unwrap()[0] >> 5,
        3
    );
    let (tally, field) = (fixture.job.tally(Pass::default()), fixture.job.plan().tree().prime.unwrap());
    let last =
        tap.find(|sent| sent.pass.index == 0 && sent.kind == Kind::Open(2 * tally.openings.len() as u16 - 2));
    assert!(tally.pivots() == 7 && last.iter().all(|sent| sent.shares(&fixture.job, field)[0].1.len() == 8));
}

/// The cheater decides every verdict on the bools. With the three pivots that the wider keys need, its votes could
/// make the step's number 1, which shows more than either bool.
#[test]
fn a_key_that_ends_within_a_step_gets_no_pivots_beyond_its_end() {
    let update = |flag: u8| {
        Update::new([
            ("flag", Tensor::from_bytes(DType::Bool, &[1], vec![flag]).unwrap()),
            ("key", vec![9u8].into()),
        ])
        .unwrap()
    };
    let tuning = Tuning { extra_width: 1, ..Tuning::default() };
    let fixture = Fixture::tuned(Rule::Median, [0, 0, 0, 1, 1].map(update).into(), &failing(), tuning, 0);
    let (_, tap) = vote_by_turns(&fixture);
    let code = fixture.job.code(CommitteeId(0)).over(fixture.job.plan().tree().prime.unwrap());
    let last = tap.find(|sent| sent.party > 0 && sent.pass.index == 0 && sent.kind == Kind::Open(4));
    let columns = Vec::from_iter(
        last.iter().map(|sent| (code.point(sent.party), sent.shares(&fixture.job, code.field).remove(0).1)),
    );
    assert_eq!(
        *code.interpolate(columns.iter().map(|(point, column)| (*point, &column[..])), [0], 2),
        [0, 0]
    );
}

#[test]
fn steps_are_wide_only_for_short_vectors_whose_last_votes_need_not_stand() {
    let width = |rule, dim, options: &Options| {
        Plan::new(rule, 5, &Layout::flat(DType::Float32, dim), options).unwrap().schedule().width()
    };
    assert!(width(Rule::Median, 100, &failing()) > 3);
    assert_eq!(width(Rule::Median, 1_000_000, &failing()), 1);
    assert_eq!(width(Rule::Median, 100, &Options::default()), 1);
    assert_eq!(width(Rule::Sign, 100, &Options::default()), 2);
    assert_eq!(width(Rule::Median, 100, &crate::fixture::counted(failing())), 1);
}
