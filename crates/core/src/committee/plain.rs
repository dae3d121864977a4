//! The committee rules in the clear.

use rayon::prelude::*;

use super::search::split;
use super::{Input, Keys, Plan, Task};
use crate::{InputError, Inputs, Layout, Update};

pub(crate) fn plain(plan: &Plan, layout: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    let input = |(party, update): (usize, &Update)| Input::new(plan, update.clone(), party);
    let all: Vec<Input> = inputs.updates.par_iter().enumerate().map(input).collect();
    Task { plan, layout, base: inputs.base }
        .in_the_clear(&all.iter().enumerate().collect::<Vec<_>>(), plan.rank)
}

impl Task<'_> {
    /// The value of this rank, counted from 1, or the mean, of some parties' inputs.
    pub fn in_the_clear(self, inputs: &[(usize, &Input)], rank: usize) -> Result<Update, InputError> {
        let mut result = self.layout.buffers();
        for segment in 0..self.plan.schedule().segments() {
            let mut words = vec![0; self.plan.schedule().range(segment).len()];
            let fault = |(piece, words): (super::schedule::Piece, &mut [u64])| {
                // An odd stride keeps one coordinate's keys from sharing a cache set.
                let stride = piece.len | 1;
                let mut keys = vec![0; inputs.len() * stride];
                for (&(party, input), keys) in inputs.iter().zip(keys.chunks_mut(stride)) {
                    self.encode(input, piece, &mut keys[..piece.len])
                        .map_err(|error| error.of_party(party))?;
                }
                let mut column = Vec::new();
                for (at, word) in words.iter_mut().enumerate() {
                    column.clear();
                    column.extend(keys[at..].iter().step_by(stride));
                    *word = match self.plan.keys {
                        Keys::Mean(grid) => column.iter().map(|key: &u64| key >> (64 - grid.bits)).sum(),
                        _ => *column.select_nth_unstable(rank - 1).1,
                    };
                }
                Ok(())
            };
            let pieces = split(&self.pieces(segment), &mut words).into_par_iter();
            pieces.map(fault).find_first(Result::<(), InputError>::is_err).unwrap_or(Ok(()))?;
            self.write(segment, &mut words, inputs.len(), &mut result)?;
        }
        Ok(self.layout.fill(result))
    }
}
