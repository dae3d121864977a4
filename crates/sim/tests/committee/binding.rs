//! A signature holds for one kind of statement in one context, and a dealing for one dealer.

use std::time::Duration;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{
    Accuse, CommitteeId, Context, Evidence, Kind, Pass, SeatId, Signed, check,
};
use hushsum::committee::{Job, Plan};
use hushsum::crypto::Digest;
use hushsum::{DType, Layout, OnExit, Options, Roster, Rule, Session, Timeouts};

use crate::complaints::committee;
use crate::fixture::{Fixture, identity, members, short_search};
use crate::tap::attack;

/// Two leaf committees, so that a context can differ in the committee alone.
fn options() -> Options {
    Options { bits: Some(2), committees: Some(2), ..short_search(1) }
}

fn fixture() -> Fixture {
    Fixture::new(Rule::Median, 8, 20, &options(), 0).in_segments(10, 1)
}

fn first(job: &Job) -> Context<'_> {
    job.context(CommitteeId(0), Pass::default(), &[0; 32]).unwrap()
}

/// A cheater shows an honest dealer's proof beside a second digest, which that dealer has signed as a
/// statement of this `kind` in this `context`. Returns whether the dealer is left out.
fn convicts(kind: &str, context: Context) -> bool {
    let fixture = fixture();
    let [cheater, witness, _, dealer] = members(&fixture.job, 0)[..] else { unreachable!() };
    let (seat, digest) = (3, [0; 32]);
    let second = Signed {
        dealer: SeatId(seat),
        digest,
        signature: context.sign(&identity(dealer), kind, &(seat, digest)),
    };
    let (run, _) = attack(&fixture, |tap, batch, messages| match batch.kind {
        _ if batch.me != cheater => {}
        Kind::Round(REPORT) => messages.iter_mut().for_each(|message| message.write(&None::<Digest>)),
        Kind::Round(CONVICT) => {
            let real = tap.sent_by::<Accuse>(dealer, ACCUSE)[0].digests[seat];
            messages.iter_mut().for_each(|message| message.write(&vec![Evidence::TwoProofs([real, second])]));
        }
        _ => {}
    });
    run.outcomes[witness].clone().unwrap().unwrap().excluded.contains(&dealer)
}

#[test]
fn a_signature_of_another_kind_convicts_nobody() {
    let job = fixture().job;
    assert!(convicts("dealing", first(&job)));
    for kind in ["accusation", "answer", "channel key", "sum statement"] {
        assert!(!convicts(kind, first(&job)), "{kind}");
    }
}

#[test]
fn a_signature_from_another_place_in_the_run_convicts_nobody() {
    let (job, start) = (fixture().job, Pass::default());
    for (what, committee, pass, history) in [
        ("committee", 1, start, 0),
        ("segment", 0, Pass { segment: 1, ..start }, 0),
        ("step", 0, Pass { step: 1, ..start }, 0),
        ("verdicts", 0, start, 1),
    ] {
        assert!(
            !convicts("dealing", job.context(CommitteeId(committee), pass, &[history; 32]).unwrap()),
            "{what}"
        );
    }
}

#[test]
fn a_signature_from_another_aggregation_convicts_nobody() {
    let job = fixture().job;
    let usual = || job.session().clone();
    let reversed = Roster::new(usual().roster.keys().iter().rev().copied().collect()).unwrap();
    let sessions = [
        ("id", Session { id: "other".into(), ..usual() }),
        ("roster", Session { roster: reversed, ..usual() }),
        ("layout", Session { layout: Layout::flat(DType::Float64, 20), ..usual() }),
        ("base", Session { base: Some(vec![0f32; 20].into()), ..usual() }),
        ("instructions", Session { context: b"learning rate 0".into(), ..usual() }),
        ("beacon", Session { beacon: Some([1; 32]), ..usual() }),
        ("timeouts", Session { timeouts: Timeouts { join: Duration::ZERO, ..usual().timeouts }, ..usual() }),
    ];
    let plans = [
        ("rule", Rule::Quantile, Options { q: Some(0.5), ..options() }),
        ("range", Rule::Median, Options { range: Some(2.0), ..options() }),
        ("steps", Rule::Median, Options { bits: Some(3), ..options() }),
        ("clip", Rule::Median, Options { clip: true, ..options() }),
        ("on-exit", Rule::Median, Options { on_exit: Some(OnExit::Fail), ..options() }),
        ("tree", Rule::Median, Options { committees: Some(1), ..options() }),
    ];
    let of_sessions = sessions.map(|(what, session)| (what, Rule::Median, options(), session));
    let of_plans = plans.map(|(what, rule, options)| (what, rule, options, usual()));
    for (what, rule, options, session) in of_sessions.into_iter().chain(of_plans) {
        let other = Job::new(Plan::new(rule, 8, &session.layout, &options).unwrap(), session).unwrap();
        assert!(!convicts("dealing", first(&other)), "{what}");
    }
}

/// A cheater that could deal a copy of an honest dealing would double that party's vote, and so read it
/// off the count.
#[test]
fn a_dealing_passes_for_one_dealer_and_one_context() {
    let fixture = committee(2, 2);
    let mut dealt =
        attack(&fixture, |_, _, _| {}).1.find(|sent| (sent.party, sent.kind) == (0, Kind::Round(DEAL)));
    let later = dealt.pop().unwrap();
    // Seat 6 gets a column in full from dealer 0, as it does from dealer 1.
    let dealing = &dealt[0].messages.iter().find(|message| message.seat == 6).unwrap().body;
    let passes = |context: Context, dealer| check(&context, SeatId(6), dealer, dealing.clone()).is_some();
    assert_eq!(first(&fixture.job).dealing_len(SeatId(1), SeatId(6)), dealing.len());
    assert!(passes(first(&fixture.job), SeatId(0)));
    assert!(!passes(first(&fixture.job), SeatId(1)) && !passes(later.context(&fixture.job), SeatId(0)));
}
