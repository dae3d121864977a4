//! The end of an agreement, which is safe under any timing.
//!
//! A member confirms at most once, and acts only on `m - t` equal confirms. Any two sets of that many members share
//! an honest one, so no two members ever act on different outcomes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Confirm;
use crate::committee::id::SeatId;
use crate::committee::sharing::{Columns, Context};
use crate::wire;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Confirms {
    has_sent: bool,
    senders: BTreeSet<SeatId>,
    /// How many members sent each confirm.
    counts: BTreeMap<Confirm, usize>,
}

impl Confirms {
    /// Takes a member's first well-formed confirm, even if that member has missed a round.
    pub fn handle(&mut self, sender: SeatId, body: &[u8], columns: &Columns) {
        let dealers = columns.dealings();
        let is_sound = |Confirm { excluded, .. }: &Confirm| {
            excluded.is_sorted_by(|a, b| a < b) && excluded.iter().all(|dealer| dealers.contains_key(dealer))
        };
        // The length is bounded first, since a list of seats takes eight times as much once it is decoded.
        let short = Some(body).filter(|body| body.len() <= 64 + 3 * dealers.len());
        if let Some(confirm) = short.and_then(wire::decode).filter(is_sound)
            && self.senders.insert(sender)
        {
            *self.counts.entry(confirm).or_default() += 1;
        }
    }

    /// Whether this member may still confirm. It may not afterwards.
    pub fn send_once(&mut self) -> bool {
        !std::mem::replace(&mut self.has_sent, true)
    }

    /// A confirm that this member should send too. One of more than `t` senders is honest, so no other outcome can
    /// stand. This member may lack the columns, so a confirm does not say that its sender has accepted them.
    pub fn to_copy(&self, context: &Context) -> Option<Confirm> {
        self.sent_by(context.code.tolerated + 1).filter(|_| !self.has_sent)
    }

    /// The confirm to act on. This member sends its own first, since others may need it.
    pub fn outcome(&self, context: &Context) -> Option<Confirm> {
        self.sent_by(context.code.members - context.code.tolerated).filter(|_| self.has_sent)
    }

    fn sent_by(&self, members: usize) -> Option<Confirm> {
        self.counts.iter().find(|&(_, &count)| count >= members).map(|(confirm, _)| confirm.clone())
    }
}
