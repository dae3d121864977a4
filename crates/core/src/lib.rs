//! Train one model together without showing anyone your updates.
//!
//! - [`sum`]: a weighted sum or mean through an untrusted server, which survives dropouts.
//! - [`committee`]: a median, quantile, sign vote or bounded mean with no server, which survives cheaters.
//!
//! [`Plan`] chooses the parameters of any [`Rule`], and a [`Job`] joins them to a [`Session`]. Each [`Party`] to
//! the job, and the [`Server`] of a sum, is a [`Machine`] with no I/O and no clock. [`plain()`] computes a rule
//! in the clear:
//!
//! ```
//! use hushsum::{Inputs, Options, Rule, Update, plain};
//!
//! let updates = [1.0f32, 2.0, 3.0, 4.0, 1e9].map(|value| Update::from(vec![value]));
//! let median = plain(Rule::Median, Inputs::new(&updates), &Options::default())?;
//! assert_eq!(median, Update::from(vec![3.0f32]));
//! # Ok::<(), hushsum::Error>(())
//! ```
//!
//! The code is unaudited.

// Some of the internals serve only the simulator and the tests.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

pub mod beacon;
pub mod committee;
mod error;
mod job;
mod layout;
mod ledger;
mod machine;
mod noise;
mod options;
mod outcome;
mod party;
mod plain;
mod plan;
mod repeat;
mod saved;
mod server;
mod session;
mod setting;
pub mod sum;
mod tensor;
mod update;

// Public only with the feature `internals`, and free to change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod chance;
#[cfg(not(feature = "internals"))]
mod chance;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod channel;
#[cfg(not(feature = "internals"))]
mod channel;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod counters;
#[cfg(not(feature = "internals"))]
mod counters;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod crypto;
#[cfg(not(feature = "internals"))]
mod crypto;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod encoding;
#[cfg(not(feature = "internals"))]
mod encoding;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod wire;
#[cfg(not(feature = "internals"))]
mod wire;

pub use crypto::{Identity, PublicKey, Rng};
pub use error::{AggregationError, Error, InputError};
pub use job::{Job, Protocol};
pub use layout::{Layout, TensorSpec};
pub use ledger::{Ledger, LedgerError, MemoryLedger};
pub use machine::{Envelope, Machine, Time};
pub use options::{OnExit, Options, Reveal, Rule, Seed, Threat, UnknownRule};
pub use outcome::Outcome;
pub use party::Party;
pub use plain::{Inputs, plain};
pub use plan::{Cost, Plan, Traffic};
pub use server::Server;
pub use session::{PROTOCOL_VERSION, Roster, Session, Timeouts};
pub use setting::{Setting, Spelling};
pub use sum::Site;
pub use tensor::{DType, Element, Tensor};
pub use update::Update;
