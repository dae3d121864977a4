//! What takes the place of a party that leaves in mid-search, until its segment ends.
//!
//! Once the interval is narrow, one vote less pushes the result to an end of it, and so shows on which side each
//! of the leaver's values lies. So its last vote is counted again instead.
//!
//! That still shows where the leaver's own value was the result, since the search then runs to an end of the interval.
//! In a long search, a *stand-in* therefore votes by a secret coin wherever the leaver's value was inside the interval.
//! It needs shares of two votes of the leaver's that differ exactly there. With one slot, those are its votes on
//! the interval's two ends. With more, members cannot pick slot by slot, and every party deals a spare vote.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::simd::vectorized;
use hushsum_math::{Code, Elements, Field, Wiped, bits};
use serde::{Deserialize, Serialize};

use super::Checked;
use crate::committee::circuit::half;
use crate::committee::id::SeatId;

/// What a member keeps of each dealer that has counted in this segment.
///
/// A later step may have fewer rows, but those are the first rows of each plane of every earlier step.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LastVotes(BTreeMap<SeatId, LastVote>);

#[derive(Debug, Serialize, Deserialize)]
struct LastVote {
    /// The last dealing that counted, unless this member lacks it, and the rows of one of its planes.
    dealing: Option<Checked>,
    plane_rows: usize,
    /// With one slot, shares of the votes on the lower and the upper end of the interval.
    ends: Option<[Elements; 2]>,
}

impl LastVotes {
    /// Whether one of the `excluded` dealers has counted in this segment.
    pub fn has_leaver(&self, excluded: &BTreeSet<SeatId>) -> bool {
        self.leavers(excluded).next().is_some()
    }

    /// Adds the leavers' last votes to this member's shares of the `counts`. If it lacks one, the shares are of a
    /// partial sum, and must never leave this party.
    pub fn add_to<K: Field>(
        &self,
        field: K,
        excluded: &BTreeSet<SeatId>,
        counts: &mut [K::Element],
    ) -> Option<()> {
        self.leavers(excluded).try_for_each(|last| {
            field.add_to(counts, &last.dealing.as_ref()?.first_rows(field, counts.len()));
            Some(())
        })
    }

    /// As [`add_to`](Self::add_to), but a leaver inside the interval adds a half, to which the stand-in adds 1/2 or
    /// -1/2. Returns shares of the number of those leavers, of twice the degree.
    pub fn add_stand_ins<K: Field>(
        &self,
        code: &Code<K>,
        excluded: &BTreeSet<SeatId>,
        counts: &mut [K::Element],
    ) -> Option<Wiped<K::Element>> {
        let (field, mut inside) = (code.field, Wiped::zeros(counts.len()));
        for LastVote { dealing, plane_rows, ends } in self.leavers(excluded) {
            let [mut one, other] = if code.slots == 1 {
                ends.clone()?.map(Elements::into_vector)
            } else {
                let both = dealing.as_ref()?.first_rows(field, 2 * plane_rows);
                [0, *plane_rows].map(|start| Wiped::from(both[start..][..*plane_rows].to_vec()))
            };
            field.add_scaled(counts, &one, half(field, 1));
            field.add_scaled(counts, &other, half(field, 1));
            field.add_scaled(&mut one, &other, field.neg(field.element(1)));
            field.add_products(&mut inside, &one, &one);
        }
        Some(inside)
    }

    /// Keeps the dealings that have just counted, and returns the memory of those that they replace.
    pub fn replace(&mut self, counted: Vec<(SeatId, Option<Checked>)>, plane_rows: usize) -> Vec<Wiped<u8>> {
        let replace = |(dealer, dealing)| {
            let ends = self.0.get_mut(&dealer).and_then(|last| last.ends.take());
            self.0.insert(dealer, LastVote { dealing, plane_rows, ends })?.dealing?.take_buffer()
        };
        counted.into_iter().filter_map(replace).collect()
    }

    /// With one slot, follows a step's verdict: each dealer's vote becomes that on the end which the pivot replaces.
    pub fn narrow<K: Field>(&mut self, field: K, excluded: &BTreeSet<SeatId>, step: u32, upper: &[u64]) {
        let mut is_upper = bits::to_masks(upper);
        if size_of::<K::Element>() > 1 {
            is_upper = is_upper
                .into_iter()
                .flat_map(|mask| std::iter::repeat_n(mask, size_of::<K::Element>()))
                .collect();
        }
        for (_, LastVote { dealing, plane_rows, ends }) in
            self.0.iter_mut().filter(|(dealer, _)| !excluded.contains(dealer))
        {
            // No key lies below the whole range, and every key lies in it.
            let whole = || [0, 1].map(|vote| Wiped::from(vec![field.element(vote); *plane_rows]).into());
            let earlier = ends.take().or_else(|| (step == 0).then(whole));
            *ends = earlier.zip(dealing.as_ref()).map(|([mut low, mut high], dealing)| {
                let votes = Elements::from(dealing.first_rows(field, *plane_rows));
                let pairs = low.view_mut::<u8>().iter_mut().zip(high.view_mut::<u8>());
                vectorized(
                    #[inline(always)]
                    || {
                        for ((low, high), (vote, is_upper)) in
                            pairs.zip(votes.view::<u8>().iter().zip(&is_upper))
                        {
                            (*low, *high) =
                                (*low & !is_upper | vote & is_upper, *high & is_upper | vote & !is_upper);
                        }
                    },
                );
                [low, high]
            });
        }
    }

    fn leavers(&self, excluded: &BTreeSet<SeatId>) -> impl Iterator<Item = &LastVote> {
        excluded.iter().filter_map(|dealer| self.0.get(dealer))
    }
}
