//! Members that misbehave below the protocols, and the driver's clock.

mod flood;
mod impostor;
mod members;
mod servers;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use hushsum::{Envelope, Machine, Rule, Time};
use tempfile::TempDir;

use super::*;
use crate::driver::Driver;
use crate::{Draft, Reason};

const LIMITS: Limits = Limits { message: 1000, unread: 10_000, backlog: usize::MAX };

/// Party 0 and the server of a sum.
fn pair() -> [Network; 2] {
    let folder = TempDir::new().unwrap();
    let federation = Draft::new(Rule::Sum).create(folder.path(), 2).unwrap();
    [("party-0.key", 0, Role::Client), ("server.key", 2, Role::Collector)].map(|(key, me, role)| {
        Network::open(federation.clone(), &Key::load(&folder.path().join(key)).unwrap(), me, role).unwrap()
    })
}

fn start(networks: &[Network; 2]) -> [Attendance<'_>; 2] {
    [(&networks[0], 2), (&networks[1], 0)].map(|(network, other)| {
        let attendance = Attendance::new(network, "id", None, |peer| peer == other, None);
        attendance.start(LIMITS);
        attendance
    })
}

fn until<T>(attendance: &Attendance, mut found: impl FnMut(&Peer) -> Option<T>) -> T {
    (0..2000).find_map(|_| attendance.watch(|peers| found(&peers[0]))).expect("it hangs")
}

fn messages(to: usize, lens: &[usize]) -> Vec<(usize, Arc<Message>)> {
    lens.iter().map(|&len| (to, Message::new(2, vec![0; len]))).collect()
}

#[test]
fn a_message_or_a_turn_beyond_the_plan_ends_its_sender() {
    for lens in [&[1001][..], &[1000; 10]] {
        let networks = pair();
        let [client, server] = start(&networks);
        client.send(messages(2, lens));
        assert_eq!(
            until(&server, |client| client.reason().filter(|reason| *reason != Reason::Absent)),
            Reason::Malformed
        );
        assert!(server.receive(Duration::ZERO).unwrap().is_empty());
    }
}

#[test]
fn a_collector_sees_a_turn_only_once_it_has_ended() {
    let networks = pair();
    let [client, server] = start(&networks);
    client.send(messages(2, &[1000; 3]));
    while server.bytes().received < 3000 {
        assert!(server.receive(POLL).unwrap().is_empty());
    }
    client.send([(2, Message::new(END_OF_TURN, vec![0]))]);
    let turn = server.receive(Duration::from_secs(100)).unwrap();
    assert!(turn.iter().map(|(_, message)| message.route).eq([2, 2, 2, END_OF_TURN]));
}

#[tokio::test]
async fn a_farewell_names_no_more_parties_than_a_relay_does() {
    for (named, is_read) in [(4097, true), (4098, false)] {
        let farewell = frame::Farewell { missing: vec![(0, Reason::Absent); named], ..Default::default() };
        let bytes = impostor::frames([frame::Frame::Leave { to: [0; 16], farewell }]);
        assert_eq!(frame::Frame::read(&mut &bytes[..]).await.is_ok(), is_read);
    }
}

#[test]
fn no_member_is_named_for_a_fault_of_the_spool() {
    let networks = pair();
    let (server, board) = (Attendance::new(&networks[1], "id", None, |_| true, None), &networks[1].board);
    board.disconnected(0, board.spool_failed(std::io::ErrorKind::StorageFull.into()));
    let failure = server.receive(Duration::ZERO).unwrap_err();
    let error = crate::ending::fail(&server, failure.into(), POLL, &mut |_| false);
    assert!(matches!(&error, Error::Failed { left_out, .. } if left_out.is_empty()), "{error}");
}

#[test]
fn a_flood_waits_in_the_sender_until_it_is_read() {
    let networks = pair();
    let [client, server] = start(&networks);
    server.send(messages(0, &[1000; 500]));
    let mut count = 0;
    while count < 500 {
        client.catch_up();
        let mail = client.receive(POLL).unwrap();
        assert!(mail.len() <= 10);
        count += mail.len();
    }
}

/// Ends at its deadline, with the number of messages that came before. It is slow to start.
struct Slow<'a> {
    dawdle: Option<&'a (dyn Fn() + Sync)>,
    heard: usize,
    is_due: bool,
}

impl Machine for Slow<'_> {
    type Output = usize;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        self.dawdle.take().inspect(|dawdle| dawdle());
        self.heard += inbox.len();
        self.is_due = Some(now) >= self.deadline();
    }

    fn send(&mut self) -> Vec<Envelope> {
        Vec::new()
    }

    fn deadline(&self) -> Option<Time> {
        Some(Time::from_millis(1))
    }

    fn progress(&self) -> f64 {
        0.0
    }

    fn outcome(&mut self) -> Option<Result<usize, hushsum::Error>> {
        self.is_due.then_some(Ok(self.heard))
    }
}

#[test]
fn no_timer_fires_ahead_of_messages_that_have_arrived() {
    let networks = pair();
    let [client, server] = start(&networks);
    // More arrive than the inbox holds, so most still wait in the socket.
    let dawdle = || {
        server.send(messages(0, &[1000; 25]));
        while server.bytes().sent < 25_000 || server.catch_up() || client.bytes().received < 9000 {
            std::thread::sleep(POLL);
        }
    };
    let mut machine = Slow { dawdle: Some(&dawdle), heard: 0, is_due: false };
    assert_eq!(Driver::new(&client, &mut machine, Duration::from_secs(30), &mut |_| true).run().unwrap(), 25);
}

/// A listener whose queue is full drops calls, as a firewall does.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_address_that_never_answers_leaves_time_for_the_next() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listeners = [socket.listen(0).unwrap(), doors::bind("127.0.0.1:0").unwrap()];
    let [deaf, open] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let _queued = tokio::net::TcpStream::connect(deaf).await.unwrap();
    let socket = doors::connect(vec![deaf, open], Duration::from_secs(4)).await.unwrap();
    assert_eq!(socket.peer_addr().unwrap(), open);
}

#[test]
fn only_a_public_name_on_loopback_is_hidden() {
    let hidden = |address, bound: [u8; 4]| doors::is_hidden(address, bound.into());
    assert!(hidden("hub.example.org:7", [127, 0, 1, 1]) && !hidden("hub.example.org:7", [192, 0, 2, 1]));
    assert!(!hidden("localhost:7", [127, 0, 0, 1]) && !hidden("127.0.0.1:7", [127, 0, 0, 1]));
}
