//! The last vote of a party that leaves in mid-search stands until its segment ends.
//!
//! Once the interval is narrow, one vote less pushes the result to an end of it, and so shows on which side each
//! of the leaver's values lies. If its last vote is counted again instead, the search goes on exactly as if its
//! values had been rounded to an end of the interval.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::{F, Wiped, vector};
use serde::{Deserialize, Serialize};

use super::{Checked, Context};
use crate::committee::id::SeatId;

/// For each dealer that has counted in this segment, my column of its last counted dealing, if I have it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LastVotes(BTreeMap<SeatId, Option<Checked>>);

impl LastVotes {
    /// Adds the last votes of the `excluded` dealers to my shares of the counts. If I lack one of them, the
    /// shares are of a partial sum, and must never leave this party.
    pub fn add_to(&self, context: &Context, excluded: &BTreeSet<SeatId>, counts: &mut [F]) -> Option<()> {
        // A later step may have fewer rows, but those are the first rows of every earlier step.
        let mut leavers = self.0.iter().filter(|(dealer, _)| excluded.contains(dealer));
        leavers.try_for_each(|(_, last)| {
            last.as_ref().map(|last| last.read(context, |column| vector::add(counts, column)))
        })
    }

    /// Keeps the dealings that have just counted, and returns the memory of those that they replace.
    pub fn replace(&mut self, counted: Vec<(SeatId, Option<Checked>)>) -> Vec<Wiped<u8>> {
        counted
            .into_iter()
            .filter_map(|(dealer, dealing)| self.0.insert(dealer, dealing)??.take_buffer())
            .collect()
    }
}
