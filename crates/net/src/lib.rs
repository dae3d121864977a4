//! Runs hushsum between real machines.
//!
//! A [`Federation`] file names the members, their public keys and the rule. Each member opens a
//! [`Party`] with its [`Key`], and calls [`Party::aggregate`] once for each round of training. A sum, or a
//! committee rule through a relay, also needs a [`Server`]. The calls block, and drive the same state
//! machines as the simulator.
//!
//! ```no_run
//! use hushsum_net::{Contribution, Party};
//!
//! let mut party = Party::open("federation.toml".as_ref(), "site.key".as_ref())?;
//! let update = vec![0.5f32, -1.0].into();
//! let outcome = party.aggregate(Contribution::new("round-7", update), &mut |_progress| true)?;
//! println!("{:?} from {:?}", outcome.value, outcome.report.included);
//! # Ok::<(), hushsum_net::Error>(())
//! ```

// Some of the internals serve only the command.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

mod disk;
mod driver;
mod error;
mod finish;
mod ledger;
mod link;
mod message;
mod metrics;
mod mounts;
mod party;
mod rendezvous;
mod report;
mod server;
mod spool;
mod terms;
mod transport;

// Public only with the feature `internals`, and free to change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod federation;
#[cfg(not(feature = "internals"))]
mod federation;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod key;
#[cfg(not(feature = "internals"))]
mod key;

pub use error::{Error, Failure, FileFault};
pub use federation::{Aggregation, Draft, Federation, FederationError, Fingerprint, Section, Shape, Site};
pub use key::Key;
pub use ledger::FileLedger;
pub use mounts::Transience;
pub use party::{Contribution, Party};
pub use report::{Difference, LeftOut, Outcome, Reason, Report, Transferred};
pub use server::{Gathered, Request, Served, Server};
#[cfg(feature = "harness")]
#[doc(hidden)]
pub use transport::harness;

/// Is told how far an aggregation has come, from 0 to 1, and interrupts it by returning false. It is called
/// on the caller's thread, between the steps of the protocol and at least ten times a second while waiting.
pub type Watch<'a> = &'a mut dyn FnMut(f64) -> bool;
