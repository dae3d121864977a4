//! Drives any [`Machine`] over the links, on the caller's thread.
//!
//! A timer must never fire ahead of a message that has already arrived, however long this process was
//! busy or stopped. So the machine's clock stands still at a deadline until those messages are consumed.

use std::time::{Duration, Instant};

use hushsum::{AggregationError, Envelope, Machine, Time};

use crate::link::{Attendance, END_OF_TURN, Message, POLL, Role};
use crate::{Error, Failure, Watch};

/// The bytes that are queued, or read back from the spool, at a time.
const BATCH: usize = 1 << 20;

/// A peer is given up after this many rounds without a sign of life, as in the protocols.
const SILENT_ROUNDS: u32 = 4;

/// The smallest step of a clock.
const TICK: Duration = Duration::from_nanos(1);

pub struct Driver<'a, M> {
    attendance: &'a Attendance<'a>,
    machine: &'a mut M,
    watch: Watch<'a>,
    round: Duration,
    /// Whether the machine says more than should be held at once, and may be made to wait for the link.
    streams: bool,
    /// Whether the machine has sent all that it has.
    drained: bool,
    in_turn: bool,
    /// Tells the server of a sum that a client's turn has ended.
    end_turn: Option<fn(&mut M, usize)>,
    /// The machine's time at a reading of the links' clock, and the last time that it was told.
    clock: (Time, Duration),
    told: Time,
}

/// Why the loop ends.
enum End<T> {
    Outcome(Result<T, hushsum::Error>),
    Failure(Failure),
}

impl<T> From<Failure> for End<T> {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl<'a, M: Machine> Driver<'a, M> {
    pub fn new(attendance: &'a Attendance, machine: &'a mut M, round: Duration, watch: Watch<'a>) -> Self {
        let streams = attendance.role() == Role::Client && attendance.federation().rule().has_server();
        let (clock, told) = ((Time::ZERO, attendance.time()), Time::ZERO);
        Self {
            attendance,
            machine,
            watch,
            round,
            streams,
            drained: true,
            in_turn: false,
            end_turn: None,
            clock,
            told,
        }
    }

    /// For the server of a sum, which is told of the end of each turn, after its messages.
    pub fn in_turns(self, end_turn: fn(&mut M, usize)) -> Self {
        Self { end_turn: Some(end_turn), ..self }
    }

    /// Runs the machine to its end. A failure names nobody yet.
    pub fn run(mut self) -> Result<M::Output, Error> {
        let Err(end) = self.turn_wheels();
        match end {
            End::Outcome(Ok(output)) => Ok(output),
            End::Outcome(Err(hushsum::Error::Input(error))) => Err(error.into()),
            End::Outcome(Err(hushsum::Error::Aggregation(error))) => Err(Failure::from(error).into()),
            End::Failure(failure) => Err(failure.into()),
        }
    }

    fn turn_wheels(&mut self) -> Result<std::convert::Infallible, End<M::Output>> {
        self.step(Time::ZERO, Vec::new())?;
        loop {
            let deadline = self.machine.deadline();
            let left = deadline.map_or(POLL, |deadline| deadline.saturating_sub(self.now()));
            if !left.is_zero() {
                let mail = self.attendance.receive(left.min(POLL))?;
                if !mail.is_empty() || !self.is_deserted() {
                    self.feed(mail)?;
                    continue;
                }
            }
            self.catch_up()?;
            let deserted = self.is_deserted();
            if deserted {
                self.feed(self.attendance.receive(Duration::ZERO)?)?;
            }
            match self.machine.deadline() {
                // With nobody left to hear from, there is no point in waiting.
                Some(due) if deserted || left.is_zero() && Some(due) <= deadline => {
                    self.clock = (self.now().max(due), self.attendance.time());
                    self.step(self.clock.0, Vec::new())?;
                }
                None if deserted => Err(Failure::from(AggregationError::NoResult(self.attendance.me())))?,
                _ => {}
            }
        }
    }

    fn now(&self) -> Time {
        self.clock.0 + (self.attendance.time() - self.clock.1)
    }

    /// Whether no message can come any more. Those who have not joined get their time.
    fn is_deserted(&self) -> bool {
        let join = self.attendance.federation().least_timeouts().join + 2 * self.round;
        let may_join = self.attendance.began.elapsed() < join;
        let silence = longest_silence(self.round);
        self.attendance.look(|peers| {
            !peers.iter().any(|peer| {
                peer.is_alive(silence) || may_join && !peer.has_started() && peer.farewell().is_none()
            })
        })
    }

