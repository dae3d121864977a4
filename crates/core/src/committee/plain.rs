//! The committee rules in the clear.

use hushsum_math::select::Table;
use rayon::prelude::*;

use super::schedule::Piece;
use super::task::split;
use super::{Input, Plan, Task};
use crate::encoding::{BLOCK, first_error};
use crate::noise::Noise;
use crate::{InputError, Inputs, Layout, Update};

pub(crate) fn plain(plan: &Plan, layout: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    let all: Vec<Input> = inputs.updates.par_iter().map(|update| Input::new(plan, update.clone())).collect();
    // Only a phantom needs the id, which takes a pass over all inputs to derive.
    let id = if plan.has_phantom(0) { inputs.id() } else { String::new() };
    let coins = &Noise::coins(&id, layout, inputs.base);
    let (task, mut result) = (Task { plan, layout, base: inputs.base, coins }, layout.buffers());
    for segment in 0..plan.schedule().segments() {
        let mut words = vec![0; plan.schedule().range(segment).len()];
        let pieces = split(&task.pieces(segment), &mut words).into_par_iter();
        first_error(pieces.map(|(piece, words)| task.combine(&all, piece, words)))?;
        task.write(segment, &mut words, all.len(), &mut result)?;
    }
    Ok(layout.fill(result))
}

impl Task<'_> {
    /// Turns a piece's zeroed `words` into its keys of the plan's rank, or into a mean's sums.
    fn combine(self, inputs: &[Input], piece: Piece, words: &mut [u64]) -> Result<(), InputError> {
        let bits = self.plan.keys.width(self.layout.tensors()[piece.tensor].dtype);
        let is_search = self.plan.keys.summed_bits().is_none();
        let has_phantom = self.plan.has_phantom(0);
        let mut table =
            is_search.then(|| Table::new(inputs.len() + usize::from(has_phantom), piece.len, bits));
        let keys = &mut [0; BLOCK][..piece.len];
        for (party, input) in inputs.iter().enumerate() {
            self.encode(input, piece, keys).map_err(|error| error.of_party(party))?;
            match &mut table {
                Some(table) => table.set_row(party, keys),
                None => words.iter_mut().zip(&*keys).for_each(|(sum, key)| *sum += key >> (64 - bits)),
            }
        }
        if let Some(mut table) = table {
            if has_phantom {
                let extreme = |vote: u32| u64::from(vote).wrapping_sub(1) << (64 - bits);
                keys.iter_mut().zip(&self.phantom(piece)).for_each(|(key, &vote)| *key = extreme(vote));
                table.set_row(inputs.len(), keys);
            }
            table.select(self.plan.rank as u32, words);
        }
        Ok(())
    }
}
