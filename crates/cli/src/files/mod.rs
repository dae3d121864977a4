//! Tensor files: `.safetensors`, `.npz` and `.npy`.
//!
//! Files are untrusted. Opening one reads only its headers, and checks them against its length, so
//! that nothing large is allocated for a run that is bound to be refused.

mod beacon;
mod error;
mod format;
mod input;
mod npy;
pub(crate) mod npz;
mod output;
mod safetensors;
mod toml;

pub use beacon::read_beacon;
pub use error::{Fault, FileError};
pub use input::{TensorFile, open_all, read_all};
pub use output::Output;
pub(crate) use toml::check_toml;

/// The free-form text that a safetensors file may carry beside its tensors.
type Metadata = std::collections::HashMap<String, String>;
