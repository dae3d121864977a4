//! Connections that break, stall or fall silent.

use std::collections::{BTreeMap, VecDeque};

use bytes::BytesMut;
use hushsum::Rng;

use super::sim::{LARGE, ROUND, SECOND, SERVER, SMALL, Sim, TICK, next_frame, pattern};
use crate::Reason;
use crate::link::frame::{CHUNK, Frame};
use crate::link::{END_OF_TURN, Limits, Role};

#[test]
fn a_connection_may_break_at_any_byte() {
    let messages = [1, 20, 7].map(|len| (0, pattern(len, len)));
    // The three chunks and the goodbye take fewer bytes than this.
    for carried in 0..100 {
        let mut sim = Sim::started(Role::Peer, SMALL);
        messages.iter().for_each(|(_, bytes)| sim.send(0, 1, bytes.clone()));
        let now = sim.now;
        sim.at(0).leave(now, true, ROUND);
        sim.wire(0, 1).rate = carried;
        sim.run(TICK);
        sim.connect(0, 1);
        sim.run(5 * TICK);
        assert_eq!(sim.receive(1), messages, "after {carried} bytes");
        assert!(sim.peer(1, 0).goodbye.as_ref().unwrap().finished && sim.peer(0, 1).goodbye.is_some());
    }
}

#[test]
fn connections_shorter_than_a_chunk_carry_a_long_message() {
    let (mut sim, message) = (Sim::started(Role::Peer, LARGE), pattern(0, 2 * CHUNK + 5));
    sim.send(0, 1, message.clone());
    for _ in 0..8 {
        assert!(!sim.at(1).is_ready());
        sim.connect(0, 1);
        sim.wire(0, 1).rate = CHUNK / 4;
        // In the first tick, the receiver says where to resume.
        sim.run(2 * TICK);
    }
    sim.run(SECOND);
    assert_eq!(sim.at(1).bytes.received, message.len() as u64);
    assert!(sim.receive(1) == [(0, message)]);
}

#[test]
fn pings_keep_a_quiet_connection_and_silence_ends_it() {
    let mut sim = Sim::started(Role::Peer, SMALL);
    sim.run(60 * SECOND);
    assert!(sim.peer(1, 0).is_connected() && sim.peer(1, 0).is_alive(SECOND + TICK));
    sim.wire(0, 1).rate = 0;
    sim.run(3 * SECOND);
    assert_eq!(sim.peer(1, 0).reason(), None);
    sim.run(3 * SECOND);
    assert_eq!(sim.peer(1, 0).reason(), Some(Reason::Silent));
    assert!(sim.peer(1, 0).is_present() && sim.sites[1].endpoint.wants(0));
}

#[test]
fn a_site_that_was_suspended_reads_before_it_gives_a_connection_up() {
    let mut sim = Sim::started(Role::Peer, SMALL);
    sim.run(2 * SECOND - 5 * TICK);
    sim.now += 60 * SECOND;
    sim.wire(0, 1).stalled_until = sim.now + 5 * TICK;
    sim.run(10 * SECOND);
    assert!(sim.peer(1, 0).is_connected());
}

#[test]
fn a_site_pings_however_often_it_is_woken() {
    let mut sim = Sim::started(Role::Peer, SMALL);
    let (endpoint, mut pings) = (&mut sim.sites[0].endpoint, 0);
    for now in (1..=1000).map(|ticks| sim.now + ticks * TICK) {
        endpoint.handle_frame(now, 1, Frame::Status(None)).unwrap();
        let mut frames = BytesMut::from(&endpoint.poll_transmit(now, 1).frames[..]);
        pings += usize::from(matches!(next_frame(&mut frames), Ok(Some(Frame::Ping))));
    }
    assert_eq!(pings, 10);
}

/// Sites start late, send, read when they please, and have their connections broken, slowed and stalled.
/// Returns how many messages arrived, and how many connections were made.
fn run_schedule(role: Role, seed: u64) -> [usize; 2] {
    let mut rng = Rng::insecure_from_seed(seed);
    let mut below =
        |bound: usize| u32::from_le_bytes(*rng.secret().expose().first_chunk().unwrap()) as usize % bound;
    let limits = Limits {
        message: 2 * CHUNK,
        unread: if role == Role::Collector { 3 * CHUNK } else { 5000 },
        ..SMALL
    };
    let (mut sim, mut counts) = (Sim::new(role), [0, 0]);
    let (pairs, sites) = (sim.pairs(), sim.sites.len());
    // By sender and receiver.
    let mut expected: BTreeMap<(usize, usize), VecDeque<Vec<u8>>> = BTreeMap::new();
    for step in 0..2000 {
        // After the faults, all sites start, connect and read.
        let (is_calm, site, (a, b)) = (step >= 400, below(sites), pairs[below(pairs.len())]);
        if sim.sites[site].endpoint.attempt.is_none() {
            if is_calm || below(10) == 0 {
                sim.start(site, limits);
            }
        } else if is_calm || below(4) == 0 {
            for (link, message) in sim.at(site).poll_messages() {
                let from = if role == Role::Relay { message.route } else { link };
                let next = expected.entry((from, site)).or_default().pop_front();
                assert!(
                    Some(message.into_bytes().unwrap()) == next,
                    "{role:?}, seed {seed}: {from} to {site}"
                );
                counts[0] += 1;
            }
        } else if role != Role::Relay || site != SERVER {
            let to = match role {
                Role::Collector if site == SERVER => below(SERVER),
                Role::Collector => SERVER,
                _ => (site + 1 + below(2)) % SERVER,
            };
            let longest = if below(50) == 0 { limits.message } else { 2000 };
            let bytes = pattern(step, 1 + below(longest));
            expected.entry((site, to)).or_default().push_back(bytes.clone());
            sim.send(site, if to == SERVER { END_OF_TURN } else { to }, bytes);
        }
        let (from, to) = if below(2) == 0 { (a, b) } else { (b, a) };
        match (sim.wires.contains_key(&(a, b)), below(12)) {
            (false, _) => {
                sim.connect(a, b);
                counts[1] += 1;
            }
            _ if is_calm => sim.wire(from, to).rate = CHUNK,
            (_, 0) => sim.disconnect(from, to, Reason::Disconnected),
            (_, 1) => sim.wire(from, to).stalled_until = sim.now + below(700) as u32 * TICK,
            (_, 2..6) => sim.wire(from, to).rate = 1 << below(18),
            _ => {}
        }
        sim.run(below(4) as u32 * TICK);
    }
    assert!(expected.values().all(VecDeque::is_empty), "{role:?}, seed {seed}: messages were lost");
    counts
}

#[test]
fn under_any_breaks_and_delays_every_message_arrives_once_and_in_order() {
    for role in [Role::Peer, Role::Relay, Role::Collector] {
        for seed in 0..20 {
            let [messages, connections] = run_schedule(role, seed);
            assert!(messages > 100 && connections > 10, "{role:?}, seed {seed}: {messages}, {connections}");
        }
    }
}
