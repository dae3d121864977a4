use rand::prelude::*;

use super::*;
use crate::bits::Packing;
use crate::code::tests::code;
use crate::simd::tests::on_every_level;

const COMMITMENT: [u8; 32] = [7; 32];

#[derive(Clone, PartialEq)]
struct Dealing {
    columns: Vec<Vec<F>>,
    proof: Vec<[Ext; 2]>,
}

fn random_bits(len: usize, seed: u64) -> Vec<u64> {
    StdRng::seed_from_u64(seed).random_iter().take(len.div_ceil(64)).collect()
}

fn deal(code: &Code, shape: Shape, plane: &[u64], seed: u64) -> Dealing {
    let rng = &mut StdRng::seed_from_u64(seed);
    let bits = BitRows::new(&Packing::new(code.slots, [code.slots * shape.bit_rows]), &[plane]);
    let seeded = (0..code.members).filter(|&member| code.is_seeded(code.members - 2, member));
    let seeds: Vec<_> = seeded.map(|member| (member, Keystream::new(&rng.random()))).collect();
    let witness = Witness::new(code, shape, &bits, &seeds, &Keystream::new(&rng.random()));
    let mut columns = vec![vec![F::ZERO; shape.column_len()]; code.members];
    witness.encode(columns.iter_mut().map(Vec::as_mut_slice).enumerate());
    for (member, seed) in &seeds {
        assert!(columns[*member] == *vector::sample(seed, shape.column_len()));
    }
    Dealing { columns, proof: witness.prove(&COMMITMENT) }
}

fn verdicts(code: &Code, shape: Shape, dealing: &Dealing) -> Vec<bool> {
    let accepts = |(member, column): (usize, &Vec<F>)| {
        Verifier::new(code, shape, member).accepts(&COMMITMENT, column, &dealing.proof)
    };
    dealing.columns.iter().enumerate().map(accepts).collect()
}

fn cases() -> impl Iterator<Item = (Code, Shape)> {
    let sizes =
        [(4, 1, 1, 0), (4, 1, 0, 128), (5, 1, 70_001, 3), (9, 2, 128, 1), (13, 3, 129, 2), (40, 7, 1300, 40)];
    sizes
        .into_iter()
        .map(|(m, t, bit_rows, random_rows)| (code(m, t), Shape { bit_rows, random_rows, zero_rows: 0 }))
}

#[test]
fn honest_dealings_pass_and_hold_the_bits() {
    for (code, shape) in cases() {
        let plane = random_bits(code.slots * shape.bit_rows, 1);
        let dealing = on_every_level(|| deal(&code, shape, &plane, 2));
        assert!(
            on_every_level(|| verdicts(&code, shape, &dealing)).iter().all(|&accepts| accepts),
            "{shape:?}"
        );

        let columns = dealing.columns.iter().map(|column| &column[..shape.bit_rows]).enumerate();
        let basis = code.rebuild(&columns.rev().take(code.dimension()).collect::<Vec<_>>());
        let bit = |at: usize| (plane[at / 64] >> (at % 64) & 1) as u32;
        assert!((0..code.slots * shape.bit_rows).all(|at| basis[at].value() == bit(at)));
    }
}

#[test]
fn a_share_off_the_polynomial_fails_for_its_holder() {
    for (code, shape) in cases() {
        let honest = deal(&code, shape, &random_bits(code.slots * shape.bit_rows, 3), 4);
        let (bits, random) = (shape.bit_rows, shape.bit_rows + shape.random_rows);
        for row in [0, bits.saturating_sub(1), bits, random - 1, random, random + 4, shape.column_len() - 1] {
            let mut dealing = honest.clone();
            dealing.columns[1][row] += F::ONE;
            assert!(
                verdicts(&code, shape, &dealing).iter().enumerate().all(|(member, &ok)| ok == (member != 1))
            );
        }
    }
}

#[test]
fn errors_in_the_random_rows_cannot_cancel_one_in_the_blinding_row() {
    let (code, shape) = (code(4, 1), Shape { bit_rows: 0, random_rows: 128, zero_rows: 0 });
    let mut dealing = deal(&code, shape, &[], 5);
    dealing.columns[1][..128].iter_mut().for_each(|share| *share += F::ONE);
    dealing.columns[1][128] += F::ZERO - F::ONE;
    assert!(!verdicts(&code, shape, &dealing)[1]);
}

/// The cheater publishes the true folded polynomials, so only the sumcheck's equation can catch it.
#[test]
fn a_well_shared_non_bit_fails_for_everyone() {
    for (code, shape) in cases().filter(|(_, shape)| shape.bit_rows > 0) {
        for (slot, row, added) in
            [(0, 0, 2), (code.slots - 1, shape.bit_rows - 1, crate::large::element::P - 2), (0, 0, 0)]
        {
            let mut dealing = deal(&code, shape, &random_bits(code.slots * shape.bit_rows, 6), 7);
            let offset: Vec<F> = (0..=slot).map(|at| F::new(if at == slot { added } else { 0 })).collect();
            for (column, &share) in dealing.columns.iter_mut().zip(&*code.encode(&offset, 1, 0..code.members))
            {
                column[row] += share;
            }
            let challenge = Challenge::new(shape, &COMMITMENT, &dealing.proof[..shape.rounds()]);
            let folded: Vec<[Ext; 2]> = dealing.columns.iter().map(|column| challenge.fold(column)).collect();
            let folded: Vec<_> =
                bytemuck::cast_slice(&folded).chunks(8).enumerate().take(code.dimension()).collect();
            dealing.proof[shape.rounds()..].copy_from_slice(bytemuck::cast_slice(&code.rebuild(&folded)));
            assert_eq!(verdicts(&code, shape, &dealing), vec![added == 0; code.members]);
        }
    }
}

#[test]
fn a_proof_holds_for_one_commitment_and_shape() {
    let (code, shape) = (code(9, 2), Shape { bit_rows: 5, random_rows: 1, zero_rows: 0 });
    let Dealing { columns, proof } = deal(&code, shape, &random_bits(15, 8), 9);
    let verifier = Verifier::new(&code, shape, 0);
    assert!(verifier.accepts(&COMMITMENT, &columns[0], &proof));
    assert!(!verifier.accepts(&[8; 32], &columns[0], &proof));
    assert!(!verifier.accepts(&COMMITMENT, &columns[0][1..], &proof));
    assert!(!verifier.accepts(&COMMITMENT, &columns[0], &[&proof[..], &proof[..1]].concat()));
    let shifted = Verifier::new(&code, Shape { bit_rows: 6, random_rows: 0, zero_rows: 0 }, 0);
    assert!(!shifted.accepts(&COMMITMENT, &columns[0], &proof));
}

/// Without the pads, or without the blinding row, the proof for all zeros would hold zeros.
#[test]
fn a_proof_hides_even_all_zeros() {
    let (code, shape) = (code(9, 2), Shape { bit_rows: 64, random_rows: 0, zero_rows: 0 });
    let [first, second] = [1, 2].map(|seed| deal(&code, shape, &[0; 3], seed).proof);
    assert!(first.as_flattened().iter().zip(second.as_flattened()).all(|(a, b)| a != b));
}
