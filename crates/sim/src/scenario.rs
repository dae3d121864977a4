//! What to simulate.

use std::str::FromStr;

use hushsum::crypto::Digest;
use hushsum::{InputError, Inputs, Layout, Options, Plan, Rng, Rule, Seed, Setting, Update};
use rayon::prelude::*;
use strum::VariantArray;

use crate::{Engine, bgw};

/// A rule, its options, and the faults to stage.
#[derive(Debug, Clone)]
pub struct Scenario {
    /// What to compute.
    pub rule: Rule,
    /// The public settings.
    pub options: Options,
    /// The way in which committees count.
    pub engine: Engine,
    /// Parties that vanish just before they send their input.
    pub drop: Vec<usize>,
    /// The name of a [`SumCheat`](crate::SumCheat) or a [`CommitteeCheat`](crate::CommitteeCheat).
    pub cheat: Option<String>,
    /// Parties that misbehave in that way.
    pub cheaters: Vec<usize>,
    /// The randomness of a beacon round; without it, the simulator draws some in its place.
    pub beacon: Option<Digest>,
    /// Runs only the committees on one path from a leaf to the root, and emulates the rest.
    pub sampled: bool,
    /// Repeats a run exactly, by deriving every secret from this number.
    pub repeat: Option<u64>,
}

impl Scenario {
    /// The rule with its default options, and no faults.
    pub fn new(rule: Rule) -> Self {
        let (options, engine, drop, cheat, cheaters, beacon, sampled, repeat) = Default::default();
        Self { rule, options, engine, drop, cheat, cheaters, beacon, sampled, repeat }
    }

    /// The same scenario, with the parties seated by the randomness of a beacon round.
    pub fn with_beacon(mut self, randomness: Digest) -> Self {
        (self.beacon, self.options.seed) = (Some(randomness), Seed::Beacon);
        self
    }

    /// The plan of a run on updates of this layout, so that it can be refused before they are read or generated.
    pub fn plan(&self, parties: usize, layout: &Layout, weights: Option<&[u64]>) -> Result<Plan, InputError> {
        let options = Inputs { weights, ..Inputs::new(&[]) }.complete(self.rule, &self.options);
        let plan = self.engine.plan(self.rule, parties, layout, &options)?;
        if let (Engine::Bgw, Plan::Committee(plan)) = (self.engine, &plan) {
            bgw::check_size(plan)?;
        }
        Ok(plan)
    }

    pub(crate) fn check(&self, parties: usize) -> Result<(), InputError> {
        for (setting, listed) in [(Setting::Drop, &self.drop), (Setting::Cheaters, &self.cheaters)] {
            if let Some(party) = listed.iter().find(|&&party| party >= parties) {
                return Err(InputError::setting(
                    setting,
                    party,
                    format!("parties are numbered from 0 to {}", parties - 1),
                ));
            }
        }
        if self.cheat.is_none() && !self.cheaters.is_empty() {
            return Err(InputError::Needs { setting: Setting::Cheaters, needs: Setting::Cheat });
        }
        if self.sampled && self.rule.has_server() {
            return Err(InputError::NotForRule { setting: Setting::Sampled, rule: self.rule });
        }
        if self.sampled && (self.engine != Engine::Batched || self.cheat.is_some() || !self.drop.is_empty()) {
            return Err(InputError::setting(
                Setting::Sampled,
                "run",
                "it takes the batched engine, and no faults",
            ));
        }
        Ok(())
    }

    /// The cheat, as one of those that the rule's protocol has.
    pub(crate) fn cheat<C: FromStr + VariantArray + ToString>(&self) -> Result<Option<C>, InputError> {
        let unknown = |name| {
            let known: Vec<String> = C::VARIANTS.iter().map(C::to_string).collect();
            InputError::setting(
                Setting::Cheat,
                name,
                format!("the rule {} has {}", self.rule, known.join(", ")),
            )
        };
        self.cheat.as_ref().map(|name| name.parse().map_err(|_| unknown(name))).transpose()
    }
}

/// One update of `dim` float32 values in (-1, 1) for each party; the same for the same `seed`.
pub fn generate(parties: usize, dim: usize, seed: u64) -> Vec<Update> {
    let root = Rng::insecure_from_seed(seed).secret();
    let update = |party: usize| {
        let mut noise = vec![0u32; dim.next_multiple_of(4)];
        root.derive("generated update", &party).keystream().fill(0, bytemuck::cast_slice_mut(&mut noise));
        noise.truncate(dim);
        let odd_multiple_of_the_step = |noise: u32| (noise as i32 >> 7 | 1) as f32 / (1 << 24) as f32;
        Update::from(noise.into_iter().map(odd_multiple_of_the_step).collect::<Vec<f32>>())
    };
    (0..parties).into_par_iter().map(update).collect()
}
