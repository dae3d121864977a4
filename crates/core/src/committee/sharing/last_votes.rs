//! What takes the place of a party that leaves in mid-search, until its segment ends.
//!
//! Once the interval is narrow, one vote less pushes the result to an end of it, and so shows on which side each
//! of the leaver's values lies. So its last vote is counted again instead.
//!
//! That still shows where the leaver's own value was the result, since the search then runs to an end of the interval.
//! In a long search, a *stand-in* therefore goes on with a secret, random value from the leaver's last interval. It
//! needs shares of the leaver's votes on that interval's two ends. With one slot, members pick those from its earlier
//! votes. With more they cannot pick slot by slot, so every party deals a *spare vote*, which differs from its real one
//! exactly where its value is inside the interval. The [`Circuit`](crate::committee::circuit::Circuit) does the rest.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::simd::vectorized;
use hushsum_math::{Code, Elements, Field, Wiped, bits};
use serde::{Deserialize, Serialize};

use super::Checked;
use crate::committee::id::SeatId;

/// What a member keeps of each dealer that has counted in this segment.
///
/// A later step may have fewer rows, but those are the first rows of each plane of every earlier step.
#[derive(Debug, Serialize, Deserialize)]
pub struct LastVotes {
    dealers: BTreeMap<SeatId, LastVote>,
    /// The sums for all leavers that the stand-in has taken over, as [`take_leavers`](Self::take_leavers) gives them.
    /// They are `None` during a step, and from then on if this member had no shares in it.
    pub taken_over: Option<[Elements; 3]>,
}

impl Default for LastVotes {
    fn default() -> Self {
        Self { dealers: BTreeMap::new(), taken_over: Some(Default::default()) }
    }
}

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

    /// Hands all leavers to the stand-in. Returns shares of the sums of their votes on the lower end of the last
    /// step's interval, on its upper end, and on its pivot.
    pub fn take_leavers<K: Field>(
        &mut self,
        code: &Code<K>,
        excluded: &BTreeSet<SeatId>,
        rows: usize,
    ) -> Option<[Elements; 3]> {
        let (field, mut sums) = (code.field, [(); 3].map(|()| Wiped::zeros(rows)));
        sums.iter_mut()
            .zip(self.taken_over.take()?)
            .for_each(|(sum, earlier)| field.add_to(sum, earlier.view()));
        let [low, high, pivot] = &mut sums;
        for LastVote { dealing, plane_rows, ends } in
            excluded.iter().filter_map(|dealer| self.dealers.remove(dealer))
        {
            let votes = dealing?.first_rows(field, if code.slots == 1 { plane_rows } else { 2 * plane_rows });
            let (vote, spare) = votes.split_at(plane_rows);
            field.add_to(pivot, vote);
            if code.slots == 1 {
                // The pivot is one of these ends already, so it does no harm that the circuit puts it there again.
                [&mut *low, &mut *high]
                    .into_iter()
                    .zip(ends?)
                    .for_each(|(sum, end)| field.add_to(sum, end.view()));
                continue;
            }
            // The vote on the lower end is 1 if both are, and that on the upper end if either is.
            let mut both = Wiped::zeros(rows);
            field.add_products(&mut both, vote, spare);
            field.add_to(low, &both);
            field.add_to(high, vote);
            field.add_to(high, spare);
            field.add_scaled(high, &both, field.neg(field.element(1)));
        }
        Some(sums.map(Into::into))
    }

    /// Keeps the dealings that have just counted, and returns the memory of those that they replace.
    pub fn replace(&mut self, counted: Vec<(SeatId, Option<Checked>)>, plane_rows: usize) -> Vec<Wiped<u8>> {
        let replace = |(dealer, dealing)| {
            let ends = self.dealers.get_mut(&dealer).and_then(|last| last.ends.take());
            self.dealers.insert(dealer, LastVote { dealing, plane_rows, ends })?.dealing?.take_buffer()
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
            self.dealers.iter_mut().filter(|(dealer, _)| !excluded.contains(dealer))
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
        excluded.iter().filter_map(|dealer| self.dealers.get(dealer))
    }
}
