//! Replayed, mangled and long messages, restarts and timeouts.

use hushsum::sum::{Absence, Client, Failure, Round};
use hushsum::{Envelope, InputError, Machine, Options, Threat, Time, Update};
use hushsum_sim::generate;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::desk::{Desk, uploaded};
use crate::floats;

fn transcript(id: &str, seed: u64) -> Vec<Vec<Vec<u8>>> {
    let mut answers = Vec::new();
    let mut desk = Desk::with(generate(4, 10, 0), &Options::default(), id, seed);
    desk.finish(&mut |_, answer| answers.push(answer.clone())).unwrap();
    answers
}

#[test]
fn a_seeded_run_repeats_exactly() {
    assert_eq!(transcript("a", 1), transcript("a", 1));
    assert_ne!(transcript("a", 1), transcript("a", 2));
}

#[test]
fn uploads_of_zeros_are_uniform_and_unrelated() {
    let upload = |id, seed| {
        let desk = Desk::with(vec![Update::from(vec![0f32; 2500]); 3], &Options::default(), id, seed);
        uploaded(&desk.until(Round::Upload).ask(0).unwrap())
    };
    let first = upload("a", 1);
    // Even a client whose randomness repeats gets other masks under another id.
    for other in [vec![0; 5000], upload("a", 2), upload("b", 1), [&first[1024..], &first[..1024]].concat()] {
        for bit in 0..64 {
            let differing = first.iter().zip(&other).filter(|&(a, b)| (a ^ b) >> bit & 1 == 1).count();
            assert!((2340..2660).contains(&differing), "bit {bit} differs {differing} times");
        }
    }
}

#[test]
fn replays_are_ignored() {
    let mut old = transcript("yesterday", 2).into_iter();
    let (mut desk, mut earlier, mut mail) =
        (Desk::new(4, &Options::default()), vec![Vec::new(); 4], Vec::new());
    while desk.server.round().is_some() {
        mail.extend(desk.mail[0].clone());
        desk.mail[0] = [mail.clone(), mail.clone()].concat();
        desk.round(&mut |party, answer| {
            earlier[party].extend(answer.iter().flat_map(|message| [message.clone(), message.clone()]));
            *answer = [old.next().unwrap(), earlier[party].clone()].concat();
        });
    }
    let sum = desk.server.outcome().unwrap().unwrap();
    assert_eq!((floats(&sum.value), sum.absent), (vec![6.; 4], vec![]));
}

#[test]
fn a_mangled_message_gives_the_right_sum_or_an_error() {
    let mut rng = StdRng::seed_from_u64(1);
    let (mut sums, mut failures) = (0, 0);
    for trial in 0..400 {
        let threat = Some([Threat::Malicious, Threat::Curious][trial % 2]);
        let mut desk = Desk::new(4, &Options { threat, ..Options::default() });
        let (victim, target, inbound) = (rng.random_range(0..4), rng.random_range(0..5), rng.random());
        let mut mangle = |messages: &mut Vec<Vec<u8>>| {
            let which = rng.random_range(0..messages.len().max(1));
            let Some(bytes) = messages.get_mut(which) else { return };
            // Tags, lengths and bitmaps follow the header.
            let at = if rng.random() {
                rng.random_range(0..bytes.len())
            } else {
                rng.random_range(24..30).min(bytes.len() - 1)
            };
            match rng.random_range(0..4) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, rng.random()),
                _ => bytes[at] ^= 1 << rng.random_range(0..8),
            }
        };
        for round in 0..5 {
            if round == target && inbound {
                mangle(&mut desk.mail[victim]);
            }
            if desk.server.round().is_some() {
                desk.round(&mut |party, answer| {
                    if (round, party, inbound) == (target, victim, false) {
                        mangle(answer);
                    }
                });
            }
        }
        match desk.server.outcome().unwrap() {
            Ok(sum) => {
                assert_eq!(floats(&sum.value), [sum.included.iter().sum::<usize>() as f64; 4]);
                sums += 1;
            }
            Err(_) => failures += 1,
        }
    }
    assert!(sums > 300 && failures > 0, "{sums} sums and {failures} failures");
}

