//! The `hushsum` command, as a library, so that the Python package can install it too.

mod demo;
mod error;
mod network;
mod options;
mod parse;
mod plan;
mod simulate;
mod terminal;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Parser;
use hushsum::Spelling;

use crate::error::Error;
#[doc(hidden)]
pub use crate::options::Settings;

/// Train one model together without showing anyone your updates.
#[derive(Parser)]
#[command(name = "hushsum", bin_name = "hushsum", version, max_term_width = 100, after_help = STATUSES)]
enum Command {
    /// Watch twenty parties train a digit classifier through dropouts and poison
    Demo,
    /// Aggregate files or generated values through the real protocol, in this process
    Simulate(simulate::Args),
    /// Print a rule's parameters, guarantees and cost, without running it
    Plan(plan::Args),
    /// Write a federation file: for real sites, or with all keys for a trial on this machine
    Init(network::init::Args),
    /// Make one site's secret key, and print its public entry for the federation file
    Keygen(network::keygen::Args),
    /// Check a federation file, and print its fingerprint
    Check(network::check::Args),
    /// Be the untrusted server of a sum, or the relay of a committee rule
    Serve(network::serve::Args),
    /// Take part in an aggregation between real machines
    Join(network::join::Args),
}

const STATUSES: &str = "Exit status: 0 done; 2 bad usage, input or settings; 3 the aggregation failed.";

/// Runs the command and gives its exit status. The first argument is the program's name.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let command = match Command::try_parse_from(args) {
        Ok(command) => command,
        Err(usage) => {
            _ = usage.print();
            return if usage.use_stderr() { error::BAD_INPUT } else { 0 };
        }
    };
    let holds_no_key = matches!(command, Command::Demo | Command::Simulate(_) | Command::Plan(_));
    if !holds_no_key {
        network::forbid_core_dumps();
    }
    // A site prints by itself, since it must not wait for ever.
    let is_site = matches!(command, Command::Serve(_) | Command::Join(_));
    let out = &mut io::stdout();
    let outcome = start_threads().and_then(|()| match command {
        Command::Demo => demo::run(out),
        Command::Simulate(args) => simulate::run(&args, out),
        Command::Plan(args) => plan::run(&args, out),
        Command::Init(args) => network::init::run(&args, out),
        Command::Keygen(args) => network::keygen::run(&args, out),
        Command::Check(args) => network::check::run(&args, out),
        Command::Serve(args) => network::serve::run(&args),
        Command::Join(args) => network::join::run(&args),
    });
    let status = match outcome.and_then(|()| if is_site { Ok(()) } else { Ok(out.flush()?) }) {
        Ok(()) => 0,
        // The reader has seen enough, as `head` does.
        Err(Error::Stdout(error)) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        Err(error) => {
            terminal::tell("error", Spelling::Flag.spell(&error));
            error.hint().inspect(|hint| terminal::tell("hint", hint));
            error.status()
        }
    };
    terminal::flush();
    status
}

/// Left to itself, rayon would panic. A program that embeds the command may have started the threads already.
fn start_threads() -> Result<(), Error> {
    let refusal = rayon::ThreadPoolBuilder::new().build_global().err();
    refusal
        .filter(|refusal| std::error::Error::source(refusal).is_some())
        .map_or(Ok(()), |refusal| Err(Error::Threads(refusal)))
}
