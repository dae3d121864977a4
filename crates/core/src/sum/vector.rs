//! Lays an update out as one vector of words.
//!
//! Tensors whose numbers have the same width lie end to end in one *band*, which starts on a block
//! boundary. A number takes one word, or two if it has 128 bits. The last band is a trailer of two such
//! numbers: the weight, and a check sum. Bands travel in *segments*.

use std::collections::BTreeMap;
use std::ops::Range;

use hushsum_math::mask::{self, Mask};
use hushsum_math::simd::vectorized;
use hushsum_math::{pack, wipe};
use rayon::prelude::*;

use super::Plan;
use super::encoding::{Encoding, TensorBlock};
use super::format::{DOUBLE, Format};
use crate::encoding::{BLOCK, Baseline, first_error};
use crate::noise::Noise;
use crate::repeat::Digests;
use crate::{InputError, Inputs, Layout, Rule, Session, Update};

/// The most words in a segment: 1 MiB of the widest.
const SEGMENT: usize = 128 * BLOCK;

/// The fewest blocks that are worth handing to another thread.
const GRAIN: usize = 16;

const _: () = assert!(BLOCK == mask::BLOCK);

/// A band, or a segment of one: consecutive words of one width, starting on a block boundary.
#[derive(Debug, Clone)]
pub(super) struct WordRange {
    pub words: Range<usize>,
    pub bits: u32,
}

impl WordRange {
    pub fn packed_len(&self) -> usize {
        pack::packed_len(self.words.len(), self.word_bits())
    }

    /// The bits of each word that travel.
    fn word_bits(&self) -> u32 {
        self.bits.min(u64::BITS)
    }

    /// What these words add to the check sum. The sum of single words wraps at 64 bits, so it goes in the
    /// high half; in the low half its carries would show in the total.
    fn check_sum(&self, words: &[u64]) -> u128 {
        if self.bits == DOUBLE {
            return words
                .as_chunks::<2>()
                .0
                .iter()
                .fold(0, |total, &two| total.wrapping_add(bytemuck::cast(two)));
        }
        let total = vectorized(
            #[inline(always)]
            || words.iter().fold(0, |total: u64, &word| total.wrapping_add(word)),
        );
        u128::from(total) << u64::BITS
    }

    /// Adds packed words of this range to `sums`.
    fn add_packed(&self, packed: &[u8], sums: &mut [u64]) {
        match self.bits {
            DOUBLE => pack::add_doubles(packed, sums.as_chunks_mut().0),
            bits => pack::unpack_add(packed, bits, sums),
        }
    }

    /// Adds masks to the words of this range.
    pub fn mask(&self, masks: &[Mask], words: &mut [u64]) {
        let blocks = words.par_chunks_mut(BLOCK).enumerate().with_min_len(grain(masks));
        blocks.for_each(|(block, words)| {
            mask::apply(masks, self.bits, self.words.start / BLOCK + block, words)
        });
    }

    /// Fills `packed` with the masked words of this range, and returns their check sum before masking.
    /// `encode` is given each block and the index of its first word; the block never leaves the cache.
    pub fn mask_and_pack(
        &self,
        masks: &[Mask],
        packed: &mut [u8],
        encode: impl Fn(usize, &mut [u64]) + Sync,
    ) -> u128 {
        let mask_and_pack = |scratch: &mut Scratch, (block, packed): (usize, &mut [u8])| {
            let first = self.words.start + block * BLOCK;
            let words = &mut scratch.0[..BLOCK.min(self.words.end - first)];
            encode(first, words);
            let total = self.check_sum(words);
            mask::apply(masks, self.bits, first / BLOCK, words);
            pack::pack(words, self.word_bits(), packed);
            total
        };
        let blocks = packed.par_chunks_mut(pack::packed_len(BLOCK, self.word_bits())).enumerate();
        blocks
            .with_min_len(grain(masks))
            .map_init(Scratch::new, mask_and_pack)
            .reduce(|| 0, u128::wrapping_add)
    }

