//! The report of an aggregation, and the reasons why a site can be missing from one.

use std::fmt::{self, Write};

use hushsum::sum::Absence;
use hushsum::{Plan, Rule, Update};
use serde::{Deserialize, Serialize};

/// What to change if a site ran out of time.
pub(crate) const MORE_TIME: &str =
    "if a link is too slow, lower `bandwidth` or raise `round` under [timeouts] in the federation file";

/// The parties that are not in a result, in rising order.
pub(crate) type Missing = Vec<(usize, Reason)>;

/// A result, and how it came about.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The aggregate.
    pub value: Update,
    /// Who took part, and what it cost.
    pub report: Report,
}

/// One site's view of an aggregation.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The aggregation's id.
    pub id: String,
    /// The fingerprint of the federation file.
    pub federation: String,
    /// This site's number, or `None` on the server.
    pub party: Option<usize>,
    /// The rule.
    pub rule: Rule,
    /// The number of members.
    pub parties: usize,
    /// The number of values in an update.
    pub dim: usize,
    /// The parameters.
    pub plan: Plan,
    /// The rounds that the run took.
    pub rounds: usize,
    /// The parties whose inputs are known to have counted: for a member of a sum, the survivors that a quorum
    /// signed with the result. In a tree, a party learns only the number of
    /// those left out of other committees; if there are any, this lists its own committee alone. A relay
    /// lists the parties that told it that they have a result.
    pub included: Vec<usize>,
    /// The number of parties whose inputs counted.
    pub counted: usize,
    /// The parties that are known to have been left out.
    pub left_out: Vec<LeftOut>,
    /// The total weight, on the server of a sum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u64>,
    /// On the server of a sum, whether a quorum signed the result. No member takes it otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed: Option<bool>,
    /// This site's traffic.
    pub bytes: Transferred,
    /// The seconds that a round was allowed to take.
    pub round_timeout_s: f64,
    /// The seconds from this site's start to its end.
    pub elapsed_s: f64,
}

/// Bytes of messages, the result of a sum among them, without the framing of TLS and TCP.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Transferred {
    /// Bytes sent.
    pub sent: u64,
    /// Bytes received.
    pub received: u64,
}

/// A party whose input did not count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeftOut {
    /// Its number.
    pub party: usize,
    /// Its name in the federation file.
    pub name: String,
    /// The cause, as far as this site can tell. Where it comes from a server, it is only that server's claim.
    pub reason: Reason,
}

impl LeftOut {
    /// Whether it stayed connected, and may only have needed more time.
    pub(crate) fn was_late(&self) -> bool {
        matches!(self.reason, Reason::Dropped(Absence::Silent(_)) | Reason::Excluded)
    }
}

impl Serialize for LeftOut {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            party: usize,
            name: &'a str,
            reason: &'static str,
            detail: String,
        }
        let Self { party, name, reason } = self;
        Json { party: *party, name, reason: reason.code(), detail: reason.to_string() }.serialize(serializer)
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", label(self.party, &self.name), self.reason)
    }
}

/// How messages name a member.
pub(crate) fn label(party: usize, name: &str) -> String {
    format!("party {party} ({name})")
}

/// The first few members that were left out, as the end of an error message.
pub(crate) fn list(left_out: &[LeftOut]) -> String {
    const SHOWN: usize = 8;
    let mut text = String::new();
    left_out.iter().take(SHOWN).for_each(|party| _ = write!(text, "; {party}"));
    if left_out.len() > SHOWN {
        _ = write!(text, "; and {} more", left_out.len() - SHOWN);
    }
    text
}

/// Why a party, or the server, is missing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Reason {
    #[error("it did not join")]
    Absent,
    #[error("it cannot be reached ({0})")]
    Unreachable(String),
    #[error("whoever answers at its address has another key than the federation file gives")]
    WrongKey,
    #[error("it does not accept this site's key: the federation files differ in their members")]
    Denied,
    #[error("it is in the aggregation {0:?}")]
    OtherAggregation(String),
    #[error("{0}")]
    Differs(Difference),
    #[error("its connection was lost")]
    Disconnected,
    #[error("it stopped answering")]
    Silent,
    #[error("it left")]
    Left,
    #[error("it was restarted")]
    Restarted,
    #[error("it sent a malformed or oversized message")]
    Malformed,
    #[error("{0}")]
    Dropped(Absence),
    #[error("it was late, or broke the protocol")]
    Excluded,
    #[error("it is waiting for more parties")]
    Waiting,
}

impl Reason {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        if let Self::Differs(difference) = self { difference.into() } else { self.into() }
    }
}

/// How one site's settings differ from another's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, strum::IntoStaticStr)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Difference {
    #[error("the releases of hushsum differ: they speak versions {0} and {1} of the protocol")]
    #[strum(serialize = "version-differs")]
    Version(u32, u32),
    #[error("the federation files differ in {0}; compare them with `hushsum check`")]
    #[strum(serialize = "federation-differs")]
    Federation(crate::federation::Section),
    #[error("{0}")]
    #[strum(serialize = "layout-differs")]
    Layout(String),
    #[error("the base models ({}) differ, or only one side has one", hushsum::Setting::Base)]
    #[strum(serialize = "base-differs")]
    Base,
    #[error("the contexts differ")]
    #[strum(serialize = "context-differs")]
    Context,
}
