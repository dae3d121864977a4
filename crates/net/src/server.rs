//! The server of a sum, or the relay of a committee rule.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hushsum::{AggregationError, Layout, Plan, Session, Update, committee, sum};

use crate::driver::{Driver, report_progress, silence_timeout};
use crate::federation::{FederationError, check_id};
use crate::finish::{self, Participants};
use crate::link::{Limits, Peer, Role};
use crate::message::Message;
use crate::report::Missing;
use crate::spool::Spool;
use crate::terms::PublicInputs;
use crate::transport::{Links, Network};
use crate::{Error, Failure, Federation, Key, Reason, Report, Shape, Watch, key, rendezvous};

/// What the server knows of an aggregation in advance.
#[derive(Debug, Clone)]
pub struct Request {
    /// A name that all sites give this aggregation, and no other.
    pub id: String,
    /// The parties' base model, if they use one. A relay needs none.
    pub base: Option<Update>,
    /// The parties' context. A relay needs none.
    pub context: Vec<u8>,
}

impl Request {
    /// An aggregation with no base or context.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), base: None, context: Vec::new() }
    }
}

/// What the server ends with.
#[derive(Debug, Clone)]
pub struct Served {
    /// The sum or mean. A relay never learns the result.
    pub value: Option<Update>,
    /// Who took part, and what it cost.
    pub report: Report,
}

/// The server's end of the network. Its connections last until it is dropped.
///
/// Its calls block, dropping it included, so an async program should give it a thread.
pub struct Server {
    network: Network,
    spool: PathBuf,
}

impl Server {
    /// Reads the federation file and the key, and starts to listen.
    pub fn open(federation: &Path, key_file: &Path) -> Result<Self, Error> {
        Self::new(Federation::load(federation)?, &Key::load(key_file)?)
    }

    /// Starts to listen.
    pub fn new(federation: Federation, key: &Key) -> Result<Self, Error> {
        let role = match (federation.shape(), federation.server()) {
            (Shape::Server, None) => Err(FederationError::NeedsServer(federation.rule())),
            (_, None) => Err(FederationError::NoServer),
            (_, Some(site)) if site.key != key.public() => {
                Err(FederationError::NotTheServer(key::format_public(&key.public())))
            }
            (Shape::Server, _) => Ok(Role::Collector),
            _ => Ok(Role::Relay),
        }?;
        let me = federation.members().len();
        Ok(Self { network: Network::open(federation, key, me, role)?, spool: std::env::temp_dir() })
    }

    /// Sets the folder for masked or sealed messages that must wait and exceed 64 MiB in all. It is the
    /// system's temporary folder by default.
    pub fn spool_in(&mut self, folder: impl Into<PathBuf>) {
        self.spool = folder.into();
    }

    /// The federation.
    pub fn federation(&self) -> &Federation {
        self.network.federation()
    }

    /// Serves one aggregation.
    pub fn aggregate(&mut self, request: Request, watch: Watch) -> Result<Served, Error> {
        self.gather(request, watch)?.run(watch)
    }

    /// The first half of [`aggregate`](Self::aggregate): waits until enough parties have come with the same
    /// layout, and checks that the spool has room for their messages. They use up nothing before the second half.
    pub fn gather(&mut self, request: Request, watch: Watch) -> Result<Gathered<'_>, Error> {
        let span = tracing::info_span!("aggregation", id = request.id).entered();
        check_id(&request.id)?;
        let spool = Spool::new(self.spool.clone());
        spool.check_room(0, 0)?;
        let links = Links::join(&self.network, &request.id, None, |_| true, Some(spool.clone()));
        tracing::info!("waiting for the parties");
        match negotiate(&links, request, watch).and_then(|(session, plan)| Task::new(session, plan, &spool)) {
            Ok(task) => Ok(Gathered { links, task, span: span.exit() }),
            Err(error) => Err(finish::fail(&links, error, self.federation().least_timeouts().round, watch)),
        }
    }
}

