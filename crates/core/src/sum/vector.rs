//! Lays an update out as one vector of words.
//!
//! Tensors whose words have the same width lie end to end in one *band*, which starts on a block
//! boundary. The last band is a trailer of two 64-bit words: the weight, and 1 plus the sum of all
//! other words. Bands travel in *segments*.

use std::collections::BTreeMap;
use std::ops::Range;

use hushsum_math::mask::{self, Mask};
use hushsum_math::simd::vectorized;
use hushsum_math::{pack, wipe};
use rayon::prelude::*;

use super::Plan;
use super::encoding::{Encoding, Piece};
use crate::crypto::Digest;
use crate::encoding::{BLOCK, Dither, Frame, first_error};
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
        let blocks = words.par_chunks_mut(BLOCK).enumerate().with_min_len(grain(masks));
        blocks.for_each(|(block, words)| {
            mask::apply(masks, self.bits, self.words.start / BLOCK + block, words)
        });
    }

    /// Fills `packed` with the masked words of this span, and returns the sum of the words before masking.
    /// `encode` is given each block and the index of its first word; the block never leaves the cache.
    pub fn conceal(
        &self,
        masks: &[Mask],
        packed: &mut [u8],
        encode: impl Fn(usize, &mut [u64]) + Sync,
    ) -> u64 {
        let conceal = |scratch: &mut Scratch, (block, packed): (usize, &mut [u8])| {
            let first = self.words.start + block * BLOCK;
            let words = &mut scratch.0[..BLOCK.min(self.words.end - first)];
            encode(first, words);
            let total = total(words);
            mask::apply(masks, self.bits, first / BLOCK, words);
            pack::pack(words, self.bits, packed);
            total
        };
        let blocks = packed.par_chunks_mut(pack::packed_len(BLOCK, self.bits)).enumerate();
        blocks.with_min_len(grain(masks)).map_init(Scratch::new, conceal).reduce(|| 0, u64::wrapping_add)
    }

    /// Adds several clients' packed words for this span to `sums`, in one pass over those.
    pub fn add(&self, uploads: &[&[u8]], sums: &mut [u64]) {
        sums.par_chunks_mut(GRAIN * BLOCK).enumerate().for_each(|(stretch, sums)| {
            let [start, len] =
                [stretch * GRAIN * BLOCK, sums.len()].map(|words| pack::packed_len(words, self.bits));
            uploads.iter().for_each(|packed| pack::unpack_add(&packed[start..][..len], self.bits, sums));
        });
    }
}

/// The fewest blocks that are worth handing to another thread, if each takes these masks.
fn grain(masks: &[Mask]) -> usize {
    (4 * GRAIN).div_ceil(masks.len().max(1))
}

/// Room for a block of private words, aligned so that no vector load straddles two cache lines.
#[repr(align(64))]
struct Scratch([u64; BLOCK]);

impl Scratch {
    fn new() -> Self {
        Self([0; BLOCK])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        wipe(&mut self.0);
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
        for (index, spec) in layout.tensors().iter().enumerate().filter(|(_, spec)| spec.own_values() > 0) {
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
        first_error(
            blocks.map_init(Scratch::new, |words, block| self.block(block * BLOCK, None, &mut words.0)),
        )
    }

    /// Encodes a block, from its `first` word on. Without a `dither`, it only checks that the values fit.
    pub fn block(&self, first: usize, dither: Option<&Dither>, words: &mut [u64]) -> Result<(), InputError> {
        let vector = &self.plan.vector;
        vector.parts(first..first + words.len()).try_for_each(|(tensor, start, part)| {
            let piece = Piece { frame: Frame::new(&vector.layout, self.base, tensor), start };
            let (input, dither) =
                ((&self.update.tensors()[tensor], self.weight), dither.zip(Some(part.start as u64)));
            self.plan.encoding.encode(&piece, input, dither, &mut words[part.start - first..part.end - first])
        })
    }
}

/// The sum of words, modulo 2^64.
fn total(words: &[u64]) -> u64 {
    vectorized(
        #[inline(always)]
        || words.iter().fold(0, |total: u64, &word| total.wrapping_add(word)),
    )
}

/// Extends the signs of the unmasked sums of `clients` vectors, and returns the total weight if the
/// trailer fits them. A mask that failed to cancel changes all 64 bits of the trailer.
pub(super) fn settle(vector: &Vector, sums: &mut [u64], clients: usize) -> Option<u64> {
    let (&check, weight) = (sums.last()?, sums[sums.len() - 2]);
    let mut all = clients as u64;
    for band in &vector.bands {
        let unused = 64 - band.bits;
        let extend = |sums: &mut [u64]| {
            vectorized(
                #[inline(always)]
                || sums.iter_mut().for_each(|sum| *sum = ((*sum << unused) as i64 >> unused) as u64),
            );
            total(sums)
        };
        let blocks = sums[band.words.clone()].par_chunks_mut(BLOCK).with_min_len(4 * GRAIN);
        all = all.wrapping_add(blocks.map(extend).reduce(|| 0, u64::wrapping_add));
    }
    (check == all.wrapping_sub(check) && i64::try_from(weight).is_ok()).then_some(weight)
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
    let mut starts = vec![0; buffers.len()];
    plan.vector.tensors.iter().for_each(|(words, tensor)| starts[*tensor] = words.start);
    let blocks = buffers.iter_mut().enumerate().flat_map(|(tensor, buffer)| {
        let blocks = buffer.chunks_mut(BLOCK * layout.tensors()[tensor].dtype.size());
        blocks.enumerate().map(move |(block, out)| (tensor, block * BLOCK, out))
    });
    first_error(blocks.collect::<Vec<_>>().into_par_iter().with_min_len(GRAIN).map(
        |(tensor, start, out)| {
            let frame = Frame::new(layout, base, tensor);
            let sums =
                bytemuck::cast_slice(&sums[starts[tensor] + start..][..out.len() / frame.spec.dtype.size()]);
            plan.encoding.decode(plan.rule, &Piece { frame, start }, sums, weight as i64, out)
        },
    ))?;
    Ok(layout.fill(buffers))
}

/// What the protocol gives if nobody drops out: the same words, added without masks.
pub(crate) fn plain(plan: &Plan, inputs: Inputs) -> Result<Update, InputError> {
    let mut sources = Vec::new();
    for (party, update) in inputs.updates.iter().enumerate() {
        let weight = inputs.weight(party);
        plan.encoding.check_weight(weight).map_err(|error| error.of_party(party))?;
        let digest = plan.encoding.grid().map_or_else(Digest::default, |_| update.digest());
        sources.push((Source { plan, base: inputs.base, update, weight }, Dither::new(&digest)));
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
