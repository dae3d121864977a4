//! The secure sum through an untrusted server, after Bonawitz et al., *Practical Secure Aggregation for
//! Privacy-Preserving Machine Learning* (CCS 2017).
//!
//! Each [`Client`] adds masks to its update: a *pair mask* for each neighbour, which that neighbour
//! subtracts, and a *self mask* of its own. It Shamir-shares the seeds of both kinds among its neighbours, so
//! that the [`Server`] can remove the masks that do not cancel, even if clients drop out.
//!
//! | [`Round`] | In the paper | Each client sends | The server answers with |
//! | --- | --- | --- | --- |
//! | `PublicKeys` | 0, AdvertiseKeys | two public keys | its neighbours' keys |
//! | `Shares` | 1, ShareKeys | encrypted shares of its two seeds | the *sharers*, who sent shares |
//! | `Upload` | 2, MaskedInputCollection | its masked update | the *survivors*, who uploaded |
//! | `Consistency` | 3, ConsistencyCheck | a *witness*'s signature on both lists | a quorum of those |
//! | `Unmask` | 4, Unmasking | one share for each neighbour | |
//! | `Result` | | a witness's signature on the result | a [`Certificate`], and the result |
//!
//! The last round is optional. For it, each client runs inside a [`Recipient`], and the server runs a
//! [`Certifier`] once it has the sum. All parties derive the same [`Plan`] from their own settings, and join
//! it to a [`Session`](crate::Session) in a [`Job`].

mod certificate;
mod client;
mod cost;
mod crypto;
mod encoding;
mod error;
mod format;
mod graph;
mod guarantees;
mod job;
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
