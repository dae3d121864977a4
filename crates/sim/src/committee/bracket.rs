//! What a committee rule promises, computed in float64 with none of the protocol's code.

use hushsum::committee::{Keys, Plan};
use hushsum::{Tensor, Update};
use rayon::prelude::*;

/// The farthest that `result` lies outside its bracket, in any coordinate. With all parties `honest` the
/// bracket is one value, the true one, so this includes what a short search or a grid leaves unresolved.
pub fn distance(plan: &Plan, honest: &[&Update], base: Option<&Update>, result: &Update) -> f64 {
    let block = ((1 << 18) / honest.len()).clamp(1, 1000);
    let blocks = result
        .tensors()
        .iter()
        .enumerate()
        .flat_map(|(index, tensor)| (0..tensor.len()).step_by(block).map(move |start| (index, start)));
    let distance = |(index, start): (usize, usize)| {
        let tensor = &result.tensors()[index];
        let len = block.min(tensor.len() - start);
        let read = |update: &Update| {
            let mut values = vec![0.0; len];
            update.tensors()[index].read_floats(start, &mut values);
            values
        };
        let (inputs, bases): (Vec<Vec<f64>>, _) =
            (honest.iter().copied().map(read).collect(), base.map(read));
        let mut column = Vec::new();
        let bounds = (0..len).flat_map(|at| {
            column.clear();
            column.extend(inputs.iter().map(|values| values[at]));
            bracket(
                plan,
                plan.keys().is_exact(tensor.dtype()),
                &mut column,
                bases.as_ref().map_or(0.0, |bases| bases[at]),
            )
        });
        let bounds: Vec<f64> = bounds.collect();
        let bounds = Tensor::from_floats(tensor.dtype(), &[2 * len], &bounds)
            .map_or(bounds, |rounded| rounded.to_floats());
        read(result)
            .iter()
            .zip(bounds.chunks(2))
            .fold(0.0, |worst: f64, (value, bounds)| worst.max(bounds[0] - value).max(value - bounds[1]))
    };
    blocks.collect::<Vec<_>>().into_par_iter().map(distance).reduce(|| 0.0, f64::max)
}

fn bracket(plan: &Plan, is_exact: bool, honest: &mut [f64], base: f64) -> [f64; 2] {
    let faulty = plan.parties() - honest.len();
    if let Keys::Mean(grid) = plan.keys() {
        let sum: f64 = honest
            .iter()
            .map(|value| if *value == base { 0.0 } else { (value - base).clamp(-grid.range, grid.range) })
            .sum();
        return [-1.0, 1.0]
            .map(|side| base + (sum + side * faulty as f64 * grid.range) / plan.parties() as f64);
    }
    let last = honest.len() - 1;
    let (lower, &mut high, _) = honest.select_nth_unstable_by((plan.rank() - 1).min(last), f64::total_cmp);
    let low = (plan.rank() - 1).saturating_sub(faulty);
    let low = if low < lower.len() { *lower.select_nth_unstable_by(low, f64::total_cmp).1 } else { high };
    [low, high].map(|value| match plan.keys() {
        Keys::Sign => base + if value > base { 1.0 } else { -1.0 },
        Keys::Linear(grid) if !is_exact => value.max(base - grid.range).min(base + grid.range),
        _ => value,
    })
}
