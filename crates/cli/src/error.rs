//! Why a command failed, and the exit status that says so.

use std::io;
use std::path::PathBuf;

use hushsum::{AggregationError, InputError, Spelling};
use hushsum_files::FileError;
use hushsum_sim::TooLarge;

pub const BAD_INPUT: u8 = 2;
pub const FAILED: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{}: {error}", path.display())]
    InFile { path: PathBuf, error: Box<InputError> },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("the aggregation failed: {0}")]
    Aggregation(AggregationError),
    #[error(transparent)]
    Network(#[from] hushsum_net::Error),
    #[error("a relay only forwards sealed messages and never learns the {0}; leave out --output")]
    RelayOutput(hushsum::Rule),
    #[error("cannot start a thread for each core: {0}; set RAYON_NUM_THREADS to fewer")]
    Threads(rayon::ThreadPoolBuildError),
    #[error("cannot write to standard output: {0}")]
    Stdout(#[from] io::Error),
}

impl From<hushsum::Error> for Error {
    fn from(error: hushsum::Error) -> Self {
        match error {
            hushsum::Error::Input(error) => Self::Input(error),
            hushsum::Error::Aggregation(error) => Self::Aggregation(error),
        }
    }
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Aggregation(_) => FAILED,
            Self::Network(error) if error.is_failure() => FAILED,
            _ => BAD_INPUT,
        }
    }

    /// What to try instead, where the message does not say.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::TooLarge(_) => Some(TooLarge::hint(Spelling::Flag)),
            Self::Input(error) => error.hint(Spelling::Flag),
            _ => None,
        }
    }
}
