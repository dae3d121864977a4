//! A drand round that the user has fetched and saved.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use hushsum::InputError;
use hushsum::beacon::{MAX_JSON_LEN, identify};

use crate::{Fault, FileError};

/// Verifies a round, as the JSON that a drand relay returns, and gives its randomness.
pub fn read_beacon(path: &Path) -> Result<[u8; 32], FileError> {
    let read = || -> Result<_, Fault> {
        Fault::check_regular(&fs::metadata(path)?)?;
        let mut json = Vec::new();
        File::open(path)?.take(MAX_JSON_LEN as u64 + 1).read_to_end(&mut json)?;
        let (_, randomness) = identify(&json).map_err(InputError::from)?;
        Ok(randomness)
    };
    read().map_err(|fault| fault.in_file(path))
}
