//! Where the network's threads and the caller's meet, and what each frame does there.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use hushsum::crypto::Digest;
use tokio::sync::Notify;

use super::frame::{Attempt, CHUNK, Farewell, Frame, MOST_NAMED, Presence};
use super::message::{Assembly, Message, Spool};
use super::state::{END_OF_TURN, Link, Role, Run};
use crate::federation::MAX_ID_LEN;
use crate::metrics::Metrics;
use crate::terms::Terms;
use crate::{Federation, Reason};

pub struct Board {
    pub federation: Federation,
    pub me: usize,
    pub role: Role,
    pub metrics: Metrics,
    state: Mutex<State>,
    /// Wakes the caller.
    changed: Condvar,
    pub bells: Vec<Bells>,
}

/// What wakes the tasks of one link.
#[derive(Default)]
pub struct Bells {
    /// There may be something to write, or a reason to dial.
    pub work: Notify,
    /// Reading may go on.
    pub room: Notify,
}

pub struct State {
    pub links: Vec<Link>,
    pub run: Option<Run>,
    pub closing: bool,
    /// A thousand clients bring the same terms, which are kept once.
    terms: HashMap<Digest, Weak<Terms>>,
}

/// What to write next on a connection.
#[derive(Default)]
pub struct Writing {
    pub frames: Vec<u8>,
    pub chunk: Option<(Arc<Message>, Range<usize>)>,
    pub then_close: bool,
}

/// What to do with a chunk that is announced.
pub enum Admission {
    Take(Attempt, Arc<tokio::sync::Mutex<Assembly>>, Option<Arc<Spool>>),
    Wait,
    Skip,
}

impl Board {
    pub fn new(federation: Federation, me: usize, role: Role) -> Self {
        let sites = 0..=federation.members().len();
        let links = sites.clone().map(|_| Link::default()).collect();
        let state = State { links, run: None, closing: false, terms: HashMap::new() }.into();
        let bells = sites.map(|_| Bells::default()).collect();
        Self { federation, me, role, metrics: Metrics::default(), state, changed: Condvar::new(), bells }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the state in hand")
    }

    /// Blocks until `ready` or the timeout.
    pub fn wait(&self, timeout: Duration, mut ready: impl FnMut(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |state| !ready(state));
        waited.expect("no thread panics with the state in hand").0
    }

    /// Wakes the tasks of every link.
    pub fn ring(&self) {
        for bells in &self.bells {
            bells.work.notify_one();
            bells.room.notify_one();
        }
    }

    /// Whether the current aggregation has a use for a connection to this peer.
    pub fn wants(&self, peer: usize) -> bool {
        let state = self.lock();
        let stream = state.run.as_ref().map(|run| &run.streams[peer]);
        !state.closing && stream.is_some_and(|stream| stream.wanted && !stream.is_closed())
    }

    /// Whether the peer has come to the current aggregation with other terms.
    pub fn differs(&self, peer: usize) -> bool {
        self.lock().run.as_ref().is_some_and(|run| run.streams[peer].difference.is_some())
    }

    pub fn connected(&self, peer: usize) {
        let State { links, run, .. } = &mut *self.lock();
        links[peer] = Link { connected: true, ..Link::default() };
        run.iter_mut().for_each(|run| run.streams[peer].repeat());
        tracing::debug!(peer = self.federation.label(peer), "connected");
    }

    pub fn disconnected(&self, peer: usize, reason: Reason) {
        let State { links, run, .. } = &mut *self.lock();
        if let Some(stream) =
            run.as_mut().map(|run| &mut run.streams[peer]).filter(|stream| stream.is_present())
        {
            tracing::warn!(peer = self.federation.label(peer), reason = reason.code(), "connection broken");
            self.metrics.broken_connections.add(1);
            if reason == Reason::Malformed {
                stream.end(Reason::Malformed);
            }
        }
        links[peer] = Link { trouble: run.as_ref().map(|_| reason), ..Link::default() };
        self.changed.notify_all();
    }

    /// Notes why no connection came about. That nobody answers says less than what was known before.
    pub fn troubled(&self, peer: usize, reason: Reason) {
        let link = &mut self.lock().links[peer];
        let unreachable = matches!(reason, Reason::Unreachable(_));
        if !link.connected && link.trouble.as_ref().is_none_or(|known| !unreachable && *known != reason) {
            let (peer, detail) = (self.federation.label(peer), reason.to_string());
            match unreachable {
                true => tracing::debug!(peer, detail, "no connection yet"),
                false => tracing::warn!(peer, reason = reason.code(), detail, "no connection"),
            }
            link.trouble = Some(reason);
            self.changed.notify_all();
        }
    }

