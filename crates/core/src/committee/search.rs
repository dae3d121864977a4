//! One party's side of a rule: the bits that it deals in each pass, and the result that the verdicts
//! add up to.
//!
//! Bisecting keys settles one bit of the result in each step, so the search runs on *planes*: bit `s`
//! of 64 keys at a time.

use std::sync::OnceLock;

use hushsum_math::bits::transpose;
use hushsum_math::{Wiped, wipe};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::keys::Source;
use super::schedule::{Piece, pieces};
use super::{Keys, Pass, Plan, Verdict};
use crate::crypto::Digest;
use crate::encoding::{BLOCK, Dither, Frame};
use crate::{InputError, Layout, Update};

/// Blocks that are worth waking a thread for.
const TASK: usize = 16;

/// The public side of a rule: everything that keys and results depend on.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// The layout that it was made for.
    pub layout: &'a Layout,
    /// The model that updates are taken relative to.
    pub base: Option<&'a Update>,
}

/// One party's update, ready to be turned into keys.
pub struct Input {
    update: Update,
    digest: OnceLock<Digest>,
    dither: Option<Box<Dither>>,
}

impl Input {
    /// The input of `party`, whose layout the caller has checked.
    pub fn new(plan: &Plan, update: Update, party: usize) -> Self {
        let input = Self { update, digest: OnceLock::new(), dither: None };
        Self {
            dither: matches!(plan.keys, Keys::Mean(_)).then(|| Dither::new(input.digest(), party).into()),
            ..input
        }
    }

    /// The update's hash, which a search in the clear never needs.
    pub(super) fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| self.update.digest())
    }
}

impl Task<'_> {
    /// Refuses an input that has a value without a key.
    pub fn check(self, input: &Input) -> Result<(), InputError> {
        let pieces = pieces(self.plan.keys, self.layout, 0..self.layout.values());
        let fault = |&piece: &Piece| {
            let keys = &mut [0; BLOCK][..piece.len];
            let fault = self.encode(input, piece, keys).err();
            wipe(keys);
            fault
        };
        pieces.par_iter().with_min_len(TASK).find_map_first(fault).map_or(Ok(()), Err)
    }

    pub(super) fn pieces(self, segment: usize) -> Vec<Piece> {
        pieces(self.plan.keys, self.layout, self.plan.schedule().range(segment))
    }

    pub(super) fn encode(self, input: &Input, piece: Piece, keys: &mut [u64]) -> Result<(), InputError> {
        let source = Source { clip: self.plan.clip, dither: input.dither.as_deref() };
        let tensor = &input.update.tensors()[piece.tensor];
        self.plan.keys.encode(&source, self.frame(piece), tensor, (piece.start, piece.coordinate), keys)
    }

    /// Writes a segment of the result, from a search's keys or from a mean's sums over `counted` parties.
    pub(super) fn write(
        self,
        segment: usize,
        words: &mut [u64],
        counted: usize,
        result: &mut [Vec<u8>],
    ) -> Result<(), InputError> {
        let mut rests: Vec<Option<&mut [u8]>> = result.iter_mut().map(|bytes| Some(&mut bytes[..])).collect();
        let (pieces, mut places) = (self.pieces(segment), Vec::new());
        for (index, piece) in pieces.iter().enumerate() {
            let size = self.layout.tensors()[piece.tensor].dtype.size();
            let skipped = if index == 0 { piece.start * size } else { 0 };
            let rest = rests[piece.tensor].take().expect("put back below");
            let (out, rest) = rest[skipped..].split_at_mut(piece.len * size);
            rests[piece.tensor] = Some(rest);
            places.push(out);
        }
        let write = |((piece, words), out): ((Piece, &mut [u64]), &mut [u8])| match self.plan.keys {
            Keys::Mean(grid) => {
                let means = &mut [0.0; BLOCK][..piece.len];
                means
                    .iter_mut()
                    .zip(words)
                    .for_each(|(mean, sum)| *mean = grid.value(*sum as f64 / counted as f64));
                self.frame(piece).write_nearest(piece.start, means, out).err()
            }
            keys => keys.decode(self.frame(piece), piece.start, words, out).err(),
        };
        split(&pieces, words)
            .into_par_iter()
            .zip(places)
            .with_min_len(TASK)
            .find_map_first(write)
            .map_or(Ok(()), Err)
    }

    fn frame(&self, piece: Piece) -> Frame<'_> {
        Frame::new(self.layout, self.base, piece.tensor)
    }
}

/// Pairs each piece with its words.
pub(super) fn split<'a>(pieces: &[Piece], mut words: &'a mut [u64]) -> Vec<(Piece, &'a mut [u64])> {
    pieces
        .iter()
        .map(|&piece| (piece, words.split_off_mut(..piece.len).expect("a word for each value")))
        .collect()
}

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
        if let Keys::Mean(_) = task.plan.keys {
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

        let count = schedule.steps(segment) as usize * task.plan.tally(1).planes;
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
        if let Keys::Mean(_) = task.plan.keys {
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
