//! Checks and records each client's messages, and forwards to each client what its neighbours sent for it.

use bytemuck::Pod;
use rayon::prelude::*;

use super::{Accepted, ClientRecord, Server};
use crate::Envelope;
use crate::crypto::ExchangePublic;
use crate::sum::crypto::{Sealed, Statement};
use crate::sum::message::{ToClient, ToServer, slots};
use crate::sum::{Absence, Failure, Round};

impl Server {
    /// Checks and records a message of the open round.
    pub(super) fn accept(&mut self, party: usize, message: ToServer) -> Result<Accepted, Absence> {
        let job = &*self.job;
        let server_may_lie = job.plan.server_may_lie();
        match message {
            ToServer::Keys { keys, signature } => {
                let signature =
                    signature.filter(|signature| job.signed(party, Statement::Keys(&keys), signature));
                if signature.is_some() != job.plan.signs_keys() {
                    return Err(Absence::BadSignature);
                }
                if keys.iter().any(|&key| ExchangePublic(key).has_low_order()) {
                    return Err(Absence::WeakKey);
                }
                self.state.clients[party].keys = Some((keys, signature));
            }
            ToServer::Shares { seed, sealed, commitments } => {
                let has_keys = |other: usize| self.state.clients[other].keys.is_some();
                let sealed = self.decode_slots::<Sealed>(party, sealed, has_keys)?;
                let commitments =
                    self.decode_slots(party, commitments, |other| server_may_lie && has_keys(other))?;
                let client = &mut self.state.clients[party];
                (client.seed_commitment, client.sealed, client.commitments) =
                    (Some(seed), sealed, commitments);
            }
            ToServer::Segment { index, words } => {
                let held = self.state.clients[party].segments.len();
                if index < held {
                    return Ok(Accepted::Nothing);
                }
                let due = job.plan.vector.segments().nth(held).filter(|_| index == held);
                due.filter(|span| span.packed_len() == words.len()).ok_or(Absence::Malformed)?;
                return Ok(Accepted::Segment);
            }
            ToServer::Uploaded { macs } => {
                let macs = self.decode_slots(party, macs, |other| {
                    server_may_lie && self.state.sharers.contains(other)
                })?;
                let client = &mut self.state.clients[party];
                if client.segments.len() != job.plan.vector.segments().count() {
                    return Err(Absence::Malformed);
                }
                client.macs = macs;
                self.state.complete_uploads.push(std::mem::take(&mut client.segments));
            }
            ToServer::Witness(signature) => {
                if !job.signed(party, Statement::Lists(&self.state.lists), &signature) {
                    return Err(Absence::BadSignature);
                }
                self.state.clients[party].signature = Some(signature);
            }
            ToServer::Unmask { seed, shares } => {
                let client = &mut self.state.clients[party];
                client.released = slots::decode(shares, job.plan.neighbours).ok_or(Absence::Malformed)?;
                client.self_seed = Some(bytemuck::cast(seed));
            }
            ToServer::Signed(_) => unreachable!("the result round is the certifier's"),
        }
        Ok(Accepted::Answer)
    }

    /// Decodes slots, which must hold an item for exactly the neighbours that are `due` one.
    fn decode_slots<T: Pod>(
        &self,
        party: usize,
        bytes: &[u8],
        due: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<T>>, Absence> {
        let items = slots::decode(bytes, self.job.plan.neighbours).ok_or(Absence::Malformed)?;
        let fits = self.job.neighbours(party).zip(&items).all(|(other, item)| item.is_some() == due(other));
        fits.then_some(items).ok_or(Absence::Malformed)
    }

    /// Adds the uploads that have become whole to the sums.
    pub(super) fn add_uploads(&mut self) {
        let (vector, uploads) = (&self.job.plan.vector, std::mem::take(&mut self.state.complete_uploads));
        if uploads.is_empty() {
            return;
        }
        let mut rest = &mut self.state.sums[..];
        let parts = vector.segments().map(|span| {
            let gap = span.words.start - (vector.len() - rest.len());
            let (sums, after) = std::mem::take(&mut rest)[gap..].split_at_mut(span.words.len());
            rest = after;
            (span, sums)
        });
        let parts = parts.collect::<Vec<_>>().into_par_iter().enumerate().with_min_len(2);
        parts.for_each(|(index, (span, sums))| {
            let messages = uploads.iter().map(|segments| &segments[index]);
            let words = messages.map(|message| &message[message.len() - span.packed_len()..]);
            span.add(&words.collect::<Vec<_>>(), sums);
        });
    }

    /// The signatures of a quorum on the lists.
    pub(super) fn quorum(&self) -> Result<Vec<u8>, Failure> {
        let signatures = self.job.witnesses().iter().map(|&witness| self.state.clients[witness].signature);
        let needed = self.job.plan.quorum;
        self.job.quorum(signatures).map_err(|signed| Failure::TooFewWitnesses { signed, needed })
    }

    /// The message that opens `round` for a client, by closing the round before.
    pub(super) fn opening_message(&self, round: Round, party: usize) -> Envelope {
        let (job, state) = (&self.job, &self.state);
        match round {
            Round::Keys => unreachable!("the clients send first"),
            Round::Result => unreachable!("the result round is the certifier's"),
            Round::Shares => {
                let keys = &self.gather(party, |other, _| Some(other.keys?.0));
                let signatures = &self.gather(party, |other, _| Some(other.keys?.1?.0));
                job.envelope(party, &ToClient::Keys { keys, signatures })
            }
            Round::Upload => {
                let sealed = &self.gather(party, |other, slot| *other.sealed.get(slot)?);
                job.envelope(party, &ToClient::Sharers { list: state.sharers.bytes(), sealed })
            }
            Round::Unmask if job.plan.server_may_lie() => {
                job.envelope(party, &ToClient::Quorum { signatures: &state.quorum })
            }
            Round::Consistency | Round::Unmask => {
                let macs = &self.gather(party, |other, slot| *other.macs.get(slot)?);
                job.envelope(party, &ToClient::Survivors { list: state.survivors.bytes(), macs })
            }
        }
    }

    /// Encodes one item from each neighbour of `party`. `item` gets its record, and its slot for `party`.
    fn gather<T: Pod>(&self, party: usize, item: impl Fn(&ClientRecord, usize) -> Option<T>) -> Vec<u8> {
        let items = self
            .job
            .graph
            .slots_at_neighbours(party)
            .map(|(other, slot)| item(&self.state.clients[other], slot));
        slots::encode(items.collect::<Vec<_>>().iter().copied())
    }
}
