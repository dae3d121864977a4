//! Errors, split by whose fault they are.

use crate::{DType, LedgerError, Rule, Setting, Spelling};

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
#[derive(Debug, Clone, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum InputError {
    #[error("{setting} {value} does not fit: {expected}")]
    Setting { setting: Setting, value: String, expected: String },
    #[error("{setting} does not apply to the rule {rule}")]
    NotForRule { setting: Setting, rule: Rule },
    #[error("{setting} needs {needs}")]
    Needs { setting: Setting, needs: Setting },
    #[error("{} beacon needs {}", Setting::Seed, Setting::Beacon)]
    NoBeacon,
    #[error("{} {weight} does not fit: the limit is {limit}; raise {}", Setting::Weight, Setting::MaxWeight)]
    TooHeavy { weight: u64, limit: u64 },
    #[error(
        "{} {cheat} does not fit: a curious server does not lie; use {} malicious",
        Setting::Cheat,
        Setting::Threat
    )]
    CuriousCheat { cheat: String },
    #[error("the rule {rule} has no server: deliver each client's messages to the others")]
    NoServer { rule: Rule },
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
         raise {}, or pass {}",
        Setting::Range,
        Setting::Clip
    )]
    OutOfRange { tensor: String, index: usize, value: f64, range: f64 },
    #[error("the result {value:?} at index {index} of tensor {tensor:?} does not fit its dtype, {dtype}")]
    ResultOverflow { tensor: String, index: usize, value: f64, dtype: DType },
    #[error(
        "tensor {tensor:?} has the value {value:?} at index {index}, and at weight {weight} only ±{limit:.3e} \
         can be summed; state the largest value with {}, and any weight above 1 with {}",
        Setting::Range,
        Setting::MaxWeight
    )]
    TooLargeToSum { tensor: String, index: usize, value: f64, weight: u64, limit: f64 },
    #[error(
        "tensor {tensor:?} has the value {value} at index {index}, and at weight {weight} only integers \
         within ±{limit} can be summed exactly; pass a {} near it, or use smaller weights",
        Setting::Base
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
    /// A setting whose value is wrong; `expected` says what would fit.
    pub fn setting(setting: Setting, value: impl ToString, expected: impl Into<String>) -> Self {
        Self::Setting { setting, value: value.to_string(), expected: expected.into() }
    }

    /// Names the party whose input this is about.
    pub fn of_party(self, party: usize) -> Self {
        Self::Party { party, error: Box::new(self) }
    }

    /// A stable name of the cause, such as `no-weight`, for programs that cannot match on the variant.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Party { error, .. } | Self::Base(error) => error.code(),
            cause => cause.into(),
        }
    }

    /// What to try instead, where the message does not say.
    pub fn hint(&self, spelling: Spelling) -> Option<String> {
        let Self::NotForRule { setting, .. } = self else { return None };
        let faulty = spelling.spell(Setting::Faulty);
        Some(match setting {
            Setting::Threat => {
                format!("only sum and mean have a server; the other rules withstand {faulty} cheaters")
            }
            Setting::Dropouts => {
                format!("on committees, a party that vanishes counts as one of the {faulty}")
            }
            Setting::Weights | Setting::MaxWeight => {
                "only sum and mean have weights; committees give each party one vote".into()
            }
            Setting::Q => "use the rule quantile".into(),
            Setting::OnExit | Setting::Engine => {
                "it is for the committee rules; sum and mean go through a server".into()
            }
            _ => return None,
        })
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
