//! Selects the key of a given rank in every column of a table, for a quantile in the clear.
//!
//! This is the committees' own search, on keys in the clear: settle one bit at a time by counting the keys
//! below a pivot. It does more comparisons than quickselect, but 32 at once and without a branch.

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

use crate::Wiped;
use crate::simd::{dispatch, level, vectorized};

/// Columns that are searched side by side: a *strip*.
const LANES: usize = 32;
/// Keys are searched a 16-bit *digit* at a time, so that a register holds many.
const DIGIT: u32 = u16::BITS;
/// Rows that are counted side by side, to hide an addition's latency.
const GROUP: usize = 4;

/// One digit of one row of a strip, in one cache line.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u16; LANES]);

/// Rows of keys, each held in the top bits of a word.
pub struct Table {
    /// By strip, then digit, then row, so that a search stays in the first-level cache.
    lines: Wiped<Line>,
    /// The rows, padded with keys that are below no pivot.
    height: usize,
    bits: u32,
}

impl Table {
    /// A table for keys of which only the top `bits`, from 1 to 64, may be set.
    pub fn new(rows: usize, columns: usize, bits: u32) -> Self {
        // An odd number of groups keeps a row's lines from sharing a cache set.
        let height = (rows.div_ceil(GROUP) | 1) * GROUP;
        let lines = columns.div_ceil(LANES) * bits.div_ceil(DIGIT) as usize * height;
        Self { lines: vec![Line([u16::MAX; LANES]); lines].into(), height, bits }
    }

    /// Fills a row with one key for each column.
    pub fn set_row(&mut self, row: usize, keys: &[u64]) {
        let (whole, rest) = keys.as_chunks::<LANES>();
        let mut last = [0; LANES];
        last[..rest.len()].copy_from_slice(rest);
        let (height, digits) = (self.height, self.bits.div_ceil(DIGIT) as usize);
        vectorized(
            #[inline(always)]
            || {
                for (index, strip) in self.lines.chunks_exact_mut(digits * height).enumerate() {
                    let keys = whole.get(index).unwrap_or(&last);
                    for digit in 0..digits {
                        let (shift, mut line) = (shift(digit), [0; LANES]);
                        line.iter_mut().zip(keys).for_each(|(out, key)| *out = (key >> shift) as u16);
                        strip[digit * height + row] = Line(line);
                    }
                }
            },
        );
    }

    /// Writes each column's key of this rank, counted from 1.
    pub fn select(mut self, rank: u32, selected: &mut [u64]) {
        let strips = self.lines.chunks_exact_mut(self.bits.div_ceil(DIGIT) as usize * self.height);
        for (strip, selected) in strips.zip(selected.chunks_mut(LANES)) {
            let keys = dispatch!(level(), simd => search(simd, strip, self.height, self.bits, rank));
            selected.copy_from_slice(&keys[..selected.len()]);
        }
    }
}

#[inline(always)]
fn shift(digit: usize) -> u32 {
    u64::BITS - DIGIT * (digit as u32 + 1)
}

#[inline(always)]
fn search<S: Simd>(simd: S, strip: &mut [Line], height: usize, bits: u32, rank: u32) -> [u64; LANES] {
    let mut keys = [0; LANES];
    for digit in 0..bits.div_ceil(DIGIT) as usize {
        let (lines, later) = strip[digit * height..].split_at_mut(height);
        let mut found = u16x32::splat(simd, 0);
        for step in 0..DIGIT.min(bits - DIGIT * digit as u32) {
            let pivot = found | (0x8000 >> step);
            let mut upper = [0u16; LANES];
            let below = count_below(simd, lines, pivot);
            upper.iter_mut().zip(&below).for_each(|(upper, &below)| *upper = (below < rank).into());
            found = u16x32::load_array_ref(simd, &upper).simd_eq(0).select(found, pivot);
        }
        // A key that is below or above on this digit must stay so: its later digits go to that extreme.
        for later in later.chunks_exact_mut(height) {
            for (line, Line(later)) in lines.iter().zip(later) {
                let (line, rest) =
                    (u16x32::load_array_ref(simd, &line.0), u16x32::load_array_ref(simd, later));
                let end = line.simd_lt(found).select(u16x32::splat(simd, 0), u16x32::splat(simd, u16::MAX));
                *later = line.simd_eq(found).select(rest, end).to_array();
            }
        }
        let found = found.to_array();
        keys.iter_mut().zip(&found).for_each(|(key, &found)| *key |= u64::from(found) << shift(digit));
    }
    keys
}

#[inline(always)]
fn count_below<S: Simd>(simd: S, lines: &[Line], pivot: u16x32<S>) -> [u32; LANES] {
    let mut totals = [0; LANES];
    for groups in lines.as_chunks::<GROUP>().0.chunks(usize::from(u16::MAX) / GROUP) {
        let mut counts = [u16x32::splat(simd, 0); GROUP];
        for group in groups {
            for (count, line) in counts.iter_mut().zip(group) {
                *count = u16x32::load_array_ref(simd, &line.0).simd_lt(pivot).select(*count + 1, *count);
            }
        }
        let [a, b, c, d] = counts;
        let counts = (a + b + c + d).to_array();
        totals.iter_mut().zip(&counts).for_each(|(total, &count)| *total += u32::from(count));
    }
    totals
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::simd::tests::on_every_level;

    #[test]
    fn it_finds_what_sorting_finds() {
        let mut rng = StdRng::seed_from_u64(0);
        let shapes =
            [(1, 1, 1), (4, 32, 16), (7, 33, 17), (100, 70, 10), (31, 64, 48), (64, 5, 64), (70_000, 2, 32)];
        for (rows, columns, bits) in shapes {
            // Few different digits, the extreme ones among them, leave ties for the later digits to break.
            let mut digit = || u64::from([0, u16::MAX, 0x8000, rng.random()][rng.random_range(0..4)]);
            let mut key = || (0..4).fold(0, |key, _| key << DIGIT | digit()) & u64::MAX << (64 - bits);
            let keys: Vec<u64> = (0..rows * columns).map(|_| key()).collect();
            for rank in [1, rows / 4 + 1, rows / 2 + 1, rows] {
                let selected = on_every_level(|| {
                    let (mut table, mut selected) = (Table::new(rows, columns, bits), vec![0; columns]);
                    keys.chunks(columns).enumerate().for_each(|(row, keys)| table.set_row(row, keys));
                    table.select(rank as u32, &mut selected);
                    selected
                });
                for (column, selected) in selected.into_iter().enumerate() {
                    let mut sorted: Vec<u64> = keys[column..].iter().step_by(columns).copied().collect();
                    sorted.sort_unstable();
                    assert_eq!(selected, sorted[rank - 1], "rank {rank} of {rows}, {bits} bits");
                }
            }
        }
    }
}
