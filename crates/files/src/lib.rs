//! Reads and writes models: Hugging Face folders, PyTorch checkpoints, `.safetensors`, `.npz` and `.npy`.
//!
//! Files are untrusted. Opening one reads only its headers, and checks them against its length, so
//! that nothing large is allocated for a run that is bound to be refused. No code in a file is ever run.
//!
//! ```no_run
//! use hushsum_files::{Output, TensorFile};
//!
//! let input = TensorFile::open("checkpoint/".as_ref())?;
//! // From here on, the room for the result is reserved.
//! let output = Output::new("averaged/".as_ref(), &input.layout(), std::slice::from_ref(&input))?;
//! let update = input.read()?;
//! // An aggregation goes here.
//! output.write(&update)?;
//! # Ok::<(), hushsum_files::FileError>(())
//! ```

mod archive;
mod beacon;
mod error;
mod folder;
mod format;
mod index;
mod input;
// This, like every hidden item, is public only for the `hushsum` command.
#[doc(hidden)]
pub mod memory;
mod npy;
mod npz;
mod output;
mod safetensors;
mod strided;
mod torch;

pub use beacon::read_beacon;
pub use error::{Fault, FileError};
pub use input::{TensorFile, open_all, read_all};
#[doc(hidden)]
pub use npz::read as read_npz;
pub use output::Output;

/// The free-form text that a safetensors file may carry beside its tensors.
type Metadata = std::collections::HashMap<String, String>;

/// The metadata key that tells loaders which framework saved the file, and its value for PyTorch.
const FRAMEWORK: &str = "format";
const PYTORCH: &str = "pt";
