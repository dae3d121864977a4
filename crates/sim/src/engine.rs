//! The choice between the two ways of counting, each with its own plans, costs and guarantees.

use hushsum::{InputError, Layout, Options, Plan, Rule, Setting};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::bgw;

/// The way in which committees count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    /// Packed sharing with one proof for all bits: the protocol that deployments run.
    #[default]
    Batched,
    /// One BGW sharing for each bit, as in the Giskard paper.
    Bgw,
}

impl Engine {
    /// Chooses the parameters for this engine, or says what would fit if there are none.
    pub fn plan(
        self,
        rule: Rule,
        parties: usize,
        layout: &Layout,
        options: &Options,
    ) -> Result<Plan, InputError> {
        match self {
            Self::Batched => Plan::new(rule, parties, layout, options),
            Self::Bgw if rule.has_server() => Err(InputError::NotForRule { setting: Setting::Engine, rule }),
            Self::Bgw => bgw::plan(rule, parties, layout, options).map(Plan::Committee),
        }
    }
}