    /// Adds several clients' packed words for this range to `sums`, in one pass over those.
    pub fn add(&self, uploads: &[&[u8]], sums: &mut [u64]) {
        sums.par_chunks_mut(GRAIN * BLOCK).enumerate().for_each(|(stretch, sums)| {
            let [start, len] =
                [stretch * GRAIN * BLOCK, sums.len()].map(|words| pack::packed_len(words, self.word_bits()));
            uploads.iter().for_each(|packed| self.add_packed(&packed[start..][..len], sums));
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

/// Where each tensor's words lie in the vector.
#[derive(Debug)]
pub(super) struct VectorLayout {
    pub layout: Layout,
    pub bands: Vec<WordRange>,
    /// For each tensor of the layout, how its values become words.
    formats: Vec<Format>,
    /// The words of each tensor that has any, and its index in the layout, in the order of the words.
    tensors: Vec<(Range<usize>, usize)>,
}

impl VectorLayout {
    /// The `base`, if there is one, must have the layout.
    pub fn new(layout: &Layout, encoding: &Encoding, base: Option<&Update>) -> Self {
        let baselines = (0..layout.tensors().len()).map(|index| Baseline::new(layout, base, index));
        let formats: Vec<Format> = baselines.map(|baseline| encoding.format(baseline)).collect();
        let mut by_width = BTreeMap::<u32, Vec<usize>>::new();
        for (index, _) in layout.tensors().iter().enumerate().filter(|(_, spec)| spec.own_values() > 0) {
            by_width.entry(formats[index].bits).or_default().push(index);
        }
        let (mut bands, mut tensors, mut start) = (Vec::new(), Vec::new(), 0);
        for (bits, indices) in by_width {
            let mut end = start;
            for index in indices {
                let words = layout.tensors()[index].values() * formats[index].words();
                tensors.push((end..end + words, index));
                end += words;
            }
            bands.push(WordRange { words: start..end, bits });
            start = end.next_multiple_of(BLOCK);
        }
        bands.push(WordRange { words: start..start + 4, bits: DOUBLE });
        Self { layout: layout.clone(), bands, formats, tensors }
    }

    /// The bands of the tensors, which is all but the trailer.
    fn body(&self) -> &[WordRange] {
        &self.bands[..self.bands.len() - 1]
    }

    /// The number of values that take two words.
    pub fn double_values(&self) -> usize {
        self.body().iter().filter(|band| band.bits == DOUBLE).map(|band| band.words.len() / 2).sum()
    }

    fn tensor_block<'a>(&'a self, base: Option<&'a Update>, tensor: usize, start: usize) -> TensorBlock<'a> {
        TensorBlock {
            baseline: Baseline::new(&self.layout, base, tensor),
            format: self.formats[tensor],
            start,
        }
    }

    /// The number of words, with the gaps between bands.
    pub fn len(&self) -> usize {
        self.trailer().words.end
    }

    pub fn trailer(&self) -> &WordRange {
        self.bands.last().expect("there is always a trailer")
    }

    pub fn segments(&self) -> impl Iterator<Item = WordRange> {
        self.bands.iter().flat_map(|&WordRange { ref words, bits }| {
            words
                .clone()
                .step_by(SEGMENT)
                .map(move |start| WordRange { words: start..words.end.min(start + SEGMENT), bits })
        })
    }

    /// The parts of tensors among these words: each one's index, first value and words.
    fn parts(&self, words: Range<usize>) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let first = self.tensors.partition_point(|(span, _)| span.end <= words.start);
        self.tensors[first..].iter().take_while(move |(span, _)| span.start < words.end).map(
            move |(span, index)| {
                let start = span.start.max(words.start);
                (*index, (start - span.start) / self.formats[*index].words(), start..span.end.min(words.end))
            },
        )
    }
}

/// One client's update and weight, which are encoded a block at a time.
pub(super) struct ClientInput<'a> {
    pub plan: &'a Plan,
    pub base: Option<&'a Update>,
    pub update: &'a Update,
    pub weight: u64,
    /// The noise of the compact encoding, which a check does not need.
    pub dither: Option<&'a Noise>,
}

impl ClientInput<'_> {
    /// Refuses an input that cannot be encoded, and otherwise gives the digests that a ledger knows it by.
    pub fn check(&self, session: &Session) -> Result<Digests, InputError> {
        let Plan { vector, encoding, .. } = self.plan;
        vector.layout.check_update(self.update)?;
        encoding.check_weight(self.weight)?;
        Digests::new(self.update, session, |Baseline { index, .. }, start, differences| {
            encoding.check(
                &vector.tensor_block(self.base, index, start),
                (&self.update.tensors()[index], self.weight),
                differences,
            )
        })
    }

    /// Encodes a block, from its `first` word on.
    pub fn encode_block(&self, first: usize, words: &mut [u64]) -> Result<(), InputError> {
        let vector = &self.plan.vector;
        vector.parts(first..first + words.len()).try_for_each(|(tensor, start, part)| {
            let (block, words) = (
                vector.tensor_block(self.base, tensor, start),
                &mut words[part.start - first..part.end - first],
            );
            self.plan.encoding.encode(
                &block,
                (&self.update.tensors()[tensor], self.weight),
                self.dither,
                words,
            )
        })
    }
}

/// The last words of a client's vector: its weight, and 1 plus the check sum of all else.
pub(super) fn trailer(weight: u64, check_sum: u128) -> [u64; 4] {
    bytemuck::cast([weight.into(), check_sum.wrapping_add(u128::from(weight) + 1)])
}

/// Extends the signs of the unmasked sums of `clients` vectors, and returns the total weight if the
/// trailer fits them. A mask that failed to cancel changes all bits of the trailer.
pub(super) fn verify_sums(vector: &VectorLayout, sums: &mut [u64], clients: usize) -> Option<u64> {
    let [weight, check]: [u128; 2] = bytemuck::cast(*sums.last_chunk::<4>()?);
    let mut all = weight.wrapping_add(clients as u128);
    for band in vector.body() {
        let unused = u64::BITS - band.word_bits();
        let extend = |sums: &mut [u64]| {
            vectorized(
                #[inline(always)]
                || sums.iter_mut().for_each(|sum| *sum = ((*sum << unused) as i64 >> unused) as u64),
            );
            band.check_sum(sums)
        };
        let blocks = sums[band.words.clone()].par_chunks_mut(BLOCK).with_min_len(4 * GRAIN);
        all = all.wrapping_add(blocks.map(extend).reduce(|| 0, u128::wrapping_add));
    }
    (check == all && i64::try_from(weight).is_ok()).then_some(weight as u64)
}

/// The result, from verified sums.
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
            let block = plan.vector.tensor_block(base, tensor, start);
            let (values, words) = (out.len() / block.baseline.spec.dtype.size(), block.format.words());
            let sums = bytemuck::cast_slice(&sums[starts[tensor] + start * words..][..values * words]);
            plan.encoding.decode(plan.rule, &block, sums, weight as i64, out)
        },
    ))?;
    Ok(layout.fill(buffers))
}

