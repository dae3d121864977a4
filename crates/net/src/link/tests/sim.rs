//! Endpoints joined by wires that carry bytes, and that can be slow, stall or break at any byte.
//!
//! Like the real transport, it writes or resumes reading only after an event or a timeout, so a missing event
//! shows as a delay.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

use crate::Reason;
use crate::link::frame::{Chunk, Frame, Status};
use crate::link::{Admission, Attempt, Config, Endpoint, Event, IdleTimer, Limits, Peer, Role};
use crate::message::{Assembler, Message};

pub const TICK: Duration = Duration::from_millis(10);
pub const SECOND: Duration = Duration::from_secs(1);

/// With this round, a connection is dead after 4 s, and a site pings every second.
pub const ROUND: Duration = Duration::from_secs(8);

pub const SMALL: Limits = Limits { message: 1000, unread: 10_000, backlog: usize::MAX };
pub const LARGE: Limits = Limits { message: 1 << 22, unread: 1 << 30, backlog: usize::MAX };

/// There are three members, and the server comes after them.
pub const SERVER: usize = 3;

/// A writer blocks while its wire holds this many bytes.
const SOCKET_BUFFER: usize = 1 << 20;

pub struct Site {
    pub config: Config,
    pub endpoint: Endpoint,
    assemblers: [Assembler; SERVER + 1],
    /// Whether the driver has been woken.
    pub woken: bool,
}

/// One direction of a connection.
pub struct Wire {
    /// The bytes that it carries in a tick, once it has stopped stalling.
    pub rate: usize,
    pub stalled_until: Instant,
    in_flight: BytesMut,
    arrived: BytesMut,
    /// The rest of the chunk that is being read.
    chunk: Option<(Chunk, Admission)>,
    may_write: bool,
    is_paused: bool,
    has_read: bool,
    idle: IdleTimer,
}

pub struct Sim {
    pub now: Instant,
    pub sites: Vec<Site>,
    /// By sender and receiver.
    pub wires: BTreeMap<(usize, usize), Wire>,
    attempts: u8,
}

impl Site {
    fn new(config: Config) -> Self {
        Self { config, endpoint: Endpoint::new(config), assemblers: Default::default(), woken: false }
    }
}

impl Sim {
    /// Connected sites that are in no aggregation. `role` is the server's, or else `Peer`.
    pub fn new(role: Role) -> Self {
        let site = |me| {
            let role = if role.is_server() && me != SERVER { Role::Client } else { role };
            Site::new(Config { role, me, server: SERVER, round: ROUND })
        };
        let sites = (0..SERVER + usize::from(role.is_server())).map(site).collect();
        let mut sim = Self { now: Instant::now(), sites, wires: BTreeMap::new(), attempts: 0 };
        sim.pairs().into_iter().for_each(|(a, b)| sim.connect(a, b));
        sim
    }

    /// Sites that have all started one aggregation.
    pub fn started(role: Role, limits: Limits) -> Self {
        let mut sim = Self::new(role);
        (0..sim.sites.len()).for_each(|site| sim.start(site, limits));
        sim.run(5 * TICK);
        sim
    }

