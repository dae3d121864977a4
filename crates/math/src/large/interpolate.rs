//! Interpolates many polynomials at once: from their values at some roots of unity to those at others.
//!
//! With `Z` vanishing on the known points, Lagrange's formula reads
//! `f(w^j) = Z(w^j) / w^j * sum_k f(w^k) / Z'(w^k) / (1 - w^(k-j))`. The sum is a cyclic
//! convolution, so two transforms evaluate it for any choice of points. This one kernel encodes,
//! decodes, reshares and extracts randomness.

use std::sync::Arc;

use fearless_simd::Simd;
use rayon::prelude::*;

use crate::large::element::F;
use crate::large::lanes::{Factor, LANES, Lanes, Packed, padded};
use crate::simd::{dispatch, level};
use crate::{Values, Wiped};

/// The powers of a root of unity `w`. A *point* is an exponent.
#[derive(Debug)]
pub struct Domain {
    powers: Vec<F>,
    /// `1 / (1 - w^-i)`, and zero for `i = 0`.
    kernel: Vec<F>,
    /// The kernel's transform, divided by the size.
    spectrum: Vec<Factor>,
    /// The factor of each block of butterflies, and its inverse.
    twiddles: Vec<[Factor; 2]>,
}

impl Domain {
    /// The least domain that has this many points.
    pub fn new(points: usize) -> Arc<Self> {
        let size = points.next_power_of_two().max(2);
        let root = F::root_of_unity(size);
        let powers: Vec<F> =
            std::iter::successors(Some(F::ONE), |&power| Some(power * root)).take(size).collect();
        let inverse_power = |exponent: usize| powers[(size - exponent) % size];
        let reversed = |index: usize| index.reverse_bits() >> (usize::BITS - size.ilog2());

        let kernel = (0..size).map(|i| (F::ONE - inverse_power(i)).inverse()).collect();
        // The kernel's transform has a closed form: at frequency k it is (size - 1) / 2 - (-k mod size).
        let (middle, scale) = (F::new(size as u32 - 1) * F::new(2).inverse(), F::new(size as u32).inverse());
        let at = |frequency: usize| (middle - F::new(frequency as u32)) * scale;
        let spectrum = (0..size).map(|i| at(reversed(i)).into()).collect();
        let exponents = (0..size / 2).map(|block| reversed(block) / 2);
        let twiddles = exponents.map(|e| [powers[e].into(), inverse_power(e).into()]).collect();
        Arc::new(Self { powers, kernel, spectrum, twiddles })
    }

    /// The number of points.
    pub fn size(&self) -> usize {
        self.powers.len()
    }

    /// `w^point`.
    pub(crate) fn element(&self, point: usize) -> F {
        self.powers[point & (self.size() - 1)]
    }

    fn kernel(&self, to: usize, from: usize) -> F {
        self.kernel[to.wrapping_sub(from) & (self.size() - 1)]
    }

    /// `1 / Z'(w^point)`, for one of the `known` points.
    fn input_weight(&self, known: &[usize], point: usize) -> F {
        let others = known.iter().filter(|&&other| other != point);
        let start = self.element(point.wrapping_neg().wrapping_mul(known.len() - 1));
        others.fold(start, |weight, &other| weight * self.kernel(point, other))
    }

    /// `Z(w^point) / w^point`.
    fn output_weight(&self, known: &[usize], point: usize) -> F {
        let start = self.element(point.wrapping_neg());
        known.iter().fold(start, |weight, &other| weight * (self.element(point) - self.element(other)))
    }

    /// The weights that take a polynomial's values at the `known` points to its value at `point`.
    pub(crate) fn lagrange(&self, known: &[usize], point: usize) -> Vec<F> {
        let outer = self.output_weight(known, point);
        let weight = |&k: &usize| outer * self.input_weight(known, k) * self.kernel(point, k);
        known.iter().map(|k| if *k == point { F::ONE } else { weight(k) }).collect()
    }

