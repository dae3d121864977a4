//! Each cheat of the simulator drives honest members down the path that it is named for.

use std::collections::BTreeSet;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{Accuse, Answer, CommitteeId, Evidence, Forward, Kind};
use hushsum::crypto::Secret;
use hushsum::{Options, Rule};
use hushsum_sim::committee::{Cheat, Cheater};
use hushsum_sim::network::instant;

use crate::fixture::{Fixture, counted, short_search};
use crate::tap::{Chain, Sent, Tap, are_consistent};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Path {
    /// An honest member accused a dealer.
    Accused,
    /// An honest dealer answered an accusation.
    Answered,
    /// An honest accuser opened a sum that has the accused dealer in it.
    Repaired,
    /// An honest member showed two signed proofs.
    TwoProofs,
    /// An honest member showed answers that make a bad dealing.
    BadAnswers,
    /// A cheater showed enough real answers for honest members to rebuild the dealing.
    Slandered,
    /// An honest member refused to vouch for a dealer.
    Unvouched,
    /// The agreement went past its first king, and past its second.
    SecondPhase,
    ThirdPhase,
    /// Some member's first columns of an opening were not on one polynomial.
    Corrected,
    /// The clock moved, on a network that takes no time.
    Waited,
    /// An honest member gave up on another member.
    GaveUp,
    Excluded,
}

/// What happens when the first two of seven members cheat.
fn paths(cheat: Cheat, seed: u64) -> impl Iterator<Item = Path> {
    let fixture =
        Fixture::new(Rule::Median, 7, 20, &counted(Options { bits: Some(2), ..short_search(2) }), seed);
    let (tap, code) =
        (Tap::default(), fixture.job.code(CommitteeId(0)).over(fixture.job.plan().tree().prime.unwrap()));
    let role = |party: usize| {
        let cheater = Cheater::new(cheat, &Secret::new([7 * seed as u8 + party as u8; 32]));
        Chain(if party < 2 { vec![Box::new(cheater), tap.listen()] } else { vec![tap.listen()] }).role()
    };
    let run = fixture.run(role, &mut instant);
    let excluded = fixture.verify(&run, &[0, 1]);

    let honest = || 2..7;
    let accusations: Vec<_> =
        honest().flat_map(|party| tap.sent_by::<Accuse>(party, ACCUSE)).flat_map(|a| a.accusations).collect();
    let evidence = |party| tap.sent_by::<Vec<Evidence>>(party, CONVICT).into_iter().flatten();
    let shown = |of_answers| {
        honest().flat_map(evidence).any(|item| matches!(item, Evidence::BadAnswers { .. }) == of_answers)
    };
    let is_whole =
        |item| matches!(item, Evidence::BadAnswers { answers, .. } if answers.len() == code.dimension());
    let reached = |round| tap.all(Kind::Round(round)).iter().any(|sent| sent.party >= 2);
    let opened = tap.find(|sent| sent.kind == Kind::Open(0) && sent.pass.index == 0);
    let to_the_last = |sent: &Sent| {
        let (_, column) = sent.shares(&fixture.job, code.field).into_iter().find(|(seat, _)| *seat == 6)?;
        Some((sent.party, column))
    };
    let columns = Vec::from_iter(opened.iter().filter_map(to_the_last));
    let repaired = accusations.iter().any(|accusation| {
        !excluded.contains(&accusation.dealer.0)
            && tap.find(|sent| (sent.party, sent.kind) == (accusation.accuser.0, Kind::Open(0))).len() == 2
    });
    let found = [
        (Path::Accused, !accusations.is_empty()),
        (
            Path::Answered,
            honest().any(|party| !tap.sent_by::<Vec<Answer>>(party, ANSWER).concat().is_empty()),
        ),
        (Path::Repaired, repaired),
        (Path::TwoProofs, shown(false)),
        (Path::BadAnswers, shown(true)),
        (Path::Slandered, evidence(0).any(is_whole)),
        (
            Path::Unvouched,
            tap.sent_by::<Forward>(6, FORWARD).first().is_some_and(|f| f.vouched.contains(&false)),
        ),
        (Path::SecondPhase, reached(AGREE + 5)),
        (Path::ThirdPhase, reached(AGREE + 10)),
        (Path::Corrected, !are_consistent(&code, code.dimension(), &columns)),
        (Path::Waited, !run.elapsed.is_zero()),
        (Path::GaveUp, !tap.find(|sent| sent.party >= 2 && sent.messages.len() < 6).is_empty()),
        (Path::Excluded, !excluded.is_empty()),
    ];
    found.into_iter().filter_map(|(path, found)| found.then_some(path))
}

#[test]
fn each_cheat_reaches_its_paths() {
    use Path::*;
    let mut missed = Vec::new();
    for (cheat, expected) in [
        (Cheat::NonBits, &[Accused, Unvouched, Excluded][..]),
        (Cheat::OffPolynomial, &[BadAnswers, Excluded]),
        (Cheat::Equivocate, &[TwoProofs, Excluded]),
        (Cheat::Garble, &[Repaired]),
        (Cheat::FalseAccusations, &[Answered, Slandered]),
        (Cheat::WithholdAnswers, &[Accused, Unvouched, Excluded]),
        (Cheat::WrongShares, &[Corrected]),
        (Cheat::Lies, &[SecondPhase, ThirdPhase]),
        (Cheat::Silence, &[Waited, GaveUp]),
        (Cheat::Deadline, &[Waited, GaveUp]),
        (Cheat::Garbage, &[Accused, Excluded]),
    ] {
        let found: BTreeSet<Path> = (0..8).flat_map(|seed| paths(cheat, seed)).collect();
        println!("{cheat}: {found:?}");
        missed.extend(expected.iter().filter(|path| !found.contains(path)).map(|path| (cheat, path)));
    }
    assert_eq!(missed, []);
}
