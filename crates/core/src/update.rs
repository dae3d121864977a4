//! Sets of named tensors.

use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::crypto::{Digest, hash};
use crate::layout::sort_by_name;
use crate::{InputError, Layout, Tensor, TensorSpec};

/// A model, a gradient or a result: named tensors, kept in the order of their names.
///
/// Clones of one [`Tensor`] are *tied*: they are sent once, and are clones again in the result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update {
    names: Vec<String>,
    tensors: Vec<Tensor>,
}

impl Update {
    /// What NumPy calls the first array that is saved without a name.
    pub const UNNAMED: &str = "arr_0";

    /// Collects tensors, in any order.
    pub fn new<N: Into<String>>(named: impl IntoIterator<Item = (N, Tensor)>) -> Result<Self, InputError> {
        let named: Vec<(String, Tensor)> =
            named.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        let (names, tensors) = sort_by_name(named, |(name, _)| name)?.into_iter().unzip();
        Ok(Self { names, tensors })
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        let index = self.names.binary_search_by(|other| other.as_str().cmp(name)).ok()?;
        Some(&self.tensors[index])
    }

    /// The tensors, in the order of their names.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The names and tensors, in the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.names.iter().map(String::as_str).zip(&self.tensors)
    }

    /// The names, dtypes, shapes and ties.
    pub fn layout(&self) -> Layout {
        let specs =
            self.iter().map(|(name, tensor)| TensorSpec::new(name, tensor.dtype(), tensor.shape().into()));
        let views =
            self.tensors.iter().map(|tensor| (tensor.bytes().as_ptr(), tensor.dtype() as u8, tensor.shape()));
        Layout::tied_by(specs.collect(), views)
    }

    /// A hash of the values. It is as private as they are, since it confirms a guess. Ledgers on disk
    /// depend on it, so it must never change.
    pub fn digest(&self) -> Digest {
        let pieces: Vec<&[u8]> =
            self.tensors.iter().flat_map(|tensor| tensor.bytes().chunks(1 << 20)).collect();
        let digests: Vec<Digest> = pieces.into_par_iter().map(|piece| blake3::hash(piece).into()).collect();
        hash("update", &*Zeroizing::new(digests))
    }
}

/// One tensor with no name of its own, as in a `.npy` file.
impl<T: Into<Tensor>> From<T> for Update {
    fn from(tensor: T) -> Self {
        Self { names: vec![Update::UNNAMED.into()], tensors: vec![tensor.into()] }
    }
}
