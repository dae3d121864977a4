//! The robust rules, on a tree of committees with no server.
//!
//! This follows Algorithm 2 of Giskard (Touat et al., arXiv 2606.19129). In each *step*, every party secret-shares
//! some bits for each coordinate with its leaf committee, and proves that they are bits. The committees add the
//! shares up the tree. The root turns the totals into a *verdict*, and sends that down. A cheater can change only its
//! own bits, so it moves a count by one at most. Unlike the paper's, this root compares counts without opening them.
//!
//! A long update is cut into *segments*, and one step of one segment is a *pass*. A *seat* is a place in a
//! committee. A *dealing* is all that one party shares in a pass, and a *column* is one seat's part of it.
//!
//! To take part, make a [`Plan`] and a [`Job`], and drive a [`Party`].

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unused_imports, reason = "the simulator uses the rest")
)]

// The modules in layers. Each uses only those before it.

// Numbers for parties, seats and committees; why a run can fail; the header of every message.
mod failure;
mod id;
mod message;

// Which bits a party deals, and what the outcome means.
mod rule;

// The multiplications that compare a shared count with a rank.
mod circuit;

// Committee sizes, the seating, the schedule of passes, and their cost.
mod plan;

// Phase 1: dealing verifiable shares, and adding them up.
mod sharing;

// The end of phase 1: agreeing on whose dealings count.
mod agreement;

// Phases 2 and 4: the totals go up, and the verdict comes down.
mod tree;

// Phase 3: from shared totals to a verdict.
mod root;

// One party, which does all of that in each of its seats.
mod party;

pub use failure::Failure;
pub use party::{Aggregated, Job, Party};
pub use plan::{Alternatives, Plan};
pub(crate) use rule::plain;

/// What the simulator needs to wrap a party in a cheat, and to check its messages. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::agreement::*;
    pub use super::circuit::*;
    pub use super::id::*;
    pub use super::message::*;
    pub use super::party::*;
    pub use super::plan::*;
    pub use super::root::*;
    pub use super::rule::*;
    pub use super::sharing::*;
    pub use super::tree::*;
}