    /// Convolves with the kernel. Each point has `width` vectors in `work`.
    #[inline(always)]
    fn convolve<S: Simd>(&self, simd: S, work: &mut [Aligned], width: usize) {
        // Runs a butterfly on every pair of a layer. The first block's factor is one.
        macro_rules! layer {
            ($half:expr, |$a:ident, $b:ident, $twiddle:pat_param| $butterfly:expr) => {
                let (first, rest) = work.split_at_mut(2 * $half);
                pairs!(first, $half, |$a, $b| ($a + $b, $a - $b));
                for (block, &$twiddle) in rest.chunks_exact_mut(2 * $half).zip(&self.twiddles[1..]) {
                    pairs!(block, $half, |$a, $b| $butterfly);
                }
            };
        }
        macro_rules! pairs {
            ($block:expr, $half:expr, |$a:ident, $b:ident| $butterfly:expr) => {
                let (low, high) = $block.split_at_mut($half);
                for (low, high) in low.iter_mut().zip(high) {
                    let ($a, $b) = (Packed::load(simd, &low.0), Packed::load(simd, &high.0));
                    let (a, b) = $butterfly;
                    (low.0, high.0) = (a.lanes(), b.lanes());
                }
            };
        }
        let halves = (0..self.size().ilog2()).map(|layer| width << layer);
        for half in halves.clone().rev() {
            layer!(half, |a, b, [forward, _]| {
                let b = b.scale(forward);
                (a + b, a - b)
            });
        }
        for (vectors, &factor) in work.chunks_exact_mut(width).zip(&self.spectrum) {
            for vector in vectors {
                vector.0 = Packed::load(simd, &vector.0).scale(factor).lanes();
            }
        }
        for half in halves {
            layer!(half, |a, b, [_, back]| (a + b, a.scale_difference(b, back)));
        }
    }
}

/// A vector on a cache line of its own.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Aligned(Lanes);

impl Values<'_, F> {
    /// Writes `factor` times the values from row `start` on.
    #[inline(always)]
    fn scale_into<S: Simd>(self, simd: S, start: usize, (element, factor): (F, Factor), out: &mut [Aligned]) {
        match self {
            Self::Elements(elements) => {
                for (out, lanes) in out.iter_mut().zip(elements.get(start..).unwrap_or(&[]).chunks(LANES)) {
                    out.0 = Packed::load(simd, &padded(lanes)).scale(factor).lanes();
                }
            }
            Self::Bits(words) => {
                for (out, &bits) in out.iter_mut().zip(&words[start / LANES..]) {
                    out.0 = Packed::splat(simd, element).only(bits).lanes();
                }
            }
        }
    }
}

/// The map from a polynomial's values at the known points to those at the wanted points. The
/// polynomial's degree is below the number of known points.
#[derive(Debug)]
pub struct Interpolator {
    domain: Arc<Domain>,
    known: Vec<(usize, (F, Factor))>,
    wanted: Vec<Wanted>,
}

#[derive(Debug, Clone, Copy)]
enum Wanted {
    Known { input: usize },
    Other { point: usize, weight: Factor },
}

impl Interpolator {
    /// The `known` points must be distinct.
    pub fn new(domain: &Arc<Domain>, known: &[usize], wanted: impl IntoIterator<Item = usize>) -> Self {
        let wanted = wanted.into_iter().map(|point| match known.iter().position(|&k| k == point) {
            Some(input) => Wanted::Known { input },
            None => Wanted::Other { point, weight: domain.output_weight(known, point).into() },
        });
        let weighted = |&point: &usize| {
            let weight = domain.input_weight(known, point);
            (point, (weight, weight.into()))
        };
        Self { domain: domain.clone(), known: known.iter().map(weighted).collect(), wanted: wanted.collect() }
    }

