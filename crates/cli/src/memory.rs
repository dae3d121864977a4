//! Refusing work that cannot fit in memory, before the system kills it.

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, System};

use crate::text;

/// Work that needs more memory than there is.
#[derive(Debug, thiserror::Error)]
#[error(
    "{work} needs about {} of memory; the limit for this process is {}",
    text::bytes(*needed),
    text::bytes(*limit)
)]
pub struct OutOfMemory {
    work: &'static str,
    needed: u128,
    limit: u128,
}

/// The machine's memory, or less if the container or `ulimit` says so.
static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let machine = Some(system.total_memory()).filter(|&total| total > 0);
    let container = machine.and_then(|_| system.cgroup_limits()).map(|limits| limits.total_memory);
    [machine, container, ulimit()].into_iter().flatten().min().unwrap_or(u64::MAX)
});

#[cfg(unix)]
fn ulimit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

#[cfg(not(unix))]
fn ulimit() -> Option<u64> {
    None
}

pub fn check(work: &'static str, needed: u128) -> Result<(), OutOfMemory> {
    let limit = u128::from(*LIMIT);
    if needed > limit { Err(OutOfMemory { work, needed, limit }) } else { Ok(()) }
}
