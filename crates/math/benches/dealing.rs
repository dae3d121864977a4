//! The kernels of one party in one step of the median, on one core, per bit.
#![allow(missing_docs)]

use std::collections::BTreeSet;
use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hushsum_math::bits::{BitRows, Packing};
use hushsum_math::proof::{Shape, Verifier, Witness};
use hushsum_math::{Code, Decoder, Domain, F, Keystream};
use rand::prelude::*;

const BITS: usize = 1_000_000;

fn dealing(criterion: &mut Criterion) {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    let rng = &mut StdRng::seed_from_u64(1);
    let plane: Vec<u64> = rng.random_iter().take(BITS / 64).collect();
    for (members, tolerated) in [(10, 2), (100, 24), (333, 67)] {
        let slots = members - 3 * tolerated;
        let code = Code::new(&Domain::new(members + slots), members, tolerated, slots);
        let bits = BitRows::new(&Packing::new(slots, [BITS]), &[&plane]);
        let shape = Shape { bit_rows: bits.rows(), random_rows: 0, zero_rows: 0 };
        let seeds: Vec<_> = (0..tolerated).map(|member| (member, Keystream::new(&rng.random()))).collect();
        let own = Keystream::new(&rng.random());
        let witness = || Witness::new(&code, shape, &bits, &seeds, &own);

        let mut group = criterion.benchmark_group(format!("{members} members"));
        group.throughput(Throughput::Elements(BITS as u64)).sample_size(20);
        group.bench_function("expand seeds", |bench| bench.iter(witness));
        let (witness, mut columns) = (witness(), vec![vec![F::ZERO; shape.column_len()]; members]);
        let mut encode =
            |from| witness.encode(columns.iter_mut().map(Vec::as_mut_slice).enumerate().skip(from));
        encode(0);
        group.bench_function("encode", |bench| bench.iter(|| encode(tolerated)));
        group.bench_function("prove", |bench| bench.iter(|| witness.prove(black_box(&[0; 32]))));

        let (proof, verifier) = (witness.prove(&[0; 32]), Verifier::new(&code, shape, tolerated));
        let check = || assert!(verifier.accepts(black_box(&[0; 32]), &columns[tolerated], &proof));
        group.bench_function("check", |bench| bench.iter(|| (0..members).for_each(|_| check())));
        let decode = || {
            let mut decoder = Decoder::default();
            for (member, column) in columns.iter().enumerate().take(members - tolerated) {
                decoder.add(code.field, member, bytemuck::cast_slice(column), column.len());
            }
            decoder.decode(&code, slots, &mut BTreeSet::new()).unwrap()
        };
        group.bench_function("decode", |bench| bench.iter(decode));
    }
}

criterion_group!(benches, dealing);
criterion_main!(benches);
