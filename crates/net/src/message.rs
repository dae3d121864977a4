//! Whole messages, in memory or in the spool, and their reassembly from chunks.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use crate::spool::{Lease, Slot, Spool, SpoolFile};

/// What keeping a message costs beside its bytes.
const OVERHEAD: usize = 128;

/// One or more bytes, and their route: the number of the site that they are for, or that they come from.
#[derive(Debug)]
pub struct Message {
    pub route: usize,
    pub len: usize,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Owned { bytes: Vec<u8>, _lease: Option<Lease> },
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

/// Puts one peer's messages together from their chunks. It outlives connections.
#[derive(Debug, Default)]
pub struct Assembler {
    /// The message under way, and the number of its bytes that have come.
    partial: Option<(Message, usize)>,
    spool: Option<Spool>,
    file: Weak<SpoolFile>,
}

impl Assembler {
    /// Without a spool, all messages stay in memory.
    pub fn new(spool: Option<Spool>) -> Self {
        Self { spool, ..Self::default() }
    }

    /// Prepares for `part` bytes of a message. Returns false if they do not continue the one under way.
    pub fn expect(&mut self, route: usize, len: usize, part: usize) -> io::Result<bool> {
        if let Some((message, filled)) = &self.partial {
            return Ok((message.route, message.len) == (route, len) && part <= len - filled);
        }
        let body = match self.spool.as_ref().map(|spool| spool.lease(len).ok_or(spool)).transpose() {
            Ok(_lease) => Body::Owned { bytes: Vec::with_capacity(len), _lease },
            Err(spool) => Body::Spooled(spool.reserve(&mut self.file, len)?),
        };
        self.partial = Some((Message { route, len, body }, 0));
        Ok(part <= len)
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