/// Waits for the clients, and checks their terms against the request.
fn negotiate(links: &Links, request: Request, watch: Watch) -> Result<(Session, Plan), Error> {
    let Request { id, mut base, context } = request;
    let (layout, theirs) = rendezvous::wait_for_clients(links, watch)?.decode().ok_or(Failure::BadTerms)?;
    if links.config.role == Role::Relay {
        base = None;
    } else if let Some(difference) = theirs.difference(&PublicInputs::new(base.as_ref(), &context)) {
        return Err(Error::Differs { party: "the server".into(), others: "the parties".into(), difference });
    }
    let (session, plan) = links.federation().session(&id, layout, base)?;
    Ok((Session { context, ..session }, plan))
}

/// What the server has to do. A relay builds no job, so it needs neither the tree nor a beacon's seed.
enum Task {
    Sum(Arc<sum::Job>),
    Relay(Box<(Session, committee::Plan)>),
}

impl Task {
    /// All uploads of a sum may wait at once, and so may all messages of one step of a search.
    fn new(session: Session, plan: Plan, spool: &Spool) -> Result<Self, Error> {
        let (traffic, steps) = (plan.cost().bytes, plan.steps() as u128);
        let task = match plan {
            Plan::Sum(plan) => Self::Sum(sum::Job::new(plan, session)?),
            Plan::Committee(plan) => Self::Relay((session, plan).into()),
        };
        spool.check_room(traffic.total / steps, traffic.party_max / steps).map(|()| task)
    }
}

/// An aggregation for which enough parties have come.
pub struct Gathered<'a> {
    links: Links<'a>,
    task: Task,
    span: tracing::Span,
}

