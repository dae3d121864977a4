//! Applies a rule to whole updates, block by block: from values to keys, and from outcomes to the result.
//!
//! The values of all tensors are numbered as one list of *coordinates*. Tensors whose keys take the most steps come
//! first, so those that are still searched in a later step are the first of their segment.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use hushsum_math::wipe;
use rayon::prelude::*;

use super::{Definition, keys};
use crate::crypto::{Digest, Secret};
use crate::encoding::{BLOCK, Baseline, first_error};
use crate::noise::Noise;
use crate::{InputError, Layout, Update};

/// The fewest blocks that are worth handing to another thread.
pub(super) const GRAIN: usize = 16;

/// A rule, with all the public facts that keys and results depend on.
#[derive(Clone, Copy)]
pub struct Codec<'a> {
    /// The rule.
    pub rule: &'a dyn Definition,
    /// The tensors of every update.
    pub layout: &'a Layout,
    /// The model that updates are taken relative to.
    pub base: Option<&'a Update>,
    /// The aggregation's public coins.
    pub(crate) coins: &'a Noise,
}

/// Consecutive values of one tensor, few enough to stay in the cache.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    /// The tensor's place in the layout.
    pub tensor: usize,
    /// The index of the first value in that tensor.
    pub start: usize,
    /// The coordinate of that same value.
    pub coordinate: usize,
    /// The number of values.
    pub len: usize,
}

/// One party's update, ready to be turned into keys.
pub struct Input {
    update: Update,
    digest: OnceLock<Secret>,
    dither: Option<Box<Noise>>,
}

impl Input {
    /// An input whose layout the caller has checked.
    pub fn new(rule: &dyn Definition, update: Update) -> Self {
        let input = Self { update, digest: OnceLock::new(), dither: None };
        let dither = rule.rounds_randomly().then(|| Noise::dither(&input.update, input.digest()).into());
        Self { dither, ..input }
    }

    /// The update.
    pub fn update(&self) -> &Update {
        &self.update
    }

    /// The update's hash. It is computed on first use, since most rules need none in the clear.
    pub fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Secret::new(self.update.digest())).expose()
    }

    /// The private noise of a rule that [rounds randomly](Definition::rounds_randomly).
    pub(crate) fn dither(&self) -> &Noise {
        self.dither.as_ref().expect("the rule says that it rounds randomly")
    }
}

impl<'a> Codec<'a> {
    /// Refuses an input that has a value that the rule cannot encode.
    pub fn check(self, input: &Input) -> Result<(), InputError> {
        let check = |block: Block| {
            let keys = &mut [0; BLOCK][..block.len];
            let checked = self.encode(input, block, keys);
            wipe(keys);
            checked
        };
        first_error(self.blocks(0..self.layout.values()).into_par_iter().with_min_len(GRAIN).map(check))
    }

    /// The blocks that cover these coordinates, in order.
    pub(super) fn blocks(self, coordinates: Range<usize>) -> Vec<Block> {
        let specs = self.layout.tensors();
        let mut order: Vec<usize> = (0..specs.len()).collect();
        order.sort_by_key(|&tensor| {
            Reverse(self.rule.reduction().steps(self.rule.key_bits(specs[tensor].dtype)))
        });
        let (mut blocks, mut first) = (Vec::new(), 0);
        for tensor in order {
            let end = coordinates.end.min(first + specs[tensor].own_values());
            let block =
                |at: usize| Block { tensor, start: at - first, coordinate: at, len: BLOCK.min(end - at) };
            blocks.extend((coordinates.start.max(first)..end).step_by(BLOCK).map(block));
            first += specs[tensor].own_values();
        }
        blocks
    }

    pub(super) fn key_bits(self, block: Block) -> u32 {
        self.rule.key_bits(self.baseline(block).spec.dtype)
    }

    /// A block's keys. Each is moved to the top of its word, so that step `s` always concerns the same bit.
    pub(super) fn encode(self, input: &Input, block: Block, keys: &mut [u64]) -> Result<(), InputError> {
        let (baseline, differences) = (self.baseline(block), &mut [0.0; BLOCK][..block.len]);
        baseline.read(&input.update.tensors()[block.tensor], block.start, differences)?;
        self.rule.encode(input, baseline, block.start, differences, keys)?;
        wipe(differences);
        let unused = 64 - self.key_bits(block);
        keys::map(keys, move |key| key << unused);
        Ok(())
    }

    /// Writes a block of the result, from its outcome over this many `voters`.
    pub(super) fn decode(
        self,
        block: Block,
        outcome: &mut [u64],
        voters: usize,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        self.rule.decode(self.baseline(block), block.start, outcome, voters, out)
    }

    /// The bytes of each of these consecutive blocks, within the `result`'s buffer for each tensor.
    pub(super) fn outputs<'r>(self, blocks: &[Block], result: &'r mut [Vec<u8>]) -> Vec<&'r mut [u8]> {
        let size = |block: &Block| self.baseline(*block).spec.dtype.size();
        let mut rests: Vec<&mut [u8]> = result.iter_mut().map(Vec::as_mut_slice).collect();
        // Only the first block can start inside a tensor whose earlier blocks are not among these.
        if let Some(first) = blocks.first() {
            _ = rests[first.tensor].split_off_mut(..first.start * size(first));
        }
        let output = |block: &Block| rests[block.tensor].split_off_mut(..block.len * size(block));
        blocks.iter().map(output).collect::<Option<_>>().expect("the buffers come from the layout")
    }

    fn baseline(self, block: Block) -> Baseline<'a> {
        Baseline::new(self.layout, self.base, block.tensor)
    }
}

/// Cuts one word for each coordinate into the words of each block.
pub(super) fn split<'w>(blocks: &[Block], mut words: &'w mut [u64]) -> Vec<&'w mut [u64]> {
    blocks.iter().map(|block| words.split_off_mut(..block.len).expect("a word for each coordinate")).collect()
}
