//! Refusing a federation file, or a site's entry, whose parsing cannot fit in memory.

use std::fs;
use std::path::Path;

use super::{Fault, FileError};
use crate::memory;

/// The most that the parser keeps for any byte, and for one that can begin a table or a value.
const BYTE: u128 = 100;
const MARK: u128 = 1200;

/// What is wrong with the file in other ways is left to its reader.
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
