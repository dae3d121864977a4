//! Predicts the traffic of a run without faults, from the lengths of the real messages.

use serde::Serialize;

use super::Plan;
use super::crypto::{PublicKeys, Sealed, Tag};
use super::message::{Header, ToClient, ToServer, slots};
use super::shamir::Share;
use super::vector::WordRange;
use crate::crypto::Signature;
use crate::{Cost, Traffic, wire};

/// The length of a message once its empty byte fields have these lengths.
fn len(message: impl Serialize, fields: &[usize]) -> usize {
    let grown = fields.iter().map(|field| field + wire::encoded_len(field) - 1);
    size_of::<Header>() + wire::encoded_len(&message) + grown.sum::<usize>()
}

impl Plan {
    /// What a run without faults costs.
    pub fn cost(&self) -> Cost {
        let upload: u128 = self.segment_lens().map(|len| len as u128).sum();
        let everyone = upload + self.other_lens().iter().sum::<usize>() as u128;
        let witness = if self.server_may_lie() {
            len(ToServer::Witness(Signature([[0; 32]; 2])), &[]) as u128
        } else {
            0
        };
        let total = everyone * self.parties as u128 + witness * self.witnesses as u128;
        let rounds = 4 + usize::from(self.server_may_lie());
        let result = self.vector.layout.bytes();
        let results = result * self.parties as u128;
        Cost {
            rounds,
            hops: 2 * rounds - 1,
            bytes: Traffic { party_max: everyone + witness, server: total, total },
            download: Traffic { party_max: result, server: results, total: results },
        }
    }

    /// About what it costs with a base model that has no tiny tensor, so that each value takes one word.
    pub fn cost_with_ordinary_base(&self) -> Cost {
        let (cost, saved) = (self.cost(), (self.double_values() * size_of::<u64>()) as u128);
        let total = cost.bytes.total - saved * self.parties as u128;
        Cost { bytes: Traffic { party_max: cost.bytes.party_max - saved, server: total, total }, ..cost }
    }

    /// No honest message is longer; a transport should refuse one that is.
    pub fn max_message_len(&self) -> usize {
        let witness = len(ToServer::Witness(Signature([[0; 32]; 2])), &[]);
        let certificate = len(
            ToClient::Certificate { list: &[], digest: [0; 32], signatures: &[] },
            &[self.parties.div_ceil(8), slots::len::<Signature>(self.witnesses, self.quorum)],
        );
        self.segment_lens().chain(self.other_lens()).fold(witness.max(certificate), usize::max)
    }

    fn segment_lens(&self) -> impl Iterator<Item = usize> {
        let message = |(index, span): (usize, WordRange)| {
            len(ToServer::Segment { index, words: &[] }, &[span.packed_len()])
        };
        self.vector.segments().enumerate().map(message)
    }

    /// The other messages that every client sends or receives.
    fn other_lens(&self) -> [usize; 8] {
        let (all, list) = (self.neighbours, self.parties.div_ceil(8));
        let (server_may_lie, signed) =
            (all * usize::from(self.server_may_lie()), all * usize::from(self.signs_keys()));
        let (sealed, macs) = (slots::len::<Sealed>(all, all), slots::len::<Tag>(all, server_may_lie));
        let keys = [slots::len::<PublicKeys>(all, all), slots::len::<Signature>(all, signed)];
        let commitments = slots::len::<[Tag; 2]>(all, server_may_lie);
        let quorum = slots::len::<Signature>(self.witnesses, self.quorum);
        let signature = self.signs_keys().then_some(Signature([[0; 32]; 2]));
        [
            len(ToServer::Keys { keys: PublicKeys::default(), signature }, &[]),
            len(ToClient::Keys { keys: &[], signatures: &[] }, &keys),
            len(
                ToServer::Shares { seed: Tag::default(), sealed: &[], commitments: &[] },
                &[sealed, commitments],
            ),
            len(ToClient::Sharers { list: &[], sealed: &[] }, &[list, sealed]),
            len(ToServer::Uploaded { macs: &[] }, &[macs]),
            len(ToClient::Survivors { list: &[], macs: &[] }, &[list, macs]),
            usize::from(self.server_may_lie()) * len(ToClient::Quorum { signatures: &[] }, &[quorum]),
            len(ToServer::Unmask { seed: Default::default(), shares: &[] }, &[slots::len::<Share>(all, all)]),
        ]
    }
}
