//! From a party's update to keys, and from keys or their sums to a result, piece by piece.

use std::sync::OnceLock;

use hushsum_math::wipe;
use rayon::prelude::*;

use super::keys::Source;
use super::schedule::{Piece, pieces};
use super::{Keys, Plan};
use crate::crypto::{Digest, Secret};
use crate::encoding::{BLOCK, Frame, first_error};
use crate::noise::Noise;
use crate::{InputError, Layout, Update};

/// Blocks that are worth waking a thread for.
pub(super) const TASK: usize = 16;

/// The public side of a rule: everything that keys and results depend on.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// The layout that it was made for.
    pub layout: &'a Layout,
    /// The model that updates are taken relative to.
    pub base: Option<&'a Update>,
    /// The coins that pick between two middle values.
    pub(super) coins: &'a Noise,
}

/// One party's update, ready to be turned into keys.
pub struct Input {
    update: Update,
    digest: OnceLock<Secret>,
    dither: Option<Box<Noise>>,
}

impl Input {
    /// An input whose layout the caller has checked.
    pub fn new(plan: &Plan, update: Update) -> Self {
        let input = Self { update, digest: OnceLock::new(), dither: None };
        Self {
            dither: matches!(plan.keys, Keys::Mean(_))
                .then(|| Noise::dither(&input.update, input.digest()).into()),
            ..input
        }
    }

    pub(super) fn update(&self) -> &Update {
        &self.update
    }

    /// The update's hash, which a search in the clear never needs.
    pub(super) fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Secret::new(self.update.digest())).expose()
    }
}

impl Task<'_> {
    /// Refuses an input that has a value without a key.
    pub fn check(self, input: &Input) -> Result<(), InputError> {
        let pieces = pieces(self.plan.keys, self.layout, 0..self.layout.values());
        let check = |&piece: &Piece| {
            let keys = &mut [0; BLOCK][..piece.len];
            let checked = self.encode(input, piece, keys);
            wipe(keys);
            checked
        };
        first_error(pieces.par_iter().with_min_len(TASK).map(check))
    }

    pub(super) fn pieces(self, segment: usize) -> Vec<Piece> {
        pieces(self.plan.keys, self.layout, self.plan.schedule().range(segment))
    }

    pub(super) fn encode(self, input: &Input, piece: Piece, keys: &mut [u64]) -> Result<(), InputError> {
        let source = Source { clip: self.plan.clip, dither: input.dither.as_deref() };
        let tensor = &input.update.tensors()[piece.tensor];
        self.plan.keys.encode(&source, self.frame(piece), tensor, piece.start, keys)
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
        let write = |((piece, words), out): ((Piece, &mut [u64]), &mut [u8])| {
            self.plan.keys.decode(self.frame(piece), piece.start, (words, counted), out)
        };
        first_error(split(&pieces, words).into_par_iter().zip(places).with_min_len(TASK).map(write))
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
