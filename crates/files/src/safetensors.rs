//! The safetensors format: a length, a JSON header, and the tensors' bytes.

use std::io::{self, BufReader, Read, Write};

use bytes::Bytes;
use hushsum::{DType, InputError, Tensor, TensorSpec};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use strum::VariantArray;

use crate::{Fault, Metadata};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

/// The one key of the header that is not a tensor.
const METADATA: &str = "__metadata__";

/// The tensors in the order of their bytes, which follow each other without gaps to the file's end.
pub(super) fn describe(mut reader: impl Read, size: u64) -> Result<(Vec<TensorSpec>, Metadata), Fault> {
    let mut len = [0; 8];
    reader.read_exact(&mut len).map_err(Fault::in_header)?;
    let len = u64::from_le_bytes(len);
    if len > MAX_HEADER {
        return Err(Fault::HeaderTooLong { claimed: len, limit: MAX_HEADER });
    }
    let data_len = size.checked_sub(8 + len).ok_or(Fault::HeaderCutShort)?;
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(reader.take(len)));
    let Header { mut tensors, metadata } = json.deserialize_map(Header::default())?;
    json.end()?;

    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(InputError::DuplicateTensor { tensor: name.clone() }.into());
    }
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let specs = tensors.iter().map(|(name, info)| spec(name, info)).collect::<Result<_, _>>()?;
    let checked = safetensors::tensor::Metadata::new(None, tensors)?;
    Fault::check_length(checked.data_len() as u128, data_len)?;
    Ok((specs, metadata))
}

/// The tensors in `bytes`, whose memory they share.
pub(super) fn read(mut bytes: Bytes) -> Result<Vec<(String, Tensor)>, Fault> {
    let (specs, _) = describe(&bytes[..], bytes.len() as u64)?;
    let take_last = |spec: TensorSpec| {
        let data = bytes.split_off(bytes.len() - spec.values() * spec.dtype.size());
        Ok((spec.name, Tensor::from_bytes(spec.dtype, &spec.shape, data)?))
    };
    specs.into_iter().rev().map(take_last).collect()
}

pub(super) fn can_name(name: &str) -> bool {
    name != METADATA
}

pub(super) fn write(mut out: impl Write, tensors: &[(&str, &Tensor)], metadata: &Metadata) -> io::Result<()> {
    // With the widest values first, every tensor is aligned for loaders that map the file.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|&(name, tensor)| (std::cmp::Reverse(tensor.dtype().size()), name));
    let mut header = serde_json::Map::new();
    if !metadata.is_empty() {
        header.insert(METADATA.into(), serde_json::to_value(metadata)?);
    }
    let mut end = 0;
    for &(name, tensor) in &tensors {
        let start = end;
        end += tensor.bytes().len();
        let info = TensorInfo {
            dtype: code(tensor.dtype()),
            shape: tensor.shape().into(),
            data_offsets: (start, end),
        };
        header.insert(name.into(), serde_json::to_value(info)?);
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| out.write_all(tensor.bytes()))
}

fn spec(name: &str, info: &TensorInfo) -> Result<TensorSpec, Fault> {
    match DType::VARIANTS.iter().find(|&&dtype| code(dtype) == info.dtype) {
        Some(&dtype) => Ok(TensorSpec::new(name, dtype, info.shape.clone())),
        None => Err(Fault::DType(info.dtype.to_string()).in_tensor(name)),
    }
}

fn code(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::Uint8 => Dtype::U8,
        DType::Uint16 => Dtype::U16,
        DType::Uint32 => Dtype::U32,
        DType::Uint64 => Dtype::U64,
        DType::Int8 => Dtype::I8,
        DType::Int16 => Dtype::I16,
        DType::Int32 => Dtype::I32,
        DType::Int64 => Dtype::I64,
        DType::Float16 => Dtype::F16,
        DType::Bfloat16 => Dtype::BF16,
        DType::Float32 => Dtype::F32,
        DType::Float64 => Dtype::F64,
    }
}

/// The header's entries as they were written. The library's own reader keeps only the last of two
/// with one name.
#[derive(Default)]
struct Header {
    tensors: Vec<(String, TensorInfo)>,
    metadata: Metadata,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object with an entry for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(name) = entries.next_key::<String>()? {
            if name == METADATA {
                self.metadata = entries.next_value::<Option<_>>()?.unwrap_or_default();
            } else {
                self.tensors.push((name, entries.next_value()?));
            }
        }
        Ok(self)
    }
}
