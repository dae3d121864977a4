//! The columns that a member was dealt in one pass, and their sum: line 7 of Giskard's Algorithm 2.

use std::collections::BTreeMap;

use hushsum_math::{Code, Elements, Field, Wiped};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Checked, Checker, Context, Masks};
use crate::committee::id::SeatId;
use crate::committee::plan::Proof;
use crate::crypto::{Digest, hash};
use crate::with_code;

/// What a member holds from each dealer that is not yet excluded. Lists of `excluded` dealers are sorted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Columns {
    seat: SeatId,
    /// Each dealer's dealing, if one has passed the check.
    dealings: BTreeMap<SeatId, Option<Checked>>,
    /// The sum of the dealings that passed at once, and the dealers that it lacks. Usually it is the one needed.
    first_sum: Option<(ColumnSum, Vec<SeatId>)>,
}

impl Columns {
    /// No columns yet from these dealers, for the member in this `seat`.
    pub fn new(seat: SeatId, dealers: impl Iterator<Item = SeatId>) -> Self {
        Self { seat, dealings: dealers.map(|dealer| (dealer, None)).collect(), first_sum: None }
    }

    /// Each dealer, with its dealing if that has passed the check.
    pub fn dealings(&self) -> &BTreeMap<SeatId, Option<Checked>> {
        &self.dealings
    }

    /// Checks the dealers' messages, and adds up the good ones while they are in the cache.
    pub fn check(&mut self, context: &Context, mut messages: BTreeMap<SeatId, Wiped<u8>>) {
        let dealt = self
            .dealings
            .iter_mut()
            .filter_map(|(&dealer, held)| Some((dealer, messages.remove(&dealer)?, held)));
        let sum = with_code!(context.code, context.format.prime, |code| {
            let checker = Checker::new(context, code, self.seat).trusting_itself();
            ColumnSum::of(context, code.field, dealt.collect(), |sum, (dealer, message, held)| {
                *held = checker.check(dealer, message, |column| sum.add(context, code.field, dealer, column));
            })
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
        with_code!(context.code, context.format.prime, |code| {
            let checker = Checker::new(context, code, self.seat);
            Some(ColumnSum::of(
                context,
                code.field,
                self.counted(excluded).flatten().collect(),
                |sum, dealing| {
                    checker
                        .read(dealing, |column| sum.add(context, code.field, dealing.signed.dealer, column))
                },
            ))
        })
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
    pub bits: Elements,
    /// Its shares of each one's random rows and zero rows.
    dealt: Vec<(SeatId, [Elements; 2])>,
}

impl ColumnSum {
    /// Lets `visit` add each dealing to a sum, on all threads.
    fn of<K: Field, T: Send>(
        context: &Context,
        field: K,
        dealings: Vec<T>,
        visit: impl Fn(&mut Self, T) + Sync,
    ) -> Self {
        let zero = || Self {
            bits: Wiped::<K::Element>::zeros(context.format.shape.bit_rows).into(),
            dealt: Vec::new(),
        };
        // Each task has a sum of its own, so it should have several dealings.
        let least = (dealings.len() / rayon::current_num_threads()).min(8);
        let parts = dealings.into_par_iter().with_min_len(least).fold(zero, |mut sum, dealing| {
            visit(&mut sum, dealing);
            sum
        });
        let merge = |mut sum: Self, mut other: Self| {
            field.add_to(sum.bits.view_mut(), other.bits.view());
            sum.dealt.append(&mut other.dealt);
            sum
        };
        parts.reduce_with(merge).unwrap_or_else(zero)
    }

    fn add<K: Field>(&mut self, context: &Context, field: K, dealer: SeatId, column: &[K::Element]) {
        field.add_to(self.bits.view_mut(), column);
        let (format, shape) = (context.format, context.format.shape);
        let zero_rows = if format.proof == Proof::Folds { format.sections().zero_rows() } else { 0..0 };
        let rows = [shape.bit_rows..shape.bit_rows + shape.random_rows, zero_rows];
        self.dealt.push((dealer, rows.map(|rows| Wiped::from(column[rows].to_vec()).into())));
    }

    /// Its shares of masks, which are uniform and unknown to all, whatever the faulty dealers dealt.
    pub fn masks<K: Field>(&self, context: &Context, code: &Code<K>) -> Masks {
        let extract = |kind: usize, rows: usize| {
            let mut dealt: Vec<&[K::Element]> = vec![&[]; code.members];
            self.dealt.iter().for_each(|(dealer, kinds)| dealt[*dealer] = kinds[kind].view());
            code.extract(&dealt, rows, context.format.rate).into()
        };
        let shape = context.format.shape;
        Masks { random: extract(0, shape.random_rows), zero: extract(1, shape.zero_rows) }
    }
}
