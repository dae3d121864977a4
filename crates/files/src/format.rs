//! Telling the formats apart.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::{Fault, archive, npy, torch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Safetensors,
    Torch,
    Npz,
    Npy,
}

impl Format {
    /// The format that a file name's extension stands for.
    pub fn of_name(path: impl AsRef<Path>) -> Option<Self> {
        match extension(path.as_ref()).as_str() {
            "safetensors" => Some(Self::Safetensors),
            "pt" | "pth" | "bin" => Some(Self::Torch),
            "npz" => Some(Self::Npz),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }

    /// The format of a file. Its name is used only to word the error if the contents match no format.
    pub fn of_contents(mut file: &File, path: &Path) -> Result<Self, Fault> {
        let mut start = Vec::new();
        file.take(32).read_to_end(&mut start)?;
        let format = match start[..] {
            [] => return Err(Fault::Empty),
            // First, since safetensors starts with a length, which can look like another format's signature.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                torch::folder(&archive::open(file)?).map_or(Self::Npz, |_| Self::Torch)
            }
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            _ if start.starts_with(b"version https://git-lfs") => return Err(Fault::LfsPointer),
            _ if start.windows(torch::LEGACY_MAGIC.len()).any(|bytes| bytes == torch::LEGACY_MAGIC) => {
                Self::Torch
            }
            [0x80, 2..=5, ..] => return Err(Fault::Pickle),
            _ if extension(path) == "safetensors" => Self::Safetensors,
            _ => return Err(Fault::UnknownFormat),
        };
        file.rewind()?;
        Ok(format)
    }
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
