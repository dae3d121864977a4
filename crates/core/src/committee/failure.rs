//! The ways in which committees can end without a result.

use serde::{Deserialize, Serialize};

/// Why committees could not finish.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Failure {
    #[error("only {stayed} of a committee's {members} members stayed, and it needs {needed}")]
    TooFew { stayed: usize, members: usize, needed: usize },
    #[error("parties {parties:?} cheated or were absent, and their committee tolerates only {tolerated}")]
    TooManyExcluded { parties: Vec<usize>, tolerated: usize },
    #[error(
        "parties {parties:?} left in mid-search, and the plan says to fail then ({})",
        crate::Setting::OnExit
    )]
    Left { parties: Vec<usize> },
    #[error("a committee could not agree on whose inputs count: too many members cheat or are late")]
    NoAgreement,
    #[error("a step got no verdict in time: too many parties cheat or are late")]
    NoVerdict,
    #[error("committees followed different searches: too many parties cheat or are late")]
    Diverged,
    #[error("too many other parties have failed")]
    OthersFailed,
}
