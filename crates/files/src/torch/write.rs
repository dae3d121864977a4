//! Writing a checkpoint that `torch.load` accepts with `weights_only=True`.

use std::collections::HashMap;
use std::io::{self, Seek, Write};

use hushsum::Tensor;
use zip::ZipWriter;

use super::pickle::MAX_TEXT;
use super::state_dict::{item_name, storage_class};
use crate::archive;
use crate::strided::c_strides;

/// Whether a tensor of this name would be read back.
pub fn can_name(name: &str) -> bool {
    name.len() <= MAX_TEXT
}

/// Writes a dict; or, for tensors without names of their own, a list or the only one. Tied tensors share
/// a storage.
pub fn write(out: impl Write + Seek, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let named = tensors.iter().enumerate().any(|(index, (name, _))| *name != item_name(index));
    let (open, close): (&[u8], &[u8]) = match tensors {
        _ if named => (b"}(", b"u"), // EMPTY_DICT, MARK; SETITEMS
        [_] => (b"", b""),
        _ => (b"](", b"e"), // EMPTY_LIST, MARK; APPENDS
    };
    let (mut keys, mut storages) = (HashMap::new(), Vec::new());
    let mut pickle = [b"\x80\x02", open].concat(); // PROTO 2
    for &(name, tensor) in tensors {
        let key = *keys
            .entry((tensor.bytes().as_ptr(), tensor.shape(), tensor.dtype() as u8))
            .or_insert_with(|| {
                storages.push(tensor.bytes());
                storages.len() - 1
            });
        pickle.extend(if named { text(name) } else { Vec::new() });
        pickle.extend(rebuild(tensor, key));
    }
    pickle.extend([close, b"."].concat()); // STOP

    let mut archive = ZipWriter::new(out);
    let mut add = |name: &str, bytes: &[u8]| {
        // Aligned as PyTorch does it, for loaders that map the file.
        archive.start_file(format!("archive/{name}"), archive::stored().with_alignment(64))?;
        archive.write_all(bytes)
    };
    add(super::PICKLE, &pickle)?;
    add("byteorder", b"little")?;
    storages.iter().enumerate().try_for_each(|(key, bytes)| add(&format!("data/{key}"), bytes))?;
    add("version", b"3\n")?;
    archive.finish()?;
    Ok(())
}

/// The call that makes a tensor of all the values in the storage with this key.
fn rebuild(tensor: &Tensor, key: usize) -> Vec<u8> {
    let (function, class, len, dtype) = match storage_class(tensor.dtype()) {
        Some(class) => ("_rebuild_tensor_v2", global("torch", class), tensor.len(), Vec::new()),
        None => {
            let dtype = global("torch", tensor.dtype().into());
            ("_rebuild_tensor_v3", global("torch.storage", "UntypedStorage"), tensor.bytes().len(), dtype)
        }
    };
    let reference = tuple([text("storage"), class, text(&key.to_string()), text("cpu"), int(len)]);
    let storage = [&reference[..], b"Q"].concat(); // BINPERSID
    let sizes = |sizes: &[usize]| tuple(sizes.iter().copied().map(int));
    let (shape, strides) = (sizes(tensor.shape()), sizes(&c_strides(tensor.shape())));
    let requires_grad = vec![0x89]; // NEWFALSE
    let hooks = call(global("collections", "OrderedDict"), []);
    call(global("torch._utils", function), [storage, int(0), shape, strides, requires_grad, hooks, dtype])
}

fn call(function: Vec<u8>, arguments: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    [function, tuple(arguments), vec![b'R']].concat() // REDUCE
}

fn tuple(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    [b'('].into_iter().chain(items.into_iter().flatten()).chain([b't']).collect() // MARK; TUPLE
}

fn global(module: &str, name: &str) -> Vec<u8> {
    format!("c{module}\n{name}\n").into() // GLOBAL
}

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat() // BINUNICODE
}

fn int(int: usize) -> Vec<u8> {
    [b"\x8a\x08", &(int as u64).to_le_bytes()[..]].concat() // LONG1
}
