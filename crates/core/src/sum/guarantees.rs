//! Describes a plan's guarantees to the user.

use super::Plan;
use super::plan::COMPLETION_BITS;
use crate::{Seed, Threat};

impl Plan {
    /// What the plan promises and what it reveals, in plain sentences.
    pub fn guarantees(&self) -> Vec<String> {
        let Self { rule, parties, colluders, dropouts, minimum_cohort, .. } = *self;
        let honest = minimum_cohort - colluders;
        let server = match self.threat {
            Threat::Malicious => {
                "whatever the server does, provided that clients have each other's true keys"
            }
            Threat::HonestKeys => "whatever the server does after it has relayed the clients' keys honestly",
            Threat::Curious => "only if the server follows the protocol",
        };
        let mut sentences = vec![
            format!(
                "The server learns who took part, and one weighted sum and total weight over at least \
                 {minimum_cohort} clients, {honest} of them honest. It learns nothing else about an update."
            ),
            format!("This holds {server}, and with up to {colluders} of the {parties} clients on its side."),
            format!(
                "Up to {dropouts} of the clients may vanish, in any round; the result is the {rule} of those who \
                 uploaded. If more vanish, the aggregation may fail, and updates stay private."
            ),
        ];
        sentences.push(match self.ring {
            None => "Everyone masks against everyone, so the failure probability is 0, short of breaking the \
                     cryptography."
                .into(),
            Some(ring) => format!(
                "Each client masks against {} neighbours on a ring. If colluders and dropouts do not depend on \
                 its seed, privacy fails with probability at most 2^-40{}, and the planned dropouts stop the \
                 aggregation with probability at most 2^-{COMPLETION_BITS}.",
                self.neighbours,
                if ring.seed == Seed::Roster { ", even after 2^64 tries at the roster's hash" } else { "" },
            ),
        });
        if minimum_cohort == 2 {
            sentences.push(
                "In a sum of two, either client can work out the other's update from the result.".into(),
            );
        }
        sentences.push(self.encoding.describe());
        sentences.push(
            "Not hidden: differences between aggregations, coordinates that one client alone touches, and, \
             the update of a client that trained from a model of its own, unless that is its base. Not prevented: \
             a cheating client can skew or spoil the result, and the server can give everyone the same false one."
                .into(),
        );
        sentences
    }
}
