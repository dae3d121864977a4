//! The names of the settings that errors mention, and how each front end writes them.

use std::cell::Cell;
use std::fmt::{self, Display};

/// Something that a user sets: a field of [`Options`](crate::Options), or an argument beside them.
///
/// It prints as its name in Rust and Python, such as `max_weight`, except in [`Spelling::spell`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the option of that name")]
pub enum Setting {
    // The fields of `Options`.
    Faulty,
    Dropouts,
    Threat,
    MaxWeight,
    Bits,
    Range,
    Clip,
    Q,
    Seed,
    OnExit,
    Reveal,
    Committees,
    Fanout,
    // The rest of an aggregation.
    Rule,
    Parties,
    Dim,
    Id,
    Input,
    Base,
    Weight,
    Weights,
    Beacon,
    Cohort,
    // Simulations and predictions.
    Engine,
    Sampled,
    Drop,
    Cheat,
    Cheaters,
    Bandwidth,
    ServerBandwidth,
    Latency,
    // Real sites.
    Name,
    Relay,
    Timeout,
    Ledger,
    Spool,
    AllowRepeat,
}

/// How a front end writes the name of a [`Setting`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// `max_weight`, as in Rust and Python.
    Keyword,
    /// `--max-weight`, as on the command line.
    Flag,
    /// `max-weight`, as in a federation file.
    FileKey,
}

thread_local! {
    /// `Display` takes no argument, so this carries the spelling to a setting deep inside nested errors.
    static SPELLING: Cell<Spelling> = const { Cell::new(Spelling::Keyword) };
}

impl Spelling {
    /// The text of `message`, with the settings that it mentions in this spelling.
    ///
    /// ```
    /// use hushsum::{InputError, Setting, Spelling};
    ///
    /// let error = InputError::setting(Setting::MaxWeight, 0, "it must be at least 1");
    /// assert_eq!(error.to_string(), "max_weight 0 does not fit: it must be at least 1");
    /// assert_eq!(Spelling::Flag.spell(error), "--max-weight 0 does not fit: it must be at least 1");
    /// ```
    pub fn spell(self, message: impl Display) -> String {
        self.during(|| message.to_string())
    }

    /// As [`spell`](Self::spell), for a text that `write` puts together from several messages.
    pub fn during(self, write: impl FnOnce() -> String) -> String {
        let outer = SPELLING.replace(self);
        let text = write();
        SPELLING.set(outer);
        text
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name: &str = self.into();
        match SPELLING.get() {
            Spelling::Keyword => f.write_str(&name.replace('-', "_")),
            Spelling::Flag => write!(f, "--{name}"),
            Spelling::FileKey => f.write_str(name),
        }
    }
}