    /// The pairs of sites that have a link.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        if self.sites.len() > SERVER {
            vec![(0, SERVER), (1, SERVER), (2, SERVER)]
        } else {
            vec![(0, 1), (0, 2), (1, 2)]
        }
    }

    /// Makes a connection, which replaces any before it.
    pub fn connect(&mut self, a: usize, b: usize) {
        self.disconnect(a, b, Reason::Disconnected);
        for (from, to) in [(a, b), (b, a)] {
            self.sites[from].endpoint.handle_connected(self.now, to);
            let wire = Wire {
                rate: SOCKET_BUFFER,
                stalled_until: self.now,
                in_flight: BytesMut::new(),
                arrived: BytesMut::new(),
                chunk: None,
                may_write: true,
                is_paused: false,
                has_read: true,
                idle: IdleTimer::new(self.now, &self.sites[to].config),
            };
            self.wires.insert((from, to), wire);
        }
    }

    /// Ends a connection, for a reason that `a` has found. All that is in flight is lost.
    pub fn disconnect(&mut self, a: usize, b: usize, reason: Reason) {
        for (site, peer, reason) in [(a, b, reason), (b, a, Reason::Disconnected)] {
            if self.wires.remove(&(site, peer)).is_some() {
                self.sites[site].endpoint.handle_disconnected(peer, reason);
            }
        }
    }

    /// Replaces a site by a new process, which connects again.
    pub fn restart(&mut self, site: usize) {
        let pairs = self.pairs().into_iter().filter(|&(a, b)| a == site || b == site);
        pairs.clone().for_each(|(a, b)| self.disconnect(a, b, Reason::Disconnected));
        self.sites[site] = Site::new(self.sites[site].config);
        pairs.for_each(|(a, b)| self.connect(a, b));
    }

    pub fn join(&mut self, site: usize, id: &str, terms: Option<&'static str>) {
        self.attempts += 1;
        let terms = terms.map(|terms| Bytes::from(terms).into());
        let status = Status { id: id.into(), attempt: [self.attempts; 16], terms };
        let pairs = self.pairs();
        self.sites[site].assemblers = Default::default();
        self.sites[site]
            .endpoint
            .join(self.now, status, |peer| pairs.contains(&(site.min(peer), site.max(peer))));
    }

    pub fn start(&mut self, site: usize, limits: Limits) {
        self.join(site, "id", None);
        self.sites[site].endpoint.start(limits);
    }

    pub fn at(&mut self, site: usize) -> &mut Attempt {
        self.sites[site].endpoint.attempt.as_mut().unwrap()
    }

    pub fn wire(&mut self, from: usize, to: usize) -> &mut Wire {
        self.wires.get_mut(&(from, to)).unwrap()
    }

    /// What `site` knows of `peer`.
    pub fn peer(&self, site: usize, peer: usize) -> Peer<'_> {
        self.sites[site].endpoint.peers(self.now).into_iter().find(|it| it.number == peer).unwrap()
    }

    /// Addresses a message as the driver does.
    pub fn send(&mut self, from: usize, to: usize, bytes: impl Into<Bytes>) {
        match self.sites[from].config.role {
            Role::Client => self.at(from).send(SERVER, Message::new(to, bytes)),
            _ => self.at(from).send(to, Message::new(from, bytes)),
        }
    }

    /// The messages that have arrived, each with its route.
    pub fn receive(&mut self, site: usize) -> Vec<(usize, Vec<u8>)> {
        let messages = self.at(site).poll_messages().into_iter();
        messages.map(|(_, message)| (message.route, message.into_bytes().unwrap())).collect()
    }

    pub fn run(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now += TICK;
            for (from, to) in Vec::from_iter(self.wires.keys().copied()) {
                if self.wires.contains_key(&(from, to)) {
                    [from, to].into_iter().for_each(|site| self.dispatch(site));
                    self.write(from, to);
                    self.read(from, to).unwrap_or_else(|reason| self.disconnect(to, from, reason));
                }
            }
            (0..self.sites.len()).for_each(|site| self.dispatch(site));
        }
    }

    fn dispatch(&mut self, me: usize) {
        let site = &mut self.sites[me];
        while let Some(event) = site.endpoint.poll_event() {
            for (&(from, to), wire) in &mut self.wires {
                wire.may_write |= from == me && [Event::All, Event::Transmit(to)].contains(&event);
                wire.is_paused &= !(to == me && [Event::All, Event::Resume(from)].contains(&event));
            }
            site.woken |= event == Event::Changed;
            if let Event::Closed(peer) = event {
                site.assemblers[peer] = Assembler::default();
            }
        }
    }

    fn write(&mut self, from: usize, to: usize) {
        let (endpoint, wire) = (&mut self.sites[from].endpoint, self.wires.get_mut(&(from, to)).unwrap());
        wire.may_write |= endpoint.poll_timeout(to).unwrap() <= self.now;
        while wire.may_write && wire.in_flight.len() < SOCKET_BUFFER {
            let transmit = endpoint.poll_transmit(self.now, to);
            wire.in_flight.extend_from_slice(&transmit.frames);
            wire.may_write = transmit.payload.is_some();
            if let Some((message, range)) = transmit.payload {
                wire.in_flight.extend_from_slice(message.part(range, &mut Vec::new()).unwrap());
            }
        }
    }

    fn read(&mut self, from: usize, to: usize) -> Result<(), Reason> {
        let (now, site, wire) = (self.now, &mut self.sites[to], self.wires.get_mut(&(from, to)).unwrap());
        let len =
            if wire.is_paused || now < wire.stalled_until { 0 } else { wire.rate.min(wire.in_flight.len()) };
        wire.arrived.extend_from_slice(&wire.in_flight.split_to(len));
        wire.has_read |= len > 0 || wire.is_paused;
        if wire.idle.poll_timeout() <= now {
            wire.idle.handle_timeout(now, std::mem::take(&mut wire.has_read))?;
        }
        while !wire.is_paused && !wire.arrived.is_empty() {
            let assembler = &mut site.assemblers[from];
            wire.chunk = match wire.chunk {
                None => match next_frame(&mut wire.arrived)? {
                    None => break,
                    Some(Frame::Chunk(chunk)) => Some((chunk, Admission::Wait)),
                    Some(frame) => site.endpoint.handle_frame(now, from, frame).map(|()| None)?,
                },
                Some((chunk, Admission::Wait)) => {
                    let admission = site.endpoint.handle_chunk(from, chunk)?;
                    wire.is_paused = admission == Admission::Wait;
                    if let Admission::Accept(_) = admission {
                        assert!(assembler.expect(chunk.route, chunk.len, chunk.part).unwrap());
                    }
                    Some((chunk, admission))
                }
                Some((chunk, admission)) => {
                    let piece = wire.arrived.split_to(chunk.part.min(wire.arrived.len()));
                    if let Admission::Accept(attempt) = admission {
                        assembler.buffer(&mut Vec::new()).extend_from_slice(&piece);
                        let message = assembler.accept(piece.len(), &[]).unwrap();
                        site.endpoint.handle_payload(now, from, attempt, piece.len(), message)?;
                    }
                    Some((Chunk { part: chunk.part - piece.len(), ..chunk }, admission))
                        .filter(|(rest, _)| rest.part > 0)
                }
            };
        }
        Ok(())
    }
}

/// Takes a frame off the front, if all of it is there.
pub fn next_frame(bytes: &mut BytesMut) -> Result<Option<Frame>, Reason> {
    let Some(&prefix) = bytes.first_chunk() else { return Ok(None) };
    let end = prefix.len() + Frame::decode_len(prefix)?;
    (bytes.len() >= end).then(|| Frame::decode(&bytes.split_to(end)[prefix.len()..])).transpose()
}

/// Bytes in which a shift or a repeat would show.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((seed + at) % 251) as u8).collect()
}
