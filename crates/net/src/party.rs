//! A member of a federation, for as many aggregations as it likes.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use hushsum::committee::internals::PartyId;
use hushsum::{Identity, InputError, Machine, Plan, Protocol, Rng, Session, Site, Update, committee, sum};

use crate::driver::Driver;
use crate::finish::{self, Participants};
use crate::ledger::Deferred;
use crate::link::{Limits, Role};
use crate::terms::Terms;
use crate::transport::{Links, Network};
use crate::{Aggregation, Error, Federation, FileLedger, Key, Outcome, Reason, Shape, Watch, rendezvous};

/// What a party brings to one aggregation.
#[derive(Clone)]
pub struct Contribution {
    /// A name that all sites give this aggregation, and no other.
    pub id: String,
    /// The private update.
    pub update: Update,
    /// Its weight in a sum or mean; 1 by default. The other rules take none.
    pub weight: Option<u64>,
    /// The model that all updates are taken relative to. Give the one that you trained from, so that
    /// no site's update is summed with those of sites that trained from another.
    pub base: Option<Update>,
    /// Anything else that all sites must have been told alike, such as training instructions.
    pub context: Vec<u8>,
    /// Sends the update even if it has entered an aggregation before. Two results over it can give it away.
    pub allow_repeat: bool,
}

/// The weight is private.
impl fmt::Debug for Contribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contribution")
            .field("id", &self.id)
            .field("update", &self.update)
            .finish_non_exhaustive()
    }
}

impl Contribution {
    /// An update with no weight, base or context.
    pub fn new(id: impl Into<String>, update: Update) -> Self {
        Self { id: id.into(), update, weight: None, base: None, context: Vec::new(), allow_repeat: false }
    }
}

/// A member's end of the network. Its connections last until it is dropped.
///
/// Its calls block, dropping it included, so an async program should give it a thread.
pub struct Party {
    network: Network,
    identity: Arc<Identity>,
    ledger: FileLedger,
}

impl Party {
    /// Reads the federation file and the key, and opens the ledger beside the key.
    pub fn open(federation: &Path, key_file: &Path) -> Result<Self, Error> {
        Self::open_with_ledger(federation, key_file, None)
    }

    /// As [`open`](Self::open), but keeps the ledger in the folder `ledger`, if one is given.
    pub fn open_with_ledger(
        federation: &Path,
        key_file: &Path,
        ledger: Option<&Path>,
    ) -> Result<Self, Error> {
        let (federation, key) = (Federation::load(federation)?, Key::load(key_file)?);
        federation.position(&key.public())?;
        Self::new(federation, &key, FileLedger::open(key_file, &key, ledger)?)
    }

    /// Starts to listen, if the federation runs peer to peer. Nobody is dialled yet.
    pub fn new(federation: Federation, key: &Key, ledger: FileLedger) -> Result<Self, Error> {
        let me = federation.position(&key.public())?;
        let role = if federation.shape() == Shape::PeerToPeer { Role::Peer } else { Role::Client };
        Ok(Self { network: Network::open(federation, key, me, role)?, identity: key.identity(), ledger })
    }

    /// The federation.
    pub fn federation(&self) -> &Federation {
        self.network.federation()
    }

    /// This member's number.
    pub fn number(&self) -> usize {
        self.network.me()
    }

    /// Takes part in one aggregation, and waits for its result.
    ///
    /// An update that is refused here never shows on the network. The id and the update are used up only
    /// once enough others have come; after that, nothing can be tried again with either.
    pub fn aggregate(&mut self, contribution: Contribution, watch: Watch) -> Result<Outcome, Error> {
        let _span = tracing::info_span!("aggregation", id = contribution.id).entered();
        self.take_part(contribution, watch).map_err(|error| match error {
            Error::Input(error) => {
                Error::Refused { party: self.federation().label(self.number()), error: error.into() }
            }
            error => error,
        })
    }

    fn take_part(&self, contribution: Contribution, watch: Watch) -> Result<Outcome, Error> {
        let Contribution { id, update, weight, base, context, allow_repeat } = contribution;
        let job = self.federation().job(Aggregation {
            id,
            layout: update.layout(),
            base,
            context,
            cohort: None,
        })?;
        let ledger = self.ledger.allowing_repeats(allow_repeat);
        let deferred = Arc::new(Deferred::new(ledger.clone()));
        let site = Site { identity: self.identity.clone(), ledger: deferred.clone() };
        let party = hushsum::Party::new(job.clone(), site, update, weight, Rng::system())?;
        // The party would find out only when it is about to upload, and keep the others waiting.
        for digest in party.unclaimed_digests() {
            ledger.check_vector(digest).map_err(InputError::from)?;
        }
        match job.protocol() {
            Protocol::Sum(job) => self.sum(job, party, &deferred, watch),
            Protocol::Committee(job) => self.committees(job, party, &deferred, watch),
        }
    }