    /// Fills one output for each wanted point, all of one length, from one input for each known point.
    pub fn apply<'a>(&self, inputs: &[Values<F>], outputs: impl IntoIterator<Item = &'a mut [F]>) {
        assert_eq!(inputs.len(), self.known.len());
        // The fewest rows that are worth handing to another thread.
        let task_rows = ((1 << 16) / self.domain.size()).max(16 * LANES);
        let mut tasks: Vec<Vec<&mut [F]>> = Vec::new();
        for output in outputs {
            tasks.resize_with(output.len().div_ceil(task_rows), || Vec::with_capacity(self.wanted.len()));
            tasks.iter_mut().zip(output.chunks_mut(task_rows)).for_each(|(task, piece)| task.push(piece));
        }
        tasks.into_par_iter().enumerate().for_each(|(task, mut outputs)| {
            dispatch!(level(), simd => self.apply_from(simd, task * task_rows, inputs, &mut outputs));
        });
    }

    /// As [`apply`](Self::apply), into one new vector that holds `rows` values for each wanted point.
    pub fn collect(&self, inputs: &[Values<F>], rows: usize) -> Wiped<F> {
        let mut outputs = Wiped::zeros(self.wanted.len() * rows);
        self.apply(inputs, outputs.chunks_mut(rows.max(1)));
        outputs
    }

    #[inline(always)]
    fn apply_from<S: Simd>(&self, simd: S, first: usize, inputs: &[Values<F>], outputs: &mut [&mut [F]]) {
        let (rows, size) = (outputs[0].len(), self.domain.size());
        // As many rows at a time as fit the first-level cache.
        let most = (512 / size).clamp(1, rows.div_ceil(LANES));
        let mut work = Wiped::<Aligned>::zeros((size + 1) * most);
        for done in (0..rows).step_by(most * LANES) {
            let width = most.min((rows - done).div_ceil(LANES));
            let (work, copy) = work[..(size + 1) * width].split_at_mut(size * width);
            bytemuck::fill_zeroes(work);
            for (input, &(point, weight)) in inputs.iter().zip(&self.known) {
                input.scale_into(simd, first + done, weight, &mut work[point * width..][..width]);
            }
            self.domain.convolve(simd, work, width);
            for (output, &wanted) in outputs.iter_mut().zip(&self.wanted) {
                let (vectors, weight) = match wanted {
                    Wanted::Other { point, weight } => (&work[point * width..][..width], weight),
                    Wanted::Known { input } => {
                        bytemuck::fill_zeroes(copy);
                        inputs[input].scale_into(simd, first + done, (F::ONE, F::ONE.into()), copy);
                        (&*copy, F::ONE.into())
                    }
                };
                for (out, vector) in output[done..].chunks_mut(LANES).zip(vectors) {
                    let lanes = Packed::load(simd, &vector.0).scale(weight).lanes();
                    match out.first_chunk_mut() {
                        Some(whole) => *whole = lanes,
                        None => out.copy_from_slice(&lanes[..out.len()]),
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::large::element::tests::elements;
    use crate::simd::tests::on_every_level;

    #[test]
    fn agrees_with_horners_rule() {
        let rng = &mut StdRng::seed_from_u64(1);
        for (size, known, rows) in [(2, 1, 3), (8, 3, 9000), (16, 16, 17), (128, 52, 600), (1024, 40, 1)] {
            let domain = Domain::new(size);
            let mut points: Vec<usize> = (0..size).collect();
            points.shuffle(rng);
            let polynomials: Vec<Vec<F>> = (0..rows).map(|_| elements(rng, known)).collect();
            let at = |point| -> Vec<F> {
                let x = domain.element(point);
                polynomials.iter().map(|f| f.iter().fold(F::ZERO, |value, &c| value * x + c)).collect()
            };
            let columns: Vec<Vec<F>> = points[..known].iter().map(|&point| at(point)).collect();
            let inputs: Vec<Values<F>> = columns.iter().map(|column| Values::Elements(column)).collect();

            let all = on_every_level(|| {
                Interpolator::new(&domain, &points[..known], 0..size).collect(&inputs, rows)
            });
            assert!(*all == (0..size).flat_map(at).collect::<Vec<F>>(), "size {size}");
            for point in [points[0], points[size - 1]] {
                let terms = domain.lagrange(&points[..known], point).into_iter().zip(&columns);
                assert_eq!(
                    terms.fold(F::ZERO, |sum, (weight, column)| sum + weight * column[0]),
                    at(point)[0]
                );
            }
        }
    }
}
