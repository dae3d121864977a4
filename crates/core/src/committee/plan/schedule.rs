//! The order of the work.
//!
//! The coordinates are cut into *segments* that fit in memory. One step of one segment is a *pass*. A *lane* takes
//! one segment through all its steps, and then the next. Several lanes run side by side, so that the link is busy
//! with one while another waits for short messages.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Layout;
use crate::committee::rule::{Band, Definition, Segment};

/// One step of one segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// Its number in the whole aggregation. The lanes take the numbers in turn.
    pub index: u32,
    /// Its segment.
    pub segment: usize,
    /// Its step in that segment.
    pub step: u32,
    /// Whether a stand-in votes for parties that have left in this segment.
    pub has_stand_in: bool,
}

/// The passes of an aggregation. Coordinates are sorted by their number of steps, most first, so those
/// that are still searched in a step are the first of their segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    /// Numbers of steps, falling, each with the number of coordinates that take at least that many.
    at_least: Vec<(u32, usize)>,
    segment_len: usize,
    lanes: usize,
    width: u32,
}

impl Schedule {
    /// The schedule with one segment.
    pub(super) fn new(rule: &dyn Definition, layout: &Layout) -> Self {
        let mut counts = BTreeMap::new();
        for spec in layout.tensors().iter().filter(|spec| spec.own_values() > 0) {
            *counts.entry(rule.reduction().steps(rule.key_bits(spec.dtype))).or_insert(0) +=
                spec.own_values();
        }
        let running = counts.into_iter().rev().scan(0, |total, (steps, count)| {
            *total += count;
            Some((steps, *total))
        });
        Self { at_least: running.collect(), segment_len: layout.values().max(1), lanes: 1, width: 1 }
    }

    /// The same in segments of even length that hold at most `most` coordinates, as many for each of the `lanes`.
    pub(super) fn cut(&self, most: usize, lanes: usize) -> Self {
        let values = self.values().max(1);
        let segment_len = values.div_ceil(values.div_ceil(most).next_multiple_of(lanes));
        Self { segment_len, lanes: lanes.min(values.div_ceil(segment_len)), ..self.clone() }
    }

    /// The same in steps that each settle this many bits.
    pub(super) fn widened(&self, width: u32) -> Self {
        Self { width, ..self.clone() }
    }

    /// Whether the other has as many coordinates for each number of steps.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.at_least == other.at_least
    }

    /// The number of lanes.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// The bits that a step of a search settles.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The number of coordinates.
    pub fn values(&self) -> usize {
        self.at_least.last().map_or(0, |&(_, values)| values)
    }

    /// The number of segments.
    pub fn segments(&self) -> usize {
        self.values().div_ceil(self.segment_len)
    }

    /// The segment with this number.
    pub fn segment(&self, segment: usize) -> Segment {
        let coordinates = segment * self.segment_len..self.values().min((segment + 1) * self.segment_len);
        let mut start = coordinates.start;
        let band = |&(steps, values): &(u32, usize)| {
            let end = values.clamp(coordinates.start, coordinates.end);
            Band { len: end - std::mem::replace(&mut start, end), steps }
        };
        let bands = self.at_least.iter().map(band).filter(|band| band.len > 0).collect();
        Segment { bands, coordinates, width: self.width }
    }

    /// A segment's number of steps.
    pub fn steps(&self, segment: usize) -> u32 {
        self.segment(segment).steps()
    }

    /// The first pass of each lane. There is none if there are no coordinates.
    pub fn firsts(&self) -> impl Iterator<Item = Pass> + use<> {
        (0..self.lanes.min(self.segments())).map(|lane| Pass {
            index: lane as u32,
            segment: lane,
            ..Pass::default()
        })
    }

    /// Whether a pass is the first of its lane.
    pub fn is_first(&self, pass: Pass) -> bool {
        (pass.index as usize) < self.lanes
    }

    /// The pass after this one in its lane.
    pub fn next(&self, pass: Pass) -> Option<Pass> {
        let (index, segment) = (pass.index + self.lanes as u32, pass.segment + self.lanes);
        if pass.step + 1 < self.steps(pass.segment) {
            return Some(Pass { index, step: pass.step + 1, ..pass });
        }
        (segment < self.segments()).then_some(Pass { index, segment, ..Pass::default() })
    }

    /// The pass that takes the same step again, with a stand-in.
    pub fn again(&self, pass: Pass) -> Pass {
        Pass { index: pass.index + self.lanes as u32, has_stand_in: true, ..pass }
    }

    /// The number of passes, unless a step is taken again.
    pub fn passes(&self) -> usize {
        self.alike_segments().map(|alike| self.steps(alike.start) as usize * alike.len()).sum()
    }

    /// The segments, in runs of those that are alike.
    pub fn alike_segments(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let around = self
            .at_least
            .iter()
            .flat_map(|&(_, end)| [end / self.segment_len, end.div_ceil(self.segment_len)]);
        runs(around.collect())
    }

    /// The steps of a segment, in runs of those that are alike. The last step is like no other.
    pub fn alike_steps(&self, segment: usize) -> impl Iterator<Item = Range<u32>> + use<> {
        let segment = self.segment(segment);
        let ends = segment.bands.iter().map(|band| band.steps.div_ceil(self.width));
        runs(ends.chain([segment.steps() - 1]).collect())
    }
}

/// The ranges from zero to each of the `edges` in turn.
fn runs<T: Copy + Ord + Default>(mut edges: Vec<T>) -> impl Iterator<Item = Range<T>> {
    edges.push(T::default());
    edges.sort_unstable();
    edges.dedup();
    (1..edges.len()).map(move |at| edges[at - 1]..edges[at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::committee::rule::define;
    use crate::{Options, Rule, Tensor, Update};

    #[test]
    fn the_summary_matches_the_passes() {
        let tensors =
            [("a", Tensor::from(vec![0f32; 50])), ("b", vec![0i64; 3].into()), ("c", vec![0u8; 20].into())];
        let layout = Update::new(tensors).unwrap().layout();
        let rule = define(Rule::Median, 4, 1, &Options { bits: Some(10), ..Options::default() }).unwrap();
        for (most, lanes, width) in [(1, 1, 1), (2, 4, 1), (3, 2, 3), (7, 1, 4), (53, 3, 1), (100, 1, 7)] {
            let schedule = Schedule::new(&*rule, &layout).cut(most, lanes).widened(width);
            let size = |segment, step| {
                let segment = schedule.segment(segment);
                (segment.active(step).iter().sum::<usize>(), segment.places(step).len())
            };
            let (mut walked, mut summed) = (BTreeMap::new(), BTreeMap::new());
            for first in schedule.firsts() {
                for pass in std::iter::successors(Some(first), |&pass| schedule.next(pass)) {
                    assert_eq!(pass.index as usize % lanes, first.segment);
                    *walked.entry(size(pass.segment, pass.step)).or_insert(0) += 1;
                }
            }
            for segments in schedule.alike_segments() {
                for steps in schedule.alike_steps(segments.start) {
                    *summed.entry(size(segments.start, steps.start)).or_insert(0) +=
                        segments.len() * steps.len();
                }
            }
            assert_eq!(walked, summed);
            let steps = |bits: u32| bits.div_ceil(width) as usize;
            assert_eq!(
                walked.iter().map(|((values, _), passes)| values * passes).sum::<usize>(),
                3 * steps(64) + 50 * steps(10) + 20 * steps(8)
            );
            assert_eq!(walked.values().sum::<usize>(), schedule.passes());
        }
    }
}
