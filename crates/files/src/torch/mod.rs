//! What `torch.save` writes: a pickle that describes the tensors, and the storages that hold their values.
//!
//! Since PyTorch 1.6 these are the members of a zip archive. In the legacy format they follow each other.

mod pickle;
mod state_dict;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::io::{Cursor, Read, Seek, SeekFrom};

use bytes::Bytes;
use hushsum::{Tensor, TensorSpec};
use zip::ZipArchive;
use zip::read::ZipFile;

use self::pickle::Pickle;
use self::state_dict::View;
pub use self::write::{can_name, write};
use crate::{Fault, archive};

/// The number with which the legacy format begins, as a pickle spells it.
pub const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const PICKLE: &str = "data.pkl";

/// The folder in which an archive keeps a checkpoint, if it is one.
pub fn folder<R: Read + Seek>(archive: &ZipArchive<R>) -> Option<String> {
    archive.file_names().flatten().find_map(|name| {
        name.split_once('/').filter(|&(_, file)| file == PICKLE).map(|(folder, _)| folder.to_owned())
    })
}

/// The tensors in the order in which they were saved.
pub fn describe(reader: impl Read + Seek, size: u64) -> Result<Vec<TensorSpec>, Fault> {
    let Checkpoint { tensors, .. } = Checkpoint::open(reader, size)?;
    let mut first_names = BTreeMap::new();
    let specs = tensors.iter().map(|(name, view)| TensorSpec {
        tied_to: Some(*first_names.entry(view).or_insert(name)).filter(|&first| first != name).cloned(),
        ..TensorSpec::new(name, view.values.dtype, view.values.shape.clone())
    });
    Ok(specs.collect())
}

/// The tensors in `bytes`. Equal views of one storage become clones of one tensor, which ties them.
pub fn read(bytes: Bytes) -> Result<Vec<(String, Tensor)>, Fault> {
    let Checkpoint { tensors, mut storages, big_endian } =
        Checkpoint::open(Cursor::new(&bytes[..]), bytes.len() as u64)?;
    let (mut buffers, mut views) = (HashMap::new(), BTreeMap::new());
    let mut read = |view: View| -> Result<Tensor, Fault> {
        if !buffers.contains_key(&view.storage) {
            buffers.insert(view.storage.clone(), storages.contents(&view.storage, &bytes)?);
        }
        if !views.contains_key(&view) {
            views.insert(view.clone(), view.values.read(&buffers[&view.storage], big_endian)?);
        }
        Ok(views[&view].clone())
    };
    let read = |(name, view): (String, View)| match read(view) {
        Ok(tensor) => Ok((name, tensor)),
        Err(fault) => Err(fault.in_tensor(&name)),
    };
    tensors.into_iter().map(read).collect()
}

struct Checkpoint<R> {
    tensors: Vec<(String, View)>,
    storages: Storages<R>,
    big_endian: bool,
}

enum Storages<R> {
    Zip {
        archive: ZipArchive<R>,
        folder: String,
    },
    /// Where each one starts in the file, and its length.
    Legacy(HashMap<String, (u64, u64)>),
}

impl<R: Read + Seek> Checkpoint<R> {
    /// Reads all but the values, and checks that those are there.
    fn open(mut reader: R, size: u64) -> Result<Self, Fault> {
        let mut start = [0; 2];
        reader.read_exact(&mut start)?;
        reader.rewind()?;
        let mut checkpoint = if &start == b"PK" { Self::zip(reader) } else { Self::legacy(reader, size) }?;
        let mut total = 0u128;
        for (name, View { storage, values }) in &checkpoint.tensors {
            let len = checkpoint.storages.len(storage);
            len.and_then(|len| values.check(len)).map_err(|fault| fault.in_tensor(name))?;
            total = total.saturating_add(values.bytes());
        }
        // Views can repeat a storage any number of times. Allow them the expansion of deflate, or 67 MB.
        if total > u128::from(size.max(1 << 16)) * u128::from(archive::MAX_EXPANSION) {
            return Err(Fault::Expanded);
        }
        Ok(checkpoint)
    }

