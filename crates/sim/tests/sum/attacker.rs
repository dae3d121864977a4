//! A server's own means of taking masks off, written apart from the protocol's.

use hushsum::Rng;
use hushsum::crypto::{ExchangeKey, ExchangePublic, Secret};
use hushsum::sum::Job;
use hushsum::sum::message::{ToServer, slots};
use hushsum_math::mask::{self, Mask};
use hushsum_math::{F, vector};

use crate::driver::to_server;

/// A seed, or a share of one.
pub type Seed = [u8; 20];

pub type Keys = [[u8; 32]; 2];

/// The seeds of the self mask and of the mask key, which a client draws first.
pub fn seeds(mut rng: Rng) -> [Seed; 2] {
    [(); 2].map(|()| {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&vector::sample(&rng.secret().keystream(), 5)))
    })
}

/// The keys that a client announced in these messages.
pub fn keys(messages: &[Vec<u8>]) -> Keys {
    let ToServer::Keys { keys, .. } = to_server(&messages[0]) else { panic!("no keys") };
    keys
}

/// If this is a client's last message: the seed of its self mask, and each share with its owner.
pub fn released(job: &Job, holder: usize, message: &[u8]) -> Option<(Seed, Vec<(usize, Seed)>)> {
    let ToServer::Unmask { seed, shares } = to_server(message) else { return None };
    let shares = job.neighbours(holder).zip(slots::decode(shares, job.plan().neighbours()).unwrap());
    Some((seed, shares.filter_map(|(owner, share)| Some((owner, share?))).collect()))
}

/// The value at zero of the lowest polynomial through these holders' shares.
pub fn rebuild(shares: &[(usize, Seed)]) -> Seed {
    let (mut seed, point) = ([F::ZERO; 5], |holder: usize| F::new(holder as u32 + 1));
    for &(holder, share) in shares {
        let others = shares.iter().filter(|other| other.0 != holder).map(|other| point(other.0));
        let weight = others.fold(F::ONE, |weight, other| weight * other * (other - point(holder)).inverse());
        vector::add_scaled(&mut seed, bytemuck::cast_slice(&share), weight);
    }
    bytemuck::cast(seed)
}

fn derive(job: &Job, label: &str, owner: usize, seed: &Seed) -> Secret {
    Secret::new([&seed[..], &[0; 12]].concat().try_into().unwrap()).derive(label, &(job.digest(), owner))
}

fn words(secret: &Secret, subtract: bool, len: usize) -> Vec<u64> {
    let mut words = vec![0; len];
    mask::apply(&[Mask { stream: secret.keystream(), subtract }], 64, 0, &mut words);
    words
}

/// The first words of a client's self mask.
pub fn self_mask(job: &Job, owner: usize, seed: &Seed, len: usize) -> Vec<u64> {
    words(&derive(job, "sum self mask", owner, seed), false, len)
}

/// The first words that `other` adds for `owner`, from the seed of the owner's mask key.
pub fn pair_mask(job: &Job, keys: &[Keys], owner: usize, seed: &Seed, other: usize, len: usize) -> Vec<u64> {
    let key = ExchangeKey::from_secret(&derive(job, "sum mask key", owner, seed));
    assert_eq!(key.public().0, keys[owner][0], "not the seed of client {owner}'s mask key");
    let [low, high] = [owner.min(other), owner.max(other)].map(|party| (party, keys[party]));
    let secret = key.agree(&ExchangePublic(keys[other][0]), "sum pair", &(job.digest(), 0u8, low, high));
    words(&secret.unwrap(), other > owner, len)
}
