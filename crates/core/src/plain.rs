//! The rules without the cryptography.

use rayon::prelude::*;

use crate::session::check_base;
use crate::{InputError, Layout, Options, Plan, Rule, Setting, Tensor, Update, committee, sum};

/// The inputs of all parties, in one place.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// One update for each party.
    pub updates: &'a [Update],
    /// One weight for each party; 1 by default.
    pub weights: Option<&'a [u64]>,
    /// The model that updates are taken relative to.
    pub base: Option<&'a Update>,
    /// The aggregation's id, from which a median draws its coins. By default the updates give one.
    pub id: Option<&'a str>,
}

/// The weights are private.
impl std::fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inputs")
            .field("updates", &self.updates)
            .field("base", &self.base)
            .finish_non_exhaustive()
    }
}

impl<'a> Inputs<'a> {
    /// Updates with no weights or base.
    pub fn new(updates: &'a [Update]) -> Self {
        Self { updates, weights: None, base: None, id: None }
    }

    /// A party's weight.
    pub fn weight(&self, party: usize) -> u64 {
        self.weights.map_or(1, |weights| weights[party])
    }

    /// The id that was given, or else one that changes with the updates, as a real one does from round to round.
    pub fn id(&self) -> String {
        let derived = || {
            let tensors = self.updates.par_iter().flat_map(Update::tensors);
            format!("{:032x}", tensors.map(Tensor::checksum).reduce(|| 0, u128::wrapping_add))
        };
        self.id.map_or_else(derived, String::from)
    }

    /// The options, with what only whoever holds all inputs knows: the largest weight.
    pub fn complete(&self, rule: Rule, options: &Options) -> Options {
        let compact = rule.has_server() && options.bits.is_some();
        let heaviest = self.weights.filter(|_| compact).and_then(|weights| weights.iter().copied().max());
        Options { max_weight: options.max_weight.or(heaviest), ..options.clone() }
    }

    /// Checks that the inputs fit each other and the rule, and gives their common layout.
    pub fn layout(&self, rule: Rule) -> Result<Layout, InputError> {
        let parties = self.updates.len();
        let layout = Layout::common(self.updates.iter().map(Update::layout))?;
        check_base(&layout, self.base)?;
        match self.weights {
            Some(_) if !rule.has_server() => Err(InputError::NotForRule { setting: Setting::Weights, rule }),
            Some(weights) if weights.len() != parties => {
                let expected = format!("give one weight for each of the {parties} parties");
                Err(InputError::setting(
                    Setting::Weights,
                    format!("with {} weights", weights.len()),
                    expected,
                ))
            }
            _ => Ok(layout),
        }
    }
}

/// Bit for bit what the protocol gives if nobody drops out or cheats, computed in the clear.
pub fn plain(rule: Rule, inputs: Inputs, options: &Options) -> Result<Update, InputError> {
    let layout = inputs.layout(rule)?;
    match Plan::new(rule, inputs.updates.len(), &layout, &inputs.complete(rule, options))? {
        Plan::Sum(plan) => sum::plain(&plan, inputs),
        Plan::Committee(plan) => committee::plain(plan.definition(), &layout, inputs),
    }
}
