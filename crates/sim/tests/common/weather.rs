//! A seeded network that delays, reorders and replays, and in a storm also drops and splits.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use hushsum::{Envelope, Error, Machine, Time};
use hushsum_sim::network::Transit;
use rand::prelude::*;

/// The links between the parties.
pub struct Weather {
    rng: StdRng,
    parties: usize,
    /// The longest that a message takes while the network keeps time.
    bound: Duration,
    /// The extremes strain timers most: each link is always instant, always slow, either, or anything.
    habits: Vec<u32>,
    /// Parties whose messages take no time, and meet no fault.
    pub allies: Vec<usize>,
    /// Whether a message that meets no fault waits for the one before it.
    pub keeps_order: bool,
    arrivals: Vec<Time>,
    storm: Option<Storm>,
}

struct Storm {
    /// Faults in ten thousand messages, and more in those of one victim.
    rate: u32,
    victim: (usize, u32),
    /// When the two sides are cut off from each other, and whether their messages arrive afterwards.
    split: Range<Time>,
    sides: Vec<bool>,
    heals: bool,
}

impl Weather {
    /// A network that delivers everything in just under `bound`, or sooner.
    pub fn timely(parties: usize, bound: Duration, rng: &mut StdRng) -> Self {
        let own: Vec<u32> = (0..parties).map(|_| rng.random_range(0..4)).collect();
        let pattern = rng.random_range(0..6);
        let habit = |link: usize| match pattern {
            0 => own[link / parties],
            1 => own[link % parties],
            2 => own[0],
            3 => u32::from(own[link / parties].min(own[link % parties]) == 0),
            _ => rng.random_range(0..4),
        };
        Self {
            habits: (0..parties * parties).map(habit).collect(),
            rng: StdRng::from_rng(rng),
            parties,
            bound: bound - Duration::from_nanos(1),
            allies: Vec::new(),
            keeps_order: false,
            arrivals: vec![Time::ZERO; parties * parties],
            storm: None,
        }
    }

    /// Adds faults. `messages` is about how many a link carries in a run, and `hops` how many lie on its
    /// longest chain; with them, some runs meet no fault and some meet too many.
    pub fn stormy(mut self, messages: u32, hops: u32) -> Self {
        let rng = &mut self.rng;
        let once = 10_000 / (messages * self.parties as u32);
        let start = self.bound * rng.random_range(0..2 * hops);
        self.storm = Some(Storm {
            rate: once * [0, 0, 0, 1, 4].choose(rng).unwrap() / self.parties as u32,
            victim: (rng.random_range(0..self.parties), once * [0, 0, 1, 4].choose(rng).unwrap()),
            split: start..start + self.bound * *[0, 0, 0, 2, 5, 12].choose(rng).unwrap(),
            sides: (0..self.parties).map(|_| rng.random_ratio(1, 3)).collect(),
            heals: rng.random(),
        });
        self
    }

    /// How long a message takes, if it arrives.
    pub fn carry(&mut self, &Transit { now, from, to, .. }: &Transit) -> Option<Duration> {
        if self.allies.contains(&from) || self.allies.contains(&to) {
            return Some(Duration::ZERO);
        }
        let (rng, link) = (&mut self.rng, from * self.parties + to);
        let quarters = [0, 4, 4 * rng.random_range(0..2), rng.random_range(0..=4)];
        let usual = self.bound * quarters[self.habits[link] as usize] / 4;
        if let Some(Storm { rate, victim, split, sides, heals }) = &self.storm {
            if split.contains(&now) && sides[from] != sides[to] {
                return heals.then(|| split.end - now + usual);
            }
            let rate = rate + if [from, to].contains(&victim.0) { victim.1 } else { 0 };
            if rng.random_range(0..10_000) < rate {
                return rng.random_ratio(2, 3).then(|| self.bound * rng.random_range(2..12));
            }
        }
        let earliest = if self.keeps_order { self.arrivals[link] } else { now };
        self.arrivals[link] = earliest.max(now + usual);
        Some(self.arrivals[link] - now)
    }

    /// What stands before a party that starts by `latest`.
    pub fn doorstep(&mut self, latest: Time) -> Doorstep {
        let start = latest * self.rng.random_range(0..=2) / 2;
        Doorstep { rng: StdRng::from_rng(&mut self.rng), bound: self.bound, start, due: BTreeMap::new() }
    }
}

/// Keeps a party's messages until it starts, and gives it some of them again later.
pub struct Doorstep {
    rng: StdRng,
    bound: Duration,
    start: Time,
    due: BTreeMap<Time, Vec<Envelope>>,
}

impl Doorstep {
    pub fn before<M: Machine>(mut self, machine: M) -> impl Machine<Output = M::Output> {
        self.due.insert(self.start, Vec::new());
        Housed { doorstep: self, machine, started: false }
    }
}

struct Housed<M> {
    doorstep: Doorstep,
    machine: M,
    started: bool,
}

impl<M: Machine> Machine for Housed<M> {
    type Output = M::Output;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let Doorstep { rng, bound, start, due } = &mut self.doorstep;
        let first = now.max(*start);
        for envelope in inbox {
            let again = rng.random_ratio(1, 12).then(|| (*bound * rng.random_range(0..9), envelope.clone()));
            for (delay, envelope) in [(Duration::ZERO, envelope)].into_iter().chain(again) {
                due.entry(first + delay).or_default().push(envelope);
            }
        }
        self.started = now >= *start;
        if self.started {
            self.machine.receive(now, due.remove(&now).unwrap_or_default());
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        if self.started { self.machine.send() } else { Vec::new() }
    }

    fn deadline(&self) -> Option<Time> {
        self.doorstep.due.keys().next().copied().into_iter().chain(self.machine.deadline()).min()
    }

    fn progress(&self) -> f64 {
        self.machine.progress()
    }

    fn outcome(&mut self) -> Option<Result<M::Output, Error>> {
        self.machine.outcome()
    }
}
