//! The names of a model's weights in a Hugging Face folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::Fault;
use crate::index::Index;

/// An index is named like the single file that it replaces, with this suffix.
pub const INDEX: &str = ".index.json";

/// The usual names for a whole model, a PEFT adapter and a part of a diffusers pipeline. Loaders prefer
/// the first of a pair, and a single file to an index.
pub const KINDS: [[&str; 2]; 3] = [
    ["model.safetensors", "pytorch_model.bin"],
    ["adapter_model.safetensors", "adapter_model.bin"],
    ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"],
];

/// The usual name that this file has, or that it is the index for.
pub fn usual_name(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    KINDS.into_iter().flatten().find(|&usual| usual == name.strip_suffix(INDEX).unwrap_or(name))
}

/// Those of these names, and of their indexes, that are in a folder, in the order of a loader's preference.
pub fn present(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    let paths = names.iter().flat_map(|name| [folder.join(name), folder.join(format!("{name}{INDEX}"))]);
    paths.filter(|path| path.symlink_metadata().is_ok()).collect()
}

/// The file, or the index, that a loader would take a folder's weights from.
pub fn weights(folder: &Path) -> Result<PathBuf, Fault> {
    // Otherwise a folder that may not be entered would seem empty.
    fs::metadata(folder.join("."))?;
    let ambiguous = |one: &Path, other: &Path| Err(Fault::ManyModels(name_of(one), name_of(other)));
    let mut kinds = KINDS.iter().map(|names| present(folder, names)).filter(|found| !found.is_empty());
    let found = kinds.next().ok_or(Fault::NoWeights)?;
    if let Some(other) = kinds.next() {
        return ambiguous(&found[0], &other[0]);
    }
    // When transformers saves into a folder again, it leaves an old single file beside new shards, which
    // it would then ignore. An old index beside a new single file has lost its shards.
    let has_shards = |path: &Path| {
        Index::read(path).is_ok_and(|index| index.shards().keys().any(|shard| folder.join(shard).exists()))
    };
    match &found[..] {
        [single, index, ..] if usual_name(single) == usual_name(index) && has_shards(index) => {
            ambiguous(single, index)
        }
        _ => Ok(found[0].clone()),
    }
}

/// The name of a shard of the file `whole`, counted from 0.
pub fn shard_name(whole: &str, shard: usize, shards: usize) -> String {
    let (stem, extension) = whole.rsplit_once('.').unwrap_or_default();
    format!("{stem}-{:05}-of-{shards:05}.{extension}", shard + 1)
}

/// Whether [`shard_name`] could have given this name.
pub fn is_shard_of(whole: &str, name: &str) -> bool {
    let numbers = || -> Option<(usize, usize)> {
        let mut parts = name.rsplit_once('.')?.0.rsplit('-');
        let shards = parts.next()?.parse().ok()?;
        Some((parts.nth(1)?.parse::<usize>().ok()?.checked_sub(1)?, shards))
    };
    numbers().is_some_and(|(shard, shards)| shard_name(whole, shard, shards) == name)
}

/// Reads a regular file of at most `limit` bytes.
pub fn read_small(path: &Path, limit: u64) -> Result<Vec<u8>, Fault> {
    let status = fs::metadata(path)?;
    Fault::check_regular(&status)?;
    if status.len() > limit {
        return Err(Fault::TooMany { what: "bytes", limit: limit as usize });
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
