//! The columns that a member was dealt in one pass, and their sum: line 7 of Giskard's Algorithm 2.

use std::collections::BTreeMap;

use hushsum_math::{F, Wiped, vector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Checked, Checker, Context};
use crate::committee::id::SeatId;
use crate::crypto::{Digest, hash};

/// What a member holds from each dealer that is not yet excluded. Lists of `excluded` dealers are sorted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Columns {
    /// Each dealer's dealing, if one has passed the check.
    dealings: BTreeMap<SeatId, Option<Checked>>,
    /// The sum of the dealings that passed at once, and the dealers that it lacks. Usually it is the one needed.
    first_sum: Option<(ColumnSum, Vec<SeatId>)>,
}

impl Columns {
    /// No columns yet from these dealers.
    pub fn new(dealers: impl Iterator<Item = SeatId>) -> Self {
        Self { dealings: dealers.map(|dealer| (dealer, None)).collect(), first_sum: None }
    }

    /// Each dealer, with its dealing if that has passed the check.
    pub fn dealings(&self) -> &BTreeMap<SeatId, Option<Checked>> {
        &self.dealings
    }

    /// Checks the dealers' messages to this `seat`, and adds up the good ones while they are in the cache.
    pub fn check(&mut self, context: &Context, seat: SeatId, mut messages: BTreeMap<SeatId, Wiped<u8>>) {
        let checker = Checker::new(context, seat);
        let dealt = self
            .dealings
            .iter_mut()
            .filter_map(|(&dealer, held)| Some((dealer, messages.remove(&dealer)?, held)));
        let sum = ColumnSum::of(context, dealt.collect(), |sum, (dealer, message, held)| {
            *held = checker.check_and(dealer, message, |column| sum.add(context, dealer, column));
        });
        let lacking = self.dealings.iter().filter(|(_, held)| held.is_none()).map(|(&dealer, _)| dealer);
        self.first_sum = Some((sum, lacking.collect()));
    }

    /// Takes a dealing that was rebuilt in a dispute, in place of what its dealer first sent.
    pub fn replace(&mut self, dealing: Checked) {
        self.first_sum = None;
        self.dealings.insert(dealing.signed.dealer, Some(dealing));
    }

    /// The hash of the proofs of all dealers but the `excluded`, if there is a column from each.
    pub fn proofs(&self, context: &Context, excluded: &[SeatId]) -> Option<Digest> {
        let digests: Vec<Digest> =
            self.counted(excluded).map(|dealing| Some(dealing?.signed.digest)).collect::<Option<_>>()?;
        Some(hash("proofs", &(context.digest, serde_bytes::Bytes::new(digests.as_flattened()))))
    }

    /// The sum over all dealers but the `excluded`, if there is a column from each under these `proofs`.
    ///
    /// A sum that lacks a dealer, or has a column under another proof, must never leave this party. Beside the
    /// other members' sums, it would give away that dealer's share.
    pub fn sum(&mut self, context: &Context, excluded: &[SeatId], proofs: &Digest) -> Option<ColumnSum> {
        if self.proofs(context, excluded) != Some(*proofs) {
            return None;
        }
        if let Some((sum, _)) = self.first_sum.take().filter(|(_, lacking)| lacking == excluded) {
            return Some(sum);
        }
        Some(ColumnSum::of(context, self.counted(excluded).flatten().collect(), |sum, dealing| {
            dealing.read(context, |column| sum.add(context, dealing.signed.dealer, column))
        }))
    }

    /// Each dealer but the `excluded`, with its dealing if these columns are under those `proofs`.
    pub fn into_counted(
        self,
        context: &Context,
        excluded: &[SeatId],
        proofs: &Digest,
    ) -> Vec<(SeatId, Option<Checked>)> {
        let are_agreed = self.proofs(context, excluded) == Some(*proofs);
        let counted = self.dealings.into_iter().filter(|(dealer, _)| excluded.binary_search(dealer).is_err());
        counted.map(|(dealer, dealing)| (dealer, dealing.filter(|_| are_agreed))).collect()
    }

    /// Takes the columns' memory, for the next dealing to overwrite. The proofs' digests stay.
    pub fn take_buffers(&mut self) -> Vec<Wiped<u8>> {
        self.dealings.values_mut().flatten().filter_map(Checked::take_buffer).collect()
    }

    fn counted(&self, excluded: &[SeatId]) -> impl Iterator<Item = Option<&Checked>> {
        let counted = self.dealings.iter().filter(|(dealer, _)| excluded.binary_search(dealer).is_err());
        counted.map(|(_, dealing)| dealing.as_ref())
    }
}

/// A member's shares of what some dealers dealt.
#[derive(Debug, Serialize, Deserialize)]
pub struct ColumnSum {
    /// Its shares of the sum of their bit rows.
    pub bits: Wiped<F>,
    /// Its shares of each one's random rows.
    random: Vec<(SeatId, Wiped<F>)>,
}

impl ColumnSum {
    /// Lets `visit` add each dealing to a sum, on all threads.
    fn of<T: Send>(context: &Context, dealings: Vec<T>, visit: impl Fn(&mut Self, T) + Sync) -> Self {
        let zero = || Self { bits: Wiped::zeros(context.shape.bit_rows), random: Vec::new() };
        // Each task has a sum of its own, so it should have several dealings.
        let least = (dealings.len() / rayon::current_num_threads()).min(8);
        let parts = dealings.into_par_iter().with_min_len(least).fold(zero, |mut sum, dealing| {
            visit(&mut sum, dealing);
            sum
        });
        parts.reduce_with(Self::merge).unwrap_or_else(zero)
    }

    fn add(&mut self, context: &Context, dealer: SeatId, column: &[F]) {
        vector::add(&mut self.bits, column);
        let random = &column[context.shape.bit_rows..][..context.shape.random_rows];
        self.random.push((dealer, random.to_vec().into()));
    }

    fn merge(mut self, mut other: Self) -> Self {
        vector::add(&mut self.bits, &other.bits);
        self.random.append(&mut other.random);
        self
    }

    /// Its shares of *masks*: rows that are uniform and unknown to all, whatever the faulty dealers dealt.
    pub fn masks(&self, context: &Context) -> Wiped<F> {
        let mut dealt: Vec<&[F]> = vec![&[]; context.code.members];
        self.random.iter().for_each(|(dealer, rows)| dealt[*dealer] = rows);
        context.code.extract(&dealt, context.shape.random_rows)
    }
}
