//! Drives a protocol's state machine, any [`Machine`], over the links, on the caller's thread.
//!
//! A timer must never fire ahead of a message that has already arrived, however long this process was
//! busy or stopped. So the machine's clock stands still at a deadline until those messages are consumed.

use std::time::{Duration, Instant};

use hushsum::{AggregationError, Envelope, Machine, Time};

use crate::link::{Config, END_OF_TURN, Role};
use crate::message::Message;
use crate::transport::{Links, POLL};
use crate::{Error, Failure, Watch};

/// The bytes that are queued, or read back from the spool, at a time.
const BATCH: usize = 1 << 20;

/// A peer is given up after this many rounds without a sign of life, as in the protocols.
const SILENT_ROUNDS: u32 = 4;

/// The smallest step of a clock.
const TICK: Duration = Duration::from_nanos(1);

pub struct Driver<'a, M> {
    links: &'a Links<'a>,
    machine: &'a mut M,
    watch: Watch<'a>,
    round: Duration,
    /// Whether this is a client of a sum. It sends in turns, and waits for the link in mid-upload, so that it
    /// never holds all of one.
    takes_turns: bool,
    /// Whether the machine has sent all that it has.
    drained: bool,
    /// Whether it has sent anything since its last turn ended.
    in_turn: bool,
    /// Tells the server of a sum that a client's turn has ended.
    end_turn: Option<fn(&mut M, usize)>,
    /// The machine's time, and that of the links, when the two were last set against each other.
    epoch: (Time, Duration),
    /// The last time that the machine was given.
    last_step: Time,
}

/// Why the loop ends.
enum Exit<T> {
    Outcome(Result<T, hushsum::Error>),
    Failure(Failure),
}

impl<T> From<Failure> for Exit<T> {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl<'a, M: Machine> Driver<'a, M> {
    pub fn new(links: &'a Links, machine: &'a mut M, round: Duration, watch: Watch<'a>) -> Self {
        let takes_turns = links.config.role == Role::Client && links.federation().rule().has_server();
        Self {
            links,
            machine,
            watch,
            round,
            takes_turns,
            drained: true,
            in_turn: false,
            end_turn: None,
            epoch: (Time::ZERO, links.time()),
            last_step: Time::ZERO,
        }
    }

    /// For the server of a sum, which is told of the end of each turn, after its messages.
    pub fn in_turns(self, end_turn: fn(&mut M, usize)) -> Self {
        Self { end_turn: Some(end_turn), ..self }
    }

    /// Runs the machine to its end. [`finish::fail`](crate::finish::fail) adds to a failure who was missing.
    pub fn run(mut self) -> Result<M::Output, Error> {
        let Err(exit) = self.event_loop();
        match exit {
            Exit::Outcome(Ok(output)) => Ok(output),
            Exit::Outcome(Err(hushsum::Error::Input(error))) => Err(error.into()),
            Exit::Outcome(Err(hushsum::Error::Aggregation(error))) => Err(Failure::from(error).into()),
            Exit::Failure(failure) => Err(failure.into()),
        }
    }

    fn event_loop(&mut self) -> Result<std::convert::Infallible, Exit<M::Output>> {
        self.step(Time::ZERO, Vec::new())?;
        loop {
            let deadline = self.machine.deadline();
            let left = deadline.map_or(POLL, |deadline| deadline.saturating_sub(self.now()));
            if !left.is_zero() {
                let messages = self.links.receive(left.min(POLL))?;
                if !messages.is_empty() || !self.is_alone() {
                    self.deliver(messages)?;
                    continue;
                }
            }
            self.catch_up()?;
            let alone = self.is_alone();
            if alone {
                self.deliver(self.links.receive(Duration::ZERO)?)?;
            }
            match self.machine.deadline() {
                // The deadline has come, or no message can arrive before it does.
                Some(due) if alone || left.is_zero() && Some(due) <= deadline => {
                    self.epoch = (self.now().max(due), self.links.time());
                    self.step(self.epoch.0, Vec::new())?;
                }
                None if alone => Err(Failure::from(AggregationError::NoResult(self.links.config.me)))?,
                _ => {}
            }
        }
    }

    fn now(&self) -> Time {
        self.epoch.0 + (self.links.time() - self.epoch.1)
    }

    /// Whether no message can come any more. A peer that has not started yet is expected until the join timeout.
    fn is_alone(&self) -> bool {
        let join = self.links.federation().least_timeouts().join + 2 * self.round;
        let may_join = self.links.joined.elapsed() < join;
        let silence = silence_timeout(self.round);
        self.links.peers(|peers| {
            !peers
                .iter()
                .any(|peer| peer.is_alive(silence) || may_join && !peer.started && peer.goodbye.is_none())
        })
    }

