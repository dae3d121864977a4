//! Lays an update out as one vector of words.
//!
//! Tensors whose words have the same width lie end to end in one *band*, which starts on a block
//! boundary. The last band is a trailer of two 64-bit words: the weight, and 1 plus the sum of all
//! other words. Bands travel in *segments*.

use std::collections::BTreeMap;
use std::ops::Range;

use hushsum_math::mask::{self, Mask};
use hushsum_math::pack;
use hushsum_math::simd::vectorized;
use rayon::prelude::*;

use super::Plan;
use super::encoding::{Encoding, Piece};
use crate::crypto::Digest;
use crate::encoding::{BLOCK, Dither, Frame};
use crate::{InputError, Inputs, Layout, Rule, Update};

/// The most words in a segment: 1 MiB of the widest.
const SEGMENT: usize = 128 * BLOCK;

/// The fewest blocks that are worth handing to another thread.
const GRAIN: usize = 16;

const _: () = assert!(BLOCK == mask::BLOCK);

/// A stretch of words of one width, from a block boundary on.
#[derive(Debug, Clone)]
pub(super) struct Span {
    pub words: Range<usize>,
    pub bits: u32,
}

impl Span {
    pub fn packed_len(&self) -> usize {
        pack::packed_len(self.words.len(), self.bits)
    }

    /// Adds masks to the words of this span.
    pub fn mask(&self, masks: &[Mask], words: &mut [u64]) {
        mask::apply(masks, self.bits, self.words.start / BLOCK, words);
    }
}

#[derive(Debug)]
pub(super) struct Vector {
    pub layout: Layout,
    pub bands: Vec<Span>,
    /// The words of each tensor that has any, and its index in the layout, in the order of the words.
    tensors: Vec<(Range<usize>, usize)>,
}

impl Vector {
    pub fn new(layout: &Layout, encoding: &Encoding) -> Self {
        let mut by_width = BTreeMap::<u32, Vec<usize>>::new();
        for (index, spec) in layout.tensors().iter().enumerate().filter(|(_, spec)| spec.values() > 0) {
            by_width.entry(encoding.bits(spec.dtype)).or_default().push(index);
        }
        let (mut bands, mut tensors, mut start) = (Vec::new(), Vec::new(), 0);
        for (bits, indices) in by_width {
            let mut end = start;
            for index in indices {
                let values = layout.tensors()[index].values();
                tensors.push((end..end + values, index));
                end += values;
            }
            bands.push(Span { words: start..end, bits });
            start = end.next_multiple_of(BLOCK);
        }
        bands.push(Span { words: start..start + 2, bits: 64 });
        Self { layout: layout.clone(), bands, tensors }
    }

    /// The number of words, with the gaps between bands.
    pub fn len(&self) -> usize {
        self.trailer().words.end
    }

    pub fn trailer(&self) -> &Span {
        self.bands.last().expect("there is always a trailer")
    }

    pub fn segments(&self) -> impl Iterator<Item = Span> {
        self.bands.iter().flat_map(|&Span { ref words, bits }| {
            words
                .clone()
                .step_by(SEGMENT)
                .map(move |start| Span { words: start..words.end.min(start + SEGMENT), bits })
        })
    }

    /// The parts of tensors among these words: each one's index, first value and words.
    fn parts(&self, words: Range<usize>) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let first = self.tensors.partition_point(|(span, _)| span.end <= words.start);
        self.tensors[first..].iter().take_while(move |(span, _)| span.start < words.end).map(
            move |(span, index)| {
                let start = span.start.max(words.start);
                (*index, start - span.start, start..span.end.min(words.end))
            },
        )
    }
}

/// One client's input, as a source of words.
pub(super) struct Source<'a> {
    pub plan: &'a Plan,
    pub base: Option<&'a Update>,
    pub update: &'a Update,
    pub weight: u64,
}

