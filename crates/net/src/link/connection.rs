//! One authenticated connection: reading, writing, and noticing that it has died.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::board::{Admission, Board};
use super::frame::{CHUNK, Frame, read_more};
use crate::Reason;

pub type Connection = tokio_rustls::TlsStream<BufReader<TcpStream>>;

/// Chunks up to this length are copied, so that several can share a write.
const SMALL: usize = 1 << 14;

/// A chunk is read in pieces of this length. Each shows headway, and is all that a connection holds on its way
/// to the spool.
const PIECE: usize = 1 << 15;

/// Finding how a peer's terms differ takes work under the board's lock, so it may ask for that only this often.
const REBUKE: Duration = Duration::from_millis(100);

impl Board {
    /// A connection on which nothing comes for this long is dead. It leaves time to dial again within a round.
    pub fn idle_limit(&self) -> Duration {
        (self.federation.least_timeouts().round / 2).clamp(Duration::from_secs(1), Duration::from_secs(30))
    }

    /// A site says something at least this often, and with it acknowledges what has come.
    pub fn ping_interval(&self) -> Duration {
        self.idle_limit() / 4
    }
}

/// Carries frames until the connection ends, and returns why it did.
pub async fn converse(board: &Board, peer: usize, mut connection: Connection) -> Reason {
    // A server, with its many connections, keeps the default of 64 KiB for each.
    let limit = Some(if board.role.is_server() { 4 * SMALL } else { CHUNK + 2 * SMALL });
    match &mut connection {
        Connection::Client(stream) => stream.get_mut().1.set_buffer_limit(limit),
        Connection::Server(stream) => stream.get_mut().1.set_buffer_limit(limit),
    }
    let (input, output) = io::split(connection);
    let alive = AtomicBool::new(true);
    let watchdog = async {
        // Two looks, so that a process that was itself stopped reads before it judges.
        let mut quiet = 0;
        while quiet < 2 {
            sleep(board.idle_limit() / 2).await;
            quiet = if alive.swap(false, Relaxed) { 0 } else { quiet + 1 };
        }
    };
    // After a failed write, what the peer has already sent is still worth reading.
    let writer = async {
        _ = write(board, peer, output).await;
        std::future::pending().await
    };
    tokio::select! {
        Err(reason) = read(board, peer, input, &alive) => reason,
        reason = writer => reason,
        () = watchdog => Reason::Silent,
    }
}

/// Acts on frames until one is bad or the input ends, and sets `alive` at each sign of life.
pub async fn read(
    board: &Board,
    peer: usize,
    input: impl AsyncRead + Unpin,
    alive: &AtomicBool,
) -> Result<(), Reason> {
    let mut input = Watched { input, alive };
    loop {
        match Frame::read(&mut input).await? {
            Frame::Chunk { route, len, part } if (1..=len.min(CHUNK)).contains(&part) => {
                read_chunk(board, peer, &mut input, (route, len), part).await?
            }
            Frame::Chunk { .. } => return Err(Reason::Malformed),
            Frame::Status(presence) => {
                board.hear(peer, Frame::Status(presence))?;
                if board.differs(peer) {
                    sleep(REBUKE).await;
                }
            }
            frame => board.hear(peer, frame)?,
        }
        // Thousands of short frames come out of one read, and the other links share this thread.
        tokio::task::coop::consume_budget().await;
    }
}

async fn read_chunk(
    board: &Board,
    peer: usize,
    input: &mut Watched<'_, impl AsyncRead + Unpin>,
    (route, len): (usize, usize),
    mut left: usize,
) -> Result<(), Reason> {
    let (attempt, assembly, spool) = loop {
        match board.admit(peer, len)? {
            Admission::Take(attempt, assembly, spool) => break (attempt, assembly, spool),
            Admission::Skip => {
                io::copy(&mut input.take(left as u64), &mut io::sink()).await?;
                return Ok(());
            }
            Admission::Wait => {
                // It is not the peer's fault that nothing is read.
                input.alive.store(true, Relaxed);
                _ = timeout(board.idle_limit() / 4, board.bells[peer].room.notified()).await;
            }
        }
    };
    let (mut assembly, mut scratch) = (assembly.lock().await, Vec::new());
    let spool_failed = |error| board.spool_failed(error);
    if !assembly.expect(route, len, left, spool.as_deref()).map_err(spool_failed)? {
        return Err(Reason::Malformed);
    }
    while left > 0 {
        let buffer = assembly.buffer(&mut scratch);
        let before = buffer.len();
        let read = read_more(input, buffer, left.min(PIECE)).await;
        // Part of a chunk counts too, so that even very short connections make progress.
        let came = buffer.len() - before;
        board.arrived(peer, attempt, came, assembly.accept(came, &scratch).map_err(spool_failed)?)?;
        read?;
        left -= came;
    }
    Ok(())
}

async fn write(board: &Board, peer: usize, mut output: impl AsyncWrite + Unpin) -> Result<(), Reason> {
    let (mut pending, mut last_write) = (Vec::new(), Instant::now());
    loop {
        let (due, mut scratch) = (board.due(peer), Vec::new());
        let is_last = due.chunk.is_none();
        pending.extend(due.frames);
        let part = due.chunk.as_ref().map(|(message, range)| message.part(range.clone(), &mut scratch));
        let part = part.transpose().map_err(|error| board.spool_failed(error))?.unwrap_or_default();
        if !is_last && pending.len() + part.len() <= SMALL {
            pending.extend(part);
            continue;
        }
        if pending.len() + part.len() > 0 {
            last_write = Instant::now();
        }
        output.write_all_buf(&mut Buf::chain(&std::mem::take(&mut pending)[..], part)).await?;
        if is_last {
            output.flush().await?;
            if due.then_close {
                return Ok(output.shutdown().await?);
            }
            // Counted from the last write, so that a wake-up with nothing to say cannot put it off.
            let ping_at = last_write + board.ping_interval();
            _ = timeout_at(ping_at, board.bells[peer].work.notified()).await;
            if Instant::now() >= ping_at {
                Frame::Ping.append_to(&mut pending);
            }
        }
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
