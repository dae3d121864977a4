//! Products of a public matrix and long secret vectors, on the processor's byte multiply-add.
//!
//! That instruction multiplies the four bytes of each 32-bit lane by four weights, and adds all to the lane. So
//! the inputs are taken four at a time, and sums are reduced only at the end.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i8x64, i16x32, i32x16, mask8x64, u8x64, u32x16};
use rayon::prelude::*;

use super::{LANES, Small, load, store};
use crate::simd::{dispatch, level};
use crate::{Field, Values, Wiped};

/// Four inputs in each of 64 *positions*. Lane `l` of vector `v` has those of position `4l + v`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Quad([[u8; LANES]; 4]);

/// The quads that fit the first-level cache beside the weights.
const TILE: usize = 64;

/// Writes one output for each row of the `matrix`, which has a weight for each of at most 256 `inputs`.
pub fn multiply(field: Small, matrix: &[u8], inputs: &[Values<u8>], outputs: Vec<&mut [u8]>) {
    let stride = inputs.len().next_multiple_of(4);
    let mut weights = vec![0; outputs.len() * stride];
    for (padded, row) in weights.chunks_mut(stride).zip(matrix.chunks(inputs.len())) {
        padded.iter_mut().zip(row).for_each(|(weight, &element)| *weight = centred(field, element));
    }
    // The fewest positions that are worth handing to another thread.
    let task_len = ((1 << 22) / (weights.len() + 32)).next_multiple_of(16 * LANES);
    let mut tasks: Vec<Vec<&mut [u8]>> = Vec::new();
    for output in outputs {
        tasks.resize_with(output.len().div_ceil(task_len), Vec::new);
        tasks.iter_mut().zip(output.chunks_mut(task_len)).for_each(|(task, piece)| task.push(piece));
    }
    tasks.into_par_iter().enumerate().for_each(|(task, mut outputs)| {
        dispatch!(level(), simd => multiply_from(simd, field, task * task_len, &weights, inputs, &mut outputs));
    });
}

#[inline(always)]
fn multiply_from<S: Simd>(
    simd: S,
    field: Small,
    first: usize,
    weights: &[i8],
    inputs: &[Values<u8>],
    outputs: &mut [&mut [u8]],
) {
    let (len, quads) = (outputs[0].len(), inputs.len().div_ceil(4));
    let vectors = (TILE / quads).max(4).min(len.div_ceil(LANES));
    let (mut tile, mut spare) =
        (Wiped::<Quad>::zeros(vectors * quads), Wiped::<[u8; LANES]>::zeros(5 * vectors));
    let (spare, zeros) = spare.split_at_mut(4 * vectors);
    for start in (0..len).step_by(vectors * LANES) {
        let count = vectors.min((len - start).div_ceil(LANES));
        let tile = &mut tile[..quads * count];
        for (index, four) in inputs.chunks(4).enumerate() {
            let mut strips = [&zeros[..count]; 4];
            for ((strip, &input), spare) in strips.iter_mut().zip(four).zip(spare.chunks_exact_mut(vectors)) {
                *strip = whole_vectors(simd, input, first + start, &mut spare[..count]);
            }
            let [a, b, c, d] = strips;
            for (column, (((a, b), c), d)) in tile.chunks_exact_mut(quads).zip(a.iter().zip(b).zip(c).zip(d))
            {
                column[index] = interleave(simd, [a, b, c, d]);
            }
        }
        // Two outputs at a time share their loads.
        for (pair, rows) in outputs.chunks_mut(2).zip(weights.chunks(8 * quads)) {
            match pair {
                [one, other] => {
                    let outs = one[start..].chunks_mut(LANES).zip(other[start..].chunks_mut(LANES));
                    for (column, (one, other)) in tile.chunks_exact(quads).zip(outs) {
                        let [a, b] = dot_two(simd, field, column, [rows, &rows[4 * quads..]]);
                        store(a, one);
                        store(b, other);
                    }
                }
                _ => {
                    for (column, out) in tile.chunks_exact(quads).zip(pair[0][start..].chunks_mut(LANES)) {
                        store(dot(simd, field, column, [rows])[0], out);
                    }
                }
            }
        }
    }
}

/// As many vectors as `spare` has, from position `at` on. They are written there unless the values are that already.
#[inline(always)]
fn whole_vectors<'a, S: Simd>(
    simd: S,
    values: Values<'a, u8>,
    at: usize,
    spare: &'a mut [[u8; LANES]],
) -> &'a [[u8; LANES]] {
    if let Values::Elements(elements) = values
        && let Some(whole) = elements.get(at..at + size_of_val(spare))
    {
        return whole.as_chunks().0;
    }
    for (index, vector) in spare.iter_mut().enumerate() {
        *vector = read(simd, values, at + index * LANES).to_array();
    }
    spare
}

