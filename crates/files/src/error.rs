//! Why a tensor file cannot be read or written.

use std::io;
use std::path::{Path, PathBuf};

use hushsum::InputError;
use zip::result::ZipError;

use crate::memory::OutOfMemory;

/// A fault, and the file that has it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct FileError {
    /// The file, as the user named it.
    pub path: PathBuf,
    /// What is wrong with it.
    pub fault: Box<Fault>,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error("tensor {tensor:?}: {fault}")]
    Tensor { tensor: String, fault: Box<Fault> },

    #[error("this is a directory, not a file")]
    Directory,
    #[error("this is a pipe, a socket or a device, not a regular file")]
    Special,
    #[error("the file is empty")]
    Empty,
    #[error("this is not a .safetensors, .npz or .npy file")]
    UnknownFormat,
    #[error("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")]
    LfsPointer,
    #[error(
        "PyTorch checkpoints and other pickles can run code, so hushsum does not load them; convert it in \
         Python with safetensors.torch.save_file(torch.load(path, weights_only=True), \"model.safetensors\")"
    )]
    Pickle,
    #[error(
        "this array holds pickled Python objects, which hushsum does not load; save each tensor as an \
         array of numbers, with numpy.savez(path, **tensors)"
    )]
    Objects,
    #[error("structured dtypes are not supported; save each field as an array of its own")]
    Structured,
    #[error(
        "the dtype {0} is not supported; use float16, bfloat16, float32, float64, an integer type or bool"
    )]
    DType(String),

    #[error("the header claims to be {claimed} bytes long; the limit is {limit}")]
    HeaderTooLong { claimed: u64, limit: u64 },
    #[error("the file is cut short: it ends inside its header")]
    HeaderCutShort,
    #[error("the data is cut short: the header describes {described} bytes, and {found} follow it")]
    CutShort { described: u128, found: u64 },
    #[error("the header describes {described} bytes of data, but {found} follow it")]
    Trailing { described: u128, found: u64 },
    #[error("the .npy header is damaged: {0}")]
    NpyHeader(#[from] ndarray_npy::npy::header::ParseHeaderError),
    #[error("the .npy header is damaged, or was written by Python 2; save the array again")]
    NpySyntax,
    #[error("the safetensors header is damaged: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the safetensors header is damaged: {0}")]
    Safetensors(#[from] safetensors::SafeTensorError),
    #[error("the archive is damaged, cut short or of an unsupported kind: {0}")]
    Zip(#[from] ZipError),
    #[error("the archive holds two tensors of one name")]
    RepeatedMember,
    #[error("the archive's members overlap, or claim more data than they can hold, as in a zip bomb")]
    Bomb,
    #[error("the archive's member {0:?} is not a .npy array")]
    NotAnArray(String),
    #[error("the data does not match its checksum")]
    Checksum,
    #[error("it has {axes} axes; NumPy's limit is {limit}")]
    TooManyAxes { axes: usize, limit: usize },

    #[error("the output's name must end in .safetensors, .npz or .npy")]
    UnknownExtension,
    #[error("a .npy file holds one tensor, and the result has {0}; use .npz or .safetensors")]
    ManyTensors(usize),
    #[error("this format cannot store a tensor of that name; choose another for the output")]
    Name,
    #[error("the output would overwrite the input {}; choose another name", .0.display())]
    OverwritesInput(PathBuf),
    #[error("the output exists and is read-only")]
    ReadOnly,
    #[error("cannot write the output: {0}")]
    Write(io::Error),
}

impl Fault {
    /// Names the file.
    pub fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.into(), fault: Box::new(self) }
    }

    /// Names the tensor.
    pub(super) fn in_tensor(self, tensor: &str) -> Self {
        Self::Tensor { tensor: tensor.into(), fault: Box::new(self) }
    }

    /// For an error in reading a header, where an early end has a better name.
    pub(super) fn in_header(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::HeaderCutShort } else { error.into() }
    }

    /// Checks that a header is followed by just the data that it describes.
    pub(super) fn check_length(described: u128, found: u64) -> Result<(), Self> {
        match described.cmp(&found.into()) {
            std::cmp::Ordering::Greater => Err(Self::CutShort { described, found }),
            std::cmp::Ordering::Less => Err(Self::Trailing { described, found }),
            std::cmp::Ordering::Equal => Ok(()),
        }
    }

    /// Checks that a path leads to an ordinary file; opening a pipe could wait for ever.
    pub fn check_regular(metadata: &std::fs::Metadata) -> Result<(), Self> {
        match metadata.file_type() {
            kind if kind.is_file() => Ok(()),
            kind if kind.is_dir() => Err(Self::Directory),
            _ => Err(Self::Special),
        }
    }
}
