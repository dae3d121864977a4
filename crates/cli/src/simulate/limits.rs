//! Refusing a simulation that one machine cannot finish.

use hushsum::{Layout, Plan};

use crate::error::Error;
use crate::memory;

/// The most bytes that the parties may send in all. Each is computed, encrypted and checked on this
/// machine, so this is hours of work.
const MAX_TRAFFIC: u128 = 100_000_000_000_000;

pub fn check(plan: &Plan, parties: usize, layout: &Layout) -> Result<(), Error> {
    memory::check("this simulation", least_memory(plan, parties, layout))?;
    match plan.cost().bytes.total {
        needed if needed > MAX_TRAFFIC => Err(Error::Traffic { needed, limit: MAX_TRAFFIC }),
        _ => Ok(()),
    }
}

fn least_memory(_plan: &Plan, parties: usize, layout: &Layout) -> u128 {
    (parties as u128 + 2) * layout.bytes()
}
