//! What a server and its colluders are left with, once they have taken off every mask that they can.

use std::collections::BTreeSet;

use hushsum::sum::message::ToServer;
use hushsum::{Options, Threat, Update};
use hushsum_math::F;
use rand::prelude::*;

use crate::attacker::{self, Seed};
use crate::common::leakage::{FAIR, Span, bias};
use crate::driver::{Driver, client_rng, to_server, uploaded};
use crate::sparse;

const WORDS: usize = 1024;
const COLLUDERS: [usize; 2] = [0, 1];
/// It shares its seeds and vanishes.
const DROPOUT: usize = 2;
/// The server keeps its upload, and says that it dropped out.
const LATE: usize = 3;

/// Runs a sum, and returns all that each client sent.
fn transcript(driver: &mut Driver) -> Vec<Vec<Vec<u8>>> {
    let mut sent = vec![Vec::new(); driver.clients.len()];
    let sum = driver.finish(&mut |party, answer| {
        sent[party].extend(answer.clone());
        let is_upload = |bytes: &Vec<u8>| matches!(to_server(bytes), ToServer::Segment { .. });
        if [DROPOUT, LATE].contains(&party) && answer.iter().any(is_upload) {
            answer.clear();
        }
    });
    assert_eq!(sum.unwrap().included.len(), sent.len() - 2);
    sent
}

/// The released shares of one client's seed, each with its holder.
fn shares_of(owner: usize, driver: &Driver, sent: &[Vec<Vec<u8>>]) -> Vec<(usize, Seed)> {
    let share = |holder: usize| {
        let (_, shares) = attacker::released(&driver.job, holder, sent[holder].last()?)?;
        Some((holder, shares.into_iter().find(|share| share.0 == owner)?.1))
    };
    (0..sent.len()).filter_map(share).collect()
}

/// The uploads of the late client and of the honest survivors, without the masks that the coalition knows.
fn stripped(inputs: &[Vec<i64>], options: &Options) -> Vec<Vec<u64>> {
    let mut driver = Driver::with(inputs.iter().cloned().map(Update::from).collect(), options, "test", 1);
    let (sent, job) = (transcript(&mut driver), driver.job.clone());
    let keys: Vec<_> = sent.iter().map(|messages| attacker::keys(messages)).collect();
    let own = COLLUDERS.map(|party| (party, attacker::seeds(client_rng(1, party))[1]));
    let rebuilt = [DROPOUT, LATE].map(|party| (party, attacker::rebuild(&shares_of(party, &driver, &sent))));
    let strip = |party: usize| {
        let mut masks = Vec::new();
        for other in job.neighbours(party) {
            if party == LATE {
                let theirs = attacker::pair_mask(&job, &keys, LATE, &rebuilt[1].1, other, WORDS);
                masks.push(theirs.into_iter().map(u64::wrapping_neg).collect());
            } else if let Some((_, seed)) = own.iter().chain(&rebuilt).find(|known| known.0 == other) {
                masks.push(attacker::pair_mask(&job, &keys, other, seed, party, WORDS));
            }
        }
        let seed = attacker::released(&job, party, sent[party].last().unwrap());
        masks.extend(seed.map(|(seed, _)| attacker::self_mask(&job, party, &seed, WORDS)));
        let upload = uploaded(&sent[party][2..]);
        (0..WORDS).map(|at| masks.iter().fold(upload[at], |word, mask| word.wrapping_sub(mask[at]))).collect()
    };
    (LATE..inputs.len()).map(strip).collect()
}

fn settings() -> [(usize, Options); 3] {
    let two = |threat| Options { faulty: Some(2), dropouts: Some(2), threat, ..Options::default() };
    [(8, two(Some(Threat::Malicious))), (8, two(Some(Threat::Curious))), (40, sparse())]
}

/// Words that span a space modulo 2 span it modulo 2^64. So the masks that are left can turn the honest
/// inputs into any others with the same sum over the survivors, and into no more than those.
#[test]
fn the_masks_that_are_left_span_all_inputs_with_the_same_sum() {
    for (parties, options) in settings() {
        let rng = &mut StdRng::seed_from_u64(1);
        let input = |_| (0..WORDS).map(|_| rng.random_range(-999..999)).collect();
        let inputs: Vec<Vec<i64>> = (0..parties).map(input).collect();
        let left = stripped(&inputs, &options);
        let mask = |client: usize, at: usize| left[client][at].wrapping_sub(inputs[LATE + client][at] as u64);

        let mut basis = BTreeSet::new();
        for at in 0..WORDS {
            assert_eq!((1..left.len()).fold(0, |sum: u64, client| sum.wrapping_add(mask(client, at))), 0);
            let bits = (0..left.len()).fold(0, |bits, client| bits << 1 | mask(client, at) & 1);
            let rest = basis.iter().rev().fold(bits, |bits: u64, direction| bits.min(bits ^ direction));
            basis.extend(Some(rest).filter(|&rest| rest != 0));
        }
        assert_eq!(basis.len(), left.len() - 1, "{parties} clients");
    }
}

#[test]
fn no_sum_of_stripped_uploads_is_biased_but_that_of_all_survivors() {
    for (parties, options) in settings() {
        for value in [0, -1] {
            let left = stripped(&vec![vec![value; WORDS]; parties], &options);
            let bias_of = |set: u64| {
                let clients = || (0..left.len()).filter(move |client| set >> client & 1 == 1);
                bias((0..WORDS).map(|at| clients().fold(0, |sum: u64, c| sum.wrapping_add(left[c][at]))))
            };
            let (everyone, rng) = ((1 << left.len()) - 1, &mut StdRng::seed_from_u64(2));
            let survivors = everyone - 1;
            // Every set of a few clients; of many, also each alone, all but each, and some at random.
            let edges = (0..left.len()).flat_map(|client| [1 << client, survivors ^ 1 << client]);
            for set in (1..32).chain(edges).chain((0..30).map(|_| rng.random_range(1..everyone))) {
                assert!(set == survivors || bias_of(set) < FAIR, "{parties} clients, set {set:b}");
            }
            assert!(bias_of(survivors) > FAIR, "the test cannot see even what the server should learn");
        }
    }
}

#[test]
fn one_share_too_few_is_independent_of_the_seed() {
    let options = Options { threat: Some(Threat::Curious), ..settings()[0].1.clone() };
    let threshold = Driver::new(8, &options).job.plan().threshold();
    let runs: Vec<(Seed, Vec<(usize, Seed)>)> = Vec::from_iter((0..5 * threshold as u64 + 3).map(|run| {
        let mut driver = Driver::with(vec![vec![0f32].into(); 8], &options, "test", run);
        let sent = transcript(&mut driver);
        (attacker::seeds(client_rng(run, DROPOUT))[1], shares_of(DROPOUT, &driver, &sent))
    }));
    // The shares of one run, beside the seed of that run or of another.
    let view = |holders: &[usize], run: usize, seed_of: usize| -> Vec<F> {
        let seeds = holders.iter().map(|&holder| runs[run].1[holder].1).chain([runs[seed_of].0]);
        seeds.flat_map(bytemuck::cast::<Seed, [F; 5]>).collect()
    };
    let fits_another_seed = |holders: &[usize]| {
        Span::of(hushsum_math::Large, |run| view(holders, run as usize, run as usize))
            .contains(view(holders, 0, 1))
    };
    let everyone: Vec<usize> = (0..threshold).collect();
    for missing in 0..threshold {
        assert!(fits_another_seed(&[&everyone[..missing], &everyone[missing + 1..]].concat()));
    }
    assert!(!fits_another_seed(&everyone));
}
