//! Links without sockets, for the fuzz targets and the test vectors.

use std::time::{Duration, Instant};

use hushsum::sum::{Absence, Round};
use hushsum::{DType, Layout, Session};
use tokio::io::AsyncWriteExt;

use super::shared::Shared;
use super::{Links, Network, connection};
use crate::federation::Section;
use crate::link::frame::{self, AttemptId, Frame, Status};
use crate::link::{END_OF_TURN, Endpoint, Limits, Role};
use crate::message::Message;
use crate::report::Missing;
use crate::terms::Terms;
use crate::{Difference, Federation, Reason, finish};

const ID: &str = "id";
const ATTEMPT: AttemptId = [7; 16];
const LIMITS: Limits = Limits { message: 100, unread: 1000, backlog: 1000 };

/// The roles at the two ends of a link.
#[derive(Debug, Clone, Copy)]
pub struct Ends {
    speaker: Role,
    listener: Role,
}

impl Ends {
    /// All pairs that talk to each other.
    pub const ALL: [Self; 5] = [
        Self { speaker: Role::Peer, listener: Role::Peer },
        Self { speaker: Role::Client, listener: Role::Relay },
        Self { speaker: Role::Relay, listener: Role::Client },
        Self { speaker: Role::Client, listener: Role::Collector },
        Self { speaker: Role::Collector, listener: Role::Client },
    ];

    /// Whether one of them is the server of a sum.
    pub fn is_sum(self) -> bool {
        [self.speaker, self.listener].contains(&Role::Collector)
    }

    fn numbers(self, federation: &Federation) -> [usize; 2] {
        let number = |role: Role, member| if role.is_server() { federation.members().len() } else { member };
        [number(self.speaker, 0), number(self.listener, 1)]
    }

    /// All that the speaker says in a short aggregation, from its greeting to its goodbye.
    pub fn transcript(self, federation: &Federation) -> Vec<u8> {
        let [me, peer] = self.numbers(federation);
        let (mut endpoint, now) =
            (started(&Shared::new(federation.clone(), me, self.speaker), peer), Instant::now());
        let status = Status { id: ID.into(), attempt: ATTEMPT, terms: None };
        for frame in [Frame::Status(Some(status)), Frame::Ack { to: ATTEMPT, received: 0 }] {
            endpoint.handle_frame(now, peer, frame).expect("an honest frame");
        }
        let attempt = endpoint.attempt.as_mut().expect("it has joined");
        if self.listener == Role::Collector {
            attempt.send(peer, Message::new(END_OF_TURN, vec![0]));
        }
        if self.speaker.is_server() {
            (attempt.goodbye.error, attempt.goodbye.missing) = (Some("why".into()), reasons());
        }
        attempt.leave(now, false, Duration::ZERO);

        let mut said = frame::greeting(&federation.fingerprint());
        let transmits = std::iter::repeat_with(|| endpoint.poll_transmit(now, peer));
        for transmit in transmits.take_while(|transmit| !transmit.frames.is_empty()) {
            said.extend(transmit.frames);
            if let Some((message, range)) = transmit.payload {
                said.extend(message.part(range, &mut Vec::new()).expect("it is in memory"));
            }
        }
        [Frame::Ping, Frame::SlowDown, Frame::Status(None)].iter().for_each(|frame| frame.encode(&mut said));
        said
    }

    /// Lets the listener hear these bytes, a few at a time, and returns why the connection ended.
    pub fn listen(self, federation: &Federation, said: &[u8]) -> Reason {
        let [peer, me] = self.numbers(federation);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().ok();
        let network = Network { shared: Shared::new(federation.clone(), me, self.listener).into(), runtime };
        let (shared, links) = (&*network.shared, Links::join(&network, ID, None, |_| false, None));
        shared.with(|state| state.endpoint = started(shared, peer));
        let (mut far, near) = tokio::io::duplex(32);
        let write = async move { _ = far.write_all(said).await };
        let read = async {
            let mut stream = tokio::io::join(near, tokio::io::sink());
            match connection::greet(&mut stream, &federation.fingerprint()).await? {
                Some(difference) => Err(Reason::Differs(difference)),
                None => connection::read(shared, peer, stream, &true.into()).await,
            }
        };
        let drain = async {
            loop {
                for peer in 0..=shared.config.server {
                    shared.with(|state| state.endpoint.poll_transmit(Instant::now(), peer));
                }
                links.receive(Duration::ZERO).expect("there is no spool");
                tokio::task::yield_now().await;
            }
        };
        let reason = network.runtime.as_ref().expect("taken only when dropped").block_on(async {
            tokio::select! {
                biased;
                (_, Err(reason)) = async { tokio::join!(write, read) } => reason,
                reason = drain => reason,
            }
        });
        // What a server does with its clients' terms, and what any site does at its end.
        let terms = links.peers(|peers| peers.iter().find_map(|peer| peer.terms.as_ref()?.decode()));
        _ = terms.map(|(layout, _)| federation.session(ID, layout, None));
        shared.handle_disconnected(peer, reason.clone());
        finish::missing(&links).iter().for_each(|(_, reason)| _ = reason.to_string());
        reason
    }
}

/// An endpoint that has started an aggregation with a fixed attempt, and has two messages for the peer.
fn started(shared: &Shared, peer: usize) -> Endpoint {
    let session = Session::new(ID, shared.federation.roster().clone(), Layout::flat(DType::Float32, 3));
    let status = Status { id: ID.into(), attempt: ATTEMPT, terms: Terms::of(&session).ok() };
    let (mut endpoint, now) = (Endpoint::new(shared.config), Instant::now());
    endpoint.handle_connected(now, peer);
    endpoint.join(now, status, |other| other == peer);
    endpoint.start(LIMITS);
    for text in ["one", "another message"] {
        endpoint.attempt.as_mut().expect("it has joined").send(peer, Message::new(2, text));
    }
    endpoint
}

/// Every reason that can travel.
fn reasons() -> Missing {
    use Reason::*;
    let sections = [Section::Members, Section::Rule, Section::Timeouts].map(Difference::Federation);
    let differences =
        [Difference::Version(1, 2), Difference::Layout("w".into()), Difference::Base, Difference::Context];
    let absences = [
        Absence::Silent(Round::Upload),
        Absence::OtherSettings,
        Absence::Malformed,
        Absence::BadSignature,
        Absence::WeakKey,
        Absence::OtherVersion,
    ];
    let plain =
        [Absent, WrongKey, Denied, Disconnected, Silent, Left, Restarted, Malformed, Excluded, Waiting];
    let told = [Unreachable("why".into()), OtherAggregation("other".into())];
    let differs = sections.into_iter().chain(differences).map(Differs);
    plain.into_iter().chain(told).chain(differs).chain(absences.map(Dropped)).map(|why| (3, why)).collect()
}
