//! The public description of an update: the names, dtypes and shapes of its tensors, and which are tied.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::{DType, InputError, Setting, Tensor, Update};

/// What PyTorch's `DataParallel`, Opacus and `torch.compile` add to the names of a model that they wrap.
const WRAPPERS: [&str; 3] = ["module", "_module", "_orig_mod"];

/// A tensor's public description.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSpec {
    /// The tensor's name.
    pub name: String,
    /// The type of its values.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The tensor that this one is another name for, as with tied weights. In a [`Layout`] it is the first
    /// of those names.
    pub tied_to: Option<String>,
}

impl TensorSpec {
    /// Describes a tensor that is tied to no other.
    pub fn new(name: impl Into<String>, dtype: DType, shape: Vec<usize>) -> Self {
        Self { name: name.into(), dtype, shape, tied_to: None }
    }

    /// The number of values.
    pub fn values(&self) -> usize {
        self.shape.iter().fold(1, |values, &axis| values.saturating_mul(axis))
    }

    /// The number of values that are sent under this name: none, if they are sent under another.
    pub fn own_values(&self) -> usize {
        if self.tied_to.is_some() { 0 } else { self.values() }
    }

    fn untied(&self) -> InputError {
        InputError::Tie { tensor: self.name.clone(), to: self.owner().into() }
    }

    /// The name under which its values are sent.
    fn owner(&self) -> &str {
        self.tied_to.as_deref().unwrap_or(&self.name)
    }
}

/// What all updates of one aggregation have in common: names, dtypes, shapes and ties.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Layout(Vec<TensorSpec>);

impl Layout {
    /// The most values that an update may hold.
    pub const MAX_VALUES: usize = (u32::MAX as usize).saturating_mul(256);

    /// Collects descriptions of tensors, in any order.
    pub fn new(specs: impl IntoIterator<Item = TensorSpec>) -> Result<Self, InputError> {
        let specs = sort_by_name(specs.into_iter().collect(), |spec: &TensorSpec| &spec.name)?;
        let owners: Vec<String> = specs.iter().map(|spec| spec.owner().into()).collect();
        Ok(Self::tied_by(specs, owners))
    }

    /// Takes sorted `specs`, and ties those of one dtype and shape that are in the same group.
    pub(crate) fn tied_by(mut specs: Vec<TensorSpec>, groups: impl IntoIterator<Item: Hash + Eq>) -> Self {
        let mut firsts = HashMap::with_capacity(specs.len());
        for (at, group) in groups.into_iter().enumerate() {
            let (spec, first) = (&specs[at], &specs[*firsts.entry(group).or_insert(at)]);
            let is_alike = (spec.dtype, &spec.shape) == (first.dtype, &first.shape);
            let is_tied = is_alike && spec.name != first.name && spec.values() > 0;
            specs[at].tied_to = is_tied.then(|| first.name.clone());
        }
        Self(specs)
    }

    /// The layout that all parties have, with the ties that all of them have. If they differ in anything
    /// else, the error blames the odd one out.
    pub fn common(layouts: impl Iterator<Item = Self> + Clone) -> Result<Self, InputError> {
        let mut leader: (Option<Self>, usize) = (None, 0);
        for layout in layouts.clone() {
            // The Boyer-Moore vote finds the majority, if there is one.
            leader = match leader {
                (_, 0) => (Some(layout), 1),
                (Some(ahead), lead) if ahead.has_tensors_of(&layout) => (Some(ahead), lead + 1),
                (ahead, lead) => (ahead, lead - 1),
            };
        }
        let mut common =
            leader.0.ok_or_else(|| InputError::setting(Setting::Parties, 0, "give at least one update"))?;
        for (party, layout) in layouts.enumerate() {
            common.check_tensors(&layout).map_err(|error| error.of_party(party))?;
            for (spec, theirs) in common.0.iter_mut().zip(layout.0) {
                spec.tied_to.take_if(|owner| owner != theirs.owner());
            }
        }
        Ok(common)
    }

    /// The layout of one unnamed vector.
    pub fn flat(dtype: DType, values: usize) -> Self {
        Self(vec![TensorSpec::new(Update::UNNAMED, dtype, vec![values])])
    }

