//! Train one model together without showing anyone your updates.

pub mod beacon;
pub mod chance;
pub mod channel;
pub mod committee;
pub mod crypto;
pub mod encoding;
mod error;
mod ledger;
mod machine;
mod options;
mod plain;
mod plan;
mod session;
pub mod sum;
mod tensor;
mod update;
pub mod wire;

pub use crypto::{Identity, PublicKey, Rng};
pub use error::{AggregationError, Error, InputError};
pub use ledger::{Ledger, LedgerError, MemoryLedger};
pub use machine::{Envelope, Machine, Time};
pub use options::{OnExit, Options, Rule, Seed, Threat};
pub use plain::{Inputs, plain};
pub use plan::{Cost, Plan, Traffic};
pub use session::{PROTOCOL_VERSION, Roster, Session, Timeouts};
pub use tensor::{DType, Element, Tensor};
pub use update::{Layout, TensorSpec, Update};
