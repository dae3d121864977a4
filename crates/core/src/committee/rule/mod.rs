//! What a rule is to the committees: which bits each party deals, and what the outcome means.
//!
//! A rule turns each value into a *key*, a small unsigned integer. A [`Reduction`] then combines the parties' keys
//! in secret: [`Search`] finds the key of a given rank, and [`Sum`] adds them up. The rule turns that outcome back
//! into a value. The rest of the protocol does not depend on the rule.

mod bounded_mean;
mod codec;
mod keys;
mod plain;
mod quantile;
mod reduction;
mod search;
mod sign;
mod sum;
mod voter;

use std::fmt::Debug;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeStruct, Serializer};

pub use codec::{Codec, Input};
pub(crate) use plain::plain;
pub use reduction::{Band, Limb, Reduction, Segment, Verdict};
pub use search::Search;
pub use sum::{Sum, count_bits, limb_bits};
pub use voter::Voter;

use crate::encoding::{Baseline, Grid};
use crate::{DType, InputError, Options, Rule, Setting};

/// Finds a rule's definition, and checks the options that it takes.
pub fn define(
    rule: Rule,
    parties: usize,
    faulty: usize,
    options: &Options,
) -> Result<Arc<dyn Definition>, InputError> {
    Ok(match rule {
        Rule::Median => Arc::new(quantile::Quantile::new(Search::median(parties), options)?),
        Rule::Quantile => {
            Arc::new(quantile::Quantile::new(Search::quantile(parties, faulty, options)?, options)?)
        }
        Rule::Sign => Arc::new(sign::Sign::new(parties)),
        Rule::BoundedMean => Arc::new(bounded_mean::BoundedMean::new(parties, options)?),
        Rule::Sum | Rule::Mean => {
            return Err(InputError::setting(Setting::Rule, rule, "it runs through a server"));
        }
    })
}

/// One committee rule. It sees the values in blocks: at most 1,024 values of one tensor, from index `start` on.
pub trait Definition: Debug + Send + Sync {
    /// How the parties' keys are combined.
    fn reduction(&self) -> &dyn Reduction;

    /// The bits in the key of a value of this dtype.
    fn key_bits(&self, dtype: DType) -> u32;

    /// Turns a block of a party's `input` into `keys`. `baseline` has the tensor's spec and base values.
    /// `differences` holds the block less the base model; all are finite, and may be overwritten. They are secret,
    /// so never branch or index on one.
    fn encode(
        &self,
        input: &Input,
        baseline: Baseline,
        start: usize,
        differences: &mut [f64],
        keys: &mut [u64],
    ) -> Result<(), InputError>;

    /// Writes the bytes of a block of the result, from the reduction's `outcome` over this many `voters`.
    fn decode(
        &self,
        baseline: Baseline,
        start: usize,
        outcome: &mut [u64],
        voters: usize,
        out: &mut [u8],
    ) -> Result<(), InputError>;

    /// Whether [`encode`](Self::encode) needs the input's private noise.
    fn rounds_randomly(&self) -> bool {
        false
    }

    /// The parameters of its keys, which reports show and every signature covers.
    fn resolution(&self) -> Resolution;

    /// What the planner says about it, if this many parties are `faulty`.
    fn describe(&self, faulty: usize) -> Description;
}

/// How finely a rule tells values apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Resolution {
    /// The name of its kind of keys.
    pub kind: &'static str,
    /// The bits of a float's key, if users can choose them.
    pub bits: Option<u32>,
    /// The largest value, if there is one.
    pub range: Option<f64>,
}

impl Resolution {
    /// The distance between neighbouring keys' values, where that is the same everywhere.
    pub fn step(&self) -> Option<f64> {
        Some(Grid { bits: self.bits?, range: self.range? }.step())
    }
}

/// Writes only the fields that are set.
impl Serialize for Resolution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Resolution", 3)?;
        fields.serialize_field("kind", self.kind)?;
        self.bits.iter().try_for_each(|bits| fields.serialize_field("bits", bits))?;
        self.range.iter().try_for_each(|range| fields.serialize_field("range", range))?;
        fields.end()
    }
}

/// A rule in plain words. Each field completes a sentence.
#[derive(Debug, Clone)]
pub struct Description {
    /// "The method is ..."
    pub method: String,
    /// "In each coordinate, the result ..."
    pub promise: String,
    /// "The root committee also learns ...", if it opens the totals.
    pub reveals: &'static str,
}
