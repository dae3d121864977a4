//! Errors, split by whose fault they are.

use crate::{DType, LedgerError};

/// Anything that can go wrong.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The caller's settings or tensors are at fault.
    #[error(transparent)]
    Input(#[from] InputError),
    /// The other parties or the network are at fault.
    #[error(transparent)]
    Aggregation(#[from] AggregationError),
}

/// Settings or tensors that cannot be used. These stay on the machine that found them, since they
/// may quote a private value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum InputError {
    #[error("--{option} {value} does not fit: {expected}")]
    Setting { option: &'static str, value: String, expected: String },
    #[error("--{option} does not apply to the rule {rule}")]
    NotForRule { option: &'static str, rule: crate::Rule },
    #[error("--{option} needs --{needs}")]
    Needs { option: &'static str, needs: &'static str },
    #[error("party {party}: {error}")]
    Party { party: usize, error: Box<InputError> },
    #[error("the base model: {0}")]
    Base(Box<InputError>),
    #[error("a {dtype} tensor of shape {shape:?} cannot be made of {bytes} bytes")]
    TensorSize { dtype: DType, shape: Vec<usize>, bytes: usize },
    #[error("the update is too large: the limit is {limit} values")]
    TooLarge { limit: usize },
    #[error("the update holds no tensors")]
    NoTensors,
    #[error("two tensors are named {tensor:?}")]
    DuplicateTensor { tensor: String },
    #[error("tensor {tensor:?} is missing")]
    MissingTensor { tensor: String },
    #[error(
        "it has the tensor {found:?} where {expected:?} is expected; if a wrapper such as DataParallel or \
         torch.compile changed the names, take the state dict of the model inside"
    )]
    RenamedTensor { found: String, expected: String },
    #[error(
        "tensor {tensor:?} is tied to {to:?} at one party and is a separate copy at another; all must tie the \
         two, or none"
    )]
    Tie { tensor: String, to: String },
    #[error("tensor {tensor:?} is not in the others' layout")]
    ExtraTensor { tensor: String },
    #[error("tensor {tensor:?} has dtype {found}, not {expected}")]
    WrongDType { tensor: String, found: DType, expected: DType },
    #[error("tensor {tensor:?} has shape {found:?}, not {expected:?}")]
    WrongShape { tensor: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("tensor {tensor:?} holds {value} at index {index}; only finite values can be aggregated")]
    NotFinite { tensor: String, index: usize, value: f64 },
    #[error(
        "tensor {tensor:?} has the value {value:?} at index {index}, outside the range ±{range:?}; \
         raise --range, or pass --clip"
    )]
    OutOfRange { tensor: String, index: usize, value: f64, range: f64 },
    #[error("the result {value:?} at index {index} of tensor {tensor:?} does not fit its dtype, {dtype}")]
    ResultOverflow { tensor: String, index: usize, value: f64, dtype: DType },
    #[error(
        "tensor {tensor:?} has the value {value:?} at index {index}, and at weight {weight} only ±{limit:.3e} \
         can be summed; state the largest value with --range, and any weight above 1 with --max-weight"
    )]
    TooLargeToSum { tensor: String, index: usize, value: f64, weight: u64, limit: f64 },
    #[error(
        "tensor {tensor:?} has the value {value} at index {index}, and at weight {weight} only integers \
         within ±{limit} can be summed exactly; pass a --base near it, or use smaller weights"
    )]
    IntegerTooLargeToSum { tensor: String, index: usize, value: i128, weight: u64, limit: u64 },
    #[error("the weights of the included parties are all 0, so they have no mean")]
    NoWeight,
    #[error("the saved state is damaged, or belongs to another version, aggregation or party")]
    SavedState,
    #[error("the saved state needs the update that it was started with")]
    OtherUpdate,
    #[error("parties {first} and {second} have the same public key")]
    DuplicateKey { first: usize, second: usize },
    #[error("this key is not in the roster")]
    NotInRoster,
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Beacon(#[from] crate::beacon::BeaconError),
}

impl InputError {
    /// An option whose value is wrong; `expected` says what would fit.
    pub fn setting(option: &'static str, value: impl ToString, expected: impl Into<String>) -> Self {
        Self::Setting { option, value: value.to_string(), expected: expected.into() }
    }

    /// Names the party whose input this is about.
    pub fn of_party(self, party: usize) -> Self {
        Self::Party { party, error: Box::new(self) }
    }
}

/// An aggregation that started and could not finish.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum AggregationError {
    /// Nothing is left to happen, and this party has no result.
    #[error("party {0} ended without a result")]
    NoResult(usize),
    /// The committees could not finish.
    #[error(transparent)]
    Committee(#[from] crate::committee::Failure),
    /// A sum failed.
    #[error(transparent)]
    Sum(crate::sum::Failure),
    /// Too many parties speak another version of the protocol, as far as their unsigned messages tell.
    #[error(
        "the releases of hushsum differ: parties {parties:?} do not speak version {} of the protocol",
        crate::PROTOCOL_VERSION
    )]
    OtherVersion {
        /// Those parties.
        parties: Vec<usize>,
    },
    /// The caller stopped the run.
    #[error("the aggregation was interrupted")]
    Interrupted,
}

impl AggregationError {
    /// The parties that the failure names. Through a relay or a server, a name is no proof of fault.
    pub fn named(&self) -> &[usize] {
        use crate::committee::Failure::{Left, TooManyExcluded};
        use crate::sum::Failure::{TooFewShares, WrongSecret};
        match self {
            Self::Committee(Left { parties } | TooManyExcluded { parties, .. }) => parties,
            Self::Sum(TooFewShares { owner, .. } | WrongSecret { owner }) => std::slice::from_ref(owner),
            Self::OtherVersion { parties } => parties,
            _ => &[],
        }
    }
}
