//! Reading tensor files.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use hushsum::{Layout, Tensor, TensorSpec, Update};
use rayon::prelude::*;

use super::format::Format;
use super::{Fault, FileError, Metadata, npy, npz, safetensors};
use crate::memory;

/// A tensor file whose headers have been read and checked.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    format: Format,
    /// In the file's own order.
    pub(super) specs: Vec<TensorSpec>,
    pub(super) metadata: Metadata,
}

impl TensorFile {
    /// Reads the headers. The contents tell the format, whatever the name.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::describe(path).map_err(|fault| fault.in_file(path))
    }

    fn describe(path: &Path) -> Result<Self, Fault> {
        let status = fs::metadata(path)?;
        Fault::check_regular(&status)?;
        // A buffer would keep the values that follow a header.
        let mut reader = File::open(path)?;
        let mut start = Vec::new();
        Read::by_ref(&mut reader).take(Format::SIGNATURE).read_to_end(&mut start)?;
        reader.rewind()?;
        let format = Format::of_contents(&start, path)?;
        let (specs, metadata) = match format {
            Format::Safetensors => safetensors::describe(reader, status.len())?,
            Format::Npz => (npz::describe(reader)?, Metadata::new()),
            Format::Npy => {
                (vec![npy::Header::read(reader, status.len())?.spec(Update::UNNAMED)], Metadata::new())
            }
        };
        Layout::new(specs.clone())?;
        Ok(Self { path: path.into(), format, specs, metadata })
    }

    /// The file, as the user named it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names, dtypes and shapes.
    pub fn layout(&self) -> Layout {
        Layout::new(self.specs.clone()).expect("checked on opening")
    }

    /// Reads the values into one buffer, which the tensors share where the format allows it.
    pub fn read(&self) -> Result<Update, FileError> {
        self.load().map_err(|fault| fault.in_file(&self.path))
    }

    fn load(&self) -> Result<Update, Fault> {
        memory::check("reading it", self.layout().bytes())?;
        let bytes = Tensor::private(fs::read(&self.path)?);
        Ok(Update::new(match self.format {
            Format::Safetensors => safetensors::read(bytes)?,
            Format::Npz => npz::read(bytes)?,
            Format::Npy => vec![(self.specs[0].name.clone(), npy::read(bytes)?)],
        })?)
    }
}

/// Opens the files of one aggregation. The tensor of a `.npy` file has no name, so it takes the one
/// that the other files give their only tensor.
pub fn open_all(paths: &[&Path]) -> Result<Vec<TensorFile>, FileError> {
    let mut files = each(paths, |path| TensorFile::open(path))?;
    let named = files.iter().find(|file| file.format != Format::Npy && file.specs.len() == 1);
    if let Some(name) = named.map(|file| file.specs[0].name.clone()) {
        for file in files.iter_mut().filter(|file| file.format == Format::Npy) {
            file.specs[0].name.clone_from(&name);
        }
    }
    Ok(files)
}

/// Reads files on all cores.
pub fn read_all(files: &[TensorFile]) -> Result<Vec<Update>, FileError> {
    each(files, TensorFile::read)
}

/// Works in parallel, and yet reports the first error in the order of the items.
fn each<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U, FileError> + Sync + Send,
) -> Result<Vec<U>, FileError> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}
