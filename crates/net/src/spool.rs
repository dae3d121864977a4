//! The spool, which keeps waiting messages on disk once a server's memory budget is spent.
//!
//! Only a server spools. All that it receives is meant for an untrusted server to see.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, FileFault, disk};

/// The bytes of waiting messages that a server keeps in memory, whatever the number of parties.
const BUDGET: usize = 64 << 20;

/// A part of the budget, which returns to it when dropped.
pub type Lease = OwnedSemaphorePermit;

/// One sender's file. It has no name, so the system reclaims it with its last message, or with the process.
#[derive(Debug)]
pub struct SpoolFile {
    file: Mutex<File>,
    space: Mutex<Space>,
}

/// Slots are used again, so a file grows with what waits in it, and not with what has passed through.
#[derive(Debug, Default)]
struct Space {
    end: u64,
    /// Where the free slots of each size start.
    free: HashMap<u64, Vec<u64>>,
}

impl SpoolFile {
    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().expect("counting does not panic")
    }
}

/// A message's place in a file.
#[derive(Debug)]
pub struct Slot {
    file: Arc<SpoolFile>,
    start: u64,
    size: u64,
}

impl Slot {
    fn new(file: Arc<SpoolFile>, len: usize) -> Self {
        // A free slot serves only its own size, so there are few sizes. What is never written takes no space.
        let size = len.next_power_of_two() as u64;
        let mut space = file.space();
        let start = space.free.get_mut(&size).and_then(Vec::pop).unwrap_or(space.end);
        space.end = space.end.max(start + size);
        drop(space);
        Self { file, start, size }
    }

    /// Works on the file from `offset` within the slot.
    pub fn at(&self, offset: usize, work: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut file = self.file.file.lock().expect("file operations do not panic");
        file.seek(SeekFrom::Start(self.start + offset as u64))?;
        work(&mut file)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.file.space().free.entry(self.size).or_default().push(self.start);
    }
}

/// A server's memory budget, and the folder for what exceeds it.
#[derive(Debug, Clone)]
pub struct Spool {
    pub folder: PathBuf,
    budget: Arc<Semaphore>,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, budget: Semaphore::new(BUDGET).into() }
    }

    /// Checks that `total` bytes can wait at once, at most `each` of them from one sender.
    pub fn check_room(&self, total: u128, each: u128) -> Result<(), Error> {
        let check = || {
            let probe = tempfile::tempfile_in(&self.folder)?;
            match total.saturating_sub(BUDGET as u128) {
                0 => Ok(()),
                // Slots are rounded up, which lengthens a file but takes no space.
                spooled => disk::check_room(&probe, spooled, 2 * each),
            }
        };
        check().map_err(|error| FileFault::NoSpool(error).at(&self.folder))
    }

    /// Takes `len` bytes of the memory budget, if that many are left.
    pub fn lease(&self, len: usize) -> Option<Lease> {
        self.budget.clone().try_acquire_many_owned(len.try_into().ok()?).ok()
    }

    /// Takes a slot in a sender's file, which is created anew if all its messages are gone.
    pub fn reserve(&self, sender: &mut Weak<SpoolFile>, len: usize) -> io::Result<Slot> {
        let file = match sender.upgrade() {
            Some(file) => file,
            None => Arc::new(SpoolFile {
                file: tempfile::tempfile_in(&self.folder)?.into(),
                space: Mutex::default(),
            }),
        };
        *sender = Arc::downgrade(&file);
        Ok(Slot::new(file, len))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn short_messages_that_wait_do_not_keep_the_space_of_long_ones() {
        const LONG: usize = 256 << 20;
        let (spool, mut sender) = (Spool::new(std::env::temp_dir()), Weak::new());
        // Only the first byte is written, so this takes no real space.
        let mut spooled = |len, first: u8| {
            let slot = spool.reserve(&mut sender, len).unwrap();
            slot.at(0, |file| file.write_all(&[first])).map(|()| slot).unwrap()
        };
        let waiting: Vec<Slot> = (0..10).map(|at| (spooled(1, at), spooled(LONG, 99)).0).collect();
        let length = |Slot { file, .. }: &Slot| {
            (Arc::as_ptr(file), file.file.lock().unwrap().metadata().unwrap().len())
        };
        let files: HashMap<_, _> = waiting.iter().map(length).collect();
        assert!(files.len() == 1 && files.values().sum::<u64>() < 2 * LONG as u64, "{files:?}");
        for (at, slot) in (0..).zip(waiting) {
            let mut first = [99];
            slot.at(0, |file| file.read_exact(&mut first)).unwrap();
            assert_eq!(first, [at]);
        }
    }
}