/// What the protocol gives if nobody drops out: the same words, added without masks.
pub(crate) fn plain(plan: &Plan, inputs: Inputs) -> Result<Update, InputError> {
    let plan = &plan.clone().with_base(inputs.base)?;
    let dithers: Vec<_> =
        inputs.updates.iter().map(|update| plan.encoding.dither(update, || update.digest())).collect();
    let mut clients = Vec::new();
    for (party, (update, dither)) in inputs.updates.iter().zip(&dithers).enumerate() {
        let weight = inputs.weight(party);
        plan.encoding.check_weight(weight).map_err(|error| error.of_party(party))?;
        clients.push(ClientInput { plan, base: inputs.base, update, weight, dither: dither.as_ref() });
    }
    let mut sums = vec![0u64; plan.vector.len()];
    for band in plan.vector.body() {
        // Unpacked words are whole, whatever their width on the wire.
        let whole = WordRange { bits: band.bits.max(u64::BITS), ..band.clone() };
        first_error(sums[band.words.clone()].par_chunks_mut(BLOCK).enumerate().map(|(block, sums)| {
            let words = &mut [0; BLOCK][..sums.len()];
            for (party, client) in clients.iter().enumerate() {
                client
                    .encode_block(band.words.start + block * BLOCK, words)
                    .map_err(|error| error.of_party(party))?;
                whole.add_packed(bytemuck::cast_slice(words), sums);
            }
            Ok(())
        }))?;
    }
    decode(plan, inputs.base, &sums, clients.iter().map(|client| client.weight).sum())
}
