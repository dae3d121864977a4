//! Refusing work that cannot fit in memory, before the system kills it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, System};

/// Work that needs more memory than there is.
#[derive(Debug, thiserror::Error)]
#[error(
    "{work} needs about {:.2} GB of memory; the limit for this process is {:.2} GB",
    *needed as f64 / 1e9,
    *limit as f64 / 1e9
)]
pub struct OutOfMemory {
    work: &'static str,
    needed: u128,
    limit: u128,
}

/// The machine's memory, or less if a container, a scheduler or `ulimit` says so.
static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let machine = Some(system.total_memory()).filter(|&total| total > 0);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let container = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    [machine, container, ulimit()].into_iter().flatten().min().unwrap_or(u64::MAX)
});

/// The least limit on these control groups and those above them, in either version of the interface.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controller, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controller {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |group| fs::read_to_string(mount.join(controller).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(unix)]
fn ulimit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

#[cfg(not(unix))]
fn ulimit() -> Option<u64> {
    None
}

/// Refuses `work`, such as "reading it", if it needs more bytes than this process may have.
pub fn check(work: &'static str, needed: u128) -> Result<(), OutOfMemory> {
    let limit = u128::from(*LIMIT);
    if needed > limit { Err(OutOfMemory { work, needed, limit }) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let mount = tempfile::TempDir::new().unwrap();
        for (file, limit) in [
            ("slurm/memory.max", "9000\n"),
            ("slurm/job/memory.max", "2000\n"),
            ("slurm/job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limits = ["0::/slurm/job/step\n", "5:cpu:/slurm\n4:memory:/docker/1\n0::/\n", "0::/other\n", ""];
        assert_eq!(
            limits.map(|groups| cgroup_limit(groups, mount.path())),
            [Some(2000), Some(3000), None, None]
        );
    }
}
