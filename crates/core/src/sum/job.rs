//! The public facts of one sum, and the framing of its messages.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::message::{Header, ToServer};
use super::vector::WordRange;
use super::{Plan, Round};
use crate::crypto::{Digest, hash};
use crate::{Envelope, InputError, PROTOCOL_VERSION, Session, Setting, wire};

/// A session with its plan and graph. Any number of parties in one process can share it.
///
/// No plan ever travels: each party makes its job from its own settings, so a server cannot ask for
/// a weaker one.
#[derive(Debug)]
pub struct Job {
    pub(super) plan: Plan,
    pub(super) session: Session,
    pub(super) digest: Digest,
    pub(super) graph: Graph,
    pub(super) header: Header,
}

/// What a message turns out to be.
pub(super) enum Incoming<T> {
    Message(T),
    /// It belongs to another aggregation.
    Stray,
    OtherVersion,
    OtherSettings,
    Malformed,
}

impl Job {
    /// Joins a plan to the session that it was made for.
    pub fn new(plan: Plan, session: Session) -> Result<Arc<Self>, InputError> {
        let members = session.roster.keys().len();
        if members != plan.parties {
            return Err(InputError::setting(
                Setting::Parties,
                plan.parties,
                format!("the roster has {members}"),
            ));
        }
        plan.vector.layout.check(&session.layout)?;
        let plan = plan.with_base(session.base.as_ref())?;
        let digest = session.digest(&plan)?;
        let header = Header {
            id: *hash("sum id", &session.id).first_chunk().expect("8 of 32 bytes"),
            version: PROTOCOL_VERSION.to_le_bytes(),
            session: *digest.first_chunk().expect("12 of 32 bytes"),
        };
        Ok(Arc::new(Self { graph: Graph::new(&plan, &session)?, plan, session, digest, header }))
    }

    /// The parameters.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The hash of the session and the plan.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The server's number in an [`Envelope`].
    pub fn server(&self) -> usize {
        self.plan.parties
    }

    /// The clients that `client` masks against, in the order of the slots in its messages.
    pub fn neighbours(&self, client: usize) -> impl Iterator<Item = usize> + Clone {
        self.graph.neighbours(client)
    }

    /// The clients that sign the lists and the result, in the order of their slots.
    pub fn witnesses(&self) -> &[usize] {
        &self.graph.witnesses
    }

    /// Addresses a message of this job.
    pub fn envelope(&self, peer: usize, message: &impl Serialize) -> Envelope {
        Envelope { peer, bytes: wire::encode(&(self.header, message)) }
    }

    /// Encodes a [`ToServer::Segment`], whose words `write` puts straight into the message.
    pub(super) fn segment<T>(
        &self,
        index: usize,
        span: &WordRange,
        write: impl FnOnce(&mut [u8]) -> T,
    ) -> (Vec<u8>, T) {
        // The words come last, after their length.
        let mut head = wire::encode(&(self.header, ToServer::Segment { index, words: &[] }));
        head.splice(head.len() - 1.., wire::encode(&span.packed_len()));
        let mut message = vec![0; head.len() + span.packed_len()];
        message[..head.len()].copy_from_slice(&head);
        let written = write(&mut message[head.len()..]);
        (message, written)
    }

    /// How long the server keeps a round open.
    pub(super) fn wait(&self, round: Round) -> Duration {
        let timeouts = self.session.timeouts;
        if round == Round::Keys { timeouts.round.saturating_add(timeouts.join) } else { timeouts.round }
    }

    pub(super) fn read<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Incoming<T> {
        let Some((header, body)) = bytes.split_at_checked(size_of::<Header>()) else {
            return Incoming::Malformed;
        };
        match wire::decode::<Header>(header) {
            Some(header) if header.id != self.header.id => Incoming::Stray,
            Some(header) if header.version != self.header.version => Incoming::OtherVersion,
            Some(header) if header != self.header => Incoming::OtherSettings,
            _ => wire::decode(body).map_or(Incoming::Malformed, Incoming::Message),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::{DType, Identity, Layout, Options, Roster, Rule};

    pub fn identity(party: u8) -> Identity {
        Identity::from_secret(&crate::crypto::Secret::new([party; 32]))
    }

    pub fn job(parties: u8, options: &Options) -> Arc<Job> {
        let layout = Layout::flat(DType::Float32, 4);
        let plan = Plan::new(Rule::Sum, parties.into(), &layout, options).unwrap();
        let roster = Roster::new((0..parties).map(|party| identity(party).public()).collect()).unwrap();
        Job::new(plan, Session::new("test", roster, layout)).unwrap()
    }

    #[test]
    fn neighbours_know_each_others_slots() {
        let sparse = Options { faulty: Some(1), dropouts: Some(1), ..Options::default() };
        assert!(job(20, &sparse).plan.ring.is_some());
        for job in [job(2, &Options::default()), job(5, &Options::default()), job(20, &sparse)] {
            for party in 0..job.plan.parties {
                for (other, slot) in job.graph.slots_at_neighbours(party) {
                    assert!(other != party && job.graph.neighbour(other, slot) == party);
                }
            }
        }
    }
}