#[test]
fn strangers_are_ignored() {
    let mut desk = Desk::new(3, &Options::default());
    let noise = |peer| vec![Envelope { peer, bytes: vec![1; 40] }];
    desk.server.receive(Time::ZERO, [noise(3), noise(usize::MAX)].concat());
    desk.clients[0].receive(Time::ZERO, noise(1));
    assert_eq!(desk.finish(&mut |_, _| {}).unwrap().included, [0, 1, 2]);
}

#[test]
fn a_long_upload_comes_in_bounded_batches_and_may_be_cut_or_restarted() {
    let updates: Vec<Update> = (0..3).map(|party| vec![party as f32; 700_000].into()).collect();
    let mut desk = Desk::with(updates, &Options::default(), "test", 1).until(Round::Upload);
    let limit = desk.job.plan().max_message_len();
    assert!(limit < (1 << 20) + 100);

    let mail = desk.mail[1].drain(..).map(|bytes| Envelope { peer: 3, bytes }).collect();
    desk.clients[1].receive(Time::ZERO, mail);
    let batch = desk.clients[1].send();
    assert!(batch.iter().map(|envelope| envelope.bytes.len()).sum::<usize>() <= 4 * limit);
    desk.server
        .receive(Time::ZERO, batch.into_iter().map(|envelope| Envelope { peer: 1, ..envelope }).collect());
    desk.clients[1] = desk.copy(1);

    let sum = desk.finish(&mut |party, answer| {
        assert!(answer.iter().all(|message| message.len() <= limit));
        answer.truncate(if party == 0 { 3 } else { usize::MAX });
    });
    let sum = sum.unwrap();
    assert_eq!(sum.value, vec![3f32; 700_000].into());
    assert_eq!(sum.absent, [(0, Absence::Silent(Round::Upload))]);
}

#[test]
fn clients_can_be_restarted_around_every_message() {
    let mut desk = Desk::with(generate(4, 10, 0), &Options::default(), "a", 1);
    let mut answers = Vec::new();
    while desk.server.round().is_some() {
        for party in 0..4 {
            desk.clients[party] = desk.copy(party);
            let mail = desk.mail[party].drain(..).map(|bytes| Envelope { peer: 4, bytes }).collect();
            desk.clients[party].receive(Time::ZERO, mail);
            desk.clients[party] = desk.copy(party);
        }
        desk.round(&mut |_, answer| answers.push(answer.clone()));
    }
    assert_eq!(answers, transcript("a", 1));
}

#[test]
fn a_saved_state_needs_its_own_bytes_party_and_update() {
    let desk = Desk::new(3, &Options::default()).until(Round::Upload);
    let restore = |site: usize, update: usize, saved: &[u8]| {
        Client::restore(desk.job.clone(), desk.sites[site].clone(), desk.updates.get(update).cloned(), saved)
            .err()
    };
    let saved = desk.clients[0].save();
    assert_eq!(restore(0, 0, &saved), None);
    assert_eq!(restore(1, 0, &saved), Some(InputError::SavedState));
    assert_eq!([restore(0, 1, &saved), restore(0, 9, &saved)], [const { Some(InputError::OtherUpdate) }; 2]);
    for at in 0..saved.len() {
        let altered = [&saved[..at], &[!saved[at]], &saved[at + 1..]].concat();
        assert_eq!(
            [restore(0, 0, &altered), restore(0, 0, &saved[..at])],
            [const { Some(InputError::SavedState) }; 2]
        );
    }
}

#[test]
fn a_client_gives_up_on_a_silent_server() {
    let mut desk = Desk::new(3, &Options::default()).until(Round::Shares);
    desk.ask(0).unwrap();
    let client = &mut desk.clients[0];
    client.receive(client.deadline().unwrap(), Vec::new());
    assert_eq!(client.outcome(), Some(Err(Failure::ServerSilent { round: Round::Shares }.into())));
}
