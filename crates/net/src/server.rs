//! The server of a sum, or the relay of a committee rule.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hushsum::{AggregationError, Layout, Plan, Session, Update, committee, sum};

use crate::driver::{Driver, longest_silence, proceed};
use crate::ending::{self, Turnout};
use crate::federation::{FederationError, check_id};
use crate::link::{Attendance, Limits, Message, Network, Peer, Role, Spool};
use crate::report::Missing;
use crate::terms::{background, compare_backgrounds};
use crate::{Error, Failure, Federation, Key, Reason, Report, Shape, Watch, key, lobby};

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
                Err(FederationError::NotTheServer(key::spell(&key.public())))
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
        &self.network.board.federation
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
        let attendance = Attendance::new(&self.network, &request.id, None, |_| true, Some(spool.clone()));
        tracing::info!("waiting for the parties");
        match agree(&attendance, request, watch).and_then(|(session, plan)| Task::new(session, plan, &spool))
        {
            Ok(task) => Ok(Gathered { attendance, task, span: span.exit() }),
            Err(error) => {
                Err(ending::fail(&attendance, error, self.federation().least_timeouts().round, watch))
            }
        }
    }
}

fn agree(attendance: &Attendance, request: Request, watch: Watch) -> Result<(Session, Plan), Error> {
    let Request { id, mut base, context } = request;
    let (layout, theirs) = lobby::for_clients(attendance, watch)?.decode().ok_or(Failure::BadTerms)?;
    if attendance.role() == Role::Relay {
        base = None;
    } else if let Some(difference) = compare_backgrounds(&theirs, &background(base.as_ref(), &context)) {
        return Err(Error::Differs { party: "the server".into(), others: "the parties".into(), difference });
    }
    let (session, plan) = attendance.federation().session(&id, layout, base)?;
    Ok((Session { context, ..session }, plan))
}

/// What the server has to do.
enum Task {
    Sum(Arc<sum::Job>),
    Relay(Box<(Session, committee::Plan)>),
}

impl Task {
    /// All uploads of a sum may wait at once, and so may all messages of one step of a search.
    fn new(session: Session, plan: Plan, spool: &Spool) -> Result<Self, Error> {
        let (traffic, steps, task) = match plan {
            Plan::Sum(plan) => {
                let job = sum::Job::new(plan, session)?;
                (job.plan().cost().bytes, 1, Self::Sum(job))
            }
            Plan::Committee(plan) => {
                (plan.cost().bytes, plan.full_passes() as u128, Self::Relay((session, plan).into()))
            }
        };
        spool.check_room(traffic.total / steps, traffic.party_max / steps).map(|()| task)
    }
}

