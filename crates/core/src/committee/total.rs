//! What a member makes of the columns that it was dealt.

use hushsum_math::{F, Wiped, vector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Context;

/// A member's shares of the sum of some dealers' bit rows, and of each one's random rows.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Total {
    pub bits: Wiped<F>,
    random: Vec<(usize, Wiped<F>)>,
}

impl Total {
    /// Lets `visit` add each dealing to a total, on all threads.
    pub fn of<T: Send>(context: &Context, dealings: Vec<T>, visit: impl Fn(&mut Self, T) + Sync) -> Self {
        let zero = || Self { bits: Wiped::zeros(context.shape.bit_rows), random: Vec::new() };
        // Each task has a total of its own, so it should have several dealings.
        let least = (dealings.len() / rayon::current_num_threads()).min(8);
        let parts = dealings.into_par_iter().with_min_len(least).fold(zero, |mut total, dealing| {
            visit(&mut total, dealing);
            total
        });
        parts.reduce_with(Self::merge).unwrap_or_else(zero)
    }

    pub fn add(&mut self, context: &Context, dealer: usize, column: &[F]) {
        vector::add(&mut self.bits, column);
        self.random
            .push((dealer, column[context.shape.bit_rows..][..context.shape.random_rows].to_vec().into()));
    }

    fn merge(mut self, mut other: Self) -> Self {
        vector::add(&mut self.bits, &other.bits);
        self.random.append(&mut other.random);
        self
    }

    /// My shares of rows that are uniform, whatever the faulty dealers dealt.
    pub fn fresh_rows(&self, context: &Context) -> Wiped<F> {
        let mut dealt: Vec<&[F]> = vec![&[]; context.code.members];
        self.random.iter().for_each(|(dealer, rows)| dealt[*dealer] = rows);
        context.code.extract(&dealt, context.shape.random_rows)
    }
}