    /// Acts on any frame but a chunk.
    pub fn hear(&self, peer: usize, frame: Frame) -> Result<(), Reason> {
        let State { links, run, terms, .. } = &mut *self.lock();
        let link = &mut links[peer];
        if let Frame::Status(presence) = frame {
            if presence.as_ref().is_some_and(|presence| presence.id.len() > MAX_ID_LEN) {
                return Err(Reason::Malformed);
            }
            link.presence = presence.map(|Presence { id, attempt, terms: bytes }| Presence {
                id,
                attempt,
                terms: bytes.map(|bytes| intern(terms, bytes.into_vec())),
            });
            run.iter_mut().for_each(|run| run.meet(peer, link, self.role));
            self.wake(peer);
            return Ok(());
        }
        let Some(run) = run.as_mut().filter(|run| run.streams[peer].is_on(link)) else { return Ok(()) };
        let stream = &mut run.streams[peer];
        stream.heard = Some(Instant::now());
        match frame {
            Frame::Ack { to, received } if to == run.attempt && stream.gone.is_none() => {
                stream.started = true;
                if !stream.outbox.acknowledge(received) {
                    return Err(Reason::Malformed);
                }
                if stream.outbox.unwritten() > 0 || run.leaving {
                    self.bells[peer].work.notify_one();
                }
                if received > stream.delivered && self.role.is_server() {
                    stream.delivered = received;
                    self.note_headway(run);
                }
                self.tell_of_room(run);
            }
            Frame::Headway if self.role == Role::Client => {
                run.clock.slow_down(Instant::now(), self.headway())
            }
            Frame::Leave { to, farewell } if to == run.attempt => {
                let from_member = Farewell { finished: farewell.finished, ..Farewell::default() };
                stream.farewell = Some(if self.role == Role::Client { farewell } else { from_member });
                stream.excused = run.farewell.complaint.is_some() && stream.is_present();
                stream.end(Reason::Left);
                self.wake(peer);
            }
            _ => {}
        }
        Ok(())
    }

    /// Wakes the link's writer, and the caller.
    fn wake(&self, peer: usize) {
        self.bells[peer].work.notify_one();
        self.changed.notify_all();
    }

    /// How long a clock runs slowly after a server has told of headway. It spans the wait for the next
    /// acknowledgement, and that for the next announcement.
    fn headway(&self) -> Duration {
        3 * self.ping_interval()
    }

    /// Slows the clocks down, since a transfer has moved. A committee's timers are safe only if they run
    /// alike at all members, so it takes a server, which tells everyone at once. Peers have none.
    fn note_headway(&self, run: &mut Run) {
        let (now, interval) = (Instant::now(), self.ping_interval());
        if self.role == Role::Client {
            // On a slow link the server's word comes late, behind the very bytes that it is about.
            run.clock.slow_down(now, self.headway() - interval);
        } else if self.role.is_server() && run.announced.is_none_or(|last| now - last >= interval) {
            run.announced = Some(now);
            run.clock.slow_down(now, self.headway());
            run.streams.iter_mut().for_each(|stream| stream.owes_headway = true);
            self.ring();
        }
    }

    fn tell_of_room(&self, run: &Run) {
        if run.awaits_room && run.has_room() {
            self.changed.notify_all();
        }
    }

    /// Decides on a chunk of a message of `len` bytes.
    pub fn admit(&self, peer: usize, len: usize) -> Result<Admission, Reason> {
        let State { links, run, .. } = &*self.lock();
        let Some(run) = run.as_ref().filter(|run| run.spool_error.is_none()) else {
            return Ok(Admission::Skip);
        };
        let stream = &run.streams[peer];
        match run.limits.filter(|_| stream.is_on(&links[peer]) && stream.is_present() && stream.started) {
            None => Ok(Admission::Skip),
            Some(limits) if len > limits.message => Err(Reason::Malformed),
            Some(_) if run.leaving => Ok(Admission::Skip),
            Some(limits) if stream.unread > limits.unread => Ok(Admission::Wait),
            Some(_) => Ok(Admission::Take(run.attempt, stream.assembly.clone(), run.spool.clone())),
        }
    }

