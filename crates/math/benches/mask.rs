//! Making and adding masks, beside the bare AES-CTR keystream of two libraries, all on one thread.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::hint::black_box;

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ctr::cipher::{KeyIvInit, StreamCipher};
use hushsum_math::mask::{self, Mask};
use hushsum_math::{Keystream, pack};

const MASKS: u8 = 100;

/// The bytes of one mask.
const BYTES: usize = 1 << 19;

/// The libraries write into a buffer that stays in the first-level cache, which suits them best.
const BUFFER: usize = 1 << 14;

fn masks(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("100 masks");
    group.throughput(Throughput::Bytes(u64::from(MASKS) * BYTES as u64));
    let mut buffer = vec![0; BUFFER];
    group.bench_function("bare aws-lc-rs", |bencher| {
        bencher.iter(|| {
            for seed in 0..MASKS {
                let key = EncryptingKey::ctr(UnboundCipherKey::new(&AES_128, &[seed; 16]).unwrap()).unwrap();
                for part in 0..BYTES / BUFFER {
                    let start = EncryptionContext::Iv128([part as u8; 16].into());
                    key.less_safe_encrypt(black_box(&mut buffer), start).unwrap();
                }
            }
        })
    });
    group.bench_function("bare ctr", |bencher| {
        bencher.iter(|| {
            for seed in 0..MASKS {
                let mut cipher = ctr::Ctr64LE::<aes::Aes128Enc>::new(&[seed; 16].into(), &[0; 16].into());
                (0..BYTES / BUFFER).for_each(|_| cipher.write_keystream(black_box(&mut buffer)));
            }
        })
    });
    for bits in [32, 64] {
        let mut words = vec![0; 8 * BYTES / bits as usize];
        let mask = |seed| Mask { stream: Keystream::new(&[seed; 32]), subtract: seed % 2 == 0 };
        group.bench_function(format!("made and added, {bits} bits"), |bencher| {
            bencher.iter(|| {
                let masks: Vec<Mask> = (0..MASKS).map(mask).collect();
                mask::apply(&masks, bits, 0, black_box(&mut words));
            })
        });
    }
}

fn packing(criterion: &mut Criterion) {
    let mut words = vec![0; 1 << 15];
    let mut bytes = vec![0; pack::packed_len(words.len(), 26)];
    let mut group = criterion.benchmark_group("26-bit words");
    group.throughput(Throughput::Elements(words.len() as u64));
    group.bench_function("pack", |bencher| bencher.iter(|| pack::pack(black_box(&words), 26, &mut bytes)));
    group.bench_function("unpack and add", |bencher| {
        bencher.iter(|| pack::unpack_add(black_box(&bytes), 26, &mut words))
    });
}

criterion_group!(benches, masks, packing);
criterion_main!(benches);
