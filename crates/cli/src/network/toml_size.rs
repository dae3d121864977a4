//! Keeps the parsing of federation files and sites' entries within the memory that there is.

use std::fs;
use std::path::Path;

use hushsum_files::{Fault, FileError, memory};

/// The most that the TOML parser keeps for any byte, and for one that can begin a table or a value.
const BYTE: u128 = 100;
const MARK: u128 = 1200;

/// Refuses a TOML file whose parsing cannot fit in memory. Its other faults are left to its reader.
pub fn check(path: &Path) -> Result<(), FileError> {
    let check = |status: fs::Metadata| -> Result<(), Fault> {
        let least = BYTE * u128::from(status.len());
        memory::check("reading it", least)?;
        let marks = fs::read(path)?.iter().filter(|byte| b".,=[{".contains(byte)).count();
        Ok(memory::check("reading it", least + MARK * marks as u128)?)
    };
    let regular = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    regular.map_or(Ok(()), check).map_err(|fault| fault.in_file(path))
}
