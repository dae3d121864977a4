//! Keeps a model's counters from lengthening a short search.
//!
//! A search finds an integer in as many steps as its dtype has bits, so one int64 counter of a batch
//! normalisation would take 64. Its difference from the base model is searched instead, saturated to a
//! narrower dtype. Saturating keeps the order of the values, so a result between the ends is exact.

use hushsum::{DType, InputError, Options, Rule, Tensor, Update};

pub struct Counters {
    base: Update,
    narrow: DType,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the integer tensor {tensor:?} moved by {limit} or more in one round, which is too far for a short search; \
     set bits to {bits}, or leave the tensor out of the model's arrays"
)]
pub struct Saturated {
    tensor: String,
    limit: i128,
    bits: u32,
}

impl Counters {
    /// `None` unless the search is short enough to gain.
    pub fn new(rule: Rule, options: &Options, base: &Update) -> Option<Self> {
        let bits = options.bits.filter(|_| rule.is_search())?;
        let narrow = [DType::Int16, DType::Int32].into_iter().find(|dtype| bits <= dtype.bits())?;
        Some(Self { base: base.clone(), narrow })
    }

    /// The update as it is searched.
    pub fn narrow(&self, update: &Update) -> Result<Update, InputError> {
        self.base.layout().check_tensors(&update.layout())?;
        self.each_wide(update, |_, base, tensor| {
            let differences = integers(tensor).zip(integers(base)).map(|(value, base)| value - base);
            Ok(saturated(self.narrow, base.shape(), differences))
        })
    }

    /// The result of the search, in the model's own dtypes.
    pub fn widen(&self, result: &Update) -> Result<Update, Saturated> {
        let (lowest, highest) = self.narrow.integers().into_inner();
        self.each_wide(result, |name, base, moved| {
            if integers(moved).any(|moved| moved == lowest || moved == highest) {
                return Err(Saturated { tensor: name.into(), limit: highest, bits: base.dtype().bits() });
            }
            let values = integers(base).zip(integers(moved)).map(|(base, moved)| base + moved);
            Ok(saturated(base.dtype(), base.shape(), values))
        })
    }

    /// Replaces each tensor that is a wide integer in the base.
    fn each_wide<E>(
        &self,
        update: &Update,
        replace: impl Fn(&str, &Tensor, &Tensor) -> Result<Tensor, E>,
    ) -> Result<Update, E> {
        let tensors = self.base.iter().zip(update.tensors()).map(|((name, base), tensor)| {
            let is_wide = !base.dtype().is_float() && base.dtype().bits() > self.narrow.bits();
            Ok((name, if is_wide { replace(name, base, tensor)? } else { tensor.clone() }))
        });
        Ok(Update::new(tensors.collect::<Result<Vec<_>, E>>()?).expect("the names are those of the base"))
    }
}

fn integers(tensor: &Tensor) -> impl Iterator<Item = i128> {
    let dtype = tensor.dtype();
    tensor.bytes().chunks(dtype.size()).map(move |value| {
        let mut bytes = [0; 16];
        bytes[..value.len()].copy_from_slice(value);
        let unused = if dtype.is_signed() { 128 - dtype.bits() } else { 0 };
        i128::from_le_bytes(bytes) << unused >> unused
    })
}

fn saturated(dtype: DType, shape: &[usize], values: impl Iterator<Item = i128>) -> Tensor {
    let (lowest, highest) = dtype.integers().into_inner();
    let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
    values.for_each(|value| bytes.extend(&value.max(lowest).min(highest).to_le_bytes()[..dtype.size()]));
    Tensor::from_bytes(dtype, shape, Tensor::private(bytes)).expect("a value for each place")
}
