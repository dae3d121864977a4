//! The files that hold no tensors: drand rounds, federation files and sites' entries.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use hushsum::InputError;
use hushsum::beacon::{BeaconError, MAX_JSON_LEN};
use hushsum_files::{Fault, FileError, memory};

/// The most that the TOML parser keeps for any byte, and for one that can begin a table or a value.
const BYTE: u128 = 100;
const MARK: u128 = 1200;

/// What `verify` makes of a drand round that the user has fetched.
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

/// Refuses a TOML file whose parsing cannot fit in memory. Its other faults are left to its reader.
pub fn check_toml(path: &Path) -> Result<(), FileError> {
    let check = |status: fs::Metadata| -> Result<(), Fault> {
        let least = BYTE * u128::from(status.len());
        memory::check("reading it", least)?;
        let marks = fs::read(path)?.iter().filter(|byte| b".,=[{".contains(byte)).count();
        Ok(memory::check("reading it", least + MARK * marks as u128)?)
    };
    let regular = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    regular.map_or(Ok(()), check).map_err(|fault| fault.in_file(path))
}
