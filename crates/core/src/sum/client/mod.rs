//! A client of the sum.

mod recipient;
mod rounds;
mod saved;

use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::recipient::{Certified, Recipient};
use super::job::Incoming;
use super::keys::{Channel, Keys};
use super::message::{Members, ToClient};
use super::shamir::Share;
use super::vector::Source;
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
    state: State,
    failure: Option<Error>,
}

/// Everything that changes, as plain data.
#[derive(Serialize, Deserialize)]
struct State {
    party: usize,
    weight: Word,
    digests: Digests,
    stage: Stage,
    /// Encoded messages for the server. The upload is not among them: it is made as it is sent.
    outbox: Vec<Wiped<u8>>,
    deadline: Option<Time>,
}

/// A secret that stays in place as the client moves, so that wiping it leaves no copy.
type Boxed<T> = Box<Zeroizing<T>>;

/// A private number. Saved as a varint, its size would show in the length of the state.
#[derive(Serialize, Deserialize)]
struct Word(Boxed<[u8; 16]>);

impl Word {
    fn new(value: u128) -> Self {
        Self(Box::new(value.to_le_bytes().into()))
    }

    fn get(&self) -> u128 {
        u128::from_le_bytes(**self.0)
    }
}

/// What the client has last said. Each round consumes one stage and makes the next.
#[derive(Default, Serialize, Deserialize)]
enum Stage {
    Announced(Announced),
    Shared(Shared),
    Uploading(Uploading),
    Uploaded(Holding),
    Witnessed(Release),
    /// It has done its part in a sum over these survivors.
    Done(Members),
    #[default]
    Ended,
}

#[derive(Serialize, Deserialize)]
struct Announced {
    seeds: Boxed<[Share; 2]>,
    channel_key: Secret,
    keys: Keys,
    rng: Rng,
}

#[derive(Serialize, Deserialize)]
struct Shared {
    self_seed: Boxed<Share>,
    /// For each neighbour whose keys came, the secret of their mask, and their channel.
    pairs: Vec<Option<(Secret, Channel)>>,
}

#[derive(Serialize, Deserialize)]
struct Uploading {
    /// The secret of the mask for each neighbour that shared.
    pair_masks: Vec<Option<Secret>>,
    next_segment: usize,
    /// The check sum of the words so far.
    total: Word,
    holding: Holding,
}

#[derive(Serialize, Deserialize)]
struct Holding {
    self_seed: Boxed<Share>,
    sharers: Members,
    /// For each neighbour that shared, the channel, and its shares if they could be opened.
    channels: Vec<Option<Channel>>,
    shares: Zeroizing<Vec<Option<[Share; 2]>>>,
}

/// The last message, which has one share for each neighbour. The others are gone by now.
#[derive(Serialize, Deserialize)]
struct Release {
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
        let digests =
            Source { plan: &job.plan, base, update: &update, weight, dither: None }.check(&job.session)?;
        let weight = Word::new(weight.into());
        let state = State { party, weight, digests, stage: Stage::Ended, outbox: Vec::new(), deadline: None };
        let mut client = Self { job, site, update: Some(update), dither: None, state, failure: None };
        client.state.stage = client.announce(rng)?;
        Ok(client)
    }

    /// The digests that the client will claim in the ledger before it uploads. They are as private as the update.
    pub fn update_digests(&self) -> impl Iterator<Item = &Digest> {
        self.state.digests.iter()
    }

    /// The round that this client waits for the server to close.
    fn round(&self) -> Option<Round> {
        match self.state.stage {
            Stage::Announced(_) => Some(Round::Keys),
            Stage::Shared(_) => Some(Round::Shares),
            Stage::Uploading(_) | Stage::Uploaded(_) => Some(Round::Upload),
            Stage::Witnessed(_) => Some(Round::Consistency),
            Stage::Done(_) | Stage::Ended => None,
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
        self.state.stage = match (std::mem::take(&mut self.state.stage), message) {
            (Stage::Announced(stage), ToClient::Keys { keys, signatures }) => {
                self.share(stage, keys, signatures)?
            }
            (Stage::Shared(stage), ToClient::Sharers { list, sealed }) => {
                self.begin_upload(stage, list, sealed)?
            }
            (Stage::Uploaded(stage), ToClient::Survivors { list, macs }) => {
                self.witness(stage, list, macs)?
            }
            (Stage::Witnessed(stage), ToClient::Quorum { signatures }) => {
                self.check_quorum(stage, signatures)?
            }
            (_, ToClient::Dismissed) => return Err(Failure::Dismissed.into()),
            // A repeat, or a message out of turn.
            (stage, _) => stage,
        };
        Ok(())
    }

    /// Gives up on a silent server, or starts the timer if the round is no longer the one from `before`.
    fn check_time(&mut self, before: Option<Round>, now: Time) {
        let Some(round) = self.round() else { return };
        match self.state.deadline.filter(|_| before == Some(round)) {
            Some(deadline) if now >= deadline => self.fail(Failure::ServerSilent { round }.into()),
            Some(_) => {}
            // The server may wait once for another client, and its answer may take as long again.
            None => self.state.deadline = Some(now.saturating_add(self.job.wait(round).saturating_mul(2))),
        }
    }

    fn fail(&mut self, error: Error) {
        (self.state.stage, self.update, self.failure) = (Stage::Ended, None, Some(error));
        self.state.outbox.clear();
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
        self.check_time(before, now);
    }

    fn send(&mut self) -> Vec<Envelope> {
        if self.state.outbox.is_empty() {
            self.continue_upload();
        }
        let peer = self.job.server();
        self.state.outbox.drain(..).map(|bytes| Envelope { peer, bytes: bytes.release() }).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.round().and(self.state.deadline)
    }

    fn progress(&self) -> f64 {
        self.round().map_or(1.0, Round::progress)
    }

    fn outcome(&mut self) -> Option<Result<(), Error>> {
        if matches!(self.state.stage, Stage::Done(_)) && self.state.outbox.is_empty() {
            self.state.stage = Stage::Ended;
            return Some(Ok(()));
        }
        self.failure.take().map(Err)
    }
}
