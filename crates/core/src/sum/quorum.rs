//! Collects and checks a quorum of the witnesses' signatures.
//!
//! Any two quorums have an honest witness in common, who signs only once in each round. So all clients that
//! accept a quorum have seen the same statement.

use rayon::prelude::*;

use super::crypto::Statement;
use super::message::{Members, slots};
use super::{Job, Refusal};
use crate::crypto::Signature;

impl Job {
    /// Encodes the first signatures that make a quorum, given a slot for each witness. If they are too few,
    /// the error is their number.
    pub(super) fn quorum(
        &self,
        signatures: impl Iterator<Item = Option<Signature>> + Clone,
    ) -> Result<Vec<u8>, usize> {
        let (signed, needed) = (signatures.clone().flatten().count(), self.plan.quorum);
        if signed < needed {
            return Err(signed);
        }
        Ok(slots::encode(signatures.scan(0, |taken, signature| {
            *taken += usize::from(signature.is_some());
            Some(signature.filter(|_| *taken <= needed).map(|signature| signature.0))
        })))
    }

    /// Whether a quorum of witnesses, all of them survivors, has signed the statement.
    pub(super) fn has_quorum(
        &self,
        signatures: &[u8],
        survivors: &Members,
        statement: Statement,
    ) -> Result<bool, Refusal> {
        let signatures = slots::decode(signatures, self.plan.witnesses).ok_or(Refusal::Malformed)?;
        let offered = self
            .witnesses()
            .iter()
            .zip(signatures)
            .filter_map(|(&by, halves)| Some((by, Signature(halves?))));
        let offered: Vec<(usize, Signature)> = offered.take(self.plan.quorum).collect();
        let valid = |(witness, signature): &(usize, Signature)| {
            survivors.contains(*witness) && self.signed(*witness, statement, signature)
        };
        Ok(offered.len() == self.plan.quorum && offered.par_iter().all(valid))
    }
}
