//! Refusing a simulation that one machine cannot finish.

use hushsum::{Layout, Plan, Setting, Spelling};
use hushsum_files::memory::{self, OutOfMemory};

use crate::Scenario;

/// The most bytes that the parties may send in all. Each is computed, encrypted and checked on this
/// machine, so this is hours of work.
const MAX_TRAFFIC: u128 = 10_000_000_000_000;

/// About what a party keeps for each of its peers, in keys and small messages.
const PEER_BYTES: u128 = 512;

/// A simulation that this machine cannot finish.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum TooLarge {
    #[error("this simulation would send {:.1e} bytes; the limit is {MAX_TRAFFIC:e}", *needed as f64)]
    Traffic { needed: u128 },
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

impl TooLarge {
    /// What to try instead.
    pub fn hint(spelling: Spelling) -> String {
        let [faulty, sampled] = [Setting::Faulty, Setting::Sampled].map(|setting| spelling.spell(setting));
        format!(
            "use fewer parties or values, a lower {faulty}, or {sampled}; `hushsum plan` predicts the cost \
             without running anything"
        )
    }
}

/// Refuses a run of this plan that would take hours, or more memory than the process may have.
pub fn check_limits(
    scenario: &Scenario,
    plan: &Plan,
    layout: &Layout,
    has_base: bool,
) -> Result<(), TooLarge> {
    // The base has not been read yet.
    let cost = match plan {
        Plan::Sum(plan) if has_base => plan.cost_with_ordinary_base(),
        plan => plan.cost(),
    };
    let (bytes, parties, sampled) = (cost.bytes, plan.parties() as u128, scenario.sampled);
    // The memory errs on the low side, so that no run is refused that would have fitted.
    let (traffic, memory) = match plan {
        // Every party holds an input, and the server an upload and a total.
        Plan::Sum(sum) => (
            bytes.total,
            parties * (layout.bytes() + sum.neighbours() as u128 * PEER_BYTES)
                + 2 * bytes.party_max
                + layout.bytes(),
        ),
        Plan::Committee(plan) => {
            let tree = plan.tree();
            let (members, levels) = (tree.members(0)[0] as u128, 0..tree.levels.len());
            let real = if sampled { members * levels.len() as u128 } else { parties };
            // Leaf committees deal one after another, and those above all at once.
            let dealing = |level: usize| {
                tree.members(level)[0] * if sampled || level == 0 { 1 } else { tree.levels[level] }
            };
            let dealings: u128 =
                levels.map(|level| dealing(level) as u128 * plan.held_bytes(level) as u128).sum();
            (
                bytes.total.min(real * bytes.party_max),
                (parties + real) * layout.bytes() + real * members * PEER_BYTES + dealings,
            )
        }
    };
    if traffic > MAX_TRAFFIC {
        return Err(TooLarge::Traffic { needed: traffic });
    }
    Ok(memory::check("this simulation", memory)?)
}
