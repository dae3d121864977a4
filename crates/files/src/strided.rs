//! Arrays in any order of axes and bytes, as NumPy and PyTorch store them.

use std::io;

use bytes::Bytes;
use hushsum::{DType, Tensor};
use ndarray::{ArrayViewD, ShapeBuilder};

use crate::Fault;

/// Where an array's values lie in a buffer. The offset and the strides count values, not bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Strided {
    pub dtype: DType,
    pub shape: Vec<usize>,
    offset: usize,
    strides: Vec<usize>,
}

impl Strided {
    /// An axis of length 1 may have any stride. It gets that of C order, so that equal views are equal.
    pub fn new(dtype: DType, shape: Vec<usize>, offset: usize, mut strides: Vec<usize>) -> Self {
        for ((stride, usual), &len) in strides.iter_mut().zip(c_strides(&shape)).zip(&shape) {
            if len == 1 {
                *stride = usual;
            }
        }
        Self { dtype, shape, offset, strides }
    }

    /// The bytes that the values take once they are copied out.
    pub fn bytes(&self) -> u128 {
        self.shape.iter().fold(self.dtype.size() as u128, |size, &len| size.saturating_mul(len as u128))
    }

    /// Checks that every value lies in a buffer of this many bytes.
    pub fn check(&self, buffer: u64) -> Result<(), Fault> {
        let reach = |(&len, &stride): (&usize, &usize)| len.saturating_sub(1) as u128 * stride as u128;
        let last =
            self.shape.iter().zip(&self.strides).map(reach).fold(self.offset as u128, u128::saturating_add);
        let fits = self.bytes() == 0 || last < u128::from(buffer) / self.dtype.size() as u128;
        if fits { Ok(()) } else { Err(Fault::OutOfBounds) }
    }

    /// The array in `buffer`. It shares that memory, unless it must be reordered.
    pub fn read(&self, buffer: &Bytes, big_endian: bool) -> Result<Tensor, Fault> {
        self.check(buffer.len() as u64)?;
        let values = || buffer.slice(self.offset * self.dtype.size()..);
        let bytes = match self.dtype.size() {
            _ if self.bytes() == 0 => Bytes::new(),
            _ if !big_endian && self.strides == c_strides(&self.shape) => {
                values().slice(..self.bytes() as usize)
            }
            1 => self.gather::<1>(&values(), big_endian)?,
            2 => self.gather::<2>(&values(), big_endian)?,
            4 => self.gather::<4>(&values(), big_endian)?,
            _ => self.gather::<8>(&values(), big_endian)?,
        };
        Ok(Tensor::from_bytes(self.dtype, &self.shape, bytes)?)
    }

    /// The values as little-endian, in C order.
    fn gather<const SIZE: usize>(&self, bytes: &[u8], big_endian: bool) -> Result<Bytes, Fault> {
        let shape = self.shape.clone().strides(self.strides.clone());
        let view =
            ArrayViewD::from_shape(shape, bytes.as_chunks::<SIZE>().0).map_err(|_| Fault::OutOfBounds)?;
        let mut values = Vec::new();
        values.try_reserve_exact(view.len()).map_err(io::Error::from)?;
        view.iter().for_each(|&value| values.push(value));
        if big_endian {
            values.iter_mut().for_each(|value| value.reverse());
        }
        Ok(Tensor::private(values.into_flattened()))
    }
}

/// The strides of Fortran order, in which the first axis varies fastest.
pub fn fortran_strides<'a>(shape: impl IntoIterator<Item = &'a usize>) -> Vec<usize> {
    let step = |stride: &mut usize, &len: &usize| Some(std::mem::replace(stride, stride.saturating_mul(len)));
    shape.into_iter().scan(1, step).collect()
}

/// The strides of C order, in which the last axis varies fastest.
pub fn c_strides(shape: &[usize]) -> Vec<usize> {
    fortran_strides(shape.iter().rev()).into_iter().rev().collect()
}
