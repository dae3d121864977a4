//! Attacks on the complaint path: to exclude an honest dealer, to read its column, or to be counted
//! while an honest member lacks a column.

use std::collections::BTreeSet;

use hushsum::committee::Aggregated;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{
    Accusation, Accuse, Answer, CommitteeId, Evidence, Forward, Kind, Pieces, SeatId,
};
use hushsum::crypto::{Digest, ExchangeKey, ExchangePublic, Secret};
use hushsum::{Options, Rule};
use hushsum_sim::committee::{Batch, Outbound, forge};
use hushsum_sim::network::Run;

use crate::fixture::{Fixture, NOBODY, counted, short_search};
use crate::tap::{Tap, attack, to, vote};

/// The smallest committee for `faulty` cheaters.
pub fn committee(faulty: usize, steps: u32) -> Fixture {
    Fixture::new(
        Rule::Median,
        3 * faulty + 1,
        20,
        &counted(Options { bits: Some(steps), ..short_search(faulty) }),
        0,
    )
}

fn key(number: usize) -> Secret {
    Secret::new([number as u8 + 1; 32])
}

/// Starts a dispute with these accusations for each seat, and opposes every dealer in it.
fn accuse(batch: &Batch, messages: &mut Vec<Outbound>, accusation: impl Fn(usize) -> Accusation) {
    for message in messages.iter_mut() {
        match batch.kind {
            Kind::Round(REPORT) => message.write(&None::<Digest>),
            Kind::Round(ACCUSE) => {
                message.write(&Accuse { digests: Vec::new(), accusations: vec![accusation(message.seat)] })
            }
            _ => {}
        }
    }
    vote(false, batch, messages);
}

#[test]
fn a_dealer_answers_however_many_accusations_it_sees() {
    let fixture = committee(2, 1);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0 | 1, Kind::Round(ASK)) => {
            let twice = [forge::accusation(batch, 6, &key(2)); 2];
            messages.iter_mut().for_each(|message| message.write(&&twice[..]));
        }
        (0 | 1, _) => accuse(batch, messages, |asker| forge::accusation(batch, 6, &key(asker))),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0, 1]), NOBODY);
    assert!(tap.sent_by::<Vec<Answer>>(6, ANSWER).iter().all(|answers| answers.len() == 2));
}

#[test]
fn a_dealer_that_saw_nothing_wrong_still_answers() {
    let fixture = committee(1, 1);
    let (run, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(REPORT)) => messages
            .iter_mut()
            .filter(|message| message.seat != 3)
            .for_each(|message| message.write(&None::<Digest>)),
        (0, _) => accuse(batch, messages, |_| forge::accusation(batch, 3, &key(0))),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
    assert_eq!(tap.sent_by::<bool>(3, VOTE), [true; 3]);
}

