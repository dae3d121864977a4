//! Replacing a file without changing who may read it.

use std::fs::{self, File, Metadata};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use crate::Fault;

/// Checks that a file is meant to be written, and that another can be renamed onto it.
pub fn check_replaceable(file: &Path, status: &Metadata) -> Result<(), Fault> {
    if status.permissions().readonly() || File::options().write(true).open(file).is_err() {
        return Err(Fault::ReadOnly);
    }
    #[cfg(unix)]
    {
        const STICKY: u32 = 0o1000;
        let (folder, user) =
            (fs::metadata(crate::folder::parent(file))?, rustix::process::geteuid().as_raw());
        if folder.mode() & STICKY != 0 && ![0, status.uid(), folder.uid()].contains(&user) {
            return Err(Fault::OthersFile);
        }
    }
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        let status = statx(CWD, file, AtFlags::empty(), StatxFlags::empty());
        if status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return Err(Fault::Mounted);
        }
    }
    Ok(())
}

/// Gives `new` the mode and the access control list of `old`, and its group and owner if that is allowed.
#[cfg(unix)]
pub fn copy(old: &Path, new: &File) -> io::Result<()> {
    let status = fs::metadata(old)?;
    let has_group = fchown(new, None, Some(status.gid())).is_ok() || new.metadata()?.gid() == status.gid();
    #[cfg(target_os = "linux")]
    copy_acl(old, new)?;
    // If the group cannot be kept, the new one gets no right that everyone else lacks.
    let mode = status.mode() & 0o777;
    let mode = if has_group { mode } else { mode & (0o707 | (mode & 0o7) << 3) };
    // File systems without modes refuse to change one.
    if new.metadata()?.mode() & 0o777 != mode {
        new.set_permissions(PermissionsExt::from_mode(mode))?;
    }
    _ = fchown(new, Some(status.uid()), None);
    Ok(())
}

#[cfg(not(unix))]
pub fn copy(old: &Path, new: &File) -> io::Result<()> {
    new.set_permissions(fs::metadata(old)?.permissions())
}

#[cfg(target_os = "linux")]
fn copy_acl(old: &Path, new: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    const ACL: &str = "system.posix_acl_access";
    // No attribute is longer.
    let mut acl = vec![0; 1 << 16];
    match getxattr(old, ACL, &mut acl[..]) {
        Ok(len) => fsetxattr(new, ACL, &acl[..len], XattrFlags::empty())?,
        // The new file may have inherited a list from its folder.
        Err(_) => _ = fremovexattr(new, ACL),
    }
    Ok(())
}
