//! Running Rust without the interpreter's lock, through Ctrl-C and through forks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{panic, process, thread};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

const SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// The process that first asked, and so owns what a fork must not use: threads, which a fork would wait
/// for for ever, or one-time secrets.
pub struct Owner(OnceLock<u32>);

impl Owner {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn this_process() -> Self {
        Self(process::id().into())
    }

    pub fn is_this_process(&self) -> bool {
        *self.0.get_or_init(process::id) == process::id()
    }
}

fn with_pool<T: Send>(work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    static GLOBAL_POOL: Owner = Owner::new();
    if GLOBAL_POOL.is_this_process() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().build();
    pool.map_err(|error| PyOSError::new_err(error.to_string()))?.install(work)
}

/// Runs a step that never waits.
pub fn briefly<T: Send>(py: Python, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    py.detach(|| with_pool(work))
}

/// Runs long work on a thread of its own. A signal's exception is raised at once, and the work winds
/// down when it next asks whether to go on.
pub fn interruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(hushsum_net::Watch) -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let (wanted, (finish, finished)) = (Arc::new(AtomicBool::new(true)), mpsc::channel());
    let still_wanted = wanted.clone();
    let worker = thread::Builder::new().name("hushsum".into()).stack_size(8 << 20).spawn(move || {
        _ = finish.send(with_pool(|| work(&mut |_| still_wanted.load(Ordering::Relaxed))));
    })?;
    py.detach(move || {
        loop {
            match finished.recv_timeout(SIGNAL_CHECKS) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                    .inspect_err(|_| wanted.store(false, Ordering::Relaxed))?,
                Err(RecvTimeoutError::Disconnected) => {
                    panic::resume_unwind(worker.join().expect_err("it sends unless it panics"))
                }
            }
        }
    })
}