    /// Consumes what has reached this machine. A peer that never stops sending buys only a little time.
    fn catch_up(&mut self) -> Result<(), End<M::Output>> {
        let until = Instant::now() + (self.round / 4).min(Duration::from_secs(2));
        loop {
            let flowing = self.attendance.catch_up();
            let mail = self.attendance.receive(Duration::ZERO)?;
            let is_last = !flowing && mail.is_empty() || Instant::now() >= until;
            self.feed(mail)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Hands messages to the machine, at a time before its deadline.
    fn feed(&mut self, mail: Vec<(usize, Message)>) -> Result<(), End<M::Output>> {
        if mail.is_empty() {
            return self.flush();
        }
        let (mut mail, by_route) = (mail.into_iter().peekable(), self.attendance.role() == Role::Client);
        while mail.peek().is_some() {
            let (mut inbox, mut ended, mut loaded) = (Vec::new(), Vec::new(), 0);
            while let Some((link, message)) = mail.next_if(|_| loaded < BATCH) {
                loaded += if message.is_spooled() { message.len } else { 0 };
                if self.end_turn.is_some() && message.route == END_OF_TURN {
                    ended.push(link);
                    continue;
                }
                let peer = if by_route { message.route } else { link };
                inbox.push(Envelope { peer, bytes: self.attendance.load(message)? });
            }
            let mut now = self.now();
            if let Some(deadline) = self.machine.deadline().filter(|&deadline| deadline <= now) {
                now = deadline.saturating_sub(TICK).max(self.told);
                self.clock = (now, self.attendance.time());
            }
            if let Some(end_turn) = self.end_turn {
                self.machine.receive(now, std::mem::take(&mut inbox));
                ended.into_iter().for_each(|client| end_turn(self.machine, client));
            }
            self.step(now, inbox)?;
        }
        Ok(())
    }

    fn step(&mut self, now: Time, inbox: Vec<Envelope>) -> Result<(), End<M::Output>> {
        self.machine.receive(now, inbox);
        (self.told, self.drained) = (now, false);
        self.flush()
    }

    /// Queues what the machine has to send, as far as the link has room, and looks whether it has ended.
    fn flush(&mut self) -> Result<(), End<M::Output>> {
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let has_room = !self.streams || self.attendance.has_room();
            while has_room && !self.drained && bytes < BATCH {
                let more = self.machine.send();
                self.drained = more.is_empty();
                bytes += more.iter().map(|envelope| envelope.bytes.len()).sum::<usize>();
                batch.extend(more);
            }
            self.in_turn |= self.streams && !batch.is_empty();
            if self.drained && std::mem::take(&mut self.in_turn) {
                batch.push(Envelope { peer: END_OF_TURN, bytes: vec![0] });
            }
            // A machine that ends in mid-stream has failed, and what it has left to say does not matter.
            let outcome = if self.drained || !has_room { self.machine.outcome() } else { None };
            // A server that has failed sends no bare dismissals. Its farewell follows, and says why.
            if !matches!((&outcome, self.attendance.role()), (Some(Err(_)), Role::Collector)) {
                self.send(batch);
            }
            if let Some(outcome) = outcome {
                return Err(End::Outcome(outcome));
            }
            proceed(self.attendance, self.watch, self.machine.progress())?;
            if self.drained || !has_room {
                return Ok(());
            }
        }
    }

    fn send(&self, batch: Vec<Envelope>) {
        let (me, server) = (self.attendance.me(), self.attendance.federation().members().len());
        self.attendance.send(batch.into_iter().map(
            |Envelope { peer, bytes }| match self.attendance.role() {
                Role::Client => (server, Message::new(peer, bytes)),
                _ => (peer, Message::new(me, bytes)),
            },
        ));
    }
}

/// How long a peer may show no sign of life before it is given up.
pub fn longest_silence(round: Duration) -> Duration {
    (SILENT_ROUNDS * round).max(Duration::from_secs(2))
}

/// Tells the caller how far the aggregation has come, and lets it interrupt.
pub fn proceed(attendance: &Attendance, watch: Watch, progress: f64) -> Result<(), Failure> {
    attendance.metrics().progress_percent.set((100.0 * progress) as u64);
    watch(progress).then_some(()).ok_or(AggregationError::Interrupted.into())
}
