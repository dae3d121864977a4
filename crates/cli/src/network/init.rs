//! `hushsum init`: a new federation file.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use hushsum::Rule;
use hushsum_net::Draft;
use hushsum_net::federation::parse_seconds;

use crate::error::Error;
use crate::options::{Settings, rule_help, rules};
use crate::parse::whole;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = rules())]
pub struct Args {
    /// The folder for federation.toml; nothing in it is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    #[arg(long, value_parser = Rule::from_name, help = rule_help())]
    rule: Rule,

    /// For a trial on this machine: also write this many members' keys and a server's, on free loopback ports
    #[arg(long, value_name = "N", value_parser = whole::<usize>, required_unless_present = "from")]
    parties: Option<usize>,

    /// For real sites: the files with the entries that `hushsum keygen` printed at each, in order
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "parties")]
    from: Vec<PathBuf>,

    /// Committee rules: go through `hushsum serve` as an untrusted relay, so that members only dial out
    #[arg(long)]
    relay: bool,

    /// Seconds that a round's message may take; sites must start within four times that of each other
    /// [default: 30, plus the time for the model's traffic at 20 Mbit/s]
    #[arg(long, value_name = "S", value_parser = seconds)]
    timeout: Option<Duration>,

    #[command(flatten)]
    settings: Settings,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text.trim().trim_end_matches('s').parse().unwrap_or(f64::NAN))
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let draft =
        Draft { rule: args.rule, options: args.settings.options(), relay: args.relay, timeout: args.timeout };
    args.from.iter().try_for_each(|entry| super::toml_size::check(entry))?;
    let federation = match args.parties {
        Some(parties) => draft.create(&args.folder, parties),
        None => draft.assemble(&args.folder, &args.from),
    }?;
    Ok(super::check::describe(&federation, &args.folder.join(Draft::FILE), None, out)?)
}
