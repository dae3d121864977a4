//! Opens a model by its headers, and then reads its tensors.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use hushsum::{Layout, Tensor, TensorSpec, Update};
use rayon::prelude::*;

use crate::format::{self, Format};
use crate::index::Index;
use crate::{FRAMEWORK, Fault, FileError, Metadata, PYTORCH, folder, memory, npy, npz, safetensors, torch};

/// A model whose headers have been read and checked: one file, or the shards that an index lists.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    /// The only file or the index: `path` itself, unless that is a folder.
    pub(super) entry: PathBuf,
    pub(super) shards: Vec<Shard>,
}

/// One file of tensors.
#[derive(Debug)]
pub(super) struct Shard {
    path: PathBuf,
    size: u64,
    format: Format,
    /// In the file's own order.
    pub specs: Vec<TensorSpec>,
    metadata: Metadata,
}

impl TensorFile {
    /// Reads the headers of a file, of a `.json` index and its shards, or of the weights in a Hugging Face
    /// folder. A file's contents tell its format, whatever its name.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let entry = match path.is_dir() {
            true => folder::weights(path).map_err(|fault| fault.in_file(path))?,
            false => path.into(),
        };
        let shards = match is_index(&entry) {
            true => Shard::open_listed(&entry)?,
            false => vec![Shard::open(&entry).map_err(|fault| fault.in_file(&entry))?],
        };
        let file = Self { path: path.into(), entry, shards };
        Layout::new(file.specs().cloned()).map_err(|error| Fault::from(error).in_file(path))?;
        Ok(file)
    }

    /// The file or folder, as the user named it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names, dtypes, shapes and ties.
    pub fn layout(&self) -> Layout {
        Layout::new(self.specs().cloned()).expect("checked on opening")
    }

    /// Reads each file into one buffer, which its tensors share where the format allows it.
    pub fn read(&self) -> Result<Update, FileError> {
        let named = |fault: Fault| fault.in_file(&self.path);
        let (layout, size) = (self.layout(), self.shards.iter().map(|shard| u128::from(shard.size)).sum());
        memory::check("reading it", layout.bytes().max(size)).map_err(|error| named(error.into()))?;
        let shards =
            par_try_map(&self.shards, |shard| shard.read().map_err(|fault| fault.in_file(&shard.path)))?;
        let update = Update::new(shards.into_iter().flatten()).map_err(|error| named(error.into()))?;
        layout.check(&update.layout()).map_err(|_| named(Fault::Changed))?;
        Ok(update)
    }

    /// The tensors in the order of the files.
    pub(super) fn specs(&self) -> impl Iterator<Item = &TensorSpec> {
        self.shards.iter().flat_map(|shard| &shard.specs)
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.shards[0].metadata
    }

    /// The files that the tensors come from, and their index.
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().map(|shard| shard.path.as_path()).chain([self.entry.as_path()])
    }

    /// The Hugging Face folder that these are the weights of.
    pub(super) fn folder(&self) -> Option<&Path> {
        (is_index(&self.entry) || folder::usual_name(&self.entry).is_some())
            .then(|| folder::parent(&self.entry))
    }

    fn is_npy(&self) -> bool {
        matches!(&self.shards[..], [only] if only.format == Format::Npy)
    }
}

pub(super) fn is_index(path: &Path) -> bool {
    format::extension(path) == "json"
}

impl Shard {
    fn open_listed(index: &Path) -> Result<Vec<Self>, FileError> {
        let listing = Index::read(index).map_err(|fault| fault.in_file(index))?;
        let open = |(name, listed)| {
            // In the hub's cache the index is a link, and the shards lie beside the link.
            let path = index.with_file_name(name);
            let checked =
                Self::open(&path).and_then(|shard| Index::check(listed, &shard.specs).map(|()| shard));
            checked.map_err(|fault| fault.in_file(&path))
        };
        listing.shards().into_iter().map(open).collect()
    }

    fn open(path: &Path) -> Result<Self, Fault> {
        let status = fs::metadata(path)?;
        Fault::check_regular(&status)?;
        // Unbuffered, since a buffer would keep an unwiped copy of the private values after the header.
        let (reader, size) = (File::open(path)?, status.len());
        let format = Format::of_contents(&reader, path)?;
        let (specs, metadata) = match format {
            Format::Safetensors => safetensors::describe(reader, size)?,
            Format::Torch => (torch::describe(reader, size)?, [(FRAMEWORK.into(), PYTORCH.into())].into()),
            Format::Npz => (npz::describe(reader)?, Metadata::new()),
            Format::Npy => (vec![npy::Header::read(reader, size)?.spec(Update::UNNAMED)], Metadata::new()),
        };
        Ok(Self { path: path.into(), size, format, specs, metadata })
    }

    fn read(&self) -> Result<Vec<(String, Tensor)>, Fault> {
        let bytes = Tensor::private(fs::read(&self.path)?);
        match self.format {
            Format::Safetensors => safetensors::read(bytes),
            Format::Torch => torch::read(bytes),
            Format::Npz => npz::read(bytes),
            Format::Npy => Ok(vec![(self.specs[0].name.clone(), npy::read(bytes)?)]),
        }
    }
}

/// Opens the files of one aggregation. The tensor of a `.npy` file has no name, so it takes the one
/// that the other files give their only tensor.
pub fn open_all(paths: &[&Path]) -> Result<Vec<TensorFile>, FileError> {
    let mut files = par_try_map(paths, |path| TensorFile::open(path))?;
    let named = files.iter().find(|file| !file.is_npy() && file.specs().count() == 1);
    if let Some(name) = named.map(|file| file.shards[0].specs[0].name.clone()) {
        for file in files.iter_mut().filter(|file| file.is_npy()) {
            file.shards[0].specs[0].name.clone_from(&name);
        }
    }
    Ok(files)
}

/// Reads files on all cores.
pub fn read_all(files: &[TensorFile]) -> Result<Vec<Update>, FileError> {
    par_try_map(files, TensorFile::read)
}

/// If several items fail, the error is that of the first, however the threads were scheduled.
fn par_try_map<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U, FileError> + Sync + Send,
) -> Result<Vec<U>, FileError> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}
