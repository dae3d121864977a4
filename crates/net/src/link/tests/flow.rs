//! Flow control, the limits of the plan, and the turns of a sum.

use bytes::{Bytes, BytesMut};

use super::sim::{LARGE, SECOND, SERVER, SMALL, Sim, TICK, next_frame};
use crate::Reason;
use crate::link::frame::{Frame, Goodbye};
use crate::link::{END_OF_TURN, Role};

#[test]
fn a_flood_waits_in_the_sender_until_it_is_read() {
    let mut sim = Sim::started(Role::Peer, SMALL);
    (0..5000).for_each(|_| sim.send(0, 1, vec![0; 1000]));
    sim.send(2, 1, "other");
    sim.run(60 * SECOND);
    assert!(sim.at(0).bytes.sent < 2_500_000);
    let first = sim.receive(1);
    assert!(first.len() == 10 && first.contains(&(2, "other".into())));
    let mut count = 9;
    while count < 5000 {
        sim.run(TICK);
        let messages = sim.receive(1).len();
        assert!((1..=9).contains(&messages));
        count += messages;
    }
}

#[test]
fn a_message_or_a_turn_beyond_the_plan_ends_its_sender() {
    for lens in [&[1001][..], &[1000; 10]] {
        let mut sim = Sim::started(Role::Collector, SMALL);
        lens.iter().for_each(|&len| sim.send(0, SERVER, vec![0; len]));
        sim.run(TICK);
        sim.connect(0, SERVER);
        sim.send(0, END_OF_TURN, vec![0]);
        sim.run(SECOND);
        assert_eq!(sim.peer(SERVER, 0).reason(), Some(Reason::Malformed));
        assert!(sim.receive(SERVER).is_empty());
    }
}

#[test]
fn a_collector_sees_a_turn_only_once_it_has_ended() {
    let mut sim = Sim::started(Role::Collector, SMALL);
    (0..3).for_each(|_| sim.send(0, SERVER, vec![0; 1000]));
    sim.run(SECOND);
    assert!(sim.at(SERVER).bytes.received == 3000 && sim.receive(SERVER).is_empty());
    sim.sites[SERVER].woken = false;
    sim.send(0, END_OF_TURN, vec![0]);
    sim.run(TICK);
    assert!(sim.sites[SERVER].woken);
    assert!(sim.receive(SERVER).iter().map(|(route, _)| *route).eq([SERVER, SERVER, SERVER, END_OF_TURN]));
}

#[test]
fn a_client_runs_only_so_far_ahead_of_its_writes_and_of_the_acknowledgements() {
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    // The socket takes one more than may wait to be written.
    for ((from, to), ahead) in [((0, SERVER), 1 + 2), ((SERVER, 0), 32)] {
        let (mut sim, mut queued) = (Sim::started(Role::Collector, LARGE), 0);
        sim.wire(from, to).stalled_until = sim.now + SECOND;
        for _ in 0..90 {
            if sim.at(0).poll_room() {
                sim.send(0, SERVER, mebibyte.clone());
                queued += 1;
            }
            sim.run(TICK);
        }
        assert_eq!((queued, sim.at(0).is_ready()), (ahead, false));
        sim.sites[0].woken = false;
        sim.run(20 * TICK);
        assert!(sim.sites[0].woken && sim.at(0).is_ready());
    }
}

#[test]
fn a_goodbye_names_no_more_parties_than_a_relay_does() {
    for (named, is_read) in [(4097, true), (4098, false)] {
        let (goodbye, mut bytes) =
            (Goodbye { missing: vec![(0, Reason::Absent); named], ..Goodbye::default() }, Vec::new());
        Frame::Leave { to: [0; 16], goodbye }.encode(&mut bytes);
        assert_eq!(next_frame(&mut BytesMut::from(&bytes[..])).is_ok(), is_read);
    }
}
