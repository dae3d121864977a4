//! What only real sockets and threads show. The links themselves are tested on virtual time, in `link`.

mod flood;
mod impostor;
mod members;
mod servers;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use hushsum::{Envelope, Machine, Rule, Time};
use tempfile::TempDir;

use super::{Links, Network, POLL, dialer, listener};
use crate::driver::Driver;
use crate::link::{Limits, Peer, Role};
use crate::message::Message;
use crate::{Draft, Error, Key};

const LIMITS: Limits = Limits { message: 1000, unread: 10_000, backlog: usize::MAX };

/// Party 0 and the server of a sum.
fn pair() -> [Network; 2] {
    let folder = TempDir::new().unwrap();
    let federation = Draft::new(Rule::Sum).create(folder.path(), 2).unwrap();
    [("party-0.key", 0, Role::Client), ("server.key", 2, Role::Collector)].map(|(key, me, role)| {
        Network::open(federation.clone(), &Key::load(&folder.path().join(key)).unwrap(), me, role).unwrap()
    })
}

fn start(networks: &[Network; 2]) -> [Links<'_>; 2] {
    [(&networks[0], 2), (&networks[1], 0)].map(|(network, other)| {
        let links = Links::join(network, "id", None, |peer| peer == other, None);
        links.start(LIMITS);
        links
    })
}

fn until<T>(links: &Links, mut found: impl FnMut(&Peer) -> Option<T>) -> T {
    (0..2000).find_map(|_| links.wait_for(|peers| found(&peers[0]))).expect("it hangs")
}

fn messages(to: usize, lens: &[usize]) -> Vec<(usize, Arc<Message>)> {
    lens.iter().map(|&len| (to, Message::new(2, vec![0; len]))).collect()
}

#[test]
fn no_member_is_named_for_a_fault_of_the_spool() {
    let networks = pair();
    let (server, shared) = (Links::join(&networks[1], "id", None, |_| true, None), &networks[1].shared);
    shared.handle_disconnected(0, shared.handle_spool_error(std::io::ErrorKind::StorageFull.into()));
    let failure = server.receive(Duration::ZERO).unwrap_err();
    let error = crate::finish::fail(&server, failure.into(), POLL, &mut |_| false);
    assert!(matches!(&error, Error::Failed { left_out, .. } if left_out.is_empty()), "{error}");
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
    let listeners = [socket.listen(0).unwrap(), listener::bind("127.0.0.1:0").unwrap()];
    let [deaf, open] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let _queued = tokio::net::TcpStream::connect(deaf).await.unwrap();
    let socket = dialer::connect(vec![deaf, open], Duration::from_secs(4)).await.unwrap();
    assert_eq!(socket.peer_addr().unwrap(), open);
}

#[test]
fn only_a_public_name_on_loopback_is_hidden() {
    let hidden = |address, bound: [u8; 4]| listener::is_hidden(address, bound.into());
    assert!(hidden("hub.example.org:7", [127, 0, 1, 1]) && !hidden("hub.example.org:7", [192, 0, 2, 1]));
    assert!(!hidden("localhost:7", [127, 0, 0, 1]) && !hidden("127.0.0.1:7", [127, 0, 0, 1]));
}