impl Gathered<'_> {
    /// The layout that they agree on.
    pub fn layout(&self) -> &Layout {
        &self.session().layout
    }

    fn session(&self) -> &Session {
        match &self.task {
            Task::Sum(job) => job.session(),
            Task::Relay(relayed) => &relayed.0,
        }
    }

    fn round(&self) -> Duration {
        self.session().timeouts.round
    }

    /// Tells the parties that the aggregation is off, and why.
    pub fn decline(self, why: impl ToString) {
        self.links.set_error(why.to_string());
        self.links.leave(false, self.round(), &[], &mut || true);
    }

    /// Runs it.
    pub fn run(self, watch: Watch) -> Result<Served, Error> {
        self.run_saving(|_| {}, watch)
    }

    /// Runs it, and gives a sum to `save` before the members' downloads, which can take long. Once the server
    /// has the sum, it returns it: an interruption, or too few signatures, only leaves the members without.
    pub fn run_saving(self, save: impl FnOnce(&Update), watch: Watch) -> Result<Served, Error> {
        let (_span, round) = (self.span.enter(), self.round());
        tracing::info!(values = self.layout().values(), round_timeout_s = round.as_secs_f64(), "started");
        let served = match &self.task {
            Task::Sum(job) => self.sum(job, save, watch),
            Task::Relay(relayed) => self.relay(&relayed.1, watch).map(|participants| Served {
                value: None,
                report: self.leave(Plan::Committee(relayed.1.clone()), participants, watch),
            }),
        };
        served.map_err(|error| finish::fail(&self.links, error, round, watch))
    }

    fn leave(&self, plan: Plan, participants: Participants, watch: Watch) -> Report {
        let late: Vec<usize> = participants.missing.iter().map(|&(party, _)| party).collect();
        self.links.leave(true, self.round(), &late, &mut || watch(1.0));
        finish::report(&self.links, self.session(), plan, participants)
    }

    fn sum(&self, job: &Arc<sum::Job>, save: impl FnOnce(&Update), watch: Watch) -> Result<Served, Error> {
        let (links, plan) = (&self.links, job.plan());
        let aggregate = self.collect(job, watch)?;

        let mut known = finish::missing(links);
        // A client that the server dismisses leaves too, which says nothing new.
        known.retain(|(_, reason)| *reason != Reason::Left);
        let missing =
            aggregate.absent.iter().filter(|(party, _)| aggregate.included.binary_search(party).is_err());
        let missing: Missing =
            missing.map(|&(party, why)| finish::explain(&known, party, Reason::Dropped(why))).collect();
        links.set_missing(&missing);

        // Members wait only so long for the result, so a slow disk must not come first.
        let distributed = self.distribute(job, &aggregate, watch);
        if let Err(error) = &distributed {
            tracing::warn!(%error, "the members get no result");
            links.set_error(finish::for_members(error));
        }
        save(&aggregate.value);
        let participants = Participants::without(missing, plan.parties(), plan.cost().rounds);
        let report = self.leave(Plan::Sum(plan.clone()), participants, watch);
        let report = Report { weight: Some(aggregate.weight), signed: Some(distributed.is_ok()), ..report };
        Ok(Served { value: Some(aggregate.value), report })
    }

    /// Runs the sum itself. A failure names the clients that the server had to go on without.
    fn collect(&self, job: &Arc<sum::Job>, watch: Watch) -> Result<sum::Aggregate, Error> {
        let (links, most) = (&self.links, job.plan().cost().bytes.party_max);
        let turn = usize::try_from(most + most / 8 + (1 << 20)).unwrap_or(usize::MAX);
        links.start(Limits { message: job.plan().max_message_len(), unread: turn, backlog: usize::MAX });
        let mut server = sum::Server::new(job.clone());
        let mut summed =
            Driver::new(links, &mut server, self.round(), watch).in_turns(sum::Server::end_turn).run();
        if let Err(Error::Failed { failure: Failure::Protocol(AggregationError::Sum(_)), left_out }) =
            &mut summed
        {
            let absent = server.absent().into_iter().map(|(party, why)| (party, Reason::Dropped(why)));
            *left_out = finish::with_names(links, absent.collect());
        }
        summed
    }

    /// Has the result signed, and queues it. All clients' queues share one copy, where
    /// [`hushsum::Server`] would make one for each.
    fn distribute(&self, job: &Arc<sum::Job>, aggregate: &sum::Aggregate, watch: Watch) -> Result<(), Error> {
        let mut certifier = sum::Certifier::new(job.clone(), aggregate);
        let certificate = Driver::new(&self.links, &mut certifier, self.round(), watch).run()?;
        for bytes in certificate.messages(job, &aggregate.value) {
            let message = Message::new(job.server(), bytes);
            self.links.send(aggregate.included.iter().map(|&party| (party, message.clone())));
        }
        Ok(())
    }

    /// The network's threads forward the messages, so this only waits until the parties have left. The
    /// last few might be faulty ones that never leave, so they get a limited time.
    fn relay(&self, plan: &committee::Plan, watch: Watch) -> Result<Participants, Error> {
        let (links, cost) = (&self.links, plan.cost());
        links.start(Limits::lockstep(plan.max_message_len(), plan.max_burst_len()));
        let silence = silence_timeout(self.round());
        let mut last_quorum = links.time();
        loop {
            let alive = |peers: &[Peer]| peers.iter().filter(|peer| peer.is_alive(silence)).count();
            links.wait_for(|peers| (alive(peers) == 0).then_some(()));
            links.receive(Duration::ZERO)?;
            match links.peers(alive) {
                0 => break,
                few if few <= plan.faulty() && links.time() - last_quorum > silence => break,
                few if few <= plan.faulty() => {}
                _ => last_quorum = links.time(),
            }
            report_progress(
                links,
                watch,
                (links.bytes().received as f64 / cost.bytes.total as f64).min(1.0),
            )?;
        }
        let missing: Missing = links.peers(|peers| {
            let unfinished =
                peers.iter().filter(|peer| !peer.goodbye.as_ref().is_some_and(|goodbye| goodbye.finished));
            unfinished.map(|peer| (peer.number, peer.reason().unwrap_or(Reason::Excluded))).collect()
        });
        if missing.len() == plan.parties() {
            return Err(Failure::NobodyFinished.into());
        }
        Ok(Participants::without(missing, plan.parties(), cost.rounds))
    }
}