    fn zip(reader: R) -> Result<Self, Fault> {
        let mut archive = archive::open(reader)?;
        let folder = folder(&archive).ok_or(Fault::Pickle)?;
        let mut record = |name: &str| -> Result<Option<Bytes>, Fault> {
            let Some(index) = archive.index_for_name(&format!("{folder}/{name}")) else { return Ok(None) };
            let mut member = archive::member(&mut archive, index)?;
            if member.size() > pickle::MAX_LEN {
                return Err(Fault::HeaderTooLong { claimed: member.size(), limit: pickle::MAX_LEN });
            }
            verify(archive::copy(&mut member)?, member.crc32()).map(Some)
        };
        let tensors = Pickle::read(&record(PICKLE)?.ok_or(Fault::Pickle)?[..])?.tensors()?;
        let big_endian = record("byteorder")?.is_some_and(|order| order == "big");
        Ok(Self { tensors, storages: Storages::Zip { archive, folder }, big_endian })
    }

    fn legacy(mut reader: R, size: u64) -> Result<Self, Fault> {
        // The magic number, the format's version, and a description of the machine.
        for _ in 0..3 {
            Pickle::read(&mut reader)?;
        }
        let pickle = Pickle::read(&mut reader)?;
        let tensors = pickle.tensors()?;
        let classes: HashMap<_, _> = (0..pickle.objects.len()).filter_map(|id| pickle.storage(id)).collect();
        let (keys, mut storages) = (Pickle::read(&mut reader)?, HashMap::new());
        for &key in keys.sequence(keys.root).ok_or(Fault::PickleSyntax)? {
            let (&key, class) =
                keys.text(key).and_then(|key| classes.get_key_value(key)).ok_or(Fault::PickleSyntax)?;
            let mut values = [0; 8];
            reader.read_exact(&mut values).map_err(Fault::in_header)?;
            let described =
                u128::from(u64::from_le_bytes(values)) * state_dict::dtype_of(class)?.size() as u128;
            let start = reader.stream_position()?;
            let found = size.saturating_sub(start);
            if described > found.into() {
                return Err(Fault::CutShort { described, found });
            }
            storages.insert(key.to_owned(), (start, described as u64));
            reader.seek(SeekFrom::Start(start + described as u64))?;
        }
        Fault::check_length(reader.stream_position()?.into(), size)?;
        Ok(Self { tensors, storages: Storages::Legacy(storages), big_endian: false })
    }
}

impl<R: Read + Seek> Storages<R> {
    fn len(&mut self, key: &str) -> Result<u64, Fault> {
        match self {
            Self::Zip { archive, folder } => Ok(member(archive, folder, key)?.size()),
            Self::Legacy(places) => Ok(places.get(key).ok_or(Fault::NoStorage)?.1),
        }
    }

    fn contents(&mut self, key: &str, file: &Bytes) -> Result<Bytes, Fault> {
        match self {
            Self::Zip { archive, folder } => {
                let mut member = member(archive, folder, key)?;
                verify(archive::contents(&mut member, file)?, member.crc32())
            }
            Self::Legacy(places) => {
                let &(start, len) = places.get(key).ok_or(Fault::NoStorage)?;
                Ok(file.slice(start as usize..(start + len) as usize))
            }
        }
    }
}

fn member<'a, R: Read + Seek>(
    archive: &'a mut ZipArchive<R>,
    folder: &str,
    key: &str,
) -> Result<ZipFile<'a, R>, Fault> {
    let index = archive.index_for_name(&format!("{folder}/data/{key}")).ok_or(Fault::NoStorage)?;
    archive::member(archive, index)
}

/// PyTorch can be told to skip checksums, and then writes zero.
fn verify(contents: Bytes, crc32: u32) -> Result<Bytes, Fault> {
    if crc32 == 0 { Ok(contents) } else { archive::verify(contents, crc32) }
}