impl Source<'_> {
    /// Refuses an input that cannot be encoded.
    pub fn check(&self) -> Result<(), InputError> {
        let vector = &self.plan.vector;
        vector.layout.check(&self.update.layout())?;
        self.plan.encoding.check_weight(self.weight)?;
        let blocks = (0..vector.len() / BLOCK).into_par_iter().with_min_len(GRAIN);
        first_error(blocks.map_init(|| [0; BLOCK], |words, block| self.block(block * BLOCK, None, words)))
    }

    /// Encodes the words of a span of tensors.
    pub fn encode(&self, span: &Span, dither: &Dither, words: &mut [u64]) -> Result<(), InputError> {
        let blocks = words.par_chunks_mut(BLOCK).enumerate().with_min_len(GRAIN);
        first_error(
            blocks.map(|(block, words)| self.block(span.words.start + block * BLOCK, Some(dither), words)),
        )
    }

    fn block(&self, first: usize, dither: Option<&Dither>, words: &mut [u64]) -> Result<(), InputError> {
        let vector = &self.plan.vector;
        vector.parts(first..first + words.len()).try_for_each(|(tensor, start, part)| {
            let piece = Piece { frame: Frame::new(&vector.layout, self.base, tensor), start };
            let (input, dither) =
                ((&self.update.tensors()[tensor], self.weight), dither.zip(Some(part.start as u64)));
            self.plan.encoding.encode(&piece, input, dither, &mut words[part.start - first..part.end - first])
        })
    }
}

/// The same error, however the threads are scheduled.
fn first_error(results: impl ParallelIterator<Item = Result<(), InputError>>) -> Result<(), InputError> {
    results.find_map_first(Result::err).map_or(Ok(()), Err)
}

/// The sum of words, modulo 2^64.
pub(super) fn total(words: &[u64]) -> u64 {
    vectorized(
        #[inline(always)]
        || words.iter().fold(0, |total: u64, &word| total.wrapping_add(word)),
    )
}

/// Extends the signs of the unmasked sums of `clients` vectors, and returns the total weight if the
/// trailer fits them. A mask that failed to cancel changes all 64 bits of the trailer.
pub(super) fn settle(vector: &Vector, sums: &mut [u64], clients: usize) -> Option<u64> {
    for band in vector.bands.iter().filter(|band| band.bits < 64) {
        let unused = 64 - band.bits;
        sums[band.words.clone()].iter_mut().for_each(|sum| *sum = ((*sum << unused) as i64 >> unused) as u64);
    }
    let (&check, rest) = sums.split_last()?;
    let weight = *rest.last()?;
    (check == total(rest).wrapping_add(clients as u64) && i64::try_from(weight).is_ok()).then_some(weight)
}

/// The result, from settled sums.
pub(super) fn decode(
    plan: &Plan,
    base: Option<&Update>,
    sums: &[u64],
    weight: u64,
) -> Result<Update, InputError> {
    if weight == 0 && plan.rule == Rule::Mean {
        return Err(InputError::NoWeight);
    }
    let layout = &plan.vector.layout;
    let mut buffers = layout.buffers();
    for (words, tensor) in &plan.vector.tensors {
        let (frame, sums) = (Frame::new(layout, base, *tensor), bytemuck::cast_slice(&sums[words.clone()]));
        let blocks =
            buffers[*tensor].par_chunks_mut(BLOCK * frame.spec.dtype.size()).zip(sums.par_chunks(BLOCK));
        first_error(blocks.enumerate().with_min_len(GRAIN).map(|(block, (out, sums))| {
            plan.encoding.decode(plan.rule, &Piece { frame, start: block * BLOCK }, sums, weight as i64, out)
        }))?;
    }
    Ok(layout.fill(buffers))
}

/// What the protocol gives if nobody drops out: the same words, added without masks.
pub(crate) fn plain(plan: &Plan, _: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    let mut sources = Vec::new();
    for (party, update) in inputs.updates.iter().enumerate() {
        let weight = inputs.weight(party);
        plan.encoding.check_weight(weight).map_err(|error| error.of_party(party))?;
        let digest = plan.encoding.grid().map_or_else(Digest::default, |_| update.digest());
        sources.push((Source { plan, base: inputs.base, update, weight }, Dither::new(&digest, party)));
    }
    let mut sums = vec![0u64; plan.vector.trailer().words.start];
    first_error(sums.par_chunks_mut(BLOCK).enumerate().map(|(block, sums)| {
        let mut words = [0; BLOCK];
        for (party, (source, dither)) in sources.iter().enumerate() {
            source.block(block * BLOCK, Some(dither), &mut words).map_err(|error| error.of_party(party))?;
            vectorized(
                #[inline(always)]
                || sums.iter_mut().zip(&words).for_each(|(sum, &word)| *sum = sum.wrapping_add(word)),
            );
        }
        Ok(())
    }))?;
    decode(plan, inputs.base, &sums, sources.iter().map(|(source, _)| source.weight).sum())
}
