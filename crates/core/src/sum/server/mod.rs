//! The server of the sum: which clients it waits for, and when a round closes. `relay.rs` checks and forwards
//! their messages, and `unmask.rs` computes the result.

mod certifier;
mod relay;
mod unmask;

use std::collections::VecDeque;
use std::sync::Arc;

pub use self::certifier::Certifier;
use super::crypto::{PublicKeys, Sealed, Tag};
use super::job::Incoming;
use super::message::{Members, ToClient, ToServer};
use super::shamir::Share;
use super::{Absence, Failure, Job, Refusal, Round};
use crate::crypto::{Digest, Signature};
use crate::{AggregationError, Envelope, Error, Machine, Time, Update};

/// The bytes after which one call to `send` stops.
const BATCH: usize = 1 << 20;

/// What the server learns.
#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate {
    /// The weighted sum or mean.
    pub value: Update,
    /// The total weight.
    pub weight: u64,
    /// The clients whose updates are in it.
    pub included: Vec<usize>,
    /// The clients that left, and why. One that left after its upload is still included.
    pub absent: Vec<(usize, Absence)>,
}

/// The server of one sum. It holds one vector of sums, and the uploads that are under way.
pub struct Server {
    job: Arc<Job>,
    state: State,
    outcome: Option<Result<Aggregate, Error>>,
}

/// Everything that changes during the sum.
#[derive(Default)]
struct State {
    /// `None` once the sum has ended.
    round: Option<Round>,
    deadline: Option<Time>,
    clients: Vec<ClientRecord>,
    /// How many clients the round waits for.
    awaited: usize,
    /// Clients that have not yet been told that the last round closed, or that they are out.
    to_notify: VecDeque<usize>,
    sharers: Members,
    survivors: Members,
    lists: [Digest; 2],
    /// The encoded signatures of a quorum.
    quorum: Vec<u8>,
    sums: Vec<u64>,
    /// The segments of the uploads that have just become whole.
    complete_uploads: Vec<Vec<Vec<u8>>>,
}

/// What one client has sent. Each vector of options has a slot for each of its neighbours.
#[derive(Default)]
struct ClientRecord {
    awaited: bool,
    absence: Option<Absence>,
    keys: Option<(PublicKeys, Option<Signature>)>,
    seed_commitment: Option<Tag>,
    sealed: Vec<Option<Sealed>>,
    commitments: Vec<Option<[Tag; 2]>>,
    /// The messages of its upload, which is added only once it is whole, since a client may vanish half way.
    segments: Vec<Vec<u8>>,
    macs: Vec<Option<Tag>>,
    signature: Option<Signature>,
    self_seed: Option<Share>,
    released: Vec<Option<Share>>,
}

/// What a message adds to its sender's answer.
enum Accepted {
    Nothing,
    /// The next part of an upload. The message is kept until the upload is complete.
    Segment,
    /// The client's last message in this round.
    Answer,
}

impl Server {
    /// A server that waits for the clients' keys.
    pub fn new(job: Arc<Job>) -> Self {
        let awaited = job.plan.parties;
        let clients =
            (0..awaited).map(|_| ClientRecord { awaited: true, ..ClientRecord::default() }).collect();
        let sums = vec![0; job.plan.vector.len()];
        Self {
            job,
            state: State { round: Some(Round::Keys), clients, awaited, sums, ..State::default() },
            outcome: None,
        }
    }

    /// The round that is open, if the sum has not ended.
    pub fn round(&self) -> Option<Round> {
        self.state.round
    }

    /// The clients that have left so far, and why.
    pub fn absent(&self) -> Vec<(usize, Absence)> {
        let clients = self.state.clients.iter().enumerate();
        clients.filter_map(|(party, client)| Some((party, client.absence?))).collect()
    }

    /// For a transport that hands over all that a client sends in a round at once: call it after those
    /// messages, and then [`receive`](Machine::receive) again. A client whose upload is not whole by then is
    /// dismissed, so that its segments do not stay in memory.
    pub fn end_turn(&mut self, party: usize) {
        if self.state.clients.get(party).is_some_and(|client| !client.segments.is_empty()) {
            self.stop_waiting(party, Some(Absence::Malformed));
        }
    }

    fn handle(&mut self, Envelope { peer, bytes }: Envelope) {
        if !self.state.clients.get(peer).is_some_and(|client| client.awaited) {
            return;
        }
        let answered = match self.job.read::<ToServer>(&bytes) {
            Incoming::Message(message) if Some(message.round()) == self.state.round => {
                self.accept(peer, message)
            }
            Incoming::Message(_) | Incoming::Stray => Ok(Accepted::Nothing),
            Incoming::OtherVersion => Err(Absence::OtherVersion),
            Incoming::OtherSettings => Err(Absence::OtherSettings),
            Incoming::Malformed => Err(Absence::Malformed),
        };
        match answered {
            Ok(Accepted::Nothing) => {}
            Ok(Accepted::Segment) => self.state.clients[peer].segments.push(bytes),
            Ok(Accepted::Answer) | Err(_) => self.stop_waiting(peer, answered.err()),
        }
    }

