//! What members and servers do alike at the end of an aggregation.

use std::time::Duration;

use hushsum::AggregationError::{Committee, Interrupted, Sum};
use hushsum::{InputError, Plan, Session, sum};

use crate::error::describe;
use crate::link::{Attendance, Role};
use crate::report::{MORE_TIME, Missing};
use crate::{Error, Failure, LeftOut, Reason, Report, Watch};

/// How long an interrupted site waits for its farewells to be answered.
const HASTE: Duration = Duration::from_millis(300);

/// Who counted.
pub struct Turnout {
    pub included: Vec<usize>,
    pub counted: usize,
    pub missing: Missing,
    pub rounds: usize,
}

impl Turnout {
    /// All but the missing, which are in rising order.
    pub fn without(missing: Missing, parties: usize, rounds: usize) -> Self {
        let is_in = |party: &usize| missing.binary_search_by_key(party, |&(party, _)| party).is_err();
        let included: Vec<usize> = (0..parties).filter(is_in).collect();
        Self { counted: included.len(), included, missing, rounds }
    }
}

/// What the links, or a relay, tell of the members that are missing.
pub fn missing(attendance: &Attendance) -> Missing {
    let parties = attendance.federation().members().len();
    attendance.look(|peers| match attendance.role() {
        Role::Client => {
            let told = peers[0].farewell().into_iter().flat_map(|farewell| &farewell.missing);
            told.filter(|(party, _)| *party < parties).cloned().collect()
        }
        _ => peers.iter().filter_map(|peer| Some((peer.number, peer.reason()?))).collect(),
    })
}

/// The reason that the links give for a party's absence, or else the protocol's.
pub fn explain(known: &Missing, party: usize, otherwise: Reason) -> (usize, Reason) {
    known.iter().find(|(known, _)| *known == party).cloned().unwrap_or((party, otherwise))
}

pub fn named(attendance: &Attendance, missing: Missing) -> Vec<LeftOut> {
    let members = attendance.federation().members();
    let name = |(party, reason): (usize, _)| LeftOut { party, name: members[party].name.clone(), reason };
    missing.into_iter().map(name).collect()
}

/// The members that may have caused a failure. On committees one failure makes the others leave too, so
/// leaving counts only against those whom the protocol names.
fn suspects(attendance: &Attendance, failure: &Failure) -> Vec<LeftOut> {
    let mut known = missing(attendance);
    let accused = match failure {
        Failure::Protocol(error @ Committee(_)) => error.named(),
        // It breaks the members' connections, through no fault of theirs.
        Failure::Spool { .. } => return Vec::new(),
        _ => &[],
    };
    let accused = accused.iter().filter(|&&party| party < attendance.federation().members().len());
    let mut suspects: Missing = accused.map(|&party| explain(&known, party, Reason::Excluded)).collect();
    known.retain(|(_, reason)| *reason != Reason::Left || attendance.role() == Role::Collector);
    suspects.extend(known);
    suspects.sort_by_key(|&(party, _)| party);
    suspects.dedup_by_key(|(party, _)| *party);
    named(attendance, suspects)
}

/// What a server tells of an error of its own. Even members that get no result hear it, so it quotes none.
pub fn for_members(error: &Error) -> String {
    match error {
        Error::Failed { failure, left_out } => describe(failure, left_out),
        Error::Input(InputError::ResultOverflow { tensor, dtype, .. }) => {
            format!("the result of tensor {tensor:?} does not fit its dtype, {dtype}")
        }
        error => error.to_string(),
    }
}

/// Leaves after an error, and adds to it what is known of the others.
pub fn fail(attendance: &Attendance, mut error: Error, round: Duration, watch: Watch) -> Error {
    attendance.metrics().failures.add(1);
    let is_interrupted = matches!(error, Error::Failed { failure: Failure::Protocol(Interrupted), .. });
    if let (Error::Failed { failure, left_out }, false) = (&mut error, is_interrupted) {
        // What the links know of a member says more than the protocol's reason.
        left_out.splice(..0, suspects(attendance, failure));
        left_out.sort_by_key(|member| member.party);
        left_out.dedup_by_key(|member| member.party);
    }
    if attendance.role().is_server() {
        attendance.complain(for_members(&error));
    }
    if is_interrupted {
        attendance.leave(false, round, &[], &mut within(HASTE));
        return error;
    }
    let server_trouble = attendance.look(|peers| peers.first()?.reason());
    attendance.leave(false, round, &[], &mut || watch(1.0));
    if let (Error::Failed { failure, left_out }, Role::Client) = (&mut error, attendance.role()) {
        let complaint = attendance.look(|peers| peers[0].farewell()?.complaint.clone());
        let says = complaint.map(|complaint| complaint.chars().take(4000).collect());
        // The server must not talk over what a member has found, which may be the only sign of its cheating.
        match (&*failure, says, server_trouble.clone().filter(|reason| *reason != Reason::Left)) {
            (Failure::Protocol(Sum(sum::Failure::Refused(_))), ..) => left_out.clear(),
            // Committees fail in any way once their relay is gone.
            (Failure::Protocol(Committee(_)), ..) if server_trouble.is_none() => {
                *left_out = suspects(attendance, failure)
            }
            (Failure::Protocol(Committee(found)), Some(says), _) => {
                (*failure, *left_out) = (Failure::RelayGaveUp { says, found: found.clone() }, Vec::new())
            }
            (_, Some(says), _) => (*failure, *left_out) = (Failure::ServerGaveUp(says), Vec::new()),
            (_, None, Some(reason)) if !matches!(failure, Failure::NoServer { .. }) => {
                *failure = Failure::ServerGone(reason)
            }
            _ => *left_out = suspects(attendance, failure),
        }
    }
    error
}

fn within(time: Duration) -> impl FnMut() -> bool {
    let until = std::time::Instant::now() + time;
    move || std::time::Instant::now() < until
}

/// The report of an aggregation that has succeeded.
pub fn report(attendance: &Attendance, session: &Session, plan: Plan, turnout: Turnout) -> Report {
    let (federation, me) = (attendance.federation(), attendance.me());
    let Turnout { included, counted, missing, rounds } = turnout;
    let (parties, left_out) = (federation.members().len(), named(attendance, missing));
    for LeftOut { party, reason, .. } in &left_out {
        tracing::info!(party = federation.label(*party), reason = reason.code(), "left out");
    }
    if left_out.iter().any(LeftOut::was_late) {
        tracing::warn!("members were left out for being late; {MORE_TIME}");
    }
    let (bytes, elapsed_s) = (attendance.bytes(), attendance.began.elapsed().as_secs_f64());
    tracing::info!(counted, parties, sent = bytes.sent, received = bytes.received, elapsed_s, "finished");
    attendance.metrics().aggregations.add(1);
    attendance.metrics().left_out.add((parties - counted) as u64);
    attendance.metrics().progress_percent.set(100);
    Report {
        id: session.id.clone(),
        federation: federation.fingerprint().to_string(),
        party: (me < parties).then_some(me),
        rule: federation.rule(),
        parties,
        dim: session.layout.values(),
        plan,
        rounds,
        included,
        counted,
        left_out,
        weight: None,
        signed: None,
        bytes,
        round_timeout_s: session.timeouts.round.as_secs_f64(),
        elapsed_s,
    }
}
