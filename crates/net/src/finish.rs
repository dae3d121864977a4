//! The end of an aggregation, for members and servers alike: the report of a success, or the cause of a failure.

use std::time::{Duration, Instant};

use hushsum::AggregationError::{Committee, Interrupted, Sum};
use hushsum::{InputError, Plan, Session, Spelling, sum};

use crate::error::describe;
use crate::link::Role;
use crate::report::{MORE_TIME, Missing};
use crate::transport::Links;
use crate::{Error, Failure, LeftOut, Reason, Report, Watch};

/// How long an interrupted site waits for its goodbyes to be answered.
const INTERRUPTED_LINGER: Duration = Duration::from_millis(300);

/// Whose inputs counted, and why the others' did not.
pub struct Participants {
    pub included: Vec<usize>,
    pub counted: usize,
    pub missing: Missing,
    pub rounds: usize,
}

impl Participants {
    /// All but the missing, which are in rising order.
    pub fn without(missing: Missing, parties: usize, rounds: usize) -> Self {
        let is_in = |party: &usize| missing.binary_search_by_key(party, |&(party, _)| party).is_err();
        let included: Vec<usize> = (0..parties).filter(is_in).collect();
        Self { counted: included.len(), included, missing, rounds }
    }
}

/// What the links, or a relay, tell of the members that are missing.
pub fn missing(links: &Links) -> Missing {
    let parties = links.federation().members().len();
    links.peers(|peers| match links.config.role {
        Role::Client => {
            let told = peers[0].goodbye.iter().flat_map(|goodbye| &goodbye.missing);
            told.filter(|(party, _)| *party < parties).cloned().collect()
        }
        _ => peers.iter().filter_map(|peer| Some((peer.number, peer.reason()?))).collect(),
    })
}

/// The reason that the links give for a party's absence, or else the protocol's.
pub fn explain(known: &Missing, party: usize, otherwise: Reason) -> (usize, Reason) {
    known.iter().find(|(known, _)| *known == party).cloned().unwrap_or((party, otherwise))
}

pub fn with_names(links: &Links, missing: Missing) -> Vec<LeftOut> {
    let members = links.federation().members();
    let name = |(party, reason): (usize, _)| LeftOut { party, name: members[party].name.clone(), reason };
    missing.into_iter().map(name).collect()
}

/// The members that may have caused a failure. On committees one failure makes the others leave too, so
/// leaving counts only against those whom the protocol names.
fn suspects(links: &Links, failure: &Failure) -> Vec<LeftOut> {
    let mut known = missing(links);
    let accused = match failure {
        Failure::Protocol(error @ Committee(_)) => error.named(),
        // A failed spool breaks the members' connections, through no fault of theirs.
        Failure::Spool { .. } => return Vec::new(),
        _ => &[],
    };
    let accused = accused.iter().filter(|&&party| party < links.federation().members().len());
    let mut suspects: Missing = accused.map(|&party| explain(&known, party, Reason::Excluded)).collect();
    known.retain(|(_, reason)| *reason != Reason::Left || links.config.role == Role::Collector);
    suspects.extend(known);
    suspects.sort_by_key(|&(party, _)| party);
    suspects.dedup_by_key(|(party, _)| *party);
    with_names(links, suspects)
}

/// What a server tells of an error of its own. Members that get no result read it too, so it quotes no value.
pub fn for_members(error: &Error) -> String {
    // The text travels, so it cannot be spelled for its reader. Most servers are run from the command line.
    Spelling::Flag.during(|| match error {
        Error::Failed { failure, left_out } => describe(failure, left_out),
        Error::Input(InputError::ResultOverflow { tensor, dtype, .. }) => {
            format!("the result of tensor {tensor:?} does not fit its dtype, {dtype}")
        }
        error => error.to_string(),
    })
}

/// Leaves after an error, and adds to it what is known of the others.
pub fn fail(links: &Links, mut error: Error, round: Duration, watch: Watch) -> Error {
    links.metrics().failures.inc();
    let is_interrupted = matches!(error, Error::Failed { failure: Failure::Protocol(Interrupted), .. });
    if let (Error::Failed { failure, left_out }, false) = (&mut error, is_interrupted) {
        // What the links know of a member says more than the protocol's reason.
        left_out.splice(..0, suspects(links, failure));
        left_out.sort_by_key(|member| member.party);
        left_out.dedup_by_key(|member| member.party);
    }
    if links.config.role.is_server() {
        links.set_error(for_members(&error));
    }
    if is_interrupted {
        let until = Instant::now() + INTERRUPTED_LINGER;
        links.leave(false, round, &[], &mut || Instant::now() < until);
        return error;
    }
    let server_fault = links.peers(|peers| peers.first()?.reason());
    links.leave(false, round, &[], &mut || watch(1.0));
    if let (Error::Failed { failure, left_out }, Role::Client) = (&mut error, links.config.role) {
        let says = links.peers(|peers| peers[0].goodbye.as_ref()?.error.clone());
        let says = says.map(|says| says.chars().take(4000).collect());
        // What the server says never replaces a member's own refusal, which may be the only sign that it cheats.
        match (&*failure, says, server_fault.clone().filter(|reason| *reason != Reason::Left)) {
            (Failure::Protocol(Sum(sum::Failure::Refused(_))), ..) => left_out.clear(),
            // Without its relay a committee fails in any way, so members are named only if the relay was there.
            (Failure::Protocol(Committee(_)), ..) if server_fault.is_none() => {
                *left_out = suspects(links, failure)
            }
            (Failure::Protocol(Committee(found)), Some(says), _) => {
                (*failure, *left_out) = (Failure::RelayGaveUp { says, found: found.clone() }, Vec::new())
            }
            (_, Some(says), _) => (*failure, *left_out) = (Failure::ServerGaveUp(says), Vec::new()),
            (_, None, Some(reason)) if !matches!(failure, Failure::NoServer { .. }) => {
                *failure = Failure::ServerGone(reason)
            }
            _ => *left_out = suspects(links, failure),
        }
    }
    error
}

/// The report of an aggregation that has succeeded.
pub fn report(links: &Links, session: &Session, plan: Plan, participants: Participants) -> Report {
    let (federation, me) = (links.federation(), links.config.me);
    let Participants { included, counted, missing, rounds } = participants;
    let (parties, left_out) = (federation.members().len(), with_names(links, missing));
    for LeftOut { party, reason, .. } in &left_out {
        tracing::info!(party = federation.label(*party), reason = reason.code(), "left out");
    }
    if left_out.iter().any(LeftOut::was_late) {
        tracing::warn!("members were left out for being late; {MORE_TIME}");
    }
    let (bytes, elapsed_s) = (links.bytes(), links.joined.elapsed().as_secs_f64());
    tracing::info!(counted, parties, sent = bytes.sent, received = bytes.received, elapsed_s, "finished");
    links.metrics().aggregations.inc();
    links.metrics().left_out.inc_by((parties - counted) as u64);
    links.metrics().progress_percent.set(100);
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
