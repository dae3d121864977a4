//! From shared totals to a verdict: phase 3 of Giskard's Algorithm 2, without its noise, and line 17.
//!
//! The members of the root committee send each other their shares, correct the errors, and let the rule decide. This is
//! a state machine of its own, since it is the only place where anything is revealed.
//!
//! A member may open its shares before its committee has agreed on whose dealings count, and again if the agreement
//! turns out otherwise. So every opening names the *source* of its shares, and only those from the right source are
//! decoded: a mixture could decode to anything.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::{Code, Decoder, F, Wiped};
use serde::{Deserialize, Serialize};

use super::id::SeatId;
use super::plan::Tally;
use super::rule::{Codec, Segment, Verdict};
use crate::crypto::Digest;
use crate::wire;

/// The body of an opening. The source is the hash of the dealers' proofs or, in a tree, of all verdicts so far.
pub fn opening(shares: &[F], source: &Digest) -> Wiped<u8> {
    let mut body = Wiped::with_capacity(size_of_val(shares) + source.len() + wire::SPARE);
    body.extend_from_slice(bytemuck::cast_slice(shares));
    body.extend_from_slice(source);
    body
}

/// One root member's way to each verdict.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Root {
    /// The right source in this pass, once it is known.
    source: Option<Digest>,
    /// The openings that have not been sorted by source yet, by sender and source.
    received: BTreeMap<(SeatId, Digest), Wiped<u8>>,
    decoder: Decoder,
    /// The seats that have sent a wrong share, in any pass.
    liars: BTreeSet<usize>,
    /// The parties that have no vote in this segment. One that leaves after the first step keeps its last vote.
    absent: usize,
}

impl Root {
    /// Forgets the openings of the last pass. The new one's `source` may be known already.
    pub fn start_pass(&mut self, source: Option<Digest>) {
        (self.source, self.received, self.decoder) = (source, BTreeMap::new(), Decoder::default());
    }

    /// Takes a member's opening. No honest member sends more than two in a pass.
    pub fn handle(&mut self, tally: &Tally, sender: SeatId, mut body: Wiped<u8>) {
        let earlier = self.received.range((sender, [0; 32])..=(sender, [u8::MAX; 32])).count();
        if let Some(source) =
            body.pop_chunk().filter(|_| earlier < 2 && body.len() == size_of::<F>() * tally.rows())
        {
            self.received.entry((sender, source)).or_insert(body);
        }
    }

    /// Names the right source. Returns whether that overturns an earlier one, whose verdict is then void.
    pub fn set_source(&mut self, source: Digest) -> bool {
        let is_overturned = self.source.replace(source).is_some_and(|earlier| earlier != source);
        if is_overturned {
            self.decoder = Decoder::default();
        }
        is_overturned
    }

    /// The right source, once it is known.
    pub fn source(&self) -> Option<Digest> {
        self.source
    }

    /// The secrets that were opened, once enough shares from the right source agree.
    pub fn poll_opened(&mut self, code: &Code, tally: &Tally) -> Option<Wiped<F>> {
        let right = self.source?;
        for ((sender, source), shares) in std::mem::take(&mut self.received) {
            if source == right {
                self.decoder.add(sender.0, shares, tally.rows());
            }
        }
        self.decoder.decode(code, code.slots, &mut self.liars)
    }

    /// The encoded verdict on those secrets, in a step of this segment after which so many parties are `excluded`.
    pub fn decide(
        &mut self,
        codec: Codec,
        tally: &Tally,
        (segment, step): (&Segment, u32),
        opened: Wiped<F>,
        excluded: usize,
    ) -> Vec<u8> {
        if step == 0 {
            self.absent = excluded;
        }
        let words = codec.rule.reduction().decide(
            codec,
            segment.coordinates.start,
            tally.totals(opened),
            self.absent,
        );
        Verdict { excluded, words }.encode(tally.verdict_size)
    }
}
