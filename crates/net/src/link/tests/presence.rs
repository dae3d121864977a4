//! Joining, differing, restarting and leaving.

use bytes::Bytes;

use super::sim::{LARGE, ROUND, SECOND, SERVER, SMALL, Sim, TICK};
use crate::Reason;
use crate::link::Role;
use crate::message::Message;

#[test]
fn a_site_knows_where_each_peer_is() {
    let mut sim = Sim::new(Role::Peer);
    sim.join(0, "id", None);
    sim.join(1, "other", None);
    sim.run(2 * TICK);
    let reasons = |sim: &Sim| [1, 2].map(|peer| sim.peer(0, peer).reason());
    assert_eq!(reasons(&sim), [Some(Reason::OtherAggregation("other".into())), Some(Reason::Absent)]);
    [1, 2].into_iter().for_each(|site| sim.join(site, "id", None));
    sim.run(2 * TICK);
    sim.disconnect(0, 2, Reason::Disconnected);
    assert_eq!(reasons(&sim), [None, Some(Reason::Disconnected)]);
    assert_eq!([1, 2].map(|peer| sim.peer(0, peer).is_connected()), [true, false]);
}

#[test]
fn a_peer_that_differs_gets_nothing_until_it_joins_again_with_the_same_terms() {
    let mut sim = Sim::new(Role::Peer);
    let start = |sim: &mut Sim, site, terms| {
        sim.join(site, "id", Some(terms));
        sim.sites[site].endpoint.start(SMALL);
    };
    start(&mut sim, 0, "right");
    start(&mut sim, 1, "wrong");
    sim.send(0, 1, "kept");
    sim.run(SECOND);
    assert!(matches!(sim.peer(0, 1).reason(), Some(Reason::Differs(_))) && sim.receive(1).is_empty());
    sim.restart(1);
    start(&mut sim, 1, "right");
    sim.run(5 * TICK);
    assert_eq!((sim.peer(0, 1).reason(), sim.receive(1)), (None, vec![(0, "kept".into())]));
}

#[test]
fn a_server_shows_its_terms_only_when_it_starts_and_keeps_one_copy_of_its_clients() {
    let mut sim = Sim::new(Role::Collector);
    (0..=SERVER).for_each(|site| sim.join(site, "id", (site < SERVER).then_some("terms")));
    sim.run(SECOND);
    let [first, second] = [0, 1].map(|client| sim.peer(SERVER, client).terms.clone().unwrap());
    assert_eq!(Bytes::from(first.clone()).as_ptr(), Bytes::from(second).as_ptr());
    sim.at(SERVER).set_terms(first);
    sim.connect(0, SERVER);
    sim.run(SECOND);
    assert!(sim.peer(0, SERVER).terms.is_none());
    sim.sites[SERVER].endpoint.start(SMALL);
    sim.run(2 * TICK);
    assert!(sim.peer(0, SERVER).terms.is_some());
}

#[test]
fn a_member_that_restarts_after_it_has_started_is_refused() {
    let mut sim = Sim::started(Role::Relay, SMALL);
    sim.restart(0);
    sim.start(0, SMALL);
    sim.send(0, 1, "from the new process");
    sim.send(1, 0, "for the old process");
    sim.run(SECOND);
    assert!(sim.receive(0).is_empty() && sim.receive(1).is_empty());
    assert_eq!(sim.peer(SERVER, 0).reason(), Some(Reason::Restarted));
    assert!(sim.peer(0, SERVER).goodbye.as_ref().unwrap().error.as_ref().unwrap().contains("cannot rejoin"));
}

#[test]
fn a_second_process_with_a_members_key_does_not_end_the_first() {
    let mut sim = Sim::started(Role::Relay, SMALL);
    sim.disconnect(0, SERVER, Reason::Disconnected);
    let spare = Sim::new(Role::Relay).sites.swap_remove(0);
    let first = std::mem::replace(&mut sim.sites[0], spare);
    sim.restart(0);
    sim.start(0, SMALL);
    sim.send(1, 0, "for the first");
    sim.run(SECOND);
    sim.sites[0] = first;
    sim.connect(0, SERVER);
    sim.run(SECOND);
    assert_eq!((sim.peer(SERVER, 0).reason(), sim.receive(0)), (None, vec![(1, "for the first".into())]));
}

#[test]
fn a_client_gives_up_a_server_that_has_restarted() {
    let mut sim = Sim::started(Role::Collector, SMALL);
    sim.restart(SERVER);
    sim.run(2 * TICK);
    assert_eq!(sim.peer(0, SERVER).reason(), Some(Reason::Left));
    assert!(!sim.sites[0].endpoint.wants(SERVER));
}

#[test]
fn nothing_of_one_aggregation_reaches_the_next_on_the_same_connection() {
    let mut sim = Sim::started(Role::Peer, LARGE);
    sim.wire(0, 1).rate = 100;
    (0..2).for_each(|_| sim.at(0).send(1, Message::new(0, vec![0; 1000])));
    sim.run(5 * TICK);
    for site in [0, 1] {
        sim.sites[site].endpoint.quit();
        sim.start(site, LARGE);
    }
    sim.send(0, 1, "new");
    sim.run(SECOND);
    assert_eq!((sim.receive(1), sim.at(1).bytes.received), (vec![(0, "new".into())], 3));
}

#[test]
fn only_a_servers_goodbye_is_believed_beyond_whether_it_finished() {
    for (site, peer, is_believed) in [(0, SERVER, false), (SERVER, 0, true)] {
        let mut sim = Sim::started(Role::Collector, SMALL);
        let now = sim.now;
        sim.at(site).goodbye.error = Some("why".into());
        sim.at(site).leave(now, false, ROUND);
        sim.run(5 * TICK);
        assert_eq!(sim.peer(peer, site).goodbye.as_ref().unwrap().error.is_some(), is_believed);
    }
}

/// How many seconds party 0 waits when it leaves, with 10,000 bytes for party 1 on a wire of this rate.
fn linger(rate: usize, late: &[usize]) -> u64 {
    let mut sim = Sim::started(Role::Peer, LARGE);
    sim.wire(0, 1).rate = rate;
    sim.send(0, 1, vec![0; 10_000]);
    let since = sim.now;
    let linger = sim.at(0).leave(since, true, ROUND);
    loop {
        let now = sim.now;
        if linger.is_over(sim.at(0).time(now), &sim.sites[0].endpoint.peers(now), late) {
            return (now - since).as_secs();
        }
        sim.run(TICK);
    }
}

#[test]
fn a_site_that_leaves_waits_for_a_slow_peer_within_a_limit() {
    assert_eq!([100_000, 10, 1].map(|rate| linger(rate, &[])), [0, 10, 4 * ROUND.as_secs()]);
    assert_eq!(linger(1, &[1]), 1);
}
