//! The robust rules, on a tree of committees with no server.
//!
//! In each step of a search every party deals one bit for each coordinate to its base committee, with a
//! proof that it is a bit. Committees add the bits in secret and hand the sums up the tree. The root
//! opens the counts, picks a half, and sends that verdict down. A cheater can move a count by one at most.
//!
//! To take part, make a [`Plan`] and a [`Job`], and drive a [`Party`]. The public submodules describe the
//! messages, for simulators and for those who study the protocol; they may change in any release.

mod agreement;
pub mod children;
pub mod complaint;
mod cost;
pub mod dealing;
mod dispute;
mod engine;
mod guarantees;
mod job;
mod keys;
mod king;
mod last_votes;
mod member;
mod merkle;
pub mod message;
pub mod opening;
mod party;
mod plain;
mod plan;
mod proceedings;
mod rank;
mod rounds;
mod schedule;
mod sealed;
mod search;
mod seat;
mod sizing;
mod tally;
mod task;
mod total;
mod tree;
mod turn;

use serde::{Deserialize, Serialize};

pub use cost::Alternatives;
pub use engine::Engine;
pub use job::{Context, Job};
pub use keys::Keys;
pub use member::Member;
pub use party::Party;
pub(crate) use plain::plain;
pub use plan::Plan;
pub use schedule::{Pass, Schedule};
pub use sealed::Sealed;
pub use search::Search;
pub use sizing::{MAX_MEMBERS, Sizing};
pub use tally::{Tally, Verdict};
pub use task::{Input, Task};
pub use tree::{Committee, Place, Tree, TreeShape};

/// What a party ends with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregated {
    /// The result.
    pub value: crate::Update,
    /// The number of parties whose inputs counted to the end.
    pub counted: usize,
    /// The parties of this party's base committee that were left out, for being absent or for cheating.
    pub excluded: Vec<usize>,
    /// The rounds that it played.
    pub rounds: usize,
}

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
    #[error("the counts were not opened in time: too many parties cheat or are late")]
    NoVerdict,
    #[error("committees followed different searches: too many parties cheat or are late")]
    Diverged,
    #[error("too many other parties have failed")]
    OthersFailed,
}
