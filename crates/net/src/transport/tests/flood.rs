//! An aggregation finishes while strangers and a faulty member flood its server, or a peer.

use std::io;
use std::sync::Arc;
use std::thread::scope;
use std::time::Duration;

use bytes::Bytes;
use hushsum::{DType, PROTOCOL_VERSION, Rule, Tensor, TensorSpec, Update, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::impostor::{ID, Sites, aggregate, frames, patient};
use crate::link::frame::{Chunk, Frame, MAX_FRAME, Status};
use crate::terms::PublicInputs;
use crate::{Draft, Key, Request};

/// The faulty member comes after the honest ones.
const HONEST: usize = 4;

/// More than the listener has places for.
const IDLE_CALLERS: usize = 300;

const PAUSE: Duration = Duration::from_millis(20);

/// Many tensors, so that comparing layouts takes work.
fn update(value: u8) -> Update {
    Update::new((0..2000).map(|layer| (format!("layer {layer}"), Tensor::from(vec![value])))).unwrap()
}

fn status(tensors: usize, name: &str) -> Frame {
    let spec = TensorSpec::new(name, DType::Bool, Vec::new());
    let spec = wire::encode(&spec);
    let terms =
        [wire::encode(&tensors), spec.repeat(tensors), wire::encode(&PublicInputs::new(None, &[]))].concat();
    Frame::Status(Some(Status { id: ID.into(), attempt: [1; 16], terms: Some(Bytes::from(terms).into()) }))
}

/// What the faulty member says on each of its connections in turn, over and over.
fn bad_streams() -> [Vec<u8>; 6] {
    let start = || frames([status(1, "w")]);
    [
        frames([status(1, "a"), status(1, "b")]).repeat(10_000),
        frames([status((MAX_FRAME - 100) / 3, "")]),
        frames([Frame::Ping]).repeat(200_000),
        [start(), u32::MAX.to_le_bytes().into()].concat(),
        [
            start(),
            frames([Frame::Chunk(Chunk { route: 0, len: usize::MAX, part: 1 << 18 })]),
            vec![0; 1 << 18],
        ]
        .concat(),
        [start(), (MAX_FRAME as u32).to_le_bytes().into()].concat(),
    ]
}

async fn send_repeatedly(sites: &Sites, bytes: &[u8]) -> io::Result<()> {
    let mut stream = sites.enter(HONEST, PROTOCOL_VERSION).await?;
    let repeat = async {
        while stream.write_all(bytes).await.is_ok() {
            sleep(PAUSE).await;
        }
    };
    _ = timeout(25 * PAUSE, repeat).await;
    Ok(())
}

/// Says something, a byte at a time if it is `slow`, and stays until it is thrown out.
async fn stall(sites: &Sites, words: &[u8], slow: bool) -> io::Result<()> {
    let mut socket = TcpStream::connect(&sites.listener.0).await?;
    for words in words.chunks(if slow { 1 } else { usize::MAX }) {
        socket.write_all(words).await?;
        sleep(5 * PAUSE).await;
    }
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

/// Floods until `is_over`, and returns how many floods were sent.
async fn flood(sites: Arc<Sites>, is_over: impl Fn() -> bool) -> usize {
    let long_hello = [&b"\x16\x03\x01\x40\x00\x01\x00\xff\xff"[..], &[0; 1000]].concat();
    let oversized = [&b"\x16\x03\x01\xff\xff"[..], &[0xff; 1 << 16]].concat();
    let idle = (0..IDLE_CALLERS).map(|at| (if at % 10 == 0 { long_hello.clone() } else { Vec::new() }, true));
    for (words, slow) in idle.chain([(oversized, false), (b"GET / HTTP/1.1\r\n\r\n".into(), false)]) {
        let sites = sites.clone();
        spawn_local(async move {
            loop {
                _ = stall(&sites, &words, slow).await;
                sleep(10 * PAUSE).await;
            }
        });
    }
    let outside = sites.clone();
    spawn_local(async move {
        loop {
            _ = outside.handshake(&Key::generate()).await;
            sleep(PAUSE).await;
        }
    });
    let mut held = 0;
    for bytes in bad_streams().iter().cycle().take_while(|_| !is_over()) {
        held += usize::from(matches!(timeout(100 * PAUSE, send_repeatedly(&sites, bytes)).await, Ok(Ok(()))));
    }
    held
}

fn finishes_in_a_flood(rule: Rule) {
    // Both ends of every connection are in this process.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum }).unwrap();
    }
    let draft = Draft { timeout: Some(Duration::from_secs(4)), ..Draft::new(rule) };
    let sites = Arc::new(Sites::new(draft, HONEST + 1, |text| text.replace("join = 16", "join = 2")));
    let (server, parties) = (sites.server(), Vec::from_iter((0..HONEST).map(|party| sites.party(party))));
    scope(|scope| {
        let served =
            server.map(|mut server| scope.spawn(move || server.aggregate(Request::new(ID), &mut patient())));
        let take_part = |(mut party, value)| {
            scope.spawn(move || {
                // The listener is full before anyone dials.
                std::thread::sleep(10 * PAUSE);
                aggregate(&mut party, update(value))
            })
        };
        let members: Vec<_> = parties.into_iter().zip([10, 20, 20, 30]).map(take_part).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let is_over = || members.iter().all(|member| member.is_finished());
        let held = LocalSet::new().block_on(&runtime, flood(sites.clone(), is_over));

        for member in members {
            let outcome = member.join().unwrap().unwrap();
            assert_eq!((outcome.report.included, outcome.value == update(20)), (vec![0, 1, 2, 3], true));
        }
        served
            .into_iter()
            .for_each(|served| assert_eq!(served.join().unwrap().unwrap().report.counted, HONEST));
        assert!(held > 0);
    });
}

#[test]
fn a_server_finishes_in_a_flood() {
    finishes_in_a_flood(Rule::Mean);
}

#[test]
fn a_peer_finishes_in_a_flood() {
    finishes_in_a_flood(Rule::Median);
}
