//! What a committee rule promises, computed in float64 with none of the protocol's code.

use hushsum::committee::Plan;
use hushsum::{DType, Rule, Tensor, Update};
use hushsum_math::simd::vectorized;
use rayon::prelude::*;

/// The farthest that `result` lies outside its bracket, in any coordinate. With all parties `honest` the
/// bracket is the true value, or the two middle ones, so this includes what a short search or a grid leaves unresolved.
pub fn distance(plan: &Plan, honest: &[&Update], base: Option<&Update>, result: &Update) -> f64 {
    let len = ((1 << 16) / honest.len()).clamp(16, 1000);
    let tensors = result.tensors().iter().enumerate();
    let starts =
        tensors.flat_map(|(index, tensor)| (0..tensor.len()).step_by(len).map(move |at| (index, at)));
    let farthest = |so_far: f64, (index, start): (usize, usize)| {
        let tensor = &result.tensors()[index];
        let zeros = || vec![0.0; len.min(tensor.len() - start)];
        let read = |update: &Update| {
            let mut values = zeros();
            update.tensors()[index].read_floats(start, &mut values);
            values
        };
        let block = Block {
            dtype: tensor.dtype(),
            inputs: honest.iter().copied().map(read).collect(),
            base: base.map_or_else(zeros, read),
            result: read(result),
        };
        let range = plan.definition().resolution().range;
        match plan.rule() {
            Rule::Median | Rule::Quantile => block.clamped(range).beyond_the_ranks(plan, so_far),
            Rule::Sign => block.signs().beyond_the_ranks(plan, so_far),
            Rule::BoundedMean => block.beyond_the_mean(plan, range.expect("it has a range")).max(so_far),
            Rule::Sum | Rule::Mean => unreachable!("no committee has such a plan"),
        }
    };
    starts.collect::<Vec<_>>().into_par_iter().fold(|| 0.0, farthest).reduce(|| 0.0, f64::max)
}

/// Some coordinates of one tensor.
struct Block {
    dtype: DType,
    inputs: Vec<Vec<f64>>,
    base: Vec<f64>,
    result: Vec<f64>,
}

impl Block {
    fn beyond_the_mean(&self, plan: &Plan, range: f64) -> f64 {
        let mut sums = vec![0.0; self.base.len()];
        for values in &self.inputs {
            for ((sum, value), base) in sums.iter_mut().zip(values).zip(&self.base) {
                *sum += if value == base { 0.0 } else { (value - base).max(-range).min(range) };
            }
        }
        let slack = (plan.parties() - self.inputs.len()) as f64 * range;
        let [low, high] = [-slack, slack]
            .map(|slack| self.rounded(|at| self.base[at] + (sums[at] + slack) / plan.parties() as f64));
        let bounds = self.result.iter().zip(low).zip(high);
        bounds.fold(0.0, |worst: f64, ((value, low), high)| worst.max(low - value).max(value - high))
    }

    /// The greater of `so_far` and this block's distance.
    fn beyond_the_ranks(&self, plan: &Plan, so_far: f64) -> f64 {
        let (honest, ranks) =
            (self.inputs.len(), plan.definition().reduction().as_search().expect("it is a search").ranks());
        let high = (ranks.end() - 1).min(honest - 1);
        let low = (ranks.start() - 1).saturating_sub(plan.parties() - honest).min(high);

        // Counting is far cheaper than sorting, and shows that most coordinates are no farther than others were.
        let mut far = vec![[0u32; 2]; self.result.len()];
        vectorized(
            #[inline(always)]
            || {
                for values in &self.inputs {
                    for (([above, below], value), result) in far.iter_mut().zip(values).zip(&self.result) {
                        *above += u32::from(value - result > so_far);
                        *below += u32::from(result - value > so_far);
                    }
                }
            },
        );
        let is_farther = |&at: &usize| far[at][0] as usize >= honest - low || far[at][1] as usize > high;
        (0..far.len()).filter(is_farther).fold(so_far, |worst, at| {
            let mut column: Vec<f64> = self.inputs.iter().map(|values| values[at]).collect();
            let [low, high] = [low, high].map(|rank| *column.select_nth_unstable_by(rank, f64::total_cmp).1);
            worst.max(low - self.result[at]).max(self.result[at] - high)
        })
    }

    /// The same, with each float input clamped to the `range` around the base.
    fn clamped(self, range: Option<f64>) -> Self {
        let Some(range) = range.filter(|_| self.dtype.is_float()) else { return self };
        self.map_inputs(range, |value, [low, _, high]| value.max(low).min(high))
    }

    /// The same, with each input one step from the base in its direction.
    fn signs(self) -> Self {
        self.map_inputs(1.0, |value, [low, base, high]| {
            if value > base {
                high
            } else if value < base {
                low
            } else {
                base
            }
        })
    }

    /// Replaces each input, given the base and the values `reach` below and above it.
    fn map_inputs(mut self, reach: f64, replace: impl Fn(f64, [f64; 3]) -> f64) -> Self {
        let [lows, highs] = [-reach, reach].map(|step| self.rounded(|at| self.base[at] + step));
        for values in &mut self.inputs {
            for (((value, &base), &low), &high) in values.iter_mut().zip(&self.base).zip(&lows).zip(&highs) {
                *value = replace(*value, [low, base, high]);
            }
        }
        self
    }

    /// A bound for each coordinate, as the dtype can hold it.
    fn rounded(&self, bound: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut bounds: Vec<f64> = (0..self.base.len()).map(bound).collect();
        if !self.dtype.is_float() {
            let (lowest, highest) = self.dtype.integers().into_inner();
            bounds.iter_mut().for_each(|bound| *bound = bound.clamp(lowest as f64, highest as f64));
        }
        Tensor::from_floats(self.dtype, &[bounds.len()], &bounds)
            .map_or(bounds, |rounded| rounded.to_floats())
    }
}
