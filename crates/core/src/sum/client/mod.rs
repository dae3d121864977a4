//! A client's states, and its dispatch of messages and timeouts. `rounds.rs` has each round's work.

mod recipient;
mod rounds;
mod saved;

use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::recipient::{Certified, Recipient};
use super::crypto::{PairChannel, PublicKeys};
use super::job::Incoming;
use super::message::{Members, ToClient};
use super::shamir::Share;
use super::vector::ClientInput;
use super::{Failure, Job, Refusal, Round};
use crate::crypto::{Digest, Secret};
use crate::noise::Noise;
use crate::repeat::Digests;
use crate::{Envelope, Error, Identity, InputError, Ledger, Machine, Rng, Time, Update};

/// What a client keeps from one aggregation to the next.
#[derive(Clone)]
pub struct Site {
    /// Its key in the roster.
    pub identity: Arc<Identity>,
    /// What it has already answered and uploaded.
    pub ledger: Arc<dyn Ledger>,
}

/// One client in one sum. It ends once it has done its part; a [`Recipient`] stays for the result.
pub struct Client {
    job: Arc<Job>,
    site: Site,
    /// Kept until it has been uploaded.
    update: Option<Update>,
    /// The noise of the compact encoding, during the upload.
    dither: Option<Noise>,
    data: Data,
    failure: Option<Error>,
}

/// The part of a client that is saved across a restart.
#[derive(Serialize, Deserialize)]
struct Data {
    party: usize,
    weight: SecretU128,
    digests: Digests,
    state: State,
    /// Encoded messages for the server. The upload is not among them: it is made as it is sent.
    outbox: Vec<Wiped<u8>>,
    deadline: Option<Time>,
}

/// A secret on the heap. Moving the client does not copy it, so wiping it leaves no copy behind.
type Boxed<T> = Box<Zeroizing<T>>;

/// A private number, held as bytes. As a varint, it would leak its size through the saved state's length.
#[derive(Serialize, Deserialize)]
struct SecretU128(Boxed<[u8; 16]>);

impl SecretU128 {
    fn new(value: u128) -> Self {
        Self(Box::new(value.to_le_bytes().into()))
    }

    fn get(&self) -> u128 {
        u128::from_le_bytes(**self.0)
    }
}

/// The client's place in the protocol. Each round consumes one state and makes the next.
#[derive(Default, Serialize, Deserialize)]
enum State {
    AdvertisedKeys(AdvertisedKeys),
    SharedKeys(SharedKeys),
    Uploading(Uploading),
    Uploaded(HeldShares),
    AwaitingQuorum(PendingUnmask),
    /// It has done its part in a sum over these survivors.
    Done(Members),
    #[default]
    Ended,
}

#[derive(Serialize, Deserialize)]
struct AdvertisedKeys {
    seeds: Boxed<[Share; 2]>,
    channel_key: Secret,
    keys: PublicKeys,
    rng: Rng,
}

#[derive(Serialize, Deserialize)]
struct SharedKeys {
    self_seed: Boxed<Share>,
    /// For each neighbour whose keys came, the secret of their mask, and their channel.
    pairs: Vec<Option<(Secret, PairChannel)>>,
}

#[derive(Serialize, Deserialize)]
struct Uploading {
    /// The secret of the mask for each neighbour that shared.
    pair_masks: Vec<Option<Secret>>,
    next_segment: usize,
    /// The check sum of the words so far.
    total: SecretU128,
    held: HeldShares,
}

#[derive(Serialize, Deserialize)]
struct HeldShares {
    self_seed: Boxed<Share>,
    sharers: Members,
    /// For each neighbour that shared, the channel, and its shares if they could be opened.
    channels: Vec<Option<PairChannel>>,
    shares: Zeroizing<Vec<Option<[Share; 2]>>>,
}

/// The unmasking message, held back until a quorum has signed `lists`. It has one share of each neighbour,
/// and the other shares have been wiped.
#[derive(Serialize, Deserialize)]
struct PendingUnmask {
    survivors: Members,
    lists: [Digest; 2],
    message: Wiped<u8>,
}

