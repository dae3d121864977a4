//! The committee rules in the clear.

use hushsum_math::select::Table;
use rayon::prelude::*;

use super::schedule::Piece;
use super::task::split;
use super::{Input, Plan, Task};
use crate::encoding::BLOCK;
use crate::{InputError, Inputs, Layout, Update};

pub(crate) fn plain(plan: &Plan, layout: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    let all: Vec<Input> = inputs.updates.par_iter().map(|update| Input::new(plan, update.clone())).collect();
    Task { plan, layout, base: inputs.base }
        .in_the_clear(&all.iter().enumerate().collect::<Vec<_>>(), plan.rank)
}

impl Task<'_> {
    /// The value of this rank, counted from 1, or the mean, of some parties' inputs.
    pub fn in_the_clear(self, inputs: &[(usize, &Input)], rank: usize) -> Result<Update, InputError> {
        let mut result = self.layout.buffers();
        for segment in 0..self.plan.schedule().segments() {
            let mut words = vec![0; self.plan.schedule().range(segment).len()];
            split(&self.pieces(segment), &mut words)
                .into_par_iter()
                .find_map_first(|(piece, words)| self.combine(inputs, rank, piece, words).err())
                .map_or(Ok(()), Err)?;
            self.write(segment, &mut words, inputs.len(), &mut result)?;
        }
        Ok(self.layout.fill(result))
    }

    /// Turns a piece's zeroed `words` into its keys of this rank, or into a mean's sums.
    fn combine(
        self,
        inputs: &[(usize, &Input)],
        rank: usize,
        piece: Piece,
        words: &mut [u64],
    ) -> Result<(), InputError> {
        let bits = self.plan.keys.width(self.layout.tensors()[piece.tensor].dtype);
        let is_search = self.plan.keys.summed_bits().is_none();
        let mut table = is_search.then(|| Table::new(inputs.len(), piece.len, bits));
        let keys = &mut [0; BLOCK][..piece.len];
        for (row, &(party, input)) in inputs.iter().enumerate() {
            self.encode(input, piece, keys).map_err(|error| error.of_party(party))?;
            match &mut table {
                Some(table) => table.set_row(row, keys),
                None => words.iter_mut().zip(&*keys).for_each(|(sum, key)| *sum += key >> (64 - bits)),
            }
        }
        if let Some(table) = table {
            table.select(rank as u32, words);
        }
        Ok(())
    }
}