#[test]
fn an_accusation_that_cannot_be_answered_is_void() {
    let fixture = committee(1, 1);
    let (run, _) = attack(&fixture, |_, batch, messages| {
        if batch.me == 0 {
            let low_order = ExchangePublic([0; 32]);
            accuse(batch, messages, |_| {
                Accusation::new(&batch.context(), SeatId(0), SeatId(3), low_order, batch.identity)
            });
        }
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}

#[test]
fn nobody_can_ask_for_an_honest_members_column() {
    let fixture = committee(1, 1);
    // Participant 2 rightly accuses the cheater, which can make it reveal that accusation's key.
    let forgeries: [fn(&Batch, Accusation) -> Accusation; 3] = [
        |batch, _| {
            Accusation::new(
                &batch.context(),
                SeatId(2),
                SeatId(3),
                ExchangeKey::from_secret(&key(0)).public(),
                batch.identity,
            )
        },
        |_, real| Accusation { dealer: SeatId(3), ..real },
        |_, real| real,
    ];
    for forgery in forgeries {
        let (_, tap) = attack(&fixture, |tap, batch, messages| match (batch.me, batch.kind) {
            (0, Kind::Round(DEAL)) => to(messages, 2).for_each(|message| message.body.clear()),
            (0, Kind::Round(ASK)) => {
                let real = tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations[0];
                to(messages, 3).for_each(|message| message.write(&vec![forgery(batch, real)]));
            }
            _ => {}
        });
        let answers: Vec<Vec<Answer>> = tap.sent_by(3, ANSWER);
        assert!(answers.len() == 3 && answers.iter().all(Vec::is_empty));
    }
}

/// The network holds back dealer 6's column for member 5, both of them honest, and cheater 1 sends that
/// member nothing. Cheater 0 follows the `rewrite`.
fn with_a_late_column(
    fixture: &Fixture,
    rewrite: impl Fn(&Tap, &Batch, &mut Vec<Outbound>) + Sync,
) -> (Run<Aggregated>, Tap) {
    attack(fixture, |tap, batch, messages| match (batch.me, batch.kind) {
        (6, Kind::Round(DEAL)) => {
            to(messages, 5).for_each(|message| message.delay = 100 * batch.job.session().timeouts.round)
        }
        (1, Kind::Round(DEAL)) => to(messages, 5).for_each(|message| message.body.clear()),
        (0, _) => rewrite(tap, batch, messages),
        _ => {}
    })
}

#[test]
fn a_late_column_is_sent_again_unreadably() {
    let fixture = committee(2, 1);
    let (run, tap) = with_a_late_column(&fixture, |_, _, _| {});
    assert_eq!(fixture.verify(&run, &[0, 1]), NOBODY);
    let mut dealt = tap.find(|sent| (sent.party, sent.kind) == (6, Kind::Round(DEAL))).remove(0);
    let dealing = to(&mut dealt.messages, 5).next().unwrap().body.clone();
    let answers = tap.sent_by::<Vec<Answer>>(6, ANSWER).concat();
    assert!(answers.len() >= fixture.job.code(CommitteeId(0)).dimension());
    for Answer { asker, piece, .. } in answers {
        assert_ne!(
            piece[..8],
            bytemuck::cast_slice::<_, u8>(&fixture.job.code(CommitteeId(0)).spread(&dealing, [asker.0]))[..8]
        );
    }
}

#[test]
fn an_asker_cannot_make_an_accuser_reveal_its_key() {
    let (_, tap) = with_a_late_column(&committee(2, 1), |_, batch, messages| {
        for message in to(messages, 5).filter(|_| batch.kind == Kind::Round(FORWARD)) {
            let mut forward: Forward = hushsum::wire::decode(&message.body).unwrap();
            forward.answers.iter_mut().for_each(|answer| answer.piece[0] ^= 1);
            message.write(&forward);
        }
    });
    let evidence: Vec<Vec<Evidence>> = tap.sent_by(5, CONVICT);
    assert!(!evidence.is_empty() && evidence.iter().all(Vec::is_empty));
    assert!(tap.all(Kind::Open(0)).iter().any(|sent| sent.party == 5), "the other askers' pieces are enough");
}

#[test]
fn an_asker_cannot_put_its_own_key_into_an_accusation() {
    let own_key = ExchangeKey::from_secret(&key(0)).public();
    let (_, tap) = with_a_late_column(&committee(2, 1), |_, batch, messages| {
        for message in to(messages, 6).filter(|_| batch.kind == Kind::Round(ASK)) {
            let real: Vec<Accusation> = hushsum::wire::decode(&message.body).unwrap();
            message.write(&vec![Accusation { key: own_key, ..real[0] }]);
        }
    });
    let answers = tap.sent_by::<Vec<Answer>>(6, ANSWER).concat();
    assert!(!answers.is_empty() && answers.iter().all(|answer| answer.accusation.key != own_key));
}

#[test]
fn a_key_revealed_against_one_dealing_opens_no_other() {
    let (_, tap) = with_a_late_column(&committee(2, 3), |_, _, _| {});
    let accusations = tap.sent_to::<Accuse>(2, ACCUSE).into_iter().flat_map(|accuse| accuse.accusations);
    let keys: BTreeSet<ExchangePublic> =
        accusations.filter(|a| a.accuser == SeatId(5)).map(|a| a.key).collect();
    assert_eq!(keys.len(), 2 * 3);
}

#[test]
fn a_signature_from_another_step_convicts_nobody() {
    let fixture = committee(1, 2);
    let (run, _) = attack(&fixture, |tap, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(REPORT)) => messages.iter_mut().for_each(|message| message.write(&None::<Digest>)),
        (0, Kind::Round(ACCUSE)) if batch.pass.index == 1 => {
            let digests = vec![tap.sent_by::<Accuse>(3, ACCUSE)[0].digests[3]];
            let stale = Accuse { digests, accusations: Vec::new() };
            messages.iter_mut().for_each(|message| message.write(&stale));
        }
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
}

#[test]
fn an_honest_dealers_answers_make_no_evidence() {
    let fixture = committee(1, 1);
    // With a key for each asker, the key to show, and which answers to show.
    for (many_keys, shown, picks) in [
        (false, 1, &[0, 1][..]),
        (false, 9, &[0, 1]),
        (false, 1, &[0, 0]),
        (false, 1, &[0]),
        (false, 1, &[]),
        (true, 1, &[0, 1]),
    ] {
        let (run, _) = attack(&fixture, |tap, batch, messages| match (batch.me, batch.kind) {
            (0, Kind::Round(CONVICT)) => {
                let got: Vec<Answer> = tap
                    .sent_to::<Forward>(0, FORWARD)
                    .into_iter()
                    .flat_map(|forward| forward.answers)
                    .collect();
                let answers = picks.iter().map(|&pick: &usize| got[pick].clone()).collect();
                let evidence = vec![Evidence::BadAnswers { key: key(shown), answers }];
                messages.iter_mut().for_each(|message| message.write(&evidence));
            }
            (0, _) => accuse(batch, messages, |asker| {
                forge::accusation(batch, 3, &key(if many_keys { asker } else { 1 }))
            }),
            _ => {}
        });
        assert_eq!(fixture.verify(&run, &[0]), NOBODY);
    }
}

/// Cheater 0 answers member 2's accusation from a second, flawless dealing, also through itself.
fn answer_from_another_dealing(tap: &Tap, batch: &Batch, messages: &mut Vec<Outbound>) {
    vote(true, batch, messages);
    let answer = |asker| {
        let accusation = tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations[0];
        let pieces = Pieces::new(&batch.context(), &forge::valid(batch, true, &key(0))[2]);
        accusation.answer(&batch.context(), &pieces, &[asker], &key(0), batch.identity)
    };
    for message in messages {
        match (batch.kind, message.seat) {
            (Kind::Round(ANSWER), asker) => message.write(&answer(SeatId(asker))),
            (Kind::Round(FORWARD), 2) => {
                message.write(&Forward { answers: answer(SeatId(0)), vouched: vec![true; 4] })
            }
            _ => {}
        }
    }
}

#[test]
fn a_settled_member_keeps_its_column() {
    let fixture = committee(1, 1);
    let (run, tap) = attack(&fixture, |tap, batch, messages| match (batch.me, batch.kind) {
        // Nobody can show this dealing's signature, and only member 2 has a reason to look at it.
        (0, Kind::Round(DEAL)) => {
            messages.iter_mut().for_each(|message| *message.body.last_mut().unwrap() ^= 1)
        }
        (0, Kind::Round(REPORT)) => to(messages, 2).for_each(|message| message.write(&None::<Digest>)),
        (0, _) => answer_from_another_dealing(tap, batch, messages),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), NOBODY);
    assert!(tap.sent_by::<Accuse>(2, ACCUSE)[0].accusations.len() == 1);
}

#[test]
fn a_rebuilt_dealing_with_another_proof_convicts() {
    let fixture = committee(1, 1);
    let (run, _) = attack(&fixture, |tap, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(DEAL)) => to(messages, 2).for_each(|message| message.body.clear()),
        (0, _) => answer_from_another_dealing(tap, batch, messages),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), [0]);
}

#[test]
fn two_dealt_proofs_convict() {
    let fixture = committee(1, 1);
    let (run, _) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0, Kind::Round(DEAL)) => {
            to(messages, 3).for_each(|message| message.body = forge::valid(batch, true, &key(0)).remove(3))
        }
        (0, _) => vote(true, batch, messages),
        _ => {}
    });
    assert_eq!(fixture.verify(&run, &[0]), [0]);
}
