//! The secure sum through an untrusted server.
//!
//! Each [`Client`] hides its update under one mask for each neighbour, which cancel in the sum, and
//! one of its own. It shares the seeds of both kinds among its neighbours, so that the [`Server`] can
//! strip what is left if clients vanish. All parties derive the same [`Plan`] from their own
//! settings, and join it to a [`Session`](crate::Session) in a [`Job`].
//!
//! To hand the result out, each client runs inside a [`Recipient`]. The server runs a [`Certifier`] once it
//! has the sum, and then sends the [`Certificate::messages`] to every included client.

mod certificate;
mod client;
mod cost;
mod encoding;
mod error;
mod format;
mod graph;
mod guarantees;
mod job;
mod keys;
mod plan;
mod quorum;
mod server;
mod shamir;
mod vector;

// Public only with the feature `internals`, and free to change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod message;
#[cfg(not(feature = "internals"))]
mod message;

pub use certificate::Certificate;
pub use client::{Certified, Client, Recipient, Site};
pub use error::{Absence, Failure, Refusal};
pub use job::Job;
pub use message::Round;
pub use plan::{GraphKind, Plan, Ring};
pub use server::{Aggregate, Certifier, Server};
pub(crate) use vector::plain;