impl Client {
    /// Checks that the update fits the job, and claims the job's id in the ledger. If either fails,
    /// nothing is sent.
    pub fn new(job: Arc<Job>, site: Site, update: Update, weight: u64, rng: Rng) -> Result<Self, InputError> {
        let party = job.session.roster.position(&site.identity.public())?;
        let base = job.session.base.as_ref();
        let digests = ClientInput { plan: &job.plan, base, update: &update, weight, dither: None }
            .check(&job.session)?;
        let weight = SecretU128::new(weight.into());
        let data = Data { party, weight, digests, state: State::Ended, outbox: Vec::new(), deadline: None };
        let mut client = Self { job, site, update: Some(update), dither: None, data, failure: None };
        client.data.state = client.advertise_keys(rng)?;
        Ok(client)
    }

    /// The digests that the client will claim in the ledger before it uploads. They are as private as the
    /// update.
    pub fn update_digests(&self) -> impl Iterator<Item = &Digest> {
        self.data.digests.iter()
    }

    /// The round that this client waits for the server to close.
    fn round(&self) -> Option<Round> {
        match self.data.state {
            State::AdvertisedKeys(_) => Some(Round::Keys),
            State::SharedKeys(_) => Some(Round::Shares),
            State::Uploading(_) | State::Uploaded(_) => Some(Round::Upload),
            State::AwaitingQuorum(_) => Some(Round::Consistency),
            State::Done(_) | State::Ended => None,
        }
    }

    /// Decodes a message of the server, unless it belongs to another aggregation.
    fn read<'a>(&self, bytes: &'a [u8]) -> Result<Option<ToClient<'a>>, Error> {
        match self.job.read(bytes) {
            Incoming::Message(message) => Ok(Some(message)),
            Incoming::Stray => Ok(None),
            Incoming::OtherVersion => Err(Refusal::OtherVersion.into()),
            Incoming::OtherSettings => Err(Refusal::OtherSettings.into()),
            Incoming::Malformed => Err(Refusal::Malformed.into()),
        }
    }

    fn handle(&mut self, message: ToClient) -> Result<(), Error> {
        self.data.state = match (std::mem::take(&mut self.data.state), message) {
            (State::AdvertisedKeys(state), ToClient::Keys { keys, signatures }) => {
                self.share_keys(state, keys, signatures)?
            }
            (State::SharedKeys(state), ToClient::Sharers { list, sealed }) => {
                self.begin_upload(state, list, sealed)?
            }
            (State::Uploaded(state), ToClient::Survivors { list, macs }) => {
                self.check_consistency(state, list, macs)?
            }
            (State::AwaitingQuorum(state), ToClient::Quorum { signatures }) => {
                self.check_quorum(state, signatures)?
            }
            (_, ToClient::Dismissed) => return Err(Failure::Dismissed.into()),
            // A repeat, or a message for another round.
            (state, _) => state,
        };
        Ok(())
    }

    /// Restarts the timer if the round has changed since `before`, and otherwise fails once it runs out.
    fn handle_timeout(&mut self, before: Option<Round>, now: Time) {
        let Some(round) = self.round() else { return };
        match self.data.deadline.filter(|_| before == Some(round)) {
            Some(deadline) if now >= deadline => self.fail(Failure::ServerSilent { round }.into()),
            Some(_) => {}
            // Allow one timeout for the server to wait for other clients, and one for its answer.
            None => self.data.deadline = Some(now.saturating_add(self.job.wait(round).saturating_mul(2))),
        }
    }

    fn fail(&mut self, error: Error) {
        (self.data.state, self.update, self.failure) = (State::Ended, None, Some(error));
        self.data.outbox.clear();
        self.dither = None;
    }
}

impl Machine for Client {
    type Output = ();

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let (before, server) = (self.round(), self.job.server());
        for envelope in inbox.iter().filter(|envelope| envelope.peer == server) {
            if self.round().is_some()
                && let Err(error) = self
                    .read(&envelope.bytes)
                    .and_then(|read| read.map_or(Ok(()), |message| self.handle(message)))
            {
                self.fail(error);
            }
        }
        self.handle_timeout(before, now);
    }

    fn send(&mut self) -> Vec<Envelope> {
        if self.data.outbox.is_empty() {
            self.continue_upload();
        }
        let peer = self.job.server();
        self.data.outbox.drain(..).map(|bytes| Envelope { peer, bytes: bytes.release() }).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.round().and(self.data.deadline)
    }

    fn progress(&self) -> f64 {
        self.round().map_or(1.0, Round::progress)
    }

    fn outcome(&mut self) -> Option<Result<(), Error>> {
        if matches!(self.data.state, State::Done(_)) && self.data.outbox.is_empty() {
            self.data.state = State::Ended;
            return Some(Ok(()));
        }
        self.failure.take().map(Err)
    }
}
