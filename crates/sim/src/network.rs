//! An in-process network on a virtual clock.
//!
//! It moves encoded messages between state machines, and counts each machine's bytes and CPU time.
//! Parties that have work at the same instant run side by side, one to a core. What they send is
//! collected in a fixed order, so a run depends on its seeds alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use cpu_time::{ProcessTime, ThreadTime};
use hushsum::{Envelope, Error, Machine, Time};

/// A message on its way.
#[derive(Debug)]
pub struct Transit<'a> {
    /// When it was sent.
    pub now: Time,
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// The message, which a link may read or alter.
    pub bytes: &'a mut Vec<u8>,
}

/// Decides how long each message takes; `None` loses it.
pub type LinkModel<'a> = dyn FnMut(Transit) -> Option<Duration> + 'a;

/// What one party spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Bytes of encoded messages sent.
    pub sent: u64,
    /// Bytes of encoded messages addressed to it.
    pub received: u64,
    /// CPU time inside its own calls, on all its threads.
    pub cpu: Duration,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.sent += more.sent;
        self.received += more.received;
        self.cpu += more.cpu;
    }
}

/// How a run ended.
#[derive(Debug)]
pub struct Run<O> {
    /// Each party's outcome, if it reached one.
    pub outcomes: Vec<Option<Result<O, Error>>>,
    /// What each party spent.
    pub usage: Vec<Usage>,
    /// The virtual time at which the last party ended.
    pub elapsed: Time,
    /// Whether the caller stopped the run.
    pub interrupted: bool,
}

/// Makes a party's machine. Its CPU time counts for the party, since checking an update is work too.
type Start<'a, O> = Box<dyn FnOnce() -> Result<Box<dyn Machine<Output = O> + 'a>, Error> + Send + 'a>;

enum State<'a, O> {
    NotStarted(Start<'a, O>),
    Running(Box<dyn Machine<Output = O> + 'a>),
    Ended(Result<O, Error>),
    /// No party has this number.
    Unused,
}

struct Node<'a, O> {
    state: State<'a, O>,
    group: usize,
    inbox: Vec<Envelope>,
    outbox: Vec<Envelope>,
    deadline: Option<Time>,
    usage: Usage,
}

impl<O: Send> Node<'_, O> {
    fn start(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Unused) {
            State::NotStarted(start) => start().map_or_else(|error| State::Ended(Err(error)), State::Running),
            started => started,
        };
    }

    fn step(&mut self, now: Time) {
        self.start();
        let inbox = std::mem::take(&mut self.inbox);
        let State::Running(machine) = &mut self.state else { return };
        machine.receive(now, inbox);
        self.outbox.extend(machine.send_all());
        if let Some(outcome) = machine.outcome() {
            self.state = State::Ended(outcome);
        }
    }
}

/// A set of parties, ready to run.
pub struct Network<'a, O> {
    nodes: Vec<Node<'a, O>>,
    /// Parties with something to do now, as `(group, party)`.
    ready: BTreeSet<(usize, usize)>,
    timers: BTreeSet<(Time, usize)>,
    /// Delayed messages by time of arrival, as `(receiver, message)`.
    in_flight: BTreeMap<Time, Vec<(usize, Envelope)>>,
    now: Time,
}

impl<O> Default for Network<'_, O> {
    fn default() -> Self {
        let (ready, timers, in_flight) = Default::default();
        Self { nodes: Vec::new(), ready, timers, in_flight, now: Time::ZERO }
    }
}

