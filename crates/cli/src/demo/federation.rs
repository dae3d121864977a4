//! Twenty parties that train one model through the real protocols.

use hushsum::{Error, Inputs, Options, Rule, Update};
use hushsum_sim::Scenario;

use super::digits::Digit;
use super::model::Model;

pub const PARTIES: usize = 20;
pub const DROPOUTS: usize = 5;
pub const POISONERS: usize = 4;

/// A poisoner sends its honest change to the model, times this.
pub const POISON: f32 = -10.0;

/// Steps of float search: the sign, the exponent and three more bits are plenty for training.
const SEARCH_STEPS: u32 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Dropouts,
    Poison,
}

pub struct Federation {
    pub rule: Rule,
    pub trouble: Trouble,
    pub model: Model,
    /// What the busiest party of each round sent and received, in all.
    pub bytes: u128,
    rounds: usize,
}

impl Federation {
    pub fn new(rule: Rule, trouble: Trouble) -> Self {
        Self { rule, trouble, model: Model::BLANK, bytes: 0, rounds: 0 }
    }

    /// Each party trains on its own part of the digits, and their models are aggregated in secret.
    pub fn train_one_round(&mut self, digits: &[Digit]) -> Result<(), Error> {
        let train = |party: usize| {
            let own = &digits[party * digits.len() / PARTIES..(party + 1) * digits.len() / PARTIES];
            let poisons = self.trouble == Trouble::Poison && party < POISONERS;
            self.model
                .trained_on(own)
                .scaled_from(&self.model, if poisons { POISON } else { 1.0 })
                .to_update()
        };
        let updates: Vec<Update> = (0..PARTIES).map(train).collect();
        let base = self.model.to_update();
        let simulated =
            hushsum_sim::simulate(&self.scenario(), Inputs { base: Some(&base), ..Inputs::new(&updates) })?;
        self.model = Model::from_update(&simulated.value);
        self.bytes += simulated.report.bytes.party_max;
        self.rounds += 1;
        Ok(())
    }

    fn scenario(&self) -> Scenario {
        let dropouts = if self.trouble == Trouble::Dropouts { DROPOUTS } else { 0 };
        Scenario {
            options: Options {
                bits: (self.rule == Rule::Median).then_some(SEARCH_STEPS),
                ..Options::default()
            },
            drop: (0..dropouts).map(|nth| (self.rounds * dropouts + nth) % PARTIES).collect(),
            ..Scenario::new(self.rule)
        }
    }
}
