//! The sum in plain float64, with none of the protocol's encoding.

use hushsum::{Inputs, Rule, Tensor, Update};
use hushsum_math::simd::vectorized;
use rayon::prelude::*;

use crate::Scenario;

const BLOCK: usize = 1024;

/// The largest distance of `result` from the sum or mean of the included updates. It leaves out what
/// rounding to the dtype would cost any method.
pub(super) fn max_error(scenario: &Scenario, inputs: Inputs, included: &[usize], result: &Update) -> f64 {
    let weights = included.iter().map(|&party| inputs.weight(party) as f64);
    let divisor = if scenario.rule == Rule::Mean { weights.clone().sum() } else { 1.0 };
    let block_error = |(index, start): (usize, usize)| {
        let tensor = &result.tensors()[index];
        let (len, float) = (BLOCK.min(tensor.len() - start), tensor.dtype().is_float());
        let range =
            scenario.options.range.filter(|_| scenario.options.clip && float).unwrap_or(f64::INFINITY);
        let [mut bases, mut sums, mut values] = [(); 3].map(|()| vec![0.0; len]);
        if let Some(base) = inputs.base {
            base.tensors()[index].read_floats(start, &mut bases);
        }
        for (&party, weight) in included.iter().zip(weights.clone()) {
            inputs.updates[party].tensors()[index].read_floats(start, &mut values);
            vectorized(
                #[inline(always)]
                || {
                    for ((sum, value), base) in sums.iter_mut().zip(&values).zip(&bases) {
                        *sum += weight * (value - base).max(-range).min(range);
                    }
                },
            );
        }
        tensor.read_floats(start, &mut values);
        let exact: Vec<f64> = sums
            .iter()
            .zip(&bases)
            .map(|(sum, &base)| if base.is_finite() { base + sum / divisor } else { base })
            .collect();
        let nearest = Tensor::from_floats(tensor.dtype(), &[len], &exact)
            .map_or_else(|| exact.clone(), |rounded| rounded.to_floats());
        let error = |((value, exact), nearest): ((&f64, f64), f64)| match exact.is_finite() {
            true => (value - exact).abs() - (nearest - exact).abs(),
            // Only a frozen value can get here.
            false if *value == exact || exact.is_nan() => 0.0,
            false => f64::INFINITY,
        };
        values.iter().zip(exact).zip(nearest).map(error).fold(0.0, f64::max)
    };
    let tensors = result.tensors().iter().enumerate();
    let blocks =
        tensors.flat_map(|(index, tensor)| (0..tensor.len()).step_by(BLOCK).map(move |start| (index, start)));
    blocks.collect::<Vec<_>>().into_par_iter().map(block_error).reduce(|| 0.0, f64::max)
}
