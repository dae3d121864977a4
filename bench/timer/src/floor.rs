//! The CPU seconds of the primitives that no secure sum can do without, with none of hushsum's code.

use std::hint::black_box;

use aws_lc_rs::agreement::{self, X25519};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::signature::{self, ED25519, Ed25519KeyPair, KeyPair};
use cpu_time::ThreadTime;
use ctr::cipher::{KeyIvInit, StreamCipher};
use serde_json::{Value, json};

/// The libraries write into a buffer that stays in the first-level cache, which suits them best.
const BUFFER: usize = 1 << 14;

/// The calls in a batch. Each has a key of its own, as each neighbour has.
const CALLS: usize = 1000;

const BATCHES: usize = 11;

/// The seconds of one call, in the median batch.
fn seconds(mut call: impl FnMut(usize)) -> f64 {
    let batch = |_| {
        let clock = ThreadTime::now();
        (0..CALLS).for_each(&mut call);
        clock.elapsed().as_secs_f64() / CALLS as f64
    };
    let mut batches: [f64; BATCHES] = std::array::from_fn(batch);
    *batches.select_nth_unstable_by(BATCHES / 2, f64::total_cmp).1
}

pub fn measure(mask_bytes: usize) -> Value {
    json!({ "agreement_s": agreement(), "check_s": check(), "mask_s": mask(mask_bytes) })
}

fn agreement() -> f64 {
    let key = || agreement::PrivateKey::generate(&X25519).expect("a key");
    let (own, peers) =
        (key(), Vec::from_iter((0..CALLS).map(|_| key().compute_public_key().expect("a key"))));
    seconds(|at| {
        let peer = agreement::UnparsedPublicKey::new(&X25519, peers[at].as_ref());
        black_box(agreement::agree(&own, peer, (), |point| Ok(point[0])).expect("an honest key"));
    })
}

fn check() -> f64 {
    let statement = [7; 32];
    let signers = Vec::from_iter((0..CALLS).map(|_| Ed25519KeyPair::generate().expect("a key")));
    let signatures = Vec::from_iter(signers.iter().map(|signer| signer.sign(&statement)));
    seconds(|at| {
        let key = signature::UnparsedPublicKey::new(&ED25519, signers[at].public_key().as_ref());
        key.verify(&statement, signatures[at].as_ref()).expect("an honest signature");
    })
}

/// The bare keystream, by the faster of two libraries. Adding it to a vector is free here.
fn mask(bytes: usize) -> f64 {
    let mut buffer = vec![0; BUFFER];
    let key = |at: usize| (at as u128).to_le_bytes();
    let parts = || (0..bytes).step_by(BUFFER).map(|start| (start, BUFFER.min(bytes - start)));
    let by_ctr = seconds(|at| {
        let mut cipher = ctr::Ctr64LE::<aes::Aes128Enc>::new(&key(at).into(), &[0; 16].into());
        parts().for_each(|(_, len)| cipher.write_keystream(black_box(&mut buffer[..len])));
    });
    let by_aws_lc = seconds(|at| {
        let cipher = UnboundCipherKey::new(&AES_128, &key(at)).and_then(EncryptingKey::ctr).expect("a key");
        for (start, len) in parts() {
            let counter = EncryptionContext::Iv128((start as u128 / 16).to_be_bytes().into());
            cipher.less_safe_encrypt(black_box(&mut buffer[..len]), counter).expect("any length");
        }
    });
    by_ctr.min(by_aws_lc)
}