    /// The tensors, in the order of their names.
    pub fn tensors(&self) -> &[TensorSpec] {
        &self.0
    }

    /// The number of values in all tensors. Tied ones count once.
    pub fn values(&self) -> usize {
        self.0.iter().fold(0, |values, spec| values.saturating_add(spec.own_values()))
    }

    /// The bytes that an update with this layout takes.
    pub fn bytes(&self) -> u128 {
        self.0.iter().map(|spec| spec.own_values() as u128 * spec.dtype.size() as u128).sum()
    }

    /// Names the first tensor in which `other` differs from this layout. It may have more ties.
    pub fn check(&self, other: &Self) -> Result<(), InputError> {
        self.check_tensors(other)?;
        let is_untied = |spec: &&TensorSpec| {
            let owner = |name| other.get(name).map(TensorSpec::owner);
            spec.tied_to.as_ref().is_some_and(|first| owner(first) != owner(&spec.name))
        };
        self.0.iter().find(is_untied).map_or(Ok(()), |spec| Err(spec.untied()))
    }

    /// Names the first tensor in which the update differs from this layout. Equal copies will do for tied
    /// tensors.
    pub(crate) fn check_update(&self, update: &Update) -> Result<(), InputError> {
        self.check_tensors(&update.layout())?;
        let differs = |spec: &&TensorSpec| {
            let [own, first] =
                [&spec.name, spec.owner()].map(|name| &update.get(name).expect("checked").bytes()[..]);
            !std::ptr::eq(own, first)
                && aws_lc_rs::constant_time::verify_slices_are_equal(own, first).is_err()
        };
        self.0
            .iter()
            .filter(|spec| spec.tied_to.is_some())
            .find(differs)
            .map_or(Ok(()), |spec| Err(spec.untied()))
    }

