//! Attacks on the complaint path: to exclude an honest dealer, to read its column, or to be counted
//! while an honest member lacks a column.

use std::collections::BTreeSet;

use hushsum::committee::Aggregated;
use hushsum::committee::complaint::{Accusation, Answer, Evidence, Pieces};
use hushsum::committee::message::round::*;
use hushsum::committee::message::{Accuse, Forward, Kind};
use hushsum::crypto::{Digest, ExchangeKey, ExchangePublic, Secret};
use hushsum::{Options, Rule};
use hushsum_sim::committee::{Letter, Scene, forge};
use hushsum_sim::network::Run;

use crate::stage::{NOBODY, Stage, short_search};
use crate::tap::{Tap, attack, to, vote};

/// The smallest committee for `faulty` cheaters.
pub fn committee(faulty: usize, steps: u32) -> Stage {
    Stage::new(Rule::Median, 3 * faulty + 1, 20, &Options { bits: Some(steps), ..short_search(faulty) }, 0)
}

fn key(number: usize) -> Secret {
    Secret::new([number as u8 + 1; 32])
}

/// Starts a dispute with these accusations for each seat, and opposes every dealer in it.
fn accuse(scene: &Scene, letters: &mut Vec<Letter>, accusation: impl Fn(usize) -> Accusation) {
    for letter in letters.iter_mut() {
        match scene.kind {
            Kind::Round(REPORT) => letter.write(&None::<Digest>),
            Kind::Round(ACCUSE) => {
                letter.write(&Accuse { digests: Vec::new(), accusations: vec![accusation(letter.seat)] })
            }
            _ => {}
        }
    }
    vote(false, scene, letters);
}

#[test]
fn a_dealer_answers_however_many_accusations_it_sees() {
    let stage = committee(2, 1);
    let (run, tap) = attack(&stage, |_, scene, letters| match (scene.me, scene.kind) {
        (0 | 1, Kind::Round(ASK)) => {
            let twice = [forge::accusation(scene, 6, &key(2)); 2];
            letters.iter_mut().for_each(|letter| letter.write(&&twice[..]));
        }
        (0 | 1, _) => accuse(scene, letters, |asker| forge::accusation(scene, 6, &key(asker))),
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0, 1]), NOBODY);
    assert!(tap.sent_by::<Vec<Answer>>(6, ANSWER).iter().all(|answers| answers.len() == 2));
}

#[test]
fn a_dealer_that_saw_nothing_wrong_still_answers() {
    let stage = committee(1, 1);
    let (run, tap) = attack(&stage, |_, scene, letters| match (scene.me, scene.kind) {
        (0, Kind::Round(REPORT)) => letters
            .iter_mut()
            .filter(|letter| letter.seat != 3)
            .for_each(|letter| letter.write(&None::<Digest>)),
        (0, _) => accuse(scene, letters, |_| forge::accusation(scene, 3, &key(0))),
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0]), NOBODY);
    assert_eq!(tap.sent_by::<bool>(3, VOTE), [true; 3]);
}

#[test]
fn an_accusation_that_cannot_be_answered_is_void() {
    let stage = committee(1, 1);
    let (run, _) = attack(&stage, |_, scene, letters| {
        if scene.me == 0 {
            let low_order = ExchangePublic([0; 32]);
            accuse(scene, letters, |_| Accusation::new(&scene.context(), 0, 3, low_order, scene.identity));
        }
    });
    assert_eq!(stage.verify(&run, &[0]), NOBODY);
}

#[test]
fn nobody_can_ask_for_an_honest_members_column() {
    let stage = committee(1, 1);
    // Member 2 rightly accuses the cheater, which can make it reveal that accusation's key.
    let forgeries: [fn(&Scene, Accusation) -> Accusation; 3] = [
        |scene, _| {
            Accusation::new(
                &scene.context(),
                2,
                3,
                ExchangeKey::from_secret(&key(0)).public(),
                scene.identity,
            )
        },
        |_, real| Accusation { dealer: 3, ..real },
        |_, real| real,
    ];
    for forgery in forgeries {
        let (_, tap) = attack(&stage, |tap, scene, letters| match (scene.me, scene.kind) {
            (0, Kind::Round(DEAL)) => to(letters, 2).for_each(|letter| letter.body.clear()),
            (0, Kind::Round(ASK)) => {
                let real = tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations[0];
                to(letters, 3).for_each(|letter| letter.write(&vec![forgery(scene, real)]));
            }
            _ => {}
        });
        let answers: Vec<Vec<Answer>> = tap.sent_by(3, ANSWER);
        assert!(answers.len() == 3 && answers.iter().all(Vec::is_empty));
    }
}

