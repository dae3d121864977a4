//! Writing a result, whole or not at all.
//!
//! An update can enter only one aggregation, so a result that cannot be written is lost for good. All that
//! could go wrong is therefore tried before the run, and the room on the disk is reserved.

mod companions;
mod contents;
mod destination;
mod permissions;
mod reserved;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use hushsum::{Layout, Update};
use tempfile::TempPath;

use self::contents::Contents;
use self::destination::Destination;
use self::reserved::Reserved;
use crate::{Fault, FileError, TensorFile};

/// A place for the result, with room reserved for it. Dropping it leaves no trace.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    destination: Destination,
    /// The room for each of the destination's files.
    room: Vec<Reserved>,
}

impl Output {
    /// Checks that a result of this layout, computed from these parties' files, can be written to `path`,
    /// and reserves the room for it. The extension picks the format; without one, `path` is a folder.
    pub fn new(path: &Path, layout: &Layout, inputs: &[TensorFile]) -> Result<Self, FileError> {
        Self::with_base(path, layout, inputs, None)
    }

    /// As [`new`](Self::new), for a run with a base model, whose files are public.
    pub fn with_base(
        path: &Path,
        layout: &Layout,
        inputs: &[TensorFile],
        base: Option<&TensorFile>,
    ) -> Result<Self, FileError> {
        let destination = Destination::new(path, layout, inputs, base)?;
        let reserve = |(file, contents): &(PathBuf, Contents)| {
            Reserved::new(destination.nearest_folder(), contents.max_len(), destination.predecessor(file))
        };
        let room = destination.files.iter().map(reserve).collect::<io::Result<_>>();
        let room = room.map_err(|error| Fault::Write(error).in_file(path))?;
        Ok(Self { path: path.into(), destination, room })
    }

    /// What the user must know to load the result.
    pub fn notes(&self) -> &[String] {
        &self.destination.notes
    }

    /// Writes temporary files, flushes them to the disk, and only then gives them their names.
    ///
    /// # Panics
    /// If `update` lacks a tensor of the layout that was checked.
    pub fn write(self, update: &Update) -> Result<(), FileError> {
        let Self { path, destination, room } = self;
        let fill = |(room, (_, contents)): (Reserved, &(PathBuf, Contents))| {
            room.fill(|out| contents.write(out, update))
        };
        let filled = room.into_iter().zip(&destination.files).map(fill).collect::<io::Result<Vec<_>>>();
        let hidden = filled.and_then(|filled| filled.into_iter().map(reserved::Filled::hide).collect());
        let published = hidden.map_err(Fault::Write).and_then(|hidden| publish(&destination, hidden));
        published.map_err(|fault| fault.in_file(&path))
    }
}

/// Moves the hidden files into place. If that fails they stay, since they hold the only copy of the result.
fn publish(destination: &Destination, mut hidden: Vec<TempPath>) -> Result<(), Fault> {
    hidden.iter_mut().for_each(|file| file.disable_cleanup(true));
    let Destination { folder, files, in_the_way, stale, .. } = destination;
    let move_to = |folder: &Path| {
        let rename = |(from, (to, _)): (&TempPath, &(PathBuf, _))| {
            fs::rename(from, folder.join(to.file_name().unwrap_or_default()))
        };
        hidden.iter().zip(files).try_for_each(rename).map(|()| sync(folder))
    };
    let near = destination.nearest_folder();
    let moved = || {
        if near != folder {
            let new = reserved::hidden().tempdir_in(near)?.keep();
            return move_to(&new).and_then(|()| fs::rename(&new, folder)).map(|()| sync(near));
        }
        // A loader starts from the last of the files. While that is away, it cannot mix two models.
        in_the_way.iter().try_for_each(|file| remove(file))?;
        move_to(folder)?;
        // No loader looks at these any more, so it does no harm if one cannot be removed.
        stale.iter().for_each(|file| _ = remove(file));
        Ok(())
    };
    moved().map_err(|error| Fault::Rename { error, kept: near.join(reserved::PREFIX) })
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Makes the names in a folder survive a power cut, on the systems that offer it.
fn sync(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}
