//! Writing a result, whole or not at all.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use hushsum::{DType, Layout, Update};

use super::format::Format;
use super::{Fault, FileError, Metadata, TensorFile, npy, npz, safetensors};

/// The entry of safetensors metadata that tells loaders which framework saved the file.
const FRAMEWORK: &str = "format";

/// A place for the result, found usable before the work starts.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    /// Where `path` leads, if it is a symbolic link.
    target: PathBuf,
    format: Format,
    /// The tensors in the order of the first input, since a list of arrays is saved in its order.
    names: Vec<String>,
    metadata: Metadata,
    untyped: bool,
}

impl Output {
    /// Checks that a result of this layout, computed from these files, can be written to `path`. The
    /// extension picks the format. Nothing is created yet.
    pub fn new(path: &Path, layout: &Layout, inputs: &[TensorFile]) -> Result<Self, FileError> {
        Self::check(path, layout, inputs).map_err(|fault| fault.in_file(path))
    }

    fn check(path: &Path, layout: &Layout, inputs: &[TensorFile]) -> Result<Self, Fault> {
        let target = target(path, inputs)?;
        let format = Format::of_name(path).ok_or(Fault::UnknownExtension)?;
        check_fit(format, layout)?;
        AtomicWriteFile::open(&target).and_then(AtomicWriteFile::discard).map_err(Fault::Write)?;
        let specs = inputs.first().map_or(layout.tensors(), |first| &first.specs);
        Ok(Self {
            path: path.into(),
            target,
            format,
            names: specs.iter().map(|spec| spec.name.clone()).collect(),
            metadata: public_metadata(inputs),
            untyped: format != Format::Safetensors && specs.iter().any(|spec| spec.dtype == DType::Bfloat16),
        })
    }

    /// What the user must know to load the file, if anything.
    pub fn note(&self) -> Option<&'static str> {
        self.untyped.then_some(
            "NumPy's formats have no name for bfloat16, so numpy.load gives such tensors the dtype V2; \
             restore it with .view(ml_dtypes.bfloat16), or write .safetensors",
        )
    }

    /// Writes a temporary file, flushes it to the disk, and only then gives it its name.
    ///
    /// # Panics
    /// If `update` lacks a tensor of the layout that was checked.
    pub fn write(&self, update: &Update) -> Result<(), FileError> {
        self.replace(update).map_err(|error| Fault::Write(error).in_file(&self.path))
    }

    fn replace(&self, update: &Update) -> io::Result<()> {
        let tensor = |name| update.get(name).expect("the result has the inputs' layout");
        let tensors: Vec<_> = self.names.iter().map(|name| (name.as_str(), tensor(name))).collect();
        let mut file = AtomicWriteFile::open(&self.target)?;
        // The library keeps the group only if it can keep the owner too.
        #[cfg(unix)]
        if let Ok(old) = fs::metadata(&self.target) {
            _ = std::os::unix::fs::fchown(
                file.as_file(),
                None,
                Some(std::os::unix::fs::MetadataExt::gid(&old)),
            );
        }
        let mut out = BufWriter::new(file.as_file_mut());
        match self.format {
            Format::Safetensors => safetensors::write(&mut out, &tensors, &self.metadata)?,
            Format::Npz => npz::write(&mut out, &tensors)?,
            Format::Npy => npy::write(&mut out, tensors[0].1)?,
        }
        out.flush()?;
        drop(out);
        file.commit()
    }
}

/// The file to replace, if it may be replaced.
fn target(path: &Path, inputs: &[TensorFile]) -> Result<PathBuf, Fault> {
    if path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(Fault::Directory);
    }
    let status = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // A link may lead to a file that is not there yet. A loop of links gives another error.
            return fs::read_link(path)
                .map_or(Ok(path.into()), |to| target(&path.with_file_name(to), inputs));
        }
        status => status.map_err(Fault::Write)?,
    };
    Fault::check_regular(&status)?;
    if let Some(input) =
        inputs.iter().find(|input| same_file::is_same_file(path, input.path()).unwrap_or(false))
    {
        return Err(Fault::OverwritesInput(input.path().into()));
    }
    if status.permissions().readonly() || fs::File::options().write(true).open(path).is_err() {
        return Err(Fault::ReadOnly);
    }
    fs::canonicalize(path).map_err(Fault::Write)
}

fn check_fit(format: Format, layout: &Layout) -> Result<(), Fault> {
    if format == Format::Npy && layout.tensors().len() > 1 {
        return Err(Fault::ManyTensors(layout.tensors().len()));
    }
    layout.tensors().iter().try_for_each(|spec| {
        let fit = match format {
            Format::Safetensors if safetensors::can_name(&spec.name) => Ok(()),
            Format::Safetensors => Err(Fault::Name),
            Format::Npz if !npz::can_name(&spec.name) => Err(Fault::Name),
            Format::Npz | Format::Npy => npy::check_axes(&spec.shape),
        };
        fit.map_err(|fault| fault.in_tensor(&spec.name))
    })
}

/// The entries that all of several inputs have, which are therefore nobody's secret, and the framework.
fn public_metadata(inputs: &[TensorFile]) -> Metadata {
    let mut metadata = inputs.first().map(|first| first.metadata.clone()).unwrap_or_default();
    metadata.retain(|key, value| {
        inputs.len() > 1 && inputs.iter().all(|input| input.metadata.get(key) == Some(value))
    });
    let framework = inputs.iter().find_map(|input| input.metadata.get(FRAMEWORK));
    metadata.extend(framework.map(|framework| (FRAMEWORK.into(), framework.clone())));
    metadata
}
