//! What the user sees on standard error: errors, notes and progress.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text;

/// Prints one labelled line.
pub fn tell(label: &str, message: impl Display) {
    let label = console::style(format!("{label}:")).for_stderr().bold();
    // If standard error is closed, there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{label} {}", text::printable(message));
}

/// A bar that appears once the work has taken a while, and only on a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    const STEPS: u64 = 1000;
    const PATIENCE: Duration = Duration::from_millis(500);

    pub fn new(work: String) -> Self {
        Self::styled(work, "{msg} {wide_bar} {percent:>3}%  {elapsed}, {eta} left")
    }

    /// For work of unknown length.
    pub fn waiting(work: String) -> Self {
        Self::styled(work, "{msg}  {elapsed}")
    }

    fn styled(work: String, template: &str) -> Self {
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::new(Self::STEPS).with_message(work).with_finish(ProgressFinish::AndClear);
        Self(bar.with_style(style.expect("the template is valid")))
    }

    /// Moves the bar to a fraction from 0 to 1.
    pub fn set(&self, done: f64) {
        if self.0.elapsed() >= Self::PATIENCE {
            self.0.set_position((done * Self::STEPS as f64) as u64);
        }
    }
}