    fn stop_waiting(&mut self, party: usize, absence: Option<Absence>) {
        let client = &mut self.state.clients[party];
        (client.awaited, client.absence, client.segments) = (false, absence, Vec::new());
        self.state.awaited -= 1;
        self.state.to_notify.extend(absence.map(|_| party));
    }

    /// Closes a round, and returns the next one.
    fn close(&mut self, round: Round) -> Result<Option<Round>, Error> {
        let (job, state) = (&*self.job, &mut self.state);
        let present: Members = state.clients.iter().map(|client| client.absence.is_none()).collect();
        let too_few =
            |stayed, needed| Failure::TooFewClients { round, stayed, parties: job.plan.parties, needed };
        if round <= Round::Upload {
            job.graph.check(&job.plan, &present).map_err(|refusal| match refusal {
                Refusal::ShortList { listed, needed } => too_few(listed, needed),
                _ => Failure::RingCut { round },
            })?;
        }
        Ok(Some(match round {
            Round::Keys => Round::Shares,
            Round::Shares => {
                state.sharers = present;
                Round::Upload
            }
            Round::Upload => {
                state.clients.iter_mut().for_each(|client| client.sealed = Vec::new());
                state.lists = [&state.sharers, &present].map(Members::digest);
                state.survivors = present;
                if job.plan.server_may_lie() { Round::Consistency } else { Round::Unmask }
            }
            Round::Consistency => {
                self.state.quorum = self.quorum()?;
                Round::Unmask
            }
            Round::Unmask => {
                self.outcome = Some(Ok(self.unmask()?));
                return Ok(None);
            }
            Round::Result => unreachable!("the result round is the certifier's"),
        }))
    }

    /// If the first round failed and some clients run another release, that is the more useful error.
    fn other_versions(&self, round: Round) -> Option<Error> {
        let differs = |&party: &usize| self.state.clients[party].absence == Some(Absence::OtherVersion);
        let parties: Vec<usize> = (0..self.job.plan.parties).filter(differs).collect();
        (round == Round::Keys && !parties.is_empty())
            .then(|| AggregationError::OtherVersion { parties }.into())
    }

    /// Starts waiting for the next round, or ends the sum if there is none.
    fn open(&mut self, round: Option<Round>) {
        let state = &mut self.state;
        (state.round, state.deadline) = (round, None);
        // Drop unsent notices of the previous round, except dismissals.
        state.to_notify.retain(|&party| state.clients[party].absence.is_some());
        if matches!(self.outcome, Some(Ok(_))) {
            // A client that was late only with its last shares can still take the result.
            let late = Some(Absence::Silent(Round::Unmask));
            return state.to_notify.retain(|&party| state.clients[party].absence != late);
        }
        for (party, client) in
            state.clients.iter_mut().enumerate().filter(|(_, client)| client.absence.is_none())
        {
            client.awaited =
                round.is_some_and(|round| round != Round::Consistency || self.job.graph.is_witness(party));
            state.awaited += usize::from(client.awaited);
            state.to_notify.push_back(party);
        }
    }
}

impl Machine for Server {
    type Output = Aggregate;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        inbox.into_iter().for_each(|envelope| self.handle(envelope));
        self.add_uploads();
        while let Some(round) = self.state.round {
            let deadline = *self.state.deadline.get_or_insert(now.saturating_add(self.job.wait(round)));
            if self.state.awaited > 0 && now < deadline {
                break;
            }
            for party in 0..self.job.plan.parties {
                if self.state.clients[party].awaited {
                    self.stop_waiting(party, Some(Absence::Silent(round)));
                }
            }
            let next = self.close(round).unwrap_or_else(|error| {
                self.outcome = Some(Err(self.other_versions(round).unwrap_or(error)));
                None
            });
            self.open(next);
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH
            && let Some(party) = self.state.to_notify.pop_front()
        {
            let envelope = match self.state.round.filter(|_| self.state.clients[party].absence.is_none()) {
                Some(round) => self.opening_message(round, party),
                None => self.job.envelope(party, &ToClient::Dismissed),
            };
            bytes += envelope.bytes.len();
            batch.push(envelope);
        }
        batch
    }

    fn deadline(&self) -> Option<Time> {
        self.state.deadline
    }

    fn progress(&self) -> f64 {
        self.state.round.map_or(1.0, Round::progress)
    }

    fn outcome(&mut self) -> Option<Result<Aggregate, Error>> {
        self.outcome.take_if(|_| self.state.to_notify.is_empty())
    }
}
