//! What a plan promises and reveals, in plain words.

use super::Plan;
use crate::committee::rule::Description;
use crate::{OnExit, Reveal, Seed};

impl Plan {
    /// What the plan promises and what it reveals, in plain sentences.
    pub fn guarantees(&self) -> Vec<String> {
        let Description { promise, reveals, .. } = self.definition.describe(self.faulty);
        let revealed = match self.reveal {
            Some(Reveal::Result) => "Everyone learns the result, and nothing else is opened.".into(),
            _ if self.tree.top() == 0 => format!("Everyone learns the result, and also {reveals}."),
            _ => format!("Everyone learns the result, and the root committee also learns {reveals}."),
        };
        let mut sentences = vec![
            format!(
                "While at most {} of the {} parties cheat or crash and messages arrive in time, {} the same result. \
                 In each coordinate it {promise}.",
                self.faulty,
                self.parties(),
                if self.can_be_stopped() {
                    "all honest parties that finish get"
                } else {
                    "every honest party gets"
                },
            ),
            format!("{revealed} {}", self.cost_model.secrecy(self)),
            self.describe_chance(),
            format!("If a party leaves after the first count, {}.", self.describe_exit()),
        ];
        sentences.extend(self.can_be_stopped().then(|| self.describe_stop()));
        sentences
    }

    fn describe_stop(&self) -> String {
        let (stoppers, needed) = (self.spare_root_members() + 1, 4 * self.tree.tolerated + 1);
        let (who, remedy) = match self.tree.top() {
            0 => ("parties", format!("{needed} parties")),
            _ => ("root's members", "fewer faulty parties".into()),
        };
        format!(
            "The run fails, perhaps not for everyone, if {stoppers} of the {who} should crash or send wrong shares. \
             To be sure of a result, take {remedy}, or reveal the counts."
        )
    }

    fn describe_exit(&self) -> &'static str {
        match self.on_exit {
            OnExit::Fail => "the aggregation fails and names it, so that its values stay hidden",
            OnExit::Continue if !self.keeps_last_votes() => "the others finish without it",
            OnExit::Continue if self.has_stand_in(0) => {
                "the others finish, and a stand-in goes on with its values at random, in secret"
            }
            OnExit::Continue => {
                "the others finish, and its last vote stands, as if its values had been rounded to an end of the \
                 interval that was left"
            }
        }
    }

    /// How the result is found, in a few words.
    pub fn method(&self) -> String {
        self.definition.describe(self.faulty).method
    }

    fn describe_chance(&self) -> String {
        let tolerated = self.tree.tolerated;
        match self.failure_probability() {
            0.0 => format!(
                "Whatever the seed, no committee gets more faulty members than the {tolerated} that it \
                 tolerates, so the failure probability is 0, short of breaking the cryptography."
            ),
            risk => format!(
                "Both fail if some committee gets more faulty members than it tolerates. If the faulty parties \
                 were fixed before the seed was known, that has a probability of at most 2^{:.1}{}.",
                (risk.log2() * 10.0).ceil() / 10.0,
                if self.seed == Seed::Roster { " for each roster that they try" } else { "" },
            ),
        }
    }
}