impl<'a, O: Send> Network<'a, O> {
    /// Adds the next party. At any instant only the lowest `group` that has work runs, so parties that
    /// talk among themselves, or a server that drains its clients, keep few messages in memory.
    pub fn add<M: Machine<Output = O> + 'a>(
        &mut self,
        group: usize,
        start: impl FnOnce() -> Result<M, Error> + Send + 'a,
    ) {
        self.ready.insert((group, self.nodes.len()));
        self.push(group, State::NotStarted(Box::new(|| Ok(Box::new(start()?)))));
    }

    /// Leaves the next party's number unused.
    pub fn skip(&mut self) {
        self.push(0, State::Unused);
    }

    fn push(&mut self, group: usize, state: State<'a, O>) {
        let (inbox, outbox, usage) = Default::default();
        self.nodes.push(Node { state, group, inbox, outbox, deadline: None, usage });
    }

    /// Makes all machines ahead of the run, and returns the error of the first party that refuses its input.
    /// In a run, the others would go on without it.
    pub fn prepare(&mut self) -> Result<(), Error> {
        self.work(&Vec::from_iter(0..self.nodes.len()), &Node::start);
        self.nodes.iter().enumerate().try_for_each(|(party, node)| match &node.state {
            State::Ended(Err(Error::Input(error))) => Err(error.clone().of_party(party).into()),
            _ => Ok(()),
        })
    }

    /// Runs until nothing is left to happen. `progress` is given the parties' mean progress, and stops
    /// the run by returning false.
    pub fn run(mut self, link: &mut LinkModel, progress: &mut dyn FnMut(f64) -> bool) -> Run<O> {
        let (mut reached, mut total) = (vec![0.0; self.nodes.len()], 0.0);
        let (mut elapsed, mut interrupted) = (Time::ZERO, false);
        while !interrupted && let Some(batch) = self.next_batch() {
            let now = self.now;
            self.work(&batch, &|node| node.step(now));
            for &party in &batch {
                self.dispatch(party, link);
                let done = if let State::Running(machine) = &self.nodes[party].state {
                    machine.progress()
                } else {
                    1.0
                };
                total += done - std::mem::replace(&mut reached[party], done);
            }
            elapsed = self.now;
            interrupted = !progress(total / reached.len() as f64);
        }
        let usage = self.nodes.iter().map(|node| node.usage).collect();
        let outcome =
            |node: Node<O>| if let State::Ended(outcome) = node.state { Some(outcome) } else { None };
        Run { outcomes: self.nodes.into_iter().map(outcome).collect(), usage, elapsed, interrupted }
    }

    /// The next parties to run, after moving the clock on if none is ready.
    fn next_batch(&mut self) -> Option<Vec<usize>> {
        while self.ready.is_empty() {
            let arrival = self.in_flight.first_key_value().map(|(&time, _)| time);
            let timer = self.timers.first().map(|&(time, _)| time);
            self.now = self.now.max(arrival.into_iter().chain(timer).min()?);
            for (to, envelope) in self.in_flight.remove(&self.now).unwrap_or_default() {
                self.deliver(to, envelope);
            }
            // A message that arrives on the deadline is in time.
            while self.ready.is_empty() && self.timers.first().is_some_and(|&(time, _)| time <= self.now) {
                let later = self.timers.split_off(&(self.now, usize::MAX));
                for (_, party) in std::mem::replace(&mut self.timers, later) {
                    self.ready.insert((self.nodes[party].group, party));
                }
            }
        }
        let &(group, _) = self.ready.first()?;
        let batch: Vec<usize> = self.ready.range(..(group + 1, 0)).map(|&(_, party)| party).collect();
        batch.iter().for_each(|&party| _ = self.ready.remove(&(group, party)));
        Some(batch)
    }

    /// Calls `work` on each party of the batch, and adds the CPU time to that party's usage.
    fn work(&mut self, batch: &[usize], work: &(dyn Fn(&mut Node<'a, O>) + Sync)) {
        // A party that would run last, while the other cores idle, runs alone on all of them instead.
        let is_odd = batch.len() == 1 || batch.len() < 8 * CORES.len() && batch.len() % CORES.len() == 1;
        let (alone, batch) = batch.split_at(usize::from(is_odd));
        if let [party] = *alone {
            let (node, clock) = (&mut self.nodes[party], ProcessTime::now());
            work(node);
            node.usage.cpu += clock.elapsed();
        }
        if batch.is_empty() {
            return;
        }
        let (mut rest, mut passed) = (self.nodes.iter_mut(), 0);
        let queue = Mutex::new(
            batch.iter().filter_map(|&party| rest.nth(party - std::mem::replace(&mut passed, party + 1))),
        );
        let next = || queue.lock().expect("taking a party does not panic").next();
        on_each(&CORES, &|| {
            while let Some(node) = next() {
                let clock = ThreadTime::now();
                work(node);
                node.usage.cpu += clock.elapsed();
            }
        });
    }

    /// Sends what a party has just produced, and resets its timer.
    fn dispatch(&mut self, from: usize, link: &mut LinkModel) {
        let node = &mut self.nodes[from];
        let deadline = if let State::Running(machine) = &node.state { machine.deadline() } else { None };
        if let Some(old) = std::mem::replace(&mut node.deadline, deadline) {
            self.timers.remove(&(old, from));
        }
        self.timers.extend(deadline.map(|time| (time, from)));

        for Envelope { peer: to, mut bytes } in std::mem::take(&mut node.outbox) {
            self.nodes[from].usage.sent += bytes.len() as u64;
            let delay = link(Transit { now: self.now, from, to, bytes: &mut bytes });
            let envelope = Envelope { peer: from, bytes };
            match delay.filter(|_| to < self.nodes.len()) {
                Some(Duration::ZERO) => self.deliver(to, envelope),
                Some(delay) => self.in_flight.entry(self.now + delay).or_default().push((to, envelope)),
                None => {}
            }
        }
    }

    fn deliver(&mut self, to: usize, envelope: Envelope) {
        let node = &mut self.nodes[to];
        node.usage.received += envelope.bytes.len() as u64;
        if matches!(node.state, State::NotStarted(_) | State::Running(_)) {
            node.inbox.push(envelope);
            self.ready.insert((node.group, to));
        }
    }
}

/// A pool of one thread for each core. A party's parallel loops stay on the thread that runs
/// it, so that thread's clock measures the party alone. Under a limit on threads there are fewer, or none.
pub(crate) static CORES: LazyLock<Vec<rayon::ThreadPool>> = LazyLock::new(|| {
    let core = |_| rayon::ThreadPoolBuilder::new().num_threads(1).build().ok();
    (0..rayon::current_num_threads()).map_while(core).collect()
});

/// Runs `work` on every pool at once, and waits for all of them.
pub(crate) fn on_each(pools: &[rayon::ThreadPool], work: &(dyn Fn() + Sync)) {
    match pools {
        [] => work(),
        [last] => last.install(work),
        [pool, rest @ ..] => pool.in_place_scope(|scope| {
            scope.spawn(|_| work());
            on_each(rest, work);
        }),
    }
}

/// The link of a network that loses nothing and takes no time.
pub fn instant(_: Transit) -> Option<Duration> {
    Some(Duration::ZERO)
}
