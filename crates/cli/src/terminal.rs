//! What the user sees on standard error: errors, notes, logs and progress.
//!
//! A full pipe or a stopped terminal blocks whoever writes to it. A site must not keep the others waiting for
//! that, so it leaves the writing to a thread of its own.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text;

/// The most bytes that wait to be written. Further lines are dropped.
const BACKLOG: usize = 1 << 20;

/// How long a site waits for a reader of its last words.
pub const PATIENCE: Duration = Duration::from_secs(2);

type Task = Box<dyn FnOnce() + Send>;

static WRITER: OnceLock<mpsc::Sender<Task>> = OnceLock::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// From now on, nothing waits for standard error. Call [`flush`] before the process ends.
pub fn write_in_background() {
    let (sender, tasks) = mpsc::channel::<Task>();
    // If no thread can start, the command is about to say so and end.
    if std::thread::Builder::new().spawn(|| tasks.into_iter().for_each(|task| task())).is_ok() {
        _ = WRITER.set(sender);
    }
}

/// Runs a task that may write, after all earlier ones.
fn in_order(task: impl FnOnce() + Send + 'static) {
    match WRITER.get() {
        Some(writer) => _ = writer.send(Box::new(task)),
        None => task(),
    }
}

/// Waits until all has been written, or for [`PATIENCE`].
pub fn flush() {
    let (done, waiting) = mpsc::channel::<()>();
    in_order(|| drop(done));
    _ = waiting.recv_timeout(PATIENCE);
}

/// If standard error is closed, there is nobody to tell.
fn write(line: Vec<u8>) {
    WAITING.fetch_add(line.len(), Relaxed);
    in_order(move || {
        _ = io::stderr().write_all(&line);
        WAITING.fetch_sub(line.len(), Relaxed);
    });
}

/// Prints one labelled line.
pub fn tell(label: &str, message: impl Display) {
    let label = console::style(format!("{label}:")).for_stderr().bold();
    write(format!("{label} {}\n", text::printable(message)).into());
}

/// Standard error for logs, which write each entry in one piece.
pub struct Log;

impl Write for Log {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        if WAITING.load(Relaxed) < BACKLOG {
            write(entry.into());
        }
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bar that appears once the work has taken a while, and only on a terminal.
pub struct Progress {
    /// `None` only while it is dropped.
    bar: Option<Arc<ProgressBar>>,
    began: Instant,
}

impl Progress {
    const STEPS: u64 = 1000;
    const DELAY: Duration = Duration::from_millis(500);

    pub fn new(work: String) -> Self {
        Self::styled(work, "{msg} {wide_bar} {percent:>3}%  {elapsed}, {eta} left")
    }

    /// For work of unknown length.
    pub fn waiting(work: String) -> Self {
        Self::styled(work, "{msg}  {elapsed}")
    }

    fn styled(work: String, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(Self::STEPS).with_message(work).with_finish(ProgressFinish::AndClear);
        Self { bar: Some(bar.with_style(style).into()), began: Instant::now() }
    }

    /// Moves the bar to a fraction from 0 to 1, unless the last move has yet to be drawn.
    pub fn set(&self, done: f64) {
        let is_due = |bar: &&Arc<_>| Arc::strong_count(bar) == 1 && self.began.elapsed() >= Self::DELAY;
        if let Some(bar) = self.bar.as_ref().filter(is_due).cloned() {
            in_order(move || bar.set_position((done * Self::STEPS as f64) as u64));
        }
    }
}

impl Drop for Progress {
    /// Dropping the bar clears it, which is a write too.
    fn drop(&mut self) {
        let bar = self.bar.take();
        in_order(|| drop(bar));
    }
}
