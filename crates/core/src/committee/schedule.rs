//! The order of the work. Coordinates are cut into *segments* of bounded size, and each segment is
//! searched step by step. One step of one segment is a *pass*.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Keys;
use crate::encoding::BLOCK;
use crate::{DType, Layout};

/// One step of one segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// Its number in the whole aggregation.
    pub index: u32,
    /// Its segment.
    pub segment: usize,
    /// Its step in that segment.
    pub step: u32,
}

/// The passes of an aggregation. Coordinates are sorted by their number of steps, most first, so those
/// that are still searched in a step are the first of their segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    /// Numbers of steps, falling, each with the number of coordinates that take at least that many.
    at_least: Vec<(u32, usize)>,
    segment_len: usize,
}

impl Schedule {
    /// The schedule with one segment.
    pub(super) fn new(keys: Keys, layout: &Layout) -> Self {
        let mut counts = BTreeMap::new();
        for spec in layout.tensors().iter().filter(|spec| spec.own_values() > 0) {
            *counts.entry(steps(keys, spec.dtype)).or_insert(0) += spec.own_values();
        }
        let running = counts.into_iter().rev().scan(0, |total, (steps, count)| {
            *total += count;
            Some((steps, *total))
        });
        Self { at_least: running.collect(), segment_len: layout.values().max(1) }
    }

    /// The same in the fewest segments of even length that hold at most `most` coordinates.
    pub(super) fn cut(&self, most: usize) -> Self {
        let values = self.values().max(1);
        Self { at_least: self.at_least.clone(), segment_len: values.div_ceil(values.div_ceil(most)) }
    }

    /// The number of coordinates.
    pub fn values(&self) -> usize {
        self.at_least.last().map_or(0, |&(_, values)| values)
    }

    /// The number of segments.
    pub fn segments(&self) -> usize {
        self.values().div_ceil(self.segment_len)
    }

    /// A segment's coordinates.
    pub fn range(&self, segment: usize) -> Range<usize> {
        segment * self.segment_len..self.values().min((segment + 1) * self.segment_len)
    }

    /// A segment's number of steps.
    pub fn steps(&self, segment: usize) -> u32 {
        let start = self.range(segment).start;
        self.at_least.iter().find(|&&(_, values)| values > start).map_or(0, |&(steps, _)| steps)
    }

    /// The number of coordinates that a step of a segment searches.
    pub fn active(&self, segment: usize, step: u32) -> usize {
        let range = self.range(segment);
        let searched =
            self.at_least.iter().rfind(|&&(steps, _)| steps > step).map_or(0, |&(_, values)| values);
        searched.clamp(range.start, range.end) - range.start
    }

    /// The same coordinates in *bands* that take the same number of steps, as the length of each.
    pub fn bands(&self, segment: usize, step: u32) -> Vec<usize> {
        let range = self.range(segment);
        let searched = self.at_least.iter().take_while(|&&(steps, _)| steps > step);
        let mut start = range.start;
        let lens = searched.map(|&(_, values)| {
            let end = values.clamp(range.start, range.end);
            end - std::mem::replace(&mut start, end)
        });
        lens.filter(|&len| len > 0).collect()
    }

    /// The first pass, unless there are no coordinates.
    pub fn first(&self) -> Option<Pass> {
        (self.values() > 0).then(Pass::default)
    }

    /// The pass after this one.
    pub fn next(&self, Pass { index, segment, step }: Pass) -> Option<Pass> {
        let (segment, step) =
            if step + 1 < self.steps(segment) { (segment, step + 1) } else { (segment + 1, 0) };
        (segment < self.segments()).then_some(Pass { index: index + 1, segment, step })
    }

    /// The number of passes.
    pub fn passes(&self) -> usize {
        self.alike_segments().map(|(segment, copies)| self.steps(segment) as usize * copies).sum()
    }

    /// Each kind of segment, as one of them and their number.
    pub fn alike_segments(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let around = self
            .at_least
            .iter()
            .flat_map(|&(_, end)| [end / self.segment_len, end.div_ceil(self.segment_len)]);
        let mut edges: Vec<usize> = std::iter::once(0).chain(around).collect();
        edges.sort_unstable();
        edges.dedup();
        (1..edges.len()).map(move |at| (edges[at - 1], edges[at] - edges[at - 1]))
    }

    /// Each kind of step in a segment, as one of them and their number.
    pub fn alike_steps(&self, segment: usize) -> impl Iterator<Item = (u32, usize)> {
        let fewer = self.at_least.iter().skip(1).map(|&(steps, _)| steps).chain([0]);
        let kinds = self.at_least.iter().zip(fewer);
        kinds
            .map(move |(&(steps, _), fewer)| (fewer, (steps - fewer) as usize))
            .filter(move |&(step, _)| self.active(segment, step) > 0)
    }
}

/// The bounded mean deals all bits of its keys at once.
fn steps(keys: Keys, dtype: DType) -> u32 {
    if keys.summed_bits().is_some() { 1 } else { keys.width(dtype) }
}

/// Consecutive values of one tensor: at most a [`BLOCK`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    pub tensor: usize,
    /// The index of its first value in the tensor.
    pub start: usize,
    /// The same value's place in the schedule's order.
    pub coordinate: usize,
    pub len: usize,
}

/// A segment's pieces, in the schedule's order.
pub(super) fn pieces(keys: Keys, layout: &Layout, segment: Range<usize>) -> Vec<Piece> {
    let specs = layout.tensors();
    let mut order: Vec<usize> = (0..specs.len()).collect();
    order.sort_by_key(|&tensor| std::cmp::Reverse(steps(keys, specs[tensor].dtype)));
    let (mut pieces, mut first) = (Vec::new(), 0);
    for tensor in order {
        let end = segment.end.min(first + specs[tensor].own_values());
        let piece = |at: usize| Piece { tensor, start: at - first, coordinate: at, len: BLOCK.min(end - at) };
        pieces.extend((segment.start.max(first)..end).step_by(BLOCK).map(piece));
        first += specs[tensor].own_values();
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tensor, Update};

    #[test]
    fn the_summary_matches_the_passes() {
        let tensors =
            [("a", Tensor::from(vec![0f32; 50])), ("b", vec![0i64; 3].into()), ("c", vec![0u8; 20].into())];
        let layout = Update::new(tensors).unwrap().layout();
        for most in [1, 2, 3, 7, 53, 100] {
            let schedule = Schedule::new(Keys::Float { bits: 10 }, &layout).cut(most);
            let (mut walked, mut summed) = (BTreeMap::new(), BTreeMap::new());
            for pass in std::iter::successors(schedule.first(), |&pass| schedule.next(pass)) {
                *walked.entry(schedule.active(pass.segment, pass.step)).or_insert(0) += 1;
            }
            for (segment, copies) in schedule.alike_segments() {
                schedule.alike_steps(segment).for_each(|(step, steps)| {
                    *summed.entry(schedule.bands(segment, step).iter().sum()).or_insert(0) += copies * steps
                });
            }
            assert_eq!(walked, summed);
            assert_eq!(
                walked.iter().map(|(values, passes)| values * passes).sum::<usize>(),
                3 * 64 + 50 * 10 + 20 * 8
            );
            assert_eq!(walked.values().sum::<usize>(), schedule.passes());
        }
    }
}
