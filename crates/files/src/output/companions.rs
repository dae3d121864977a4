//! The files beside a model's weights that loaders need: its configuration and its tokenizer.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};

use crate::{Fault, FileError, folder};

pub const CONFIGS: [&str; 2] = ["config.json", "adapter_config.json"];

/// No other file is copied: it could be private, as the trainer's and the optimizer's state are, or code.
const OTHERS: [&str; 22] = [
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "normalizer.json",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "bpe.codes",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
];

/// The entries of a JSON file that say only where it was saved, and by what.
const ORIGIN: [&str; 5] =
    ["_name_or_path", "name_or_path", "transformers_version", "peft_version", "_diffusers_version"];

/// The largest tokenizers take some 35 MB.
const MAX_LEN: u64 = 250_000_000;

/// The largest file that is compared as JSON. Configurations are far smaller.
const MAX_JSON_LEN: usize = 4_000_000;

pub fn names() -> impl Iterator<Item = &'static str> {
    CONFIGS.into_iter().chain(OTHERS)
}

/// A folder's file of this name, if it has one.
pub fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>, FileError> {
    let path = folder.join(name);
    match folder::read_small(&path, MAX_LEN) {
        Err(Fault::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|fault| fault.in_file(&path)),
    }
}

/// The file of this name, if it is the same in all these folders. It then reveals nothing about any party.
pub fn common(folders: &[&Path], name: &str) -> Result<Option<Vec<u8>>, FileError> {
    let Some((first, others)) = folders.split_first() else { return Ok(None) };
    let mut common = read(first, name)?;
    for other in others {
        common = common.zip(read(other, name)?).and_then(|(one, other)| alike(&one, &other));
    }
    Ok(common)
}

/// The contents of two files, if they differ only in the entries that record where they were saved.
pub fn alike(one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    if one == other {
        return Some(one.into());
    }
    let without_origin = |bytes: &[u8]| {
        let bytes = Some(bytes).filter(|bytes| bytes.len() <= MAX_JSON_LEN)?;
        let mut entries: Map<String, Value> = serde_json::from_slice(bytes).ok()?;
        entries.retain(|key, _| !ORIGIN.contains(&key.as_str()));
        Some(Value::from(entries))
    };
    let entries = without_origin(one)?;
    (entries == without_origin(other)?).then(|| format!("{entries:#}\n").into())
}
