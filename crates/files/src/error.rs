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
    #[error("this is not a .safetensors, .npz or .npy file, nor a PyTorch checkpoint")]
    UnknownFormat,
    #[error("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")]
    LfsPointer,
    #[error("the file changed while it was being read")]
    Changed,
    #[error("it has more than {limit} {what}, which is the limit")]
    TooMany { what: &'static str, limit: usize },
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
    #[error("it has {axes} axes; the limit is {limit}")]
    TooManyAxes { axes: usize, limit: usize },

    #[error(
        "this pickle holds an object, such as a whole model, that only running its code could load; in Python, \
         save the tensors alone with torch.save(model.state_dict(), \"model.pt\")"
    )]
    Pickle,
    #[error("the checkpoint's pickle is damaged; save it again with torch.save")]
    PickleSyntax,
    #[error("the entry {0:?} is not a tensor; {KEEP_TENSORS}")]
    NotATensor(String),
    #[error("a key is not a string of at most 1024 bytes; save a dict from names to tensors")]
    KeyNotName,
    #[error("it holds several state dicts, such as {0:?} and {1:?}; {PICK}[{0:?}], \"model.pt\")")]
    ManyStateDicts(String, String),
    #[error(
        "it holds tensors under {0:?}, which may not be the model; if it is, {PICK}[{0:?}], \"model.pt\")"
    )]
    UnknownWrapper(String),
    #[error(
        "it is sparse, quantized, distributed, without data or otherwise not a plain tensor; save a dense copy"
    )]
    NotDense,
    #[error("its offset, shape and strides lead outside its storage")]
    OutOfBounds,
    #[error("its storage is missing from the file")]
    NoStorage,
    #[error("its views repeat its values over 1,032 times; save each tensor with .contiguous().clone()")]
    Expanded,

    #[error(
        "this directory holds no model.safetensors, pytorch_model.bin, index of their shards or other weights \
         of a usual name; name the file itself"
    )]
    NoWeights,
    #[error("this folder holds both {0} and {1}; name the file that you mean")]
    ManyModels(String, String),
    #[error("this is not the index of a sharded checkpoint, or it is damaged: {0}")]
    Index(serde_json::Error),
    #[error("the index is not in UTF-8; save it in that encoding")]
    NotUtf8,
    #[error("the index names the shard {0:?}, which is not a plain file name in its own folder")]
    ShardName(String),
    #[error("it is in this shard, but the index does not list it here")]
    NotInIndex,
    #[error("the index lists it in this shard, which does not hold it")]
    NotInShard,

    #[error(
        "the output's name must end in .safetensors, .pt, .npz or .npy, in .safetensors.index.json for shards, \
         or in / for a folder"
    )]
    UnknownExtension,
    #[error("a .npy file holds one tensor, and the result has {0}; use .npz or .safetensors")]
    ManyTensors(usize),
    #[error("this format cannot store a tensor of that name; choose another for the output")]
    Name,
    #[error("the output would overwrite the input {}; choose another name", .0.display())]
    OverwritesInput(PathBuf),
    #[error("the output exists and is read-only")]
    ReadOnly,
    #[error("the output exists, and in this folder only its owner may replace it")]
    OthersFile,
    #[error("the output is mounted by itself, so it cannot be replaced; mount its folder instead")]
    Mounted,
    #[error(
        "the folder holds another model's {0}, which a loader would mix with the result; choose another folder"
    )]
    OtherModel(String),
    #[error("cannot write the output: {0}")]
    Write(io::Error),
    #[error("cannot give the result its name: {error}; what was not renamed is kept as {}*", kept.display())]
    Rename { error: io::Error, kept: PathBuf },
}

const PICK: &str = "pick it in Python with torch.save(torch.load(path, weights_only=True)";
const KEEP_TENSORS: &str = "in Python, save the tensors alone with \
    torch.save({name: value for name, value in state.items() if torch.is_tensor(value)}, \"model.pt\")";

impl Fault {
    /// Adds the path of the file that has this fault.
    #[doc(hidden)]
    pub fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.into(), fault: Box::new(self) }
    }

    /// Adds the name of the tensor that has this fault.
    pub(super) fn in_tensor(self, tensor: &str) -> Self {
        Self::Tensor { tensor: tensor.into(), fault: Box::new(self) }
    }

    /// Converts an error in reading a header. An early end of file is reported as a truncated file.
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
    #[doc(hidden)]
    pub fn check_regular(metadata: &std::fs::Metadata) -> Result<(), Self> {
        match metadata.file_type() {
            kind if kind.is_file() => Ok(()),
            kind if kind.is_dir() => Err(Self::Directory),
            _ => Err(Self::Special),
        }
    }
}
