//! NumPy's `.npz` format: a zip archive of `.npy` arrays, stored or deflated.

use std::io::{self, Cursor, Read, Seek, Write};

use bytes::Bytes;
use hushsum::{Tensor, TensorSpec};
use rayon::prelude::*;
use zip::{ZipArchive, ZipWriter};

use crate::{Fault, archive, npy};

const SUFFIX: &str = ".npy";

/// The tensors in the archive's order. Only their headers are inflated.
pub(super) fn describe(reader: impl Read + Seek) -> Result<Vec<TensorSpec>, Fault> {
    let (mut archive, members) = open(reader)?;
    let describe = |(index, name): &(usize, String)| {
        let header = archive::member(&mut archive, *index).and_then(|member| {
            let size = member.size();
            npy::Header::read(member, size)
        });
        header.map(|header| header.spec(name)).map_err(|fault| fault.in_tensor(name))
    };
    members.iter().map(describe).collect()
}

/// The tensors of an `.npz` archive in memory, which those that are not compressed share.
pub fn read(bytes: Bytes) -> Result<Vec<(String, Tensor)>, Fault> {
    let (archive, members) = open(Cursor::new(&bytes[..]))?;
    let tensor = |index| {
        let mut archive = archive.clone();
        let mut member = archive::member(&mut archive, index)?;
        npy::read(archive::verify(archive::contents(&mut member, &bytes)?, member.crc32())?)
    };
    let read = |(index, name): (usize, String)| match tensor(index) {
        Ok(tensor) => Ok((name, tensor)),
        Err(fault) => Err(fault.in_tensor(&name)),
    };
    members.into_par_iter().map(read).collect()
}

/// The index and name of each tensor in an archive.
type Members = Vec<(usize, String)>;

fn open<R: Read + Seek>(reader: R) -> Result<(ZipArchive<R>, Members), Fault> {
    let archive = archive::open(reader)?;
    let mut members = Vec::new();
    for (index, name) in archive.file_names().enumerate() {
        let name = name?;
        match name.strip_suffix(SUFFIX) {
            Some(tensor) => members.push((index, tensor.into())),
            None if name.ends_with('/') => {}
            None => return Err(Fault::NotAnArray(name.into())),
        }
    }
    Ok((archive, members))
}

/// Whether NumPy would read a tensor of this name back.
pub(super) fn can_name(name: &str) -> bool {
    !name.contains('\0') && name.len() + SUFFIX.len() <= u16::MAX.into()
}

pub(super) fn write(out: impl Write + Seek, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut archive = ZipWriter::new(out);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}{SUFFIX}"), archive::stored())?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}
