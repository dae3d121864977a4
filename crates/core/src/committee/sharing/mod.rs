//! Verifiable secret sharing: how a party's bits become shares that a committee can add up.
//!
//! This is phase 1 of Giskard's Algorithm 2, its `InputShare`. The paper shares each bit by itself, and checks it by a
//! multiplication. Here a *dealer* packs all its bits into the *rows* of one *dealing*, and proves at once that all
//! are bits. A row is a polynomial that holds several secrets, and a member's *column* is its share of every row.

mod check;
mod columns;
mod context;
mod dealing;
mod last_votes;
mod masks;
mod merkle;

pub use check::{Checked, Checker, check};
pub use columns::{ColumnSum, Columns};
pub use context::Context;
pub use dealing::{Shared, Signed};
pub use last_votes::LastVotes;
pub use masks::Masks;
