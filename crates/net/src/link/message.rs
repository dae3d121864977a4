//! Whole messages, and the spool that keeps them on disk once a server's memory budget is spent.
//!
//! Only a server spools. All that it receives is meant for an untrusted server to see.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, FileFault, disk};

/// The bytes of waiting messages that a server keeps in memory, whatever the number of parties.
const BUDGET: usize = 64 << 20;

/// What keeping a message costs beside its bytes.
const OVERHEAD: usize = 128;

/// One or more bytes, and the number that the driver addressed them to.
#[derive(Debug)]
pub struct Message {
    pub route: usize,
    pub len: usize,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Owned { bytes: Vec<u8>, _lease: Option<OwnedSemaphorePermit> },
    Shared(Bytes),
    Spooled(Slot),
}

impl Message {
    pub fn new(route: usize, bytes: impl Into<Bytes>) -> Arc<Self> {
        let bytes = bytes.into();
        Arc::new(Self { route, len: bytes.len(), body: Body::Shared(bytes) })
    }

    /// What it counts for against a limit.
    pub fn cost(&self) -> usize {
        self.len + OVERHEAD
    }

    pub fn is_spooled(&self) -> bool {
        matches!(self.body, Body::Spooled(..))
    }

    /// A part of it, which is read into `scratch` if it is on disk.
    pub fn part<'a>(&'a self, range: Range<usize>, scratch: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        match &self.body {
            Body::Owned { bytes, .. } => Ok(&bytes[range]),
            Body::Shared(bytes) => Ok(&bytes[range]),
            Body::Spooled(slot) => {
                scratch.resize(range.len(), 0);
                slot.at(range.start, |file| file.read_exact(scratch))?;
                Ok(scratch)
            }
        }
    }

    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        match self.body {
            Body::Owned { bytes, .. } => Ok(bytes),
            Body::Shared(bytes) => Ok(bytes.into()),
            Body::Spooled(..) => {
                let mut bytes = Vec::new();
                self.part(0..self.len, &mut bytes)?;
                Ok(bytes)
            }
        }
    }
}

/// One sender's file. It has no name, so the system reclaims it with its last message, or with the process.
#[derive(Debug)]
struct SpoolFile {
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
struct Slot {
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

    fn at(&self, offset: usize, work: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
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
#[derive(Debug)]
pub struct Spool {
    pub folder: PathBuf,
    budget: Arc<Semaphore>,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { folder, budget: Semaphore::new(BUDGET).into() })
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

    fn lease(&self, len: usize) -> Option<OwnedSemaphorePermit> {
        self.budget.clone().try_acquire_many_owned(len.try_into().ok()?).ok()
    }
}

/// Puts one peer's messages together from their chunks. It outlives connections.
#[derive(Debug, Default)]
pub struct Assembly {
    /// The message under way, and the number of its bytes that have come.
    partial: Option<(Message, usize)>,
    file: Weak<SpoolFile>,
}

impl Assembly {
    /// Makes room for a new message, or returns false if the chunk does not continue the one under way.
    pub fn expect(
        &mut self,
        route: usize,
        len: usize,
        part: usize,
        spool: Option<&Spool>,
    ) -> io::Result<bool> {
        if self.partial.is_none() {
            let body = match spool.map(|spool| spool.lease(len).ok_or(spool)).transpose() {
                Ok(_lease) => Body::Owned { bytes: Vec::with_capacity(len), _lease },
                Err(spool) => self.reserve(len, spool)?,
            };
            self.partial = Some((Message { route, len, body }, 0));
        }
        let fits = |(message, filled): &(Message, usize)| {
            (message.route, message.len) == (route, len) && part <= len - filled
        };
        Ok(self.partial.as_ref().is_some_and(fits))
    }

    fn reserve(&mut self, len: usize, spool: &Spool) -> io::Result<Body> {
        let file = match self.file.upgrade() {
            Some(file) => file,
            None => {
                let file = tempfile::tempfile_in(&spool.folder)?.into();
                Arc::new(SpoolFile { file, space: Mutex::default() })
            }
        };
        self.file = Arc::downgrade(&file);
        Ok(Body::Spooled(Slot::new(file, len)))
    }

    /// Where the next bytes go: the message's own buffer, or else `scratch`. Whatever a replaced connection
    /// left there is dropped.
    pub fn buffer<'a>(&'a mut self, scratch: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let (buffer, keep) = match &mut self.partial {
            Some((Message { body: Body::Owned { bytes, .. }, .. }, filled)) => (bytes, *filled),
            _ => (scratch, 0),
        };
        buffer.truncate(keep);
        buffer
    }

    /// Accepts the `part` new bytes in the buffer, and returns the message if it is now whole.
    pub fn accept(&mut self, part: usize, scratch: &[u8]) -> io::Result<Option<Message>> {
        if let Some((message, filled)) = &mut self.partial {
            if let Body::Spooled(slot) = &message.body {
                slot.at(*filled, |file| file.write_all(scratch))?;
            }
            *filled += part;
        }
        Ok(self.partial.take_if(|(message, filled)| message.len == *filled).map(|(message, _)| message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_messages_that_wait_do_not_keep_the_space_of_long_ones() {
        const LONG: usize = 256 << 20;
        let spool = Spool { folder: std::env::temp_dir(), budget: Semaphore::new(0).into() };
        let mut assembly = Assembly::default();
        // Only the first byte is written, so this takes no real space.
        let mut spooled = |len, first: u8| {
            assert!(assembly.expect(0, len, len, Some(&spool)).unwrap());
            assembly.accept(len, &[first]).unwrap().unwrap()
        };
        let waiting: Vec<Message> = (0..10).map(|at| (spooled(1, at), spooled(LONG, 99)).0).collect();
        let length = |message: &Message| {
            let Body::Spooled(Slot { file, .. }) = &message.body else { panic!("there is no budget") };
            (Arc::as_ptr(file), file.file.lock().unwrap().metadata().unwrap().len())
        };
        let files: HashMap<_, _> = waiting.iter().map(length).collect();
        assert!(files.len() == 1 && files.values().sum::<u64>() < 2 * LONG as u64, "{files:?}");
        assert!(waiting.into_iter().flat_map(|message| message.into_bytes().unwrap()).eq(0..10));
    }
}
