//! Sets of named tensors, and their public layout.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::crypto::{Digest, hash};
use crate::{DType, InputError, Tensor};

/// A model, a gradient or a result: named tensors, kept in the order of their names.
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
        let (names, tensors) = by_name(named, |(name, _)| name)?.into_iter().unzip();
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

    /// The names, dtypes and shapes.
    pub fn layout(&self) -> Layout {
        let spec = |(name, tensor): (&str, &Tensor)| TensorSpec {
            name: name.into(),
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
        };
        Layout(self.iter().map(spec).collect())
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

/// Sorts one or more items by their names, which must differ.
fn by_name<T>(mut items: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>, InputError> {
    items.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    if let Some(pair) = items.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
        return Err(InputError::DuplicateTensor { tensor: name(&pair[0]).into() });
    }
    if items.is_empty() { Err(InputError::NoTensors) } else { Ok(items) }
}

/// One tensor with no name of its own, as in a `.npy` file.
impl<T: Into<Tensor>> From<T> for Update {
    fn from(tensor: T) -> Self {
        Self { names: vec![Update::UNNAMED.into()], tensors: vec![tensor.into()] }
    }
}

/// A tensor's public description.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSpec {
    /// The tensor's name.
    pub name: String,
    /// The type of its values.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl TensorSpec {
    /// The number of values.
    pub fn values(&self) -> usize {
        self.shape.iter().fold(1, |values, &axis| values.saturating_mul(axis))
    }
}

/// What all updates of one aggregation have in common: names, dtypes and shapes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout(Vec<TensorSpec>);

impl Layout {
    /// The most values that an update may hold.
    pub const MAX_VALUES: usize = (u32::MAX as usize).saturating_mul(256);

    /// Collects descriptions of tensors, in any order.
    pub fn new(specs: impl IntoIterator<Item = TensorSpec>) -> Result<Self, InputError> {
        by_name(specs.into_iter().collect(), |spec: &TensorSpec| &spec.name).map(Self)
    }

    /// The layout that all parties have. If they differ, the error blames the odd one out.
    pub fn common(layouts: impl Iterator<Item = Self> + Clone) -> Result<Self, InputError> {
        let mut leader = (None, 0);
        for layout in layouts.clone() {
            // The Boyer-Moore vote finds the majority, if there is one.
            leader = match leader {
                (_, 0) => (Some(layout), 1),
                (Some(ahead), lead) if ahead == layout => (Some(ahead), lead + 1),
                (ahead, lead) => (ahead, lead - 1),
            };
        }
        let common = leader.0.ok_or_else(|| InputError::setting("parties", 0, "give at least one update"))?;
        for (party, layout) in layouts.enumerate() {
            common.check(&layout).map_err(|error| error.of_party(party))?;
        }
        Ok(common)
    }

    /// The layout of one unnamed vector.
    pub fn flat(dtype: DType, values: usize) -> Self {
        Self(vec![TensorSpec { name: Update::UNNAMED.into(), dtype, shape: vec![values] }])
    }

    /// The tensors, in the order of their names.
    pub fn tensors(&self) -> &[TensorSpec] {
        &self.0
    }

    /// The number of values in all tensors.
    pub fn values(&self) -> usize {
        self.0.iter().fold(0, |values, spec| values.saturating_add(spec.values()))
    }

    /// The bytes that an update with this layout takes.
    pub fn bytes(&self) -> u128 {
        self.0.iter().map(|spec| spec.values() as u128 * spec.dtype.size() as u128).sum()
    }

    /// Names the first tensor in which `other` differs from this layout.
    pub fn check(&self, other: &Self) -> Result<(), InputError> {
        if self == other {
            return Ok(());
        }
        let find = |layout: &Self, name| layout.0.binary_search_by(|spec| spec.name.cmp(name)).ok();
        for expected in &self.0 {
            let tensor = || expected.name.clone();
            let Some(found) = find(other, &expected.name).map(|index| &other.0[index]) else {
                return Err(InputError::MissingTensor { tensor: tensor() });
            };
            if found.dtype != expected.dtype {
                return Err(InputError::WrongDType {
                    tensor: tensor(),
                    found: found.dtype,
                    expected: expected.dtype,
                });
            }
            if found.shape != expected.shape {
                let (found, expected) = (found.shape.clone(), expected.shape.clone());
                return Err(InputError::WrongShape { tensor: tensor(), found, expected });
            }
        }
        match other.0.iter().find(|spec| find(self, &spec.name).is_none()) {
            Some(extra) => Err(InputError::ExtraTensor { tensor: extra.name.clone() }),
            None => Ok(()),
        }
    }

    /// The update with this layout and these bytes for each tensor.
    pub(crate) fn fill(&self, bytes: Vec<Vec<u8>>) -> Update {
        let tensor = |(spec, bytes): (&TensorSpec, Vec<u8>)| {
            Tensor::from_bytes(spec.dtype, &spec.shape, bytes).expect("buffers come from the layout")
        };
        let names = self.0.iter().map(|spec| spec.name.clone()).collect();
        Update { names, tensors: self.0.iter().zip(bytes).map(tensor).collect() }
    }

    /// A zeroed buffer for each tensor, for [`fill`](Self::fill).
    pub(crate) fn buffers(&self) -> Vec<Vec<u8>> {
        self.0.iter().map(|spec| vec![0; spec.values() * spec.dtype.size()]).collect()
    }
}
