//! NumPy's `.npy` format, versions 1 to 3.

use std::io::{self, Read, Write};

use bytes::Bytes;
use hushsum::{DType, Tensor, TensorSpec};
use ndarray_npy::npy::header::{self, ParseHeaderError, ReadHeaderError};
use py_literal::Value;
use strum::VariantArray;

use crate::Fault;
use crate::strided::{Strided, c_strides, fortran_strides};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limits.
const MAX_HEADER: u64 = 10_000;
const MAX_AXES: usize = 64;

/// How an array is stored.
pub(super) struct Header {
    dtype: DType,
    shape: Vec<usize>,
    big_endian: bool,
    fortran_order: bool,
    /// Where the values start.
    len: usize,
}

impl Header {
    /// Reads the header of an array that is `size` bytes long in all.
    pub fn read(mut reader: impl Read, size: u64) -> Result<Self, Fault> {
        let raw = read_raw(&mut reader)?;
        let header = header::Header::from_reader(&mut raw.as_slice()).map_err(|error| match error {
            ReadHeaderError::Io(error) => Fault::in_header(error),
            // This error would quote the whole header.
            ReadHeaderError::Parse(ParseHeaderError::DictParse(_)) => Fault::NpySyntax,
            ReadHeaderError::Parse(error) => error.into(),
        })?;
        let Value::String(descr) = header.type_descriptor else { return Err(Fault::Structured) };
        let (dtype, shape) = (dtype(&descr)?, header.shape);
        check_axes(&shape)?;
        let described =
            shape.iter().fold(dtype.size() as u128, |size, &axis| size.saturating_mul(axis as u128));
        Fault::check_length(described, size.saturating_sub(raw.len() as u64))?;
        let (big_endian, fortran_order) = (descr.starts_with('>'), header.layout.is_fortran());
        Ok(Self { dtype, shape, big_endian, fortran_order, len: raw.len() })
    }

    pub fn spec(self, name: &str) -> TensorSpec {
        TensorSpec::new(name, self.dtype, self.shape)
    }
}

/// The header's bytes, bounded before the parser sees them.
fn read_raw(reader: &mut impl Read) -> Result<Vec<u8>, Fault> {
    let mut raw = vec![0; 12];
    reader.read_exact(&mut raw).map_err(Fault::in_header)?;
    let (start, text) = match *raw.strip_prefix(MAGIC).ok_or(Fault::UnknownFormat)? {
        [2 | 3, _, a, b, c, d] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => (10, u16::from_le_bytes([raw[8], raw[9]]).into()),
    };
    let len = start as u64 + u64::from(text);
    if len > MAX_HEADER {
        return Err(Fault::HeaderTooLong { claimed: len, limit: MAX_HEADER });
    }
    reader.take(len.saturating_sub(12)).read_to_end(&mut raw)?;
    // A plain array's header opens one dictionary and one tuple. The parser's time is exponential in
    // the depth of any others.
    if raw[start..].iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(Fault::Structured);
    }
    Ok(raw)
}

/// NumPy's code for a dtype, without the byte order.
fn code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        // NumPy has no bfloat16. It saves that of ml_dtypes, which JAX uses, as two opaque bytes.
        DType::Bfloat16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

fn dtype(descr: &str) -> Result<DType, Fault> {
    let wanted = descr.trim_start_matches(['<', '>', '|', '=']);
    let known = DType::VARIANTS.iter().copied().find(|&dtype| code(dtype) == wanted);
    known.or_else(|| wanted.parse().ok()).ok_or_else(|| match wanted.starts_with('O') {
        true => Fault::Objects,
        false => Fault::DType(format!("{descr:?}")),
    })
}

pub(super) fn check_axes(shape: &[usize]) -> Result<(), Fault> {
    match shape.len() {
        ..=MAX_AXES => Ok(()),
        axes => Err(Fault::TooManyAxes { axes, limit: MAX_AXES }),
    }
}

/// The array in `bytes`. It shares their memory, unless it must be reordered.
pub(super) fn read(bytes: Bytes) -> Result<Tensor, Fault> {
    let Header { dtype, shape, big_endian, fortran_order, len } =
        Header::read(&bytes[..], bytes.len() as u64)?;
    let strides = if fortran_order { fortran_strides(&shape) } else { c_strides(&shape) };
    Strided::new(dtype, shape, 0, strides).read(&bytes.slice(len..), big_endian)
}

pub(super) fn write(out: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let header = header::Header {
        type_descriptor: Value::String(format!("{order}{}", code(tensor.dtype()))),
        layout: header::Layout::Standard,
        shape: tensor.shape().into(),
    };
    out.write_all(&header.to_bytes().map_err(io::Error::other)?)?;
    out.write_all(tensor.bytes())
}
