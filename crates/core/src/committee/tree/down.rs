//! The verdict's way down the tree: phase 4 of Giskard's Algorithm 2.
//!
//! Each parent member sends its children only one share of the verdict, which is far shorter than a copy of it.

use std::collections::BTreeSet;

use hushsum_math::{Code, Decoder, F, Wiped};
use serde::{Deserialize, Serialize};

use crate::committee::id::SeatId;

/// What the member in this `seat` of the `parent` sends to every member of its children.
pub fn verdict_share(parent: &Code, seat: SeatId, verdict: &[u8]) -> Wiped<F> {
    parent.spread(verdict, [seat.0])
}

/// A child member's collection of those shares.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FromParent {
    decoder: Decoder,
    /// The seats that have sent a wrong share, in any pass.
    liars: BTreeSet<usize>,
}

impl FromParent {
    /// Forgets the shares of the last pass.
    pub fn start_pass(&mut self) {
        self.decoder = Decoder::default();
    }

    /// Takes a parent member's share of a verdict of `len` bytes.
    pub fn handle(&mut self, parent: &Code, len: usize, sender: SeatId, share: Wiped<u8>) {
        self.decoder.add(parent.field, sender.0, &share, Code::spread_rows(parent.dimension(), len));
    }

    /// The verdict, once enough shares agree.
    pub fn poll_verdict(&mut self, parent: &Code, len: usize) -> Option<Vec<u8>> {
        let decoded = self.decoder.decode(parent, parent.dimension(), &mut self.liars)?;
        Some(Code::gather(&decoded, len).release())
    }
}