/// The network holds back dealer 6's column for member 5, both of them honest, and cheater 1 sends that
/// member nothing. Cheater 0 follows the `plot`.
fn with_a_late_column(
    stage: &Stage,
    plot: impl Fn(&Tap, &Scene, &mut Vec<Letter>) + Sync,
) -> (Run<Aggregated>, Tap) {
    attack(stage, |tap, scene, letters| match (scene.me, scene.kind) {
        (6, Kind::Round(DEAL)) => {
            to(letters, 5).for_each(|letter| letter.delay = 100 * scene.job.session().timeouts.round)
        }
        (1, Kind::Round(DEAL)) => to(letters, 5).for_each(|letter| letter.body.clear()),
        (0, _) => plot(tap, scene, letters),
        _ => {}
    })
}

#[test]
fn a_late_column_is_sent_again_unreadably() {
    let stage = committee(2, 1);
    let (run, tap) = with_a_late_column(&stage, |_, _, _| {});
    assert_eq!(stage.verify(&run, &[0, 1]), NOBODY);
    let mut dealt = tap.find(|said| (said.party, said.kind) == (6, Kind::Round(DEAL))).remove(0);
    let dealing = to(&mut dealt.letters, 5).next().unwrap().body.clone();
    let answers = tap.sent_by::<Vec<Answer>>(6, ANSWER).concat();
    assert!(answers.len() >= stage.job.code(0).dimension());
    for Answer { asker, piece, .. } in answers {
        assert_ne!(
            piece[..8],
            bytemuck::cast_slice::<_, u8>(&stage.job.code(0).spread(&dealing, [asker]))[..8]
        );
    }
}

#[test]
fn an_asker_cannot_make_an_accuser_reveal_its_key() {
    let (_, tap) = with_a_late_column(&committee(2, 1), |_, scene, letters| {
        for letter in to(letters, 5).filter(|_| scene.kind == Kind::Round(FORWARD)) {
            let mut forward: Forward = hushsum::wire::decode(&letter.body).unwrap();
            forward.answers.iter_mut().for_each(|answer| answer.piece[0] ^= 1);
            letter.write(&forward);
        }
    });
    let evidence: Vec<Vec<Evidence>> = tap.sent_by(5, CONVICT);
    assert!(!evidence.is_empty() && evidence.iter().all(Vec::is_empty));
    assert!(tap.all(Kind::Open).iter().any(|said| said.party == 5), "the other askers' pieces are enough");
}

#[test]
fn an_asker_cannot_put_its_own_key_into_an_accusation() {
    let own_key = ExchangeKey::from_secret(&key(0)).public();
    let (_, tap) = with_a_late_column(&committee(2, 1), |_, scene, letters| {
        for letter in to(letters, 6).filter(|_| scene.kind == Kind::Round(ASK)) {
            let real: Vec<Accusation> = hushsum::wire::decode(&letter.body).unwrap();
            letter.write(&vec![Accusation { key: own_key, ..real[0] }]);
        }
    });
    let answers = tap.sent_by::<Vec<Answer>>(6, ANSWER).concat();
    assert!(!answers.is_empty() && answers.iter().all(|answer| answer.accusation.key != own_key));
}

#[test]
fn a_key_revealed_against_one_dealing_opens_no_other() {
    let (_, tap) = with_a_late_column(&committee(2, 3), |_, _, _| {});
    let accusations = tap.sent_to::<Accuse>(2, ACCUSE).into_iter().flat_map(|accuse| accuse.accusations);
    let keys: BTreeSet<ExchangePublic> = accusations.filter(|a| a.accuser == 5).map(|a| a.key).collect();
    assert_eq!(keys.len(), 2 * 3);
}

