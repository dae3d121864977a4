//! One party's side of a rule: the bits that it deals in each pass, and the result that the verdicts
//! add up to.
//!
//! Bisecting keys settles one bit of the result in each step, so the search runs on *planes*: bit `s`
//! of 64 keys at a time.

use hushsum_math::Wiped;
use hushsum_math::bits::transpose;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::task::{TASK, split};
use super::{Input, Pass, Task, Verdict};
use crate::encoding::BLOCK;
use crate::{InputError, Layout, Update};

/// A party's place in the search of the current segment, and its result so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// The planes of my keys, highest first. Each is replaced by that of the result once it is decided.
    planes: Wiped<u64>,
    /// Set where my key is below the interval that is left.
    below: Wiped<u64>,
    /// Set where my key is inside it.
    inside: Wiped<u64>,
    result: Vec<Vec<u8>>,
}

impl Search {
    /// A search that has not begun.
    pub fn new(layout: &Layout) -> Self {
        let (planes, below, inside) = Default::default();
        Self { planes, below, inside, result: layout.buffers() }
    }

    /// The planes to deal in a pass, lowest first: whether each key is at most the pivot, or all bits
    /// of a mean's keys. A search without an input only follows the verdicts.
    pub fn vote(
        &mut self,
        task: Task,
        input: Option<&Input>,
        pass: Pass,
    ) -> Result<Vec<Wiped<u64>>, InputError> {
        if pass.step == 0 {
            self.begin(task, input, pass.segment)?;
        }
        let mut planes = self.planes.chunks(self.below.len());
        if task.plan.keys.summed_bits().is_some() {
            return Ok(planes.rev().map(|plane| plane.to_vec().into()).collect());
        }
        let words = planes
            .nth(pass.step as usize)
            .expect("a plane for each step")
            .iter()
            .zip(&*self.below)
            .zip(&*self.inside);
        Ok(vec![words.map(|((plane, below), inside)| below | inside & !plane).collect::<Vec<_>>().into()])
    }

    fn begin(&mut self, task: Task, input: Option<&Input>, segment: usize) -> Result<(), InputError> {
        let schedule = task.plan.schedule();
        let words = schedule.range(segment).len().div_ceil(64);
        let mut keys = Wiped::zeros(64 * words);
        if let Some(input) = input {
            let pieces = split(&task.pieces(segment), &mut keys).into_par_iter().with_min_len(TASK);
            pieces.try_for_each(|(piece, keys)| task.encode(input, piece, keys))?;
        }
        let squares = transposed(&mut keys);

        let count = schedule.steps(segment) as usize * task.plan.keys.planes();
        self.planes = Wiped::zeros(count * words);
        for (word, square) in squares.iter().enumerate() {
            square
                .iter()
                .rev()
                .take(count)
                .enumerate()
                .for_each(|(plane, &bits)| self.planes[plane * words + word] = bits);
        }
        (self.below, self.inside) = (Wiped::zeros(words), vec![u64::MAX; words].into());
        Ok(())
    }

    /// Follows the verdict on a pass.
    pub fn advance(&mut self, task: Task, pass: Pass, verdict: &Verdict) -> Result<(), InputError> {
        let counted = task.plan.parties().saturating_sub(verdict.excluded).max(1);
        if task.plan.keys.summed_bits().is_some() {
            return task.write(pass.segment, &mut verdict.words.clone(), counted, &mut self.result);
        }
        let words = self.below.len();
        let planes = self.planes[pass.step as usize * words..].iter_mut().zip(&verdict.words);
        for ((plane, &upper), (below, inside)) in
            planes.zip(self.below.iter_mut().zip(self.inside.iter_mut()))
        {
            *below |= *inside & !*plane & upper;
            *inside &= !(*plane ^ upper);
            *plane = upper;
        }
        if pass.step + 1 < task.plan.schedule().steps(pass.segment) {
            return Ok(());
        }
        let mut keys = Wiped::zeros(64 * words);
        for (word, square) in keys.chunks_mut(64).enumerate() {
            square
                .iter_mut()
                .rev()
                .zip(self.planes[word..].iter().step_by(words))
                .for_each(|(bits, plane)| *bits = *plane);
        }
        transposed(&mut keys);
        task.write(pass.segment, &mut keys, counted, &mut self.result)
    }

    /// Takes the result, after the last pass.
    pub fn finish(&mut self, layout: &Layout) -> Update {
        layout.fill(std::mem::take(&mut self.result))
    }
}

fn transposed(words: &mut [u64]) -> &[[u64; 64]] {
    let squares = words.as_chunks_mut().0;
    squares.par_iter_mut().with_min_len(TASK * BLOCK / 64).for_each(transpose);
    squares
}
