//! Tensors: a dtype, a shape, and bytes that clones share.

mod dtype;

use bytemuck::Pod;
use bytes::Bytes;
use hushsum_math::Wiped;
use twox_hash::XxHash3_128;

pub use self::dtype::{DType, Element};
pub(crate) use self::dtype::{find, nearest};
use crate::InputError;

/// An array of any dtype, little-endian and in C order. Clones share their memory.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Tensor {
    /// A tensor of the given values, which are not copied. They are wiped with the last clone.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self, InputError> {
        struct Owner<T: Pod>(Wiped<T>);
        impl<T: Pod> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Owner(values.into())))
    }

    /// Bytes for [`from_bytes`](Self::from_bytes) that are wiped once no tensor uses them.
    pub fn private(bytes: Vec<u8>) -> Bytes {
        Bytes::from_owner(Wiped::from(bytes))
    }

    /// A tensor of little-endian values in C order. Any bool but zero is true.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self, InputError> {
        let mut bytes = bytes.into();
        if shape.iter().try_fold(dtype.size(), |size, &axis| size.checked_mul(axis)) != Some(bytes.len()) {
            return Err(InputError::TensorSize { dtype, shape: shape.into(), bytes: bytes.len() });
        }
        if dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) > 1 {
            bytes = Self::private(bytes.iter().map(|&byte| u8::from(byte != 0)).collect());
        }
        Ok(Self { dtype, shape: shape.into(), bytes })
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether an axis has length zero.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The values, little-endian and in C order.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Tells tensors with different bytes apart, at the speed of memory. It is no cryptographic hash.
    pub(crate) fn checksum(&self) -> u128 {
        XxHash3_128::oneshot(&self.bytes)
    }

    /// The bytes from value `start` on.
    pub(crate) fn bytes_from(&self, start: usize) -> &[u8] {
        &self.bytes[start * self.dtype.size()..]
    }

    /// The values, if they are of type `T`.
    pub fn to_vec<T: Element>(&self) -> Option<Vec<T>> {
        (self.dtype == T::DTYPE).then(|| bytemuck::pod_collect_to_vec(&self.bytes))
    }

    /// Converts `out.len()` values from index `start` on, whatever the dtype.
    pub fn read_floats(&self, start: usize, out: &mut [f64]) {
        self.dtype.read_floats(self.bytes_from(start), out);
    }

    /// All values, whatever the dtype.
    pub fn to_floats(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.len()];
        self.read_floats(0, &mut values);
        values
    }

    /// A tensor of the given values, rounded to `dtype`; `None` if they do not fit it or the shape.
    pub fn from_floats(dtype: DType, shape: &[usize], values: &[f64]) -> Option<Self> {
        let mut bytes = vec![0; values.len() * dtype.size()];
        dtype.write_floats(values, &mut bytes).ok()?;
        Self::from_bytes(dtype, shape, Self::private(bytes)).ok()
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    fn from(values: Vec<T>) -> Self {
        Self::new(&[values.len()], values).expect("a vector has its own length")
    }
}

/// Leaves the values out, since they are private.
impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_must_match_the_bytes() {
        assert!(Tensor::new(&[2, 2], vec![0f32; 3]).is_err());
        assert!(Tensor::new(&[usize::MAX, 2], vec![0f32; 0]).is_err());
        assert_eq!(Tensor::new(&[], vec![5i64]).unwrap().to_vec(), Some(vec![5i64]));
    }
}
