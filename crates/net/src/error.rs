//! Errors, split by whose fault they are.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hushsum::{AggregationError, InputError, Setting, committee, sum};

use crate::federation::FederationError;
use crate::report::{Difference, LeftOut, MORE_TIME, list};

/// Anything that can go wrong between real machines.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("{}: {fault}", path.display())]
    File { path: PathBuf, fault: FileFault },
    #[error(transparent)]
    Federation(#[from] FederationError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{party}: {error}")]
    Refused { party: String, error: Box<InputError> },
    #[error("{party} cannot take part, since it differs from {others}: {difference}")]
    Differs { party: String, others: String, difference: Difference },
    #[error("the server does not accept the key of {0}: the federation files differ in their members")]
    Denied(String),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: String, error: io::Error },
    #[error("cannot start the network threads: {0}")]
    Threads(io::Error),
    #[error("the aggregation failed: {}", describe(failure, left_out))]
    Failed { failure: Failure, left_out: Vec<LeftOut> },
}

impl Error {
    /// Whether an aggregation failed through others or was interrupted. Every other error is about this
    /// site's own input or configuration.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

/// A failure, the members that were missing, and the setting to change if time ran out.
pub(crate) fn describe(failure: &Failure, left_out: &[LeftOut]) -> String {
    let ran_out = matches!(
        failure,
        Failure::Protocol(
            AggregationError::Sum(
                sum::Failure::Dismissed | sum::Failure::ServerSilent { .. } | sum::Failure::NoResult
            ) | AggregationError::Committee(committee::Failure::TooFew { .. })
        )
    );
    let advice = (ran_out || left_out.iter().any(LeftOut::was_late)).then(|| format!("; {MORE_TIME}"));
    format!("{failure}{}{}", list(left_out), advice.unwrap_or_default())
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed { failure, left_out: Vec::new() }
    }
}

/// Why an aggregation that was rightly set up has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Failure {
    #[error(transparent)]
    Protocol(#[from] AggregationError),
    #[error("only {came} of {parties} parties joined with the same settings, and {needed} are needed")]
    TooFew { came: usize, parties: usize, needed: usize },
    #[error(
        "the parties disagree, and neither side has more than {came} of the {needed} that are needed: \
         {second} differs from {first}: {difference}"
    )]
    Tie { came: usize, needed: usize, first: Box<str>, second: Box<str>, difference: Difference },
    #[error("the server did not start the aggregation within {:.0} s: {why}", waited.as_secs_f64())]
    NoServer { waited: Duration, why: crate::Reason },
    #[error("the server is gone: {0}")]
    ServerGone(crate::Reason),
    #[error("the server gave up, and says: {0}")]
    ServerGaveUp(String),
    #[error("{found}; by then the server gave up, and says: {says}")]
    RelayGaveUp { says: String, found: committee::Failure },
    #[error("the parties sent a malformed list of tensors")]
    BadTerms,
    #[error("none of the parties reported a result")]
    NobodyFinished,
    #[error("cannot keep waiting messages in {}: {error}", folder.display())]
    Spool { folder: PathBuf, error: io::Error },
}

const LASTING_FOLDER: &str = "a writable folder that outlasts restarts, such as a volume";

/// What is wrong with a federation file, a key file, a ledger or a spool.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum FileFault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it exists already, and is never overwritten")]
    Exists,
    #[error("it is not a regular file of at most {limit} bytes")]
    Size { limit: u64 },
    #[error("it is not UTF-8 text; save it again with that encoding")]
    Encoding,
    #[error(transparent)]
    Federation(#[from] FederationError),
    #[error("it is not a hushsum key file, or it is damaged")]
    NotAKey,
    #[error("others can use this secret key (mode {mode:03o}); restrict it with `chmod 600`")]
    Exposed { mode: u32 },
    #[error("it has the format version {found:?}, and this release reads only version 1")]
    Version { found: String },
    #[error("the ledger cannot be kept here: {0}, and ids and updates could be used twice; give {ledger} {LASTING_FOLDER}", ledger = Setting::Ledger)]
    Transient(crate::Transience),
    #[error("the ledger cannot be created: {0}; give {ledger} {LASTING_FOLDER}", ledger = Setting::Ledger)]
    NoLedger(io::Error),
    #[error("the server cannot keep waiting messages here: {0}; give {spool} another folder", spool = Setting::Spool)]
    NoSpool(io::Error),
}

impl FileFault {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::File { path: path.into(), fault: self }
    }
}
