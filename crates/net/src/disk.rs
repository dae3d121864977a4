//! Small files: reading one within a size limit, and creating one atomically, durably and without overwriting.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::FileFault;

/// Reads a regular file of at most `limit` bytes, and gives the status of the very file that it read.
pub fn read(path: &Path, limit: u64) -> Result<(String, Metadata), FileFault> {
    let check = |status: Metadata| {
        (status.is_file() && status.len() <= limit).then_some(status).ok_or(FileFault::Size { limit })
    };
    // Opening a pipe could wait for ever.
    check(fs::metadata(path)?)?;
    let file = File::open(path)?;
    let status = check(file.metadata()?)?;
    let mut bytes = Vec::with_capacity(status.len() as usize);
    file.take(status.len()).read_to_end(&mut bytes)?;
    Ok((String::from_utf8(bytes).map_err(|_| FileFault::Encoding)?, status))
}

/// Who may read a new file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Anyone,
}

/// Writes a temporary file, and renames it once it is on the disk, unless the name is taken.
pub fn create(path: &Path, contents: &[u8], readers: Readers) -> Result<(), FileFault> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(match readers {
        Readers::Owner => 0o600,
        Readers::Anyone => 0o666,
    }));
    #[cfg(not(unix))]
    let _ = (readers, &mut builder);
    let mut file = builder.tempfile_in(folder_of(path))?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map_err(|refusal| match refusal.error.kind() {
        io::ErrorKind::AlreadyExists => FileFault::Exists,
        _ => refusal.error.into(),
    })?;
    Ok(sync_folder(folder_of(path))?)
}

/// Makes the names in a folder survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Checks that the disk of `probe` takes `total` more bytes, in files of up to `longest`.
#[cfg(unix)]
pub fn check_room(probe: &File, total: u128, longest: u128) -> io::Result<()> {
    use rustix::process::{Resource, getrlimit};
    let disk = rustix::fs::fstatvfs(probe).ok();
    // Some network file systems report no size at all.
    let free = disk
        .filter(|disk| disk.f_blocks > 0)
        .map(|disk| u128::from(disk.f_bavail) * u128::from(disk.f_frsize));
    let limit = getrlimit(Resource::Fsize).current.map(u128::from);
    for (needed, allowed, what) in
        [(total, free, "the disk has room for"), (longest, limit, "`ulimit -f` allows")]
    {
        if let Some(allowed) = allowed.filter(|&allowed| allowed < needed) {
            let (needed, allowed) = (needed.div_ceil(1_000_000), allowed / 1_000_000);
            return Err(io::Error::other(format!("they need {needed} MB, and {what} {allowed} MB")));
        }
    }
    Ok(())
}

#[cfg(not(unix))]
pub fn check_room(_probe: &File, _total: u128, _longest: u128) -> io::Result<()> {
    Ok(())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
