//! What an operator sees while a site runs, and how they stop it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};

use same_file::Handle;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tracing_subscriber::filter::LevelFilter;

use crate::error::FAILED;
use crate::terminal::{self, Progress};

/// Set by Ctrl-C or `SIGTERM`.
static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(clap::Args)]
#[command(next_help_heading = "Logs, on standard error")]
pub struct Logs {
    /// How much to log: off, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "warn")]
    log: LevelFilter,

    /// Write each entry as a line of JSON
    #[arg(long)]
    log_json: bool,
}

impl Logs {
    /// A program that embeds the command may have set up logs of its own, which then stay.
    pub fn start(&self) {
        terminal::write_in_background();
        let logs = tracing_subscriber::fmt()
            .with_max_level(self.log)
            .with_writer(|| terminal::Log)
            // It would write those to standard error itself.
            .log_internal_errors(false)
            .with_target(false);
        _ = if self.log_json {
            logs.json().flatten_event(true).with_span_list(false).try_init()
        } else {
            logs.try_init()
        };
    }
}

/// A watch for an aggregation, which draws its progress and ends it on Ctrl-C or `SIGTERM`. A second
/// Ctrl-C ends the process at once; `timeout` sends its one `SIGTERM` twice.
pub fn watch(id: &str) -> impl FnMut(f64) -> bool + use<> {
    flag::register_conditional_shutdown(SIGINT, FAILED.into(), STOP.clone()).expect("it can be caught");
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, STOP.clone()).expect("these signals can be caught");
    }
    let (id, mut bar) = (crate::text::printable(id), None);
    let mut waiting = Some(Progress::waiting(format!("{id}: waiting for the others")));
    move |done| {
        if done > 0.0 {
            waiting = None;
        }
        waiting.as_ref().unwrap_or_else(|| bar.get_or_insert_with(|| Progress::new(id.clone()))).set(done);
        !STOP.load(Ordering::Relaxed)
    }
}

/// Prints a site's report, and gives up on a blocked reader once the site is told to stop. A summary for people
/// is also given up if it shares a blocked terminal or pipe with the logs.
pub fn print(report: Vec<u8>, is_for_people: bool) -> io::Result<()> {
    terminal::flush();
    let is_with_logs = Handle::stdout().is_ok_and(|out| Handle::stderr().is_ok_and(|logs| logs == out));
    let (done, waiting) = mpsc::channel();
    let write = move || io::stdout().write_all(&report).and_then(|()| io::stdout().flush());
    std::thread::Builder::new().spawn(move || done.send(write()))?;
    loop {
        match waiting.recv_timeout(terminal::PATIENCE) {
            Ok(written) => return written,
            Err(_) if is_for_people && is_with_logs => return Ok(()),
            Err(RecvTimeoutError::Timeout) if !STOP.load(Ordering::Relaxed) => {}
            Err(_) => return Err(io::Error::other("nothing reads it")),
        }
    }
}
