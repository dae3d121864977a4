//! Tensor files: `.safetensors`, `.npz` and `.npy`.
//!
//! Files are untrusted. Opening one reads only its headers, and checks them against its length, so
//! that nothing large is allocated for a run that is bound to be refused.

mod error;
mod format;
mod input;
pub mod memory;
mod npy;
mod npz;
mod output;
mod safetensors;

pub use error::{Fault, FileError};
pub use input::{TensorFile, open_all, read_all};
pub use npz::read as read_npz;
pub use output::Output;

/// The free-form text that a safetensors file may carry beside its tensors.
type Metadata = std::collections::HashMap<String, String>;
