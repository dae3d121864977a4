//! The clock that slows down while transfers advance.

use std::time::Duration;

use super::sim::{LARGE, SECOND, SERVER, Sim};
use crate::link::Role;

/// How far each site's clock goes in 20 s, from 5 s on.
fn elapsed(sim: &mut Sim) -> Vec<Duration> {
    let mut read_after = |time| {
        sim.run(time);
        let now = sim.now;
        Vec::from_iter((0..sim.sites.len()).map(|site| sim.at(site).time(now)))
    };
    let (before, after) = (read_after(5 * SECOND), read_after(20 * SECOND));
    before.into_iter().zip(after).map(|(before, after)| after - before).collect()
}

fn trickling(role: Role, from: usize, to: usize) -> Sim {
    let mut sim = Sim::started(role, LARGE);
    sim.wire(from, to).rate = 10;
    sim.send(from, to, vec![0; 100_000]);
    sim
}

#[test]
fn one_slow_upload_or_download_slows_every_clock_tenfold_until_it_ends() {
    for (from, to) in [(0, SERVER), (SERVER, 0)] {
        let mut sim = trickling(Role::Collector, from, to);
        assert_eq!(elapsed(&mut sim), [2 * SECOND; 4]);
        sim.wire(from, to).rate = 100_000;
        assert_eq!(elapsed(&mut sim), [20 * SECOND; 4]);
    }
}

#[test]
fn peers_keep_real_time() {
    assert_eq!(elapsed(&mut trickling(Role::Peer, 0, 1)), [20 * SECOND; 3]);
}

#[test]
fn only_a_server_can_tell_a_site_to_slow_down() {
    for (role, site) in [(Role::Peer, 1), (Role::Relay, SERVER)] {
        let mut sim = Sim::started(role, LARGE);
        let (now, later) = (sim.now, sim.now + SECOND);
        sim.sites[site].endpoint.handle_frame(now, 0, crate::link::frame::Frame::SlowDown).unwrap();
        assert_eq!(sim.at(site).time(later) - sim.at(site).time(now), SECOND);
    }
}