/// Writes the values as elements.
pub fn copy(values: Values<u8>, out: &mut [u8]) {
    dispatch!(level(), simd => for (vector, out) in out.chunks_mut(LANES).enumerate() {
        store(read(simd, values, vector * LANES), out);
    });
}

/// The challenges of the second level, and then those of the first.
pub fn fold_challenges(len: usize, outputs: usize) -> usize {
    (LANES + 1) * outputs + 4 * len.div_ceil(size_of::<Quad>()) + outputs
}

/// Folds in two levels, which takes few challenges. The first folds each of 64 positions with the same matrix, and
/// the second mixes all that the first has made. Each row of a matrix is the row before, moved on by one challenge.
/// Such a Toeplitz matrix takes any vector but zero to a uniform one, as a wholly random matrix does.
pub fn fold(field: Small, challenges: &[u8], mut bits: &[u8], mut others: &[u8], sums: &mut [u8]) {
    let (second, first) = challenges.split_at((LANES + 1) * sums.len());
    let weights: Vec<i8> = first.iter().map(|&challenge| centred(field, challenge)).collect();
    let len = LANES * sums.len().next_multiple_of(2);
    let (mut folded, mut part) = (Wiped::zeros(len), Wiped::zeros(len));
    let quads = (bits.len() + others.len()).div_ceil(size_of::<Quad>());
    let mut tile = Wiped::<Quad>::zeros(TILE.min(quads));
    for start in (0..quads).step_by(TILE) {
        let tile = &mut tile[..TILE.min(quads - start)];
        let room: &mut [u8] = bytemuck::cast_slice_mut(tile);
        let (defects, room) = room.split_at_mut(bits.len().min(room.len()));
        let (copies, rest) = room.split_at_mut(others.len().min(room.len()));
        field.bit_defects(bits.split_off(..defects.len()).expect("there are that many"), defects);
        copies.copy_from_slice(others.split_off(..copies.len()).expect("there are that many"));
        rest.fill(0);
        let weights = &weights[4 * start..];
        dispatch!(level(), simd => for (pair, out) in part.chunks_exact_mut(2 * LANES).enumerate() {
            let [a, b] = dot_two(simd, field, tile, [&weights[2 * pair..], &weights[2 * pair + 1..]]);
            store(a, out);
            store(b, &mut out[LANES..]);
        });
        field.add_to(&mut folded, &part);
    }
    let folded = &folded[..LANES * sums.len()];
    dispatch!(level(), simd => for (row, sum) in sums.iter_mut().enumerate() {
        let mut total = i32x16::splat(simd, 0);
        for (a, b) in folded.as_chunks().0.iter().zip(second[row..].as_chunks().0) {
            let (a, b) = (halves(u8x64::load_array_ref(simd, a)), halves(u8x64::load_array_ref(simd, b)));
            total = total + a[0].pairwise_dot_product(b[0]) + a[1].pairwise_dot_product(b[1]);
        }
        let lanes = reduce(field, [total; 4]).to_array();
        *sum = lanes.into_iter().step_by(4).fold(*sum, |sum, lane| field.add(sum, lane));
    });
}

/// The number nearest to zero that stands for a public element.
fn centred(field: Small, element: u8) -> i8 {
    (if element > field.prime / 2 { element.wrapping_sub(field.prime) } else { element }) as i8
}

#[inline(always)]
fn read<S: Simd>(simd: S, values: Values<u8>, at: usize) -> u8x64<S> {
    match values {
        Values::Elements(elements) => load(simd, elements.get(at..).unwrap_or(&[])),
        Values::Bits(words) => {
            let bits = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[at / 16..][..4]));
            mask8x64::from_bitmask(simd, bits).select(u8x64::splat(simd, 1), u8x64::splat(simd, 0))
        }
    }
}

/// Transposes the square of four bytes from each vector, in every lane.
#[inline(always)]
fn interleave<S: Simd>(simd: S, vectors: [&[u8; LANES]; 4]) -> Quad {
    #[inline(always)]
    fn swap<S: Simd>(a: u32x16<S>, b: u32x16<S>, shift: u32, low: u32) -> [u32x16<S>; 2] {
        [a & low | b << shift & !low, a >> shift & low | b & !low]
    }
    let words = |index: usize| u8x64::load_array_ref(simd, vectors[index]).bitcast();
    let [ab_even, ab_odd] = swap(words(0), words(1), 8, 0x00ff_00ff);
    let [cd_even, cd_odd] = swap(words(2), words(3), 8, 0x00ff_00ff);
    let ([v0, v2], [v1, v3]) = (swap(ab_even, cd_even, 16, 0xffff), swap(ab_odd, cd_odd, 16, 0xffff));
    bytemuck::cast([v0.to_array(), v1.to_array(), v2.to_array(), v3.to_array()])
}

