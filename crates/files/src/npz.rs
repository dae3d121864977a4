//! NumPy's `.npz` format: a zip archive of `.npy` arrays, stored or deflated.

use std::io::{self, Cursor, Read, Seek, Write};

use bytes::Bytes;
use hushsum::{Tensor, TensorSpec};
use rayon::prelude::*;
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Fault, npy};

const SUFFIX: &str = ".npy";

/// No deflate stream expands further, and a tensor of zeros comes close.
const MAX_EXPANSION: u64 = 1032;

/// The tensors in the archive's order. Only their headers are inflated.
pub(super) fn describe(reader: impl Read + Seek) -> Result<Vec<TensorSpec>, Fault> {
    let (mut archive, members) = open(reader)?;
    let describe = |(index, name): &(usize, String)| {
        let header = member(&mut archive, *index).and_then(|member| {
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
    let read = |(index, name): (usize, String)| {
        let mut archive = archive.clone();
        match member(&mut archive, index).and_then(|member| contents(member, &bytes)).and_then(npy::read) {
            Ok(tensor) => Ok((name, tensor)),
            Err(fault) => Err(fault.in_tensor(&name)),
        }
    };
    members.into_par_iter().map(read).collect()
}

/// The index and name of each tensor in an archive.
type Members = Vec<(usize, String)>;

fn open<R: Read + Seek>(reader: R) -> Result<(ZipArchive<R>, Members), Fault> {
    let mut archive = ZipArchive::new(reader)?;
    if archive.file_names_raw().any(|name| name.ends_with(b".pkl")) {
        return Err(Fault::Pickle);
    }
    // What is left of an archive may end with another one, which it held.
    if archive.offset() != 0 {
        return Err(ZipError::InvalidArchive("it does not end with its own directory".into()).into());
    }
    if archive.has_duplicate_names() {
        return Err(Fault::RepeatedMember);
    }
    if archive.has_overlapping_files()? {
        return Err(Fault::Bomb);
    }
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

fn member<R: Read + Seek>(archive: &mut ZipArchive<R>, index: usize) -> Result<ZipFile<'_, R>, Fault> {
    let member = archive.by_index(index)?;
    let expansion = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_EXPANSION };
    if member.size() > member.compressed_size().saturating_mul(expansion) {
        return Err(Fault::Bomb);
    }
    Ok(member)
}

fn contents(mut member: ZipFile<impl Read>, archive: &Bytes) -> Result<Bytes, Fault> {
    let size = member.size() as usize;
    let contents = match (member.compression(), member.data_start()) {
        (CompressionMethod::Stored, Some(start)) => {
            let stored = archive.get(start as usize..).and_then(|rest| rest.get(..size));
            archive.slice_ref(stored.ok_or(Fault::Bomb)?)
        }
        _ => {
            let mut inflated = Vec::new();
            inflated.try_reserve_exact(size).map_err(io::Error::from)?;
            member.by_ref().take(size as u64).read_to_end(&mut inflated)?;
            Tensor::private(inflated)
        }
    };
    if crc32fast::hash(&contents) == member.crc32() { Ok(contents) } else { Err(Fault::Checksum) }
}

/// Whether NumPy would read a tensor of this name back.
pub(super) fn can_name(name: &str) -> bool {
    !name.contains('\0') && name.len() + SUFFIX.len() <= u16::MAX.into()
}

/// Writes without compression, as `numpy.savez` does.
pub(super) fn write(out: impl Write + Seek, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(out);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}{SUFFIX}"), options)?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}
