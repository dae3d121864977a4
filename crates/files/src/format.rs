//! Telling the formats apart.

use std::path::Path;

use super::{Fault, npy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Safetensors,
    Npz,
    Npy,
}

impl Format {
    /// The bytes that [`of_contents`](Self::of_contents) needs.
    pub const SIGNATURE: u64 = 32;

    /// The format that a name asks for.
    pub fn of_name(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "safetensors" => Some(Self::Safetensors),
            "npz" => Some(Self::Npz),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }

    /// The format of a file that begins with `start`. Its name only picks the error for a stranger.
    pub fn of_contents(start: &[u8], path: &Path) -> Result<Self, Fault> {
        match start {
            [] => Err(Fault::Empty),
            // First, since the header's length can begin like any signature.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Self::Safetensors),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Self::Npz),
            _ if start.starts_with(npy::MAGIC) => Ok(Self::Npy),
            _ if start.starts_with(b"version https://git-lfs") => Err(Fault::LfsPointer),
            [0x80, 2..=5, ..] => Err(Fault::Pickle),
            _ => match extension(path).as_str() {
                "safetensors" => Ok(Self::Safetensors),
                "pt" | "pth" | "bin" | "ckpt" | "pkl" => Err(Fault::Pickle),
                _ => Err(Fault::UnknownFormat),
            },
        }
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