    /// Counts a chunk that was admitted for `attempt`, and passes on the message that it completed.
    pub fn arrived(
        &self,
        peer: usize,
        attempt: Attempt,
        part: usize,
        whole: Option<Message>,
    ) -> Result<(), Reason> {
        let mut state = self.lock();
        let Some(run) = state.run.as_mut().filter(|run| run.attempt == attempt) else { return Ok(()) };
        self.note_headway(run);
        let (stream, limits) =
            (&mut run.streams[peer], run.limits.expect("chunks are admitted after the start"));
        (stream.heard, stream.received) = (Some(Instant::now()), stream.received + part as u64);
        run.bytes.received += part as u64;
        self.metrics.received_bytes.add(part as u64);
        if stream.acknowledged.is_none_or(|said| stream.received - said >= 2 * CHUNK as u64) {
            self.bells[peer].work.notify_one();
        }
        let Some(mut message) = whole else { return Ok(()) };
        match self.role {
            Role::Relay => {
                let to = std::mem::replace(&mut message.route, peer);
                return (to < self.me).then(|| self.queue(run, to, message.into())).ok_or(Reason::Malformed);
            }
            Role::Collector => {
                let goes_on = message.route != END_OF_TURN;
                stream.turn.1 += message.cost();
                stream.turn.0.push(message);
                if goes_on {
                    return if stream.turn.1 > limits.unread { Err(Reason::Malformed) } else { Ok(()) };
                }
                let (messages, cost) = std::mem::take(&mut stream.turn);
                stream.unread += cost;
                run.inbox.extend(messages.into_iter().map(|message| (peer, message)));
            }
            Role::Peer | Role::Client => {
                stream.unread += message.cost();
                run.inbox.push((peer, message));
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    /// Queues a message, unless its receiver has left for good.
    pub fn queue(&self, run: &mut Run, peer: usize, message: Arc<Message>) {
        if let Some(stream) = run.streams.get_mut(peer).filter(|stream| !stream.is_closed()) {
            stream.outbox.push(message, run.limits.map_or(0, |limits| limits.backlog));
            self.bells[peer].work.notify_one();
        }
    }

    /// Fails the aggregation, since its messages can no longer be kept.
    pub fn spool_failed(&self, error: io::Error) -> Reason {
        if let Some(run) = &mut self.lock().run {
            run.spool_error.get_or_insert(error);
        }
        Reason::Disconnected
    }

    /// All that is due on a connection, with at most one chunk.
    pub fn due(&self, peer: usize) -> Writing {
        let State { links, run, closing, .. } = &mut *self.lock();
        let mut due = Writing { then_close: *closing, ..Writing::default() };
        if !std::mem::replace(&mut links[peer].informed, true) {
            let presence = |run: &Run| {
                let terms = run.terms.as_ref().filter(|_| run.limits.is_some() || !self.role.is_server());
                Presence {
                    id: run.id.clone(),
                    attempt: run.attempt,
                    terms: terms.map(|terms| terms.bytes.clone().into()),
                }
            };
            Frame::Status(run.as_ref().map(presence)).append_to(&mut due.frames);
        }
        let Some(run) = run else { return due };
        if let Some(to) = links[peer].refused.take() {
            let complaint = Some("a party that was restarted cannot rejoin".into());
            Frame::Leave { to, farewell: Farewell { complaint, ..Farewell::default() } }
                .append_to(&mut due.frames);
        }
        let stream = &mut run.streams[peer];
        let Some(to) = stream.attempt.filter(|_| stream.is_on(&links[peer]) && !stream.said_farewell) else {
            return due;
        };
        let is_open = run.limits.is_some() && stream.is_present();
        if is_open {
            if stream.acknowledged.replace(stream.received) != Some(stream.received) {
                Frame::Ack { to, received: stream.received }.append_to(&mut due.frames);
            }
            if std::mem::take(&mut stream.owes_headway) {
                Frame::Headway.append_to(&mut due.frames);
            }
            due.chunk = stream.outbox.next();
        }
        let owes = is_open && stream.started && stream.outbox.unwritten() > 0;
        if let Some((message, range)) = &due.chunk {
            Frame::Chunk { route: message.route, len: message.len, part: range.len() }
                .append_to(&mut due.frames);
            run.bytes.sent += range.len() as u64;
            self.metrics.sent_bytes.add(range.len() as u64);
            self.tell_of_room(run);
        } else if stream.gone.is_some() || run.leaving && !owes {
            stream.said_farewell = true;
            let mut farewell = run.farewell.clone();
            if self.role == Role::Relay {
                let reason = |party: usize| Some((party, run.streams[party].reason(&links[party])?));
                let others = (0..self.me).filter(|&party| party != peer);
                farewell.missing = others.filter_map(reason).take(MOST_NAMED).collect();
            }
            if let Some(difference) = run.streams[peer].difference.clone().filter(|_| self.role.is_server()) {
                farewell.missing.push((peer, Reason::Differs(difference)));
            }
            Frame::Leave { to, farewell }.append_to(&mut due.frames);
            self.changed.notify_all();
        }
        due
    }
}

fn intern(known: &mut HashMap<Digest, Weak<Terms>>, bytes: Vec<u8>) -> Arc<Terms> {
    let terms = Terms::new(bytes);
    known.get(&terms.digest).and_then(Weak::upgrade).unwrap_or_else(|| {
        let terms = Arc::new(terms);
        known.retain(|_, terms| terms.strong_count() > 0);
        known.insert(terms.digest, Arc::downgrade(&terms));
        terms
    })
}