    fn sum(
        &self,
        job: &sum::Job,
        party: hushsum::Party,
        ledger: &Deferred,
        watch: Watch,
    ) -> Result<Outcome, Error> {
        let (session, plan) = (job.session(), job.plan());
        let message = plan.max_message_len();
        let entry = Entry {
            session,
            ledger,
            limits: Limits { message, unread: 4 * message + (1 << 20), backlog: usize::MAX },
            committee: None,
            peers: &[job.server()],
        };
        let (links, hushsum::Outcome { value, excluded, rounds, .. }) =
            entry.run(&self.network, party, watch)?;
        let value = value.expect("the job delivers its result");

        // The signatures say who is missing. The server's goodbye only adds why.
        links.leave(true, session.timeouts.round, &[], &mut || watch(1.0));
        let known = finish::missing(&links);
        let missing =
            excluded.into_iter().map(|party| finish::explain(&known, party, Reason::Absent)).collect();
        let participants = Participants::without(missing, plan.parties(), rounds);
        Ok(Outcome { value, report: finish::report(&links, session, Plan::Sum(plan.clone()), participants) })
    }

    fn committees(
        &self,
        job: &committee::Job,
        party: hushsum::Party,
        ledger: &Deferred,
        watch: Watch,
    ) -> Result<Outcome, Error> {
        let (session, plan, me) = (job.session(), job.plan(), self.number());
        let base = job.seating().places(PartyId(me)).next().expect("everyone has a leaf seat").committee;
        let fellows = &Vec::from_iter(job.committee(base).members.iter().map(|party| party.0))[..];
        let is_direct = self.federation().shape() == Shape::PeerToPeer;
        let peers = if is_direct {
            job.seating().peers(job.seating().places(PartyId(me)))
        } else {
            [plan.parties()].into()
        };
        let entry = Entry {
            session,
            ledger,
            limits: Limits::lockstep(plan.max_message_len(), plan.max_burst_len()),
            committee: is_direct.then_some((fellows, plan.tree().tolerated)),
            peers: &Vec::from_iter(peers),
        };
        let (links, hushsum::Outcome { value, counted, mut excluded, rounds, .. }) =
            entry.run(&self.network, party, watch)?;
        let value = value.expect("the job delivers its result");

        // Leaving makes every peer leave, and makes a relay say what it knows.
        let mut known = finish::missing(&links);
        links.leave(!excluded.contains(&me), session.timeouts.round, &excluded, &mut || watch(1.0));
        if !is_direct {
            known = finish::missing(&links);
        }
        excluded.sort_unstable();
        let missing = excluded.into_iter().map(|party| finish::explain(&known, party, Reason::Excluded));
        let mut participants =
            Participants { counted, ..Participants::without(missing.collect(), plan.parties(), rounds) };
        if participants.included.len() != counted {
            participants.included.retain(|party| fellows.contains(party));
        }
        Ok(Outcome {
            value,
            report: finish::report(&links, session, Plan::Committee(plan.clone()), participants),
        })
    }
}

/// What a member needs to get from the rendezvous to the end of its machine.
struct Entry<'a> {
    session: &'a Session,
    ledger: &'a Deferred,
    limits: Limits,
    /// Peer to peer: my leaf committee, and how many of it may be missing.
    committee: Option<(&'a [usize], usize)>,
    /// The sites that I talk to.
    peers: &'a [usize],
}

impl Entry<'_> {
    /// After an error, the member has left already.
    fn run<'n, M: Machine>(
        &self,
        network: &'n Network,
        machine: M,
        watch: Watch,
    ) -> Result<(Links<'n>, M::Output), Error> {
        let (terms, wanted) = (Terms::of(self.session)?, |peer| self.peers.contains(&peer));
        let links = Links::join(network, &self.session.id, Some(terms.clone()), wanted, None);
        match self.attend(&links, &terms, machine, watch) {
            Ok(output) => Ok((links, output)),
            Err(error) => Err(finish::fail(&links, error, self.session.timeouts.round, watch)),
        }
    }

    fn attend<M: Machine>(
        &self,
        links: &Links,
        terms: &Terms,
        mut machine: M,
        watch: Watch,
    ) -> Result<M::Output, Error> {
        tracing::info!(values = self.session.layout.values(), "waiting for the others");
        match self.committee {
            Some(committee) => rendezvous::wait_for_peers(links, terms, committee, watch),
            None => rendezvous::wait_for_server(links, terms, watch),
        }?;
        self.ledger.commit().map_err(InputError::from)?;
        let round = self.session.timeouts.round;
        tracing::info!(round_timeout_s = round.as_secs_f64(), "started");
        links.start(self.limits);
        Driver::new(links, &mut machine, round, watch).run()
    }
}
