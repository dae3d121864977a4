//! One authenticated connection: its greeting, and the loops that carry frames between it and the endpoint.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, sleep_until, timeout, timeout_at};

use super::shared::Shared;
use crate::federation::Fingerprint;
use crate::link::frame::{self, CHUNK, Chunk, Frame, GREETING};
use crate::link::{Admission, IdleTimer};
use crate::{Difference, Reason};

/// It is boxed, so that a task that only waits for one stays small.
pub type TlsStream = Box<tokio_rustls::TlsStream<BufReader<TcpStream>>>;

/// TLS asks for a few kilobytes at a time, which would each be a system call.
const READ_BUFFER: usize = 1 << 16;

/// Chunks up to this length are copied, so that several can share a write.
const SMALL: usize = 1 << 14;

/// A chunk is read in pieces of this length. Each shows that the transfer advances, and is all that a connection
/// holds on its way to the spool.
const PIECE: usize = 1 << 15;

/// Finding how a peer's terms differ takes work under the lock, so a peer may cause that only this often.
const THROTTLE: Duration = Duration::from_millis(100);

pub fn buffered(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(READ_BUFFER, socket))
}

/// Exchanges versions and fingerprints, and returns how they differ.
pub async fn greet(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    own: &Fingerprint,
) -> io::Result<Option<Difference>> {
    stream.write_all(&frame::greeting(own)).await?;
    stream.flush().await?;
    let mut theirs = [0; GREETING];
    stream.read_exact(&mut theirs).await?;
    Ok(frame::compare_greeting(own, &theirs))
}

/// Carries frames until the connection ends, and returns why it did.
pub async fn run(shared: &Shared, peer: usize, mut stream: TlsStream) -> Reason {
    shared.with(|state| state.endpoint.handle_connected(Instant::now(), peer));
    tracing::debug!(peer = shared.federation.label(peer), "connected");
    // A server, with its many connections, keeps the default of 64 KiB for each.
    let limit = Some(if shared.config.role.is_server() { 4 * SMALL } else { CHUNK + 2 * SMALL });
    match &mut *stream {
        tokio_rustls::TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(limit),
        tokio_rustls::TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(limit),
    }
    let ((input, output), alive) = (io::split(stream), AtomicBool::new(true));
    let watchdog = async {
        let mut timer = IdleTimer::new(Instant::now(), &shared.config);
        loop {
            sleep_until(timer.poll_timeout().into()).await;
            if let Err(reason) = timer.handle_timeout(Instant::now(), alive.swap(false, Relaxed)) {
                return reason;
            }
        }
    };
    // After a failed write, what the peer has already sent is still worth reading.
    let writer = async {
        _ = write(shared, peer, output).await;
        std::future::pending().await
    };
    tokio::select! {
        Err(reason) = read(shared, peer, input, &alive) => reason,
        reason = writer => reason,
        reason = watchdog => reason,
    }
}

/// Reads frames until one is bad or the input ends, and sets `alive` at each sign of life.
pub async fn read(
    shared: &Shared,
    peer: usize,
    input: impl AsyncRead + Unpin,
    alive: &AtomicBool,
) -> Result<(), Reason> {
    let mut input = Watched { input, alive };
    loop {
        match read_frame(&mut input).await? {
            Frame::Chunk(chunk) => read_payload(shared, peer, &mut input, chunk).await?,
            frame => {
                let is_status = matches!(frame, Frame::Status(_));
                shared.with(|state| state.endpoint.handle_frame(Instant::now(), peer, frame))?;
                if is_status && shared.with(|state| state.endpoint.differs(peer)) {
                    sleep(THROTTLE).await;
                }
            }
        }
        // Thousands of short frames come out of one read, and the other links share this thread.
        tokio::task::coop::consume_budget().await;
    }
}

pub async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> Result<Frame, Reason> {
    let (mut prefix, mut bytes) = ([0; 4], Vec::new());
    input.read_exact(&mut prefix).await?;
    read_more(input, &mut bytes, Frame::decode_len(prefix)?).await?;
    Frame::decode(&bytes)
}

