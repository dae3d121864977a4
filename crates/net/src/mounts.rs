//! Whether a new ledger would outlast the process that writes it.

use std::path::Path;

/// Why a folder is no place for a ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Transience {
    #[error("the key's file is mounted by itself, so a container would start with an empty ledger each time")]
    KeyMounted,
    #[error(
        "this folder belongs to the container and the key does not, so each new container would start empty"
    )]
    Container,
    #[error("this folder is in memory, so a restart would empty it")]
    Memory,
}

/// Looks for signs that `folder` would be lost while the key lives on. Both paths exist, and hold no links.
#[cfg(target_os = "linux")]
pub fn transience(key_file: &Path, folder: &Path) -> Option<Transience> {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statfs, statx};

    // The kinds of file system, from `linux/magic.h`.
    const OVERLAY: u32 = 0x794c_7630;
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;

    let kind = |path: &Path| statfs(path).ok().map(|status| status.f_type as u32);
    let is_apart = kind(key_file) != kind(folder);
    // Device numbers cannot tell: a mounted file may share its folder's, and on an overlay no file does.
    // Linux reports mount points from 5.8 on; before that, only another kind of file system shows one.
    let is_mounted = statx(CWD, key_file, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    // The keys of a trial are made in the temporary folder, and vanish with their ledgers.
    let is_temporary = |path: &Path| {
        let mut folders = [std::env::temp_dir(), "/tmp".into()].into_iter().flat_map(std::fs::canonicalize);
        folders.any(|temporary| path.starts_with(temporary))
    };
    let is_trial = !is_mounted && is_temporary(key_file) && is_temporary(folder);
    match kind(folder)? {
        _ if key_file.parent() == Some(folder) && (is_mounted || is_apart) => Some(Transience::KeyMounted),
        OVERLAY if is_mounted || is_apart => Some(Transience::Container),
        TMPFS | RAMFS if !is_trial => Some(Transience::Memory),
        _ => None,
    }
}

/// Containers on other systems run Linux too.
#[cfg(not(target_os = "linux"))]
pub fn transience(_key_file: &Path, _folder: &Path) -> Option<Transience> {
    None
}
