//! Seeded runs of both protocols, which the test vectors freeze and the fuzz targets start from.

mod case;
mod delivery;
mod faults;
pub mod fuzz;
mod record;

use std::path::{Path, PathBuf};

use hushsum_net::Federation;

pub use case::{Case, FROZEN, case};
pub use delivery::{DELIVERY, Delivery};
pub use record::{Record, Sent, Step};

/// A path below the folder of the test vectors.
pub fn vector(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors").join(path)
}

/// One of the federation files that the first release wrote.
pub fn federation(name: &str) -> Federation {
    Federation::load(&vector("stored-1").join(name).join("federation.toml")).unwrap()
}
