//! Reading a drand round that the user has fetched.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use hushsum::InputError;
use hushsum::beacon::{BeaconError, MAX_JSON_LEN};

use super::{Fault, FileError};

/// What `verify` makes of the JSON in a file.
pub fn read_beacon<T>(
    path: &Path,
    verify: impl FnOnce(&[u8]) -> Result<T, BeaconError>,
) -> Result<T, FileError> {
    let read = || -> Result<T, Fault> {
        Fault::check_regular(&fs::metadata(path)?)?;
        let mut json = Vec::new();
        File::open(path)?.take(MAX_JSON_LEN as u64 + 1).read_to_end(&mut json)?;
        Ok(verify(&json).map_err(InputError::from)?)
    };
    read().map_err(|fault| fault.in_file(path))
}