/// An aggregation for which enough parties have come.
pub struct Gathered<'a> {
    attendance: Attendance<'a>,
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
        self.attendance.complain(why.to_string());
        self.attendance.leave(false, self.round(), &[], &mut || true);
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
            Task::Relay(relayed) => self.relay(&relayed.1, watch).map(|turnout| Served {
                value: None,
                report: self.finish(Plan::Committee(relayed.1.clone()), turnout, watch),
            }),
        };
        served.map_err(|error| ending::fail(&self.attendance, error, round, watch))
    }

    fn finish(&self, plan: Plan, turnout: Turnout, watch: Watch) -> Report {
        let late: Vec<usize> = turnout.missing.iter().map(|&(party, _)| party).collect();
        self.attendance.leave(true, self.round(), &late, &mut || watch(1.0));
        ending::report(&self.attendance, self.session(), plan, turnout)
    }

    fn sum(&self, job: &Arc<sum::Job>, save: impl FnOnce(&Update), watch: Watch) -> Result<Served, Error> {
        let (attendance, plan) = (&self.attendance, job.plan());
        let aggregate = self.collect(job, watch)?;

        let mut known = ending::missing(attendance);
        // A client that the server dismisses leaves too, which says nothing new.
        known.retain(|(_, reason)| *reason != Reason::Left);
        let missing =
            aggregate.absent.iter().filter(|(party, _)| aggregate.included.binary_search(party).is_err());
        let missing: Missing =
            missing.map(|&(party, why)| ending::explain(&known, party, Reason::Dropped(why))).collect();
        attendance.explain(&missing);

        // Members wait only so long for the result, so a slow disk must not come first.
        let handed_out = self.hand_out(job, &aggregate, watch);
        if let Err(error) = &handed_out {
            tracing::warn!(%error, "the members get no result");
            attendance.complain(ending::for_members(error));
        }
        save(&aggregate.value);
        let turnout = Turnout::without(missing, plan.parties(), plan.cost().rounds);
        let report = self.finish(Plan::Sum(plan.clone()), turnout, watch);
        let report = Report { weight: Some(aggregate.weight), signed: Some(handed_out.is_ok()), ..report };
        Ok(Served { value: Some(aggregate.value), report })
    }

    /// Runs the sum itself. A failure names the clients that the server had to go on without.
    fn collect(&self, job: &Arc<sum::Job>, watch: Watch) -> Result<sum::Aggregate, Error> {
        let (attendance, most) = (&self.attendance, job.plan().cost().bytes.party_max);
        let turn = usize::try_from(most + most / 8 + (1 << 20)).unwrap_or(usize::MAX);
        attendance.start(Limits { message: job.plan().max_message_len(), unread: turn, backlog: usize::MAX });
        let mut server = sum::Server::new(job.clone());
        let mut summed =
            Driver::new(attendance, &mut server, self.round(), watch).in_turns(sum::Server::end_turn).run();
        if let Err(Error::Failed { failure: Failure::Protocol(AggregationError::Sum(_)), left_out }) =
            &mut summed
        {
            let absent = server.absent().into_iter().map(|(party, why)| (party, Reason::Dropped(why)));
            *left_out = ending::named(attendance, absent.collect());
        }
        summed
    }

    /// Has the result signed, and queues it. All clients' queues share one copy.
    fn hand_out(&self, job: &Arc<sum::Job>, aggregate: &sum::Aggregate, watch: Watch) -> Result<(), Error> {
        let mut certifier = sum::Certifier::new(job.clone(), aggregate);
        let certificate = Driver::new(&self.attendance, &mut certifier, self.round(), watch).run()?;
        for bytes in certificate.messages(job, &aggregate.value) {
            let message = Message::new(job.server(), bytes);
            self.attendance.send(aggregate.included.iter().map(|&party| (party, message.clone())));
        }
        Ok(())
    }

    /// The network's threads forward the messages, so this only waits until the parties are gone. The
    /// last few might be faulty ones that never go.
    fn relay(&self, plan: &committee::Plan, watch: Watch) -> Result<Turnout, Error> {
        let (attendance, cost) = (&self.attendance, plan.cost());
        attendance.start(Limits::lockstep(plan.max_message_len()));
        let silence = longest_silence(self.round());
        let mut crowded = attendance.time();
        loop {
            let alive = |peers: &[Peer]| peers.iter().filter(|peer| peer.is_alive(silence)).count();
            attendance.watch(|peers| (alive(peers) == 0).then_some(()));
            attendance.receive(Duration::ZERO)?;
            match attendance.look(alive) {
                0 => break,
                few if few <= plan.faulty() && attendance.time() - crowded > silence => break,
                few if few <= plan.faulty() => {}
                _ => crowded = attendance.time(),
            }
            proceed(
                attendance,
                watch,
                (attendance.bytes().received as f64 / cost.bytes.total as f64).min(1.0),
            )?;
        }
        let missing: Missing = attendance.look(|peers| {
            let unfinished =
                peers.iter().filter(|peer| !peer.farewell().is_some_and(|farewell| farewell.finished));
            unfinished.map(|peer| (peer.number, peer.reason().unwrap_or(Reason::Excluded))).collect()
        });
        if missing.len() == plan.parties() {
            return Err(Failure::NobodyFinished.into());
        }
        Ok(Turnout::without(missing, plan.parties(), cost.rounds))
    }
}
