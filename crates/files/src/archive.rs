//! Zip archives, which hold NumPy's arrays and PyTorch's checkpoints.

use std::io::{self, Read, Seek};

use bytes::Bytes;
use hushsum::Tensor;
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive};

use crate::Fault;

/// Deflate's highest ratio of expansion. A tensor of zeros comes close to it.
pub const MAX_EXPANSION: u64 = 1032;

pub fn open<R: Read + Seek>(reader: R) -> Result<ZipArchive<R>, Fault> {
    let mut archive = ZipArchive::new(reader)?;
    // A truncated archive may end with an archive that it contained, which must not be taken for it.
    if archive.offset() != 0 {
        return Err(ZipError::InvalidArchive("it does not end with its own directory".into()).into());
    }
    if archive.has_duplicate_names() {
        return Err(Fault::RepeatedMember);
    }
    if archive.has_overlapping_files()? {
        return Err(Fault::Bomb);
    }
    Ok(archive)
}

/// Opens a member, if its compressed bytes could expand to the size that it claims.
pub fn member<R: Read + Seek>(archive: &mut ZipArchive<R>, index: usize) -> Result<ZipFile<'_, R>, Fault> {
    let member = archive.by_index(index)?;
    let expansion = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_EXPANSION };
    if member.size() > member.compressed_size().saturating_mul(expansion) {
        return Err(Fault::Bomb);
    }
    Ok(member)
}

/// A member's bytes, which share the memory of `archive` unless they are compressed.
pub fn contents(member: &mut ZipFile<impl Read>, archive: &Bytes) -> Result<Bytes, Fault> {
    match (member.compression(), member.data_start()) {
        (CompressionMethod::Stored, Some(start)) => {
            let stored = archive.get(start as usize..).and_then(|rest| rest.get(..member.size() as usize));
            Ok(archive.slice_ref(stored.ok_or(Fault::Bomb)?))
        }
        _ => copy(member),
    }
}

/// A member's bytes in a buffer of their own.
pub fn copy(member: &mut ZipFile<impl Read>) -> Result<Bytes, Fault> {
    let (size, mut bytes) = (member.size(), Vec::new());
    bytes.try_reserve_exact(size as usize).map_err(io::Error::from)?;
    member.take(size).read_to_end(&mut bytes)?;
    Fault::check_length(size.into(), bytes.len() as u64)?;
    Ok(Tensor::private(bytes))
}

pub fn verify(contents: Bytes, crc32: u32) -> Result<Bytes, Fault> {
    if crc32fast::hash(&contents) == crc32 { Ok(contents) } else { Err(Fault::Checksum) }
}

/// For members without compression, as NumPy and PyTorch write them.
pub fn stored() -> SimpleFileOptions {
    SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true)
}
