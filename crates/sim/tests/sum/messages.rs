//! Replayed, mangled and long messages, restarts and timeouts.

use hushsum::sum::{Absence, Client, Failure, Round};
use hushsum::{Envelope, InputError, Machine, Options, Threat, Time, Update};
use hushsum_sim::generate;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::driver::{Driver, uploaded};
use crate::floats;

fn transcript(id: &str, seed: u64) -> Vec<Vec<Vec<u8>>> {
    let mut answers = Vec::new();
    let mut driver = Driver::with(generate(4, 10, 0), &Options::default(), id, seed);
    driver.finish(&mut |_, answer| answers.push(answer.clone())).unwrap();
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
        let driver = Driver::with(vec![Update::from(vec![0f32; 2500]); 3], &Options::default(), id, seed);
        uploaded(&driver.until(Round::Upload).step(0).unwrap())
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
    let (mut driver, mut earlier, mut inbox) =
        (Driver::new(4, &Options::default()), vec![Vec::new(); 4], Vec::new());
    while driver.server.round().is_some() {
        inbox.extend(driver.inbox[0].clone());
        driver.inbox[0] = [inbox.clone(), inbox.clone()].concat();
        driver.round(&mut |party, answer| {
            earlier[party].extend(answer.iter().flat_map(|message| [message.clone(), message.clone()]));
            *answer = [old.next().unwrap(), earlier[party].clone()].concat();
        });
    }
    let sum = driver.server.outcome().unwrap().unwrap();
    assert_eq!((floats(&sum.value), sum.absent), (vec![6.; 4], vec![]));
}

#[test]
fn a_mangled_message_gives_the_right_sum_or_an_error() {
    let mut rng = StdRng::seed_from_u64(1);
    let (mut sums, mut failures) = (0, 0);
    for trial in 0..400 {
        let threat = Some([Threat::Malicious, Threat::Curious][trial % 2]);
        let mut driver = Driver::new(4, &Options { threat, ..Options::default() });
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
                mangle(&mut driver.inbox[victim]);
            }
            if driver.server.round().is_some() {
                driver.round(&mut |party, answer| {
                    if (round, party, inbound) == (target, victim, false) {
                        mangle(answer);
                    }
                });
            }
        }
        match driver.server.outcome().unwrap() {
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
    let mut driver = Driver::new(3, &Options::default());
    let noise = |peer| vec![Envelope { peer, bytes: vec![1; 40] }];
    driver.server.receive(Time::ZERO, [noise(3), noise(usize::MAX)].concat());
    driver.clients[0].receive(Time::ZERO, noise(1));
    assert_eq!(driver.finish(&mut |_, _| {}).unwrap().included, [0, 1, 2]);
}

#[test]
fn a_long_upload_comes_in_bounded_batches_and_may_be_cut_or_restarted() {
    let updates: Vec<Update> = (0..3).map(|party| vec![party as f32; 700_000].into()).collect();
    let mut driver = Driver::with(updates, &Options::default(), "test", 1).until(Round::Upload);
    let limit = driver.job.plan().max_message_len();
    assert!(limit < (1 << 20) + 100);

    let inbox = driver.inbox[1].drain(..).map(|bytes| Envelope { peer: 3, bytes }).collect();
    driver.clients[1].receive(Time::ZERO, inbox);
    let batch = driver.clients[1].send();
    assert!(batch.iter().map(|envelope| envelope.bytes.len()).sum::<usize>() <= 4 * limit);
    driver
        .server
        .receive(Time::ZERO, batch.into_iter().map(|envelope| Envelope { peer: 1, ..envelope }).collect());
    driver.clients[1] = driver.copy(1);

    let sum = driver.finish(&mut |party, answer| {
        assert!(answer.iter().all(|message| message.len() <= limit));
        answer.truncate(if party == 0 { 3 } else { usize::MAX });
    });
    let sum = sum.unwrap();
    assert_eq!(sum.value, vec![3f32; 700_000].into());
    assert_eq!(sum.absent, [(0, Absence::Silent(Round::Upload))]);
}

#[test]
fn clients_can_be_restarted_around_every_message() {
    let mut driver = Driver::with(generate(4, 10, 0), &Options::default(), "a", 1);
    let mut answers = Vec::new();
    while driver.server.round().is_some() {
        for party in 0..4 {
            driver.clients[party] = driver.copy(party);
            let inbox = driver.inbox[party].drain(..).map(|bytes| Envelope { peer: 4, bytes }).collect();
            driver.clients[party].receive(Time::ZERO, inbox);
            driver.clients[party] = driver.copy(party);
        }
        driver.round(&mut |_, answer| answers.push(answer.clone()));
    }
    assert_eq!(answers, transcript("a", 1));
}

#[test]
fn a_saved_state_needs_its_own_bytes_party_and_update() {
    let driver = Driver::new(3, &Options::default()).until(Round::Upload);
    let restore = |site: usize, update: usize, saved: &[u8]| {
        Client::restore(
            driver.job.clone(),
            driver.sites[site].clone(),
            driver.updates.get(update).cloned(),
            saved,
        )
        .err()
    };
    let saved = driver.clients[0].save();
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
    let mut driver = Driver::new(3, &Options::default()).until(Round::Shares);
    driver.step(0).unwrap();
    let client = &mut driver.clients[0];
    client.receive(client.deadline().unwrap(), Vec::new());
    assert_eq!(client.outcome(), Some(Err(Failure::ServerSilent { round: Round::Shares }.into())));
}