#[test]
fn a_signature_from_another_step_convicts_nobody() {
    let stage = committee(1, 2);
    let (run, _) = attack(&stage, |tap, scene, letters| match (scene.me, scene.kind) {
        (0, Kind::Round(REPORT)) => letters.iter_mut().for_each(|letter| letter.write(&None::<Digest>)),
        (0, Kind::Round(ACCUSE)) if scene.pass.index == 1 => {
            let digests = vec![tap.sent_by::<Accuse>(3, ACCUSE)[0].digests[3]];
            let stale = Accuse { digests, accusations: Vec::new() };
            letters.iter_mut().for_each(|letter| letter.write(&stale));
        }
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0]), NOBODY);
}

#[test]
fn an_honest_dealers_answers_make_no_evidence() {
    let stage = committee(1, 1);
    // With a key for each asker, the key to show, and which answers to show.
    for (many_keys, shown, picks) in [
        (false, 1, &[0, 1][..]),
        (false, 9, &[0, 1]),
        (false, 1, &[0, 0]),
        (false, 1, &[0]),
        (false, 1, &[]),
        (true, 1, &[0, 1]),
    ] {
        let (run, _) = attack(&stage, |tap, scene, letters| match (scene.me, scene.kind) {
            (0, Kind::Round(CONVICT)) => {
                let got: Vec<Answer> = tap
                    .sent_to::<Forward>(0, FORWARD)
                    .into_iter()
                    .flat_map(|forward| forward.answers)
                    .collect();
                let answers = picks.iter().map(|&pick: &usize| got[pick].clone()).collect();
                let evidence = vec![Evidence::BadAnswers { key: key(shown), answers }];
                letters.iter_mut().for_each(|letter| letter.write(&evidence));
            }
            (0, _) => accuse(scene, letters, |asker| {
                forge::accusation(scene, 3, &key(if many_keys { asker } else { 1 }))
            }),
            _ => {}
        });
        assert_eq!(stage.verify(&run, &[0]), NOBODY);
    }
}

/// Cheater 0 answers member 2's accusation from a second, flawless dealing, also through itself.
fn answer_from_another_dealing(tap: &Tap, scene: &Scene, letters: &mut Vec<Letter>) {
    vote(true, scene, letters);
    let answer = |asker| {
        let accusation = tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations[0];
        let pieces = Pieces::new(&scene.context(), &forge::valid(scene, true, &key(0))[2]);
        accusation.answer(&scene.context(), &pieces, &[asker], &key(0), scene.identity)
    };
    for letter in letters {
        match (scene.kind, letter.seat) {
            (Kind::Round(ANSWER), asker) => letter.write(&answer(asker)),
            (Kind::Round(FORWARD), 2) => {
                letter.write(&Forward { answers: answer(0), vouched: vec![true; 4] })
            }
            _ => {}
        }
    }
}

#[test]
fn a_settled_member_keeps_its_column() {
    let stage = committee(1, 1);
    let (run, tap) = attack(&stage, |tap, scene, letters| match (scene.me, scene.kind) {
        // Nobody can show this dealing's signature, and only member 2 has a reason to look at it.
        (0, Kind::Round(DEAL)) => letters.iter_mut().for_each(|letter| *letter.body.last_mut().unwrap() ^= 1),
        (0, Kind::Round(REPORT)) => to(letters, 2).for_each(|letter| letter.write(&None::<Digest>)),
        (0, _) => answer_from_another_dealing(tap, scene, letters),
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0]), NOBODY);
    assert!(tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations.len() == 1);
}

#[test]
fn a_rebuilt_dealing_with_another_proof_convicts() {
    let stage = committee(1, 1);
    let (run, _) = attack(&stage, |tap, scene, letters| match (scene.me, scene.kind) {
        (0, Kind::Round(DEAL)) => to(letters, 2).for_each(|letter| letter.body.clear()),
        (0, _) => answer_from_another_dealing(tap, scene, letters),
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0]), [0]);
}

#[test]
fn two_dealt_proofs_convict() {
    let stage = committee(1, 1);
    let (run, _) = attack(&stage, |_, scene, letters| match (scene.me, scene.kind) {
        (0, Kind::Round(DEAL)) => {
            to(letters, 3).for_each(|letter| letter.body = forge::valid(scene, true, &key(0)).remove(3))
        }
        (0, _) => vote(true, scene, letters),
        _ => {}
    });
    assert_eq!(stage.verify(&run, &[0]), [0]);
}
