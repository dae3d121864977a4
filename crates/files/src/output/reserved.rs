//! Reserves disk space in an unnamed file, which vanishes however the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempPath};

use super::permissions;

/// How the names of temporary files begin. They are short, however long the output's name is.
pub const PREFIX: &str = ".hushsum-";

#[derive(Debug)]
pub struct Reserved {
    file: File,
    folder: PathBuf,
    /// The file whose permissions this one takes.
    predecessor: Option<PathBuf>,
    /// Whether the file can be given a name later. That takes Linux, a local file system and `/proc`.
    can_link: bool,
}

/// A whole file on the disk.
pub enum Filled {
    Unnamed { file: File, folder: PathBuf },
    Hidden(TempPath),
}

impl Reserved {
    pub fn new(folder: &Path, len: u64, predecessor: Option<PathBuf>) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        let can_link = link(&tempfile::tempfile_in(folder)?, folder).is_ok();
        if !can_link {
            hidden().tempfile_in(folder)?;
        }
        predecessor.iter().try_for_each(|old| permissions::copy(old, &file))?;
        allocate(&file, len).map_err(|error| {
            io::Error::new(error.kind(), format!("there is no room for {len} bytes: {error}"))
        })?;
        Ok(Self { file, folder: folder.into(), predecessor, can_link })
    }

    /// Writes the file, which must not outgrow its room.
    pub fn fill(
        self,
        write: impl FnOnce(&mut BufWriter<Overwriting>) -> io::Result<()>,
    ) -> io::Result<Filled> {
        let Self { file, folder, predecessor, can_link } = self;
        let fill = |file: &File| {
            let mut out = BufWriter::new(Overwriting { file, position: 0, end: 0 });
            out.rewind()?;
            write(&mut out)?;
            file.set_len(out.seek(SeekFrom::End(0))?)?;
            file.sync_all()
        };
        if can_link {
            return fill(&file).map(|()| Filled::Unnamed { file, folder });
        }
        // The room passes to a file with a name, which nobody may open before it has its permissions.
        drop(file);
        let predecessor = predecessor.filter(|old| old.exists());
        let mut builder = hidden();
        #[cfg(unix)]
        if predecessor.is_none() {
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let (file, path) = builder.tempfile_in(folder)?.into_parts();
        predecessor.iter().try_for_each(|old| permissions::copy(old, &file))?;
        fill(&file).map(|()| Filled::Hidden(path))
    }
}

impl Filled {
    /// Gives the file a hidden name, from which it can be renamed.
    pub fn hide(self) -> io::Result<TempPath> {
        match self {
            // Some file systems flush only a file that has a name.
            Self::Unnamed { file, folder } => {
                link(&file, &folder).and_then(|path| file.sync_all().map(|()| path))
            }
            Self::Hidden(path) => Ok(path),
        }
    }
}

/// A file whose end is where the writing has reached. A zip archive would otherwise spread over all the
/// reserved space.
pub struct Overwriting<'a> {
    file: &'a File,
    position: u64,
    end: u64,
}

impl Write for Overwriting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.position += written as u64;
        self.end = self.end.max(self.position);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Overwriting<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(match to {
            SeekFrom::End(offset) => SeekFrom::Start(self.end.saturating_add_signed(offset)),
            to => to,
        })?;
        Ok(self.position)
    }
}

pub fn hidden() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX);
    builder
}

#[cfg(target_os = "linux")]
fn link(file: &File, folder: &Path) -> io::Result<TempPath> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let source = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    let link = |path: &Path| Ok(linkat(CWD, &source, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    Ok(hidden().make_in(folder, link)?.into_temp_path())
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<TempPath> {
    Err(io::ErrorKind::Unsupported.into())
}

fn allocate(file: &File, len: u64) -> io::Result<()> {
    // The system kills a process that writes past this limit, so check it first.
    #[cfg(unix)]
    if rustix::process::getrlimit(rustix::process::Resource::Fsize).current.is_some_and(|limit| len > limit) {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "`ulimit -f` allows no file of that size"));
    }
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len.max(1)) {
        Err(rustix::io::Errno::OPNOTSUPP) => {}
        allocated => return Ok(allocated?),
    }
    let mut out = BufWriter::with_capacity(1 << 20, file);
    io::copy(&mut io::repeat(0).take(len), &mut out)?;
    out.flush().and_then(|()| file.sync_all())
}
