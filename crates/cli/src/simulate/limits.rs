//! Refusing a simulation that one machine cannot finish.

use hushsum::{Layout, Plan};

use crate::error::Error;
use crate::memory;

/// The most bytes that the parties may send in all. Each is computed, encrypted and checked on this
/// machine, so this is hours of work.
const MAX_TRAFFIC: u128 = 10_000_000_000_000;

/// About what a party keeps for each of its peers, in keys and small messages.
const PEER_BYTES: u128 = 512;

pub fn check(plan: &Plan, parties: usize, layout: &Layout) -> Result<(), Error> {
    match plan.cost().bytes.total {
        needed if needed > MAX_TRAFFIC => Err(Error::Traffic { needed, limit: MAX_TRAFFIC }),
        _ => Ok(memory::check("this simulation", peak_memory(plan, parties as u128, layout))?),
    }
}

/// An estimate that errs on the low side, so that no run is refused that would have fitted.
fn peak_memory(plan: &Plan, parties: u128, layout: &Layout) -> u128 {
    match plan {
        Plan::Sum(sum) => {
            // Every party holds an input, and the server an upload and a total.
            let uploads = 2 * plan.cost().bytes.party_max;
            parties * (layout.bytes() + sum.neighbours() as u128 * PEER_BYTES) + uploads + layout.bytes()
        }
        Plan::Committee(committee) => {
            // Every party holds an input and a result, and one base committee deals at a time.
            let tree = committee.tree();
            let dealings = plan.cost().bytes.total
                / (committee.passes().max(1) * tree.levels.iter().sum::<usize>()) as u128;
            parties * (2 * layout.bytes() + tree.members(0)[0] as u128 * PEER_BYTES) + dealings
        }
    }
}