/// Reads a chunk's payload straight into its message, unless that is in the spool.
async fn read_payload(
    shared: &Shared,
    peer: usize,
    input: &mut Watched<'_, impl AsyncRead + Unpin>,
    chunk: Chunk,
) -> Result<(), Reason> {
    let (attempt, assembler) = loop {
        let (admission, assembler) = shared.with(|state| match state.spool_error {
            None => (state.endpoint.handle_chunk(peer, chunk), state.assemblers.get(peer).cloned()),
            Some(_) => (Ok(Admission::Skip), None),
        });
        match admission? {
            Admission::Accept(attempt) => break (attempt, assembler.expect("an aggregation has assemblers")),
            Admission::Skip => {
                drop(assembler);
                io::copy(&mut input.take(chunk.part as u64), &mut io::sink()).await?;
                return Ok(());
            }
            Admission::Wait => {
                // It is not the peer's fault that nothing is read.
                input.alive.store(true, Relaxed);
                _ = timeout(shared.config.ping_interval(), shared.wakers[peer].resume.notified()).await;
            }
        }
    };
    let (mut assembler, mut scratch, mut left) = (assembler.lock().await, Vec::new(), chunk.part);
    let spool_error = |error| shared.handle_spool_error(error);
    if !assembler.expect(chunk.route, chunk.len, chunk.part).map_err(spool_error)? {
        return Err(Reason::Malformed);
    }
    while left > 0 {
        let buffer = assembler.buffer(&mut scratch);
        let before = buffer.len();
        let read = read_more(input, buffer, left.min(PIECE)).await;
        // Part of a chunk counts too, so that even very short connections make progress.
        let len = buffer.len() - before;
        let message = assembler.accept(len, &scratch).map_err(spool_error)?;
        shared.metrics.received_bytes.inc_by(len as u64);
        shared.with(|state| state.endpoint.handle_payload(Instant::now(), peer, attempt, len, message))?;
        read?;
        left -= len;
    }
    Ok(())
}

/// Appends exactly `len` bytes, with no need to zero the space first.
pub async fn read_more(
    input: &mut (impl AsyncRead + Unpin),
    out: &mut Vec<u8>,
    len: usize,
) -> io::Result<()> {
    out.reserve(len);
    let mut input = input.take(len as u64);
    while input.limit() > 0 {
        if input.read_buf(out).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

async fn write(shared: &Shared, peer: usize, mut output: impl AsyncWrite + Unpin) -> Result<(), Reason> {
    let mut pending = Vec::new();
    loop {
        let (now, mut scratch) = (Instant::now(), Vec::new());
        let (transmit, ping_at) =
            shared.with(|state| (state.endpoint.poll_transmit(now, peer), state.endpoint.poll_timeout(peer)));
        let is_last = transmit.payload.is_none();
        pending.extend(transmit.frames);
        let part =
            transmit.payload.as_ref().map(|(message, range)| message.part(range.clone(), &mut scratch));
        let part = part.transpose().map_err(|error| shared.handle_spool_error(error))?.unwrap_or_default();
        shared.metrics.sent_bytes.inc_by(part.len() as u64);
        if !is_last && pending.len() + part.len() <= SMALL {
            pending.extend(part);
            continue;
        }
        output.write_all_buf(&mut Buf::chain(&std::mem::take(&mut pending)[..], part)).await?;
        if is_last {
            output.flush().await?;
            if transmit.close {
                return Ok(output.shutdown().await?);
            }
            _ = timeout_at(
                ping_at.ok_or(Reason::Disconnected)?.into(),
                shared.wakers[peer].transmit.notified(),
            )
            .await;
        }
    }
}

/// Any I/O error on an established connection means that it is lost.
impl From<io::Error> for Reason {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

/// A reader that shows each sign of life, since a slow link may take long over a single chunk.
struct Watched<'a, R> {
    input: R,
    alive: &'a AtomicBool,
}

impl<R: AsyncRead + Unpin> AsyncRead for Watched<'_, R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.input).poll_read(context, out));
        self.alive.store(true, Relaxed);
        Poll::Ready(read)
    }
}