    /// As [`check`](Self::check), whatever the ties. A base model needs none, since it is often a copy.
    pub fn check_tensors(&self, other: &Self) -> Result<(), InputError> {
        if self.has_tensors_of(other) {
            return Ok(());
        }
        let mut extras = other.0.iter().map(|spec| &spec.name).filter(|name| self.get(name).is_none());
        for expected in &self.0 {
            let tensor = || expected.name.clone();
            let Some(found) = other.get(&expected.name) else {
                return Err(match extras.find(|name| differ_only_by_wrapper(name, &expected.name)) {
                    Some(name) => InputError::RenamedTensor { found: name.clone(), expected: tensor() },
                    None => InputError::MissingTensor { tensor: tensor() },
                });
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
        extras.next().map_or(Ok(()), |extra| Err(InputError::ExtraTensor { tensor: extra.clone() }))
    }

    fn has_tensors_of(&self, other: &Self) -> bool {
        let alike =
            |(a, b): (&TensorSpec, &TensorSpec)| (&a.name, a.dtype, &a.shape) == (&b.name, b.dtype, &b.shape);
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(alike)
    }

    fn get(&self, name: &str) -> Option<&TensorSpec> {
        Some(&self.0[self.position(name)?])
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.binary_search_by(|spec| spec.name.as_str().cmp(name)).ok()
    }

    /// The update with this layout and these bytes for each tensor. Tied tensors share the first one's.
    pub(crate) fn fill(&self, buffers: Vec<Vec<u8>>) -> Update {
        let mut tensors: Vec<Tensor> = Vec::with_capacity(self.0.len());
        for (spec, bytes) in self.0.iter().zip(buffers) {
            tensors.push(match spec.tied_to.as_ref().and_then(|first| self.position(first)) {
                Some(first) => tensors[first].clone(),
                None => {
                    Tensor::from_bytes(spec.dtype, &spec.shape, bytes).expect("buffers come from the layout")
                }
            });
        }
        Update::new(self.0.iter().map(|spec| &spec.name).zip(tensors)).expect("a layout has distinct names")
    }

    /// A zeroed buffer for each tensor's own values, for [`fill`](Self::fill).
    pub(crate) fn buffers(&self) -> Vec<Vec<u8>> {
        self.0.iter().map(|spec| vec![0; spec.own_values() * spec.dtype.size()]).collect()
    }
}

/// Whether two names differ only by a prefix, or by what a wrapper adds.
fn differ_only_by_wrapper(first: &str, second: &str) -> bool {
    let parts = |name| str::rsplit(name, '.').filter(|part| !WRAPPERS.contains(part));
    parts(first).zip(parts(second)).all(|(first, second)| first == second)
}

/// Sorts one or more items by their names, which must differ.
pub(crate) fn sort_by_name<T>(mut items: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>, InputError> {
    items.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    if let Some(pair) = items.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
        return Err(InputError::DuplicateTensor { tensor: name(&pair[0]).into() });
    }
    if items.is_empty() { Err(InputError::NoTensors) } else { Ok(items) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One tensor for each name. Names with the same number share their memory.
    fn layout(names: &[(&str, usize)]) -> Layout {
        let tensors = [(); 3].map(|()| Tensor::from(vec![0f32; 4]));
        Update::new(names.iter().map(|&(name, at)| (name, tensors[at].clone()))).unwrap().layout()
    }

    #[test]
    fn tensors_that_share_memory_are_tied_and_count_once() {
        let tied = layout(&[("head", 0), ("bias", 1), ("embedding", 0)]);
        let ties: Vec<_> = tied.tensors().iter().map(|spec| spec.tied_to.as_deref()).collect();
        assert_eq!(ties, [None, None, Some("embedding")]);
        assert_eq!((tied.values(), tied.bytes()), (8, 32));
        assert_eq!(tied.fill(tied.buffers()).layout(), tied);
    }

    #[test]
    fn a_tie_may_name_any_tensor_of_its_group() {
        let spec = |name: &str, values, tied_to: Option<&str>| TensorSpec {
            tied_to: tied_to.map(Into::into),
            ..TensorSpec::new(name, DType::Float32, vec![values])
        };
        let read = Layout::new([spec("b", 4, None), spec("a", 4, Some("b"))]).unwrap();
        assert_eq!(read, layout(&[("a", 0), ("b", 0)]));
        assert_eq!(Layout::new([spec("b", 4, None), spec("a", 5, Some("b"))]).unwrap().values(), 9);
    }

    #[test]
    fn only_the_ties_of_all_parties_are_kept() {
        let (tied, untied) = (layout(&[("a", 0), ("b", 0)]), layout(&[("a", 0), ("b", 1)]));
        assert_eq!(Layout::common([&tied, &tied].into_iter().cloned()).as_ref(), Ok(&tied));
        assert_eq!(Layout::common([&tied, &untied, &tied].into_iter().cloned()).as_ref(), Ok(&untied));
        assert_eq!(untied.check(&tied), Ok(()));
        assert_eq!(tied.check(&untied), Err(InputError::Tie { tensor: "b".into(), to: "a".into() }));
    }

    #[test]
    fn an_update_may_hold_equal_copies_of_tied_tensors() {
        let copies =
            |last: f32| Update::new([("a", vec![0f32; 4].into()), ("b", vec![0.0, 0.0, 0.0, last].into())]);
        let tied = layout(&[("a", 0), ("b", 0)]);
        assert_eq!(tied.check_update(&copies(0.0).unwrap()), Ok(()));
        assert_eq!(tied.check_update(&copies(1.0).unwrap()), Err(tied.tensors()[1].untied()));
    }

    #[test]
    fn a_wrapped_models_name_is_shown_beside_the_one_expected() {
        let plain = layout(&[("encoder.bias", 0), ("head.bias", 1)]);
        for name in
            ["module.encoder.bias", "_module.encoder.bias", "encoder._orig_mod.bias", "net.encoder.bias"]
        {
            let wrapped = layout(&[(name, 0), ("head.bias", 1)]);
            let renamed = |found: &str, expected: &str| {
                Err(InputError::RenamedTensor { found: found.into(), expected: expected.into() })
            };
            assert_eq!(plain.check(&wrapped), renamed(name, "encoder.bias"));
            assert_eq!(wrapped.check(&plain), renamed("encoder.bias", name));
        }
        let other = layout(&[("decoder.bias", 0), ("head.bias", 1)]);
        assert_eq!(plain.check(&other), Err(InputError::MissingTensor { tensor: "encoder.bias".into() }));
    }
}
