//! A relay between three members.

use super::sim::{ROUND, SECOND, SERVER, SMALL, Sim, TICK};
use crate::Reason;
use crate::link::{Limits, Role};

#[test]
fn a_message_arrives_with_its_senders_number_even_at_a_member_that_starts_late() {
    let mut sim = Sim::new(Role::Relay);
    [0, 1, SERVER].into_iter().for_each(|site| sim.start(site, SMALL));
    sim.send(0, 1, "early");
    sim.send(1, 2, "late");
    sim.run(5 * TICK);
    assert_eq!(sim.receive(1), [(0, "early".into())]);
    sim.start(2, SMALL);
    sim.run(5 * TICK);
    assert_eq!([0, 2, SERVER].map(|site| sim.receive(site)), [vec![], vec![(1, "late".into())], vec![]]);
}

#[test]
fn a_route_to_no_member_ends_its_sender() {
    let mut sim = Sim::started(Role::Relay, SMALL);
    sim.send(0, SERVER, "lost");
    sim.run(TICK);
    assert_eq!(sim.peer(SERVER, 0).reason(), Some(Reason::Malformed));
}

#[test]
fn one_senders_flood_is_cut_off_and_leaves_the_other_routes_open() {
    let mut sim = Sim::started(Role::Relay, Limits { backlog: 5000, ..SMALL });
    sim.sites[0].endpoint.start(SMALL);
    sim.disconnect(2, SERVER, Reason::Disconnected);
    (0..100).for_each(|_| sim.send(0, 2, vec![0; 1000]));
    sim.run(SECOND);
    sim.send(1, 2, "other");
    sim.connect(2, SERVER);
    sim.run(SECOND);
    assert!(sim.receive(2).iter().map(|(sender, _)| *sender).eq([0, 0, 0, 0, 0, 1]));
}

#[test]
fn a_member_that_leaves_is_told_who_was_missing() {
    let mut sim = Sim::new(Role::Relay);
    [0, 1, SERVER].into_iter().for_each(|site| sim.start(site, SMALL));
    sim.run(SECOND);
    sim.disconnect(SERVER, 1, Reason::Silent);
    let now = sim.now;
    sim.at(0).leave(now, true, ROUND);
    sim.run(5 * TICK);
    assert_eq!(
        sim.peer(0, SERVER).goodbye.as_ref().unwrap().missing,
        [(1, Reason::Silent), (2, Reason::Absent)]
    );
}