    /// Consumes what has reached this machine. A peer that never stops sending can delay a timer only briefly.
    fn catch_up(&mut self) -> Result<(), Exit<M::Output>> {
        let until = Instant::now() + (self.round / 4).min(Duration::from_secs(2));
        loop {
            let flowing = self.links.catch_up();
            let messages = self.links.receive(Duration::ZERO)?;
            let is_last = !flowing && messages.is_empty() || Instant::now() >= until;
            self.deliver(messages)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Hands messages to the machine, at a time before its deadline.
    fn deliver(&mut self, messages: Vec<(usize, Message)>) -> Result<(), Exit<M::Output>> {
        if messages.is_empty() {
            return self.flush();
        }
        let (mut messages, by_route) =
            (messages.into_iter().peekable(), self.links.config.role == Role::Client);
        while messages.peek().is_some() {
            let (mut inbox, mut ended, mut loaded) = (Vec::new(), Vec::new(), 0);
            while let Some((sender, message)) = messages.next_if(|_| loaded < BATCH) {
                loaded += if message.is_spooled() { message.len } else { 0 };
                if self.end_turn.is_some() && message.route == END_OF_TURN {
                    ended.push(sender);
                    continue;
                }
                let peer = if by_route { message.route } else { sender };
                inbox.push(Envelope { peer, bytes: self.links.load(message)? });
            }
            let mut now = self.now();
            if let Some(deadline) = self.machine.deadline().filter(|&deadline| deadline <= now) {
                now = deadline.saturating_sub(TICK).max(self.last_step);
                self.epoch = (now, self.links.time());
            }
            if let Some(end_turn) = self.end_turn {
                self.machine.receive(now, std::mem::take(&mut inbox));
                ended.into_iter().for_each(|client| end_turn(self.machine, client));
            }
            self.step(now, inbox)?;
        }
        Ok(())
    }

    fn step(&mut self, now: Time, inbox: Vec<Envelope>) -> Result<(), Exit<M::Output>> {
        self.machine.receive(now, inbox);
        (self.last_step, self.drained) = (now, false);
        self.flush()
    }

    /// Queues what the machine has to send, as far as the link has room, and looks whether it has ended.
    fn flush(&mut self) -> Result<(), Exit<M::Output>> {
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let has_room = !self.takes_turns || self.links.has_room();
            while has_room && !self.drained && bytes < BATCH {
                let more = self.machine.send();
                self.drained = more.is_empty();
                bytes += more.iter().map(|envelope| envelope.bytes.len()).sum::<usize>();
                batch.extend(more);
            }
            self.in_turn |= self.takes_turns && !batch.is_empty();
            if self.drained && std::mem::take(&mut self.in_turn) {
                batch.push(Envelope { peer: END_OF_TURN, bytes: vec![0] });
            }
            // A machine that ends in mid-stream has failed, and what it has left to send does not matter.
            let outcome = if self.drained || !has_room { self.machine.outcome() } else { None };
            // A server that has failed would dismiss its clients without a cause. Its goodbye gives one instead.
            if !matches!((&outcome, self.links.config.role), (Some(Err(_)), Role::Collector)) {
                self.send(batch);
            }
            if let Some(outcome) = outcome {
                return Err(Exit::Outcome(outcome));
            }
            report_progress(self.links, self.watch, self.machine.progress())?;
            if self.drained || !has_room {
                return Ok(());
            }
        }
    }

    /// A client sends everything to the server, and names the receiver in the route.
    fn send(&self, batch: Vec<Envelope>) {
        let Config { role, me, server, .. } = self.links.config;
        self.links.send(batch.into_iter().map(|Envelope { peer, bytes }| match role {
            Role::Client => (server, Message::new(peer, bytes)),
            _ => (peer, Message::new(me, bytes)),
        }));
    }
}

/// How long a peer may show no sign of life before it is given up.
pub fn silence_timeout(round: Duration) -> Duration {
    (SILENT_ROUNDS * round).max(Duration::from_secs(2))
}

/// Tells the caller how far the aggregation has come, and lets it interrupt.
pub fn report_progress(links: &Links, watch: Watch, progress: f64) -> Result<(), Failure> {
    links.metrics().progress_percent.set((100.0 * progress) as i64);
    watch(progress).then_some(()).ok_or(AggregationError::Interrupted.into())
}
