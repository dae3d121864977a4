//! The order of the work.
//!
//! The coordinates are cut into *segments* that fit in memory, and each segment goes through all its steps before the
//! next one starts. One step of one segment is a *pass*.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Layout;
use crate::committee::rule::{Band, Definition, Segment};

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

    /// The segment with this number.
    pub fn segment(&self, segment: usize) -> Segment {
        let coordinates = segment * self.segment_len..self.values().min((segment + 1) * self.segment_len);
        let mut start = coordinates.start;
        let band = |&(steps, values): &(u32, usize)| {
            let end = values.clamp(coordinates.start, coordinates.end);
            Band { len: end - std::mem::replace(&mut start, end), steps }
        };
        Segment { bands: self.at_least.iter().map(band).filter(|band| band.len > 0).collect(), coordinates }
    }

    /// A segment's number of steps.
    pub fn steps(&self, segment: usize) -> u32 {
        self.segment(segment).steps()
    }

    /// The length of each band of a segment that takes part in this step.
    pub fn active(&self, segment: usize, step: u32) -> Vec<usize> {
        self.segment(segment).bands.iter().filter(|band| band.steps > step).map(|band| band.len).collect()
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
        let mut first = 0;
        let kind = move |Band { steps, .. }| {
            let step = std::mem::replace(&mut first, steps);
            (step, (steps - step) as usize)
        };
        self.segment(segment).bands.into_iter().rev().map(kind)
    }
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
        for most in [1, 2, 3, 7, 53, 100] {
            let schedule = Schedule::new(&*rule, &layout).cut(most);
            let (mut walked, mut summed) = (BTreeMap::new(), BTreeMap::new());
            for pass in std::iter::successors(schedule.first(), |&pass| schedule.next(pass)) {
                *walked.entry(schedule.active(pass.segment, pass.step).iter().sum::<usize>()).or_insert(0) +=
                    1;
            }
            for (segment, copies) in schedule.alike_segments() {
                schedule.alike_steps(segment).for_each(|(step, steps)| {
                    *summed.entry(schedule.active(segment, step).iter().sum()).or_insert(0) += copies * steps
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
