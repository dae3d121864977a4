//! The secure sum through an untrusted server.
//!
//! Each [`Client`] hides its update under one mask for each neighbour, which cancel in the sum, and
//! one of its own. It shares the seeds of both kinds among its neighbours, so that the [`Server`] can
//! strip what is left if clients vanish. All parties derive the same [`Plan`] from their own
//! settings, and join it to a [`Session`](crate::Session) in a [`Job`].

mod client;
mod cost;
mod encoding;
mod error;
mod graph;
mod guarantees;
mod job;
mod keys;
pub mod message;
mod plan;
mod server;
mod shamir;
mod vector;

pub use client::{Client, Site};
pub use error::{Absence, Failure, Refusal};
pub use job::Job;
pub use message::Round;
pub use plan::{GraphKind, Plan, Ring};
pub use server::{Aggregate, Server};
pub(crate) use vector::plain;
