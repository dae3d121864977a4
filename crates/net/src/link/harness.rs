//! Links without sockets, for the fuzz targets and the test vectors.

use std::time::Duration;

use hushsum::sum::{Absence, Round};
use hushsum::{DType, Layout, Session};
use tokio::io::AsyncWriteExt;

use super::board::Board;
use super::frame::{self, Attempt, Frame, Presence};
use super::{Attendance, END_OF_TURN, Limits, Message, Network, Role, connection};
use crate::federation::Section;
use crate::report::Missing;
use crate::terms::Terms;
use crate::{Difference, Federation, Reason, ending};

const ID: &str = "id";
const ATTEMPT: Attempt = [7; 16];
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

    /// All that the speaker says in a short aggregation, from its greeting to its farewell.
    pub fn speak(self, federation: &Federation) -> Vec<u8> {
        let [me, peer] = self.numbers(federation);
        let network = offline(federation, me, self.speaker);
        let (board, attendance) = (&network.board, attend(&network, peer));
        let presence = Presence { id: ID.into(), attempt: ATTEMPT, terms: None };
        for frame in [Frame::Status(Some(presence)), Frame::Ack { to: ATTEMPT, received: 0 }] {
            board.hear(peer, frame).expect("an honest frame");
        }
        let end_of_turn =
            (self.listener == Role::Collector).then(|| (peer, Message::new(END_OF_TURN, vec![0])));
        attendance.send(end_of_turn);
        if self.speaker.is_server() {
            attendance.complain("why".into());
        }
        let mut state = board.lock();
        let run = state.run.as_mut().expect("it attends");
        (run.leaving, run.farewell.missing) =
            (true, if self.speaker.is_server() { reasons() } else { Vec::new() });
        drop(state);

        let mut said = frame::greeting(&federation.fingerprint());
        for due in std::iter::repeat_with(|| board.due(peer)).take_while(|due| !due.frames.is_empty()) {
            said.extend(due.frames);
            if let Some((message, range)) = due.chunk {
                said.extend(message.part(range, &mut Vec::new()).expect("it is in memory"));
            }
        }
        Frame::Ping.append_to(&mut said);
        Frame::Headway.append_to(&mut said);
        Frame::Status(None).append_to(&mut said);
        board.disconnected(peer, Reason::Left);
        said
    }

    /// Lets the listener hear these bytes, a few at a time, and returns why the connection ended.
    pub fn listen(self, federation: &Federation, said: &[u8]) -> Reason {
        let [peer, me] = self.numbers(federation);
        let network = offline(federation, me, self.listener);
        let (board, attendance) = (&network.board, attend(&network, peer));
        let (mut far, near) = tokio::io::duplex(32);
        let write = async move { _ = far.write_all(said).await };
        let read = async {
            let mut stream = tokio::io::join(near, tokio::io::sink());
            match frame::greet(&mut stream, &federation.fingerprint()).await? {
                Some(difference) => Err(Reason::Differs(difference)),
                None => connection::read(board, peer, stream, &true.into()).await,
            }
        };
        let tend = async {
            loop {
                (0..board.bells.len()).for_each(|link| _ = board.due(link));
                attendance.receive(Duration::ZERO).expect("there is no spool");
                tokio::task::yield_now().await;
            }
        };
        let reason = network.runtime.as_ref().expect("taken only when dropped").block_on(async {
            tokio::select! {
                biased;
                (_, Err(reason)) = async { tokio::join!(write, read) } => reason,
                reason = tend => reason,
            }
        });
        // What a server does with its clients' terms, and what any site does at its end.
        let terms = attendance.look(|peers| peers.iter().find_map(|peer| peer.terms()?.decode()));
        _ = terms.map(|(layout, _)| federation.session(ID, layout, None));
        board.disconnected(peer, reason.clone());
        ending::missing(&attendance).iter().for_each(|(_, reason)| _ = reason.to_string());
        reason
    }
}

fn offline(federation: &Federation, me: usize, role: Role) -> Network {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().ok();
    Network { board: Board::new(federation.clone(), me, role).into(), runtime }
}

/// Starts an aggregation with a fixed attempt, and with two messages for the peer.
fn attend(network: &Network, peer: usize) -> Attendance<'_> {
    let board = &network.board;
    let session = Session::new(ID, board.federation.roster().clone(), Layout::flat(DType::Float32, 3));
    board.connected(peer);
    let attendance = Attendance::new(network, ID, Terms::of(&session).ok(), |other| other == peer, None);
    board.lock().run.as_mut().expect("it attends").attempt = ATTEMPT;
    attendance.start(LIMITS);
    attendance.send(["one", "another message"].map(|text| (peer, Message::new(2, text))));
    attendance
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
