//! Whole messages, and the spool that keeps them on disk once a server's memory budget is spent.
//!
//! Only a server spools. All that it receives is meant for an untrusted server to see.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bytes of waiting messages that a server keeps in memory, whatever the number of parties.
const BUDGET: usize = 64 << 20;

/// A file's space comes back only with its last message, so each is used up to this length.
const FILE_LEN: u64 = 256 << 20;

/// What each connection holds on its way to the spool.
const SCRATCH: usize = 1 << 15;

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
    Spooled(Arc<SpoolFile>, u64),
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
            Body::Spooled(file, start) => {
                scratch.resize(range.len(), 0);
                file.at(start + range.start as u64, |file| file.read_exact(scratch))?;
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

/// A file with no name, which the system reclaims however the process ends.
#[derive(Debug)]
struct SpoolFile(Mutex<File>);

impl SpoolFile {
    fn at(&self, offset: u64, work: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut file = self.0.lock().expect("file operations do not panic");
        file.seek(SeekFrom::Start(offset))?;
        work(&mut file)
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
    file_len: u64,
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
        let file = match self.file.upgrade().filter(|_| self.file_len < FILE_LEN) {
            Some(file) => file,
            None => {
                let file = Arc::new(SpoolFile(tempfile::tempfile_in(&spool.folder)?.into()));
                (self.file, self.file_len) = (Arc::downgrade(&file), 0);
                file
            }
        };
        self.file_len += len as u64;
        Ok(Body::Spooled(file, self.file_len - len as u64))
    }

    /// Where the next bytes go, and how many may: the message's own buffer, or else `scratch`. Whatever a
    /// replaced connection left there is dropped.
    pub fn buffer<'a>(&'a mut self, scratch: &'a mut Vec<u8>) -> (&'a mut Vec<u8>, usize) {
        let (buffer, keep, room) = match &mut self.partial {
            Some((Message { body: Body::Owned { bytes, .. }, .. }, filled)) => (bytes, *filled, usize::MAX),
            _ => (scratch, 0, SCRATCH),
        };
        buffer.truncate(keep);
        (buffer, room)
    }

    /// Accepts the `part` new bytes in the buffer, and returns the message if it is now whole.
    pub fn accept(&mut self, part: usize, scratch: &[u8]) -> io::Result<Option<Message>> {
        if let Some((message, filled)) = &mut self.partial {
            if let Body::Spooled(file, start) = &message.body {
                file.at(start + *filled as u64, |file| file.write_all(scratch))?;
            }
            *filled += part;
        }
        Ok(self.partial.take_if(|(message, filled)| message.len == *filled).map(|(message, _)| message))
    }
}