/// [`dot`] for two rows, which only AVX-512 has the registers to compute at once.
#[inline(always)]
fn dot_two<S: Simd>(simd: S, field: Small, quads: &[Quad], [a, b]: [&[i8]; 2]) -> [u8x64<S>; 2] {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_some() {
        return dot(simd, field, quads, [a, b]);
    }
    [dot(simd, field, quads, [a])[0], dot(simd, field, quads, [b])[0]]
}

/// For each row of weights, its product with the inputs in every position.
#[inline(always)]
fn dot<S: Simd, const ROWS: usize>(
    simd: S,
    field: Small,
    quads: &[Quad],
    rows: [&[i8]; ROWS],
) -> [u8x64<S>; ROWS] {
    let rows = rows.map(|row| &row.as_chunks::<4>().0[..quads.len()]);
    let mut sums = [[i32x16::splat(simd, 0); 4]; ROWS];
    for (index, Quad(vectors)) in quads.iter().enumerate() {
        for (sums, row) in sums.iter_mut().zip(rows) {
            let weights = i32x16::splat(simd, bytemuck::cast::<_, i32>(row[index]));
            for (sum, vector) in sums.iter_mut().zip(vectors) {
                *sum = multiply_add(field, *sum, u8x64::load_array_ref(simd, vector), weights);
            }
        }
    }
    let mut reduced = [u8x64::splat(simd, 0); ROWS];
    for (reduced, sums) in reduced.iter_mut().zip(sums) {
        *reduced = reduce(field, sums);
    }
    reduced
}

/// Adds to each lane the products of its four `bytes` and its four signed `weights`.
#[inline(always)]
fn multiply_add<S: Simd>(field: Small, sums: i32x16<S>, bytes: u8x64<S>, weights: i32x16<S>) -> i32x16<S> {
    #[cfg(target_arch = "x86_64")]
    {
        let simd = sums.simd;
        if let Some(avx512) = simd.level().as_avx512() {
            return x86::dot(avx512, sums.into(), bytes.into(), weights.into()).simd_into(simd);
        }
        // AVX2 saturates the sum of two products at 16 bits.
        if let Some(avx2) = simd.level().as_avx2().filter(|_| field.prime <= 181) {
            let ((low, high), (weights, _)) = (bytes.split(), weights.split());
            let low: fearless_simd::i32x8<S> =
                x86::dot_half(avx2, low.into(), weights.into()).simd_into(simd);
            let high: fearless_simd::i32x8<S> =
                x86::dot_half(avx2, high.into(), weights.into()).simd_into(simd);
            return sums + low.combine(high);
        }
    }
    _ = field;
    let ([even, odd], weights) = (halves(bytes), weights.bitcast::<i16x32<S>>());
    sums + even.pairwise_dot_product(weights << 8 >> 8) + odd.pairwise_dot_product(weights >> 8)
}

/// The bytes in even places and those in odd ones.
#[inline(always)]
fn halves<S: Simd>(bytes: u8x64<S>) -> [i16x32<S>; 2] {
    let pairs: i16x32<S> = bytes.bitcast();
    [pairs & 0xff, pairs >> 8 & 0xff]
}

/// The elements of 64 sums, in the order of their positions. Each sum must be below 2^24 in size.
#[inline(always)]
fn reduce<S: Simd>(field: Small, sums: [i32x16<S>; 4]) -> u8x64<S> {
    /// Adding this to a float leaves the nearest integer in its low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let mut rests = i32x16::splat(sums[0].simd, 0);
    for (byte, sum) in sums.into_iter().enumerate() {
        let quotient = sum.to_float::<f32x16<S>>() * f32::from(field.prime).recip() + ROUNDER;
        rests |=
            ((sum - quotient.bitcast::<i32x16<S>>() * i32::from(field.prime)) & 0xff) << (8 * byte as u32);
    }
    let rests: i8x64<S> = rests.bitcast();
    rests.simd_lt(0).select(rests + field.prime as i8, rests).bitcast()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn dot(avx512: Avx512, sums: __m512i, bytes: __m512i, weights: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, bytes, weights)
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn dot_half(avx2: Avx2, bytes: __m256i, weights: __m256i) -> __m256i {
            _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, weights), _mm256_set1_epi16(1))
        }
    );
}
