//! `hushsum join`: one member's part in one aggregation.

use std::path::{Path, PathBuf};

use hushsum::{InputError, Setting};
use hushsum_files::Output;
use hushsum_net::{Contribution, FileLedger, Outcome, Party};

use super::{SiteArgs, monitor};
use crate::error::Error;
use crate::parse::{BadValue, whole};

#[derive(clap::Args)]
pub struct Args {
    /// This site's update: a Hugging Face folder or index, .safetensors, .pt, .npz or .npy
    #[arg(long, short, value_name = "FILE")]
    input: PathBuf,

    /// Where the result goes; the extension picks the format, and without one it is a folder
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,

    /// Sum and mean: this site's whole-number weight, such as its number of examples [default: 1]
    ///
    /// Other users of this machine can see a command's arguments. To keep the weight from them, set the
    /// environment variable HUSHSUM_WEIGHT instead.
    #[arg(long, value_name = "W", value_parser = whole::<u64>, allow_hyphen_values = true)]
    weight: Option<u64>,

    /// Send an update that has entered an aggregation before; two results over it can give it away
    #[arg(long)]
    allow_repeat: bool,

    /// Keep the ledger of used ids and updates in this folder, always the same one [default: the key's]
    #[arg(long, value_name = "DIR")]
    ledger: Option<PathBuf>,

    #[command(flatten)]
    site: SiteArgs,
}

impl Args {
    fn weight(&self) -> Result<Option<u64>, InputError> {
        let Some(text) = std::env::var_os("HUSHSUM_WEIGHT").filter(|_| self.weight.is_none()) else {
            return Ok(self.weight);
        };
        let refusal =
            |bad: BadValue| InputError::setting(Setting::Weight, "in HUSHSUM_WEIGHT", bad.to_string());
        whole(&text.to_string_lossy()).map(Some).map_err(refusal)
    }
}

pub fn run(args: &Args) -> Result<(), Error> {
    let Args { input, site, .. } = args;
    let (federation, key) = site.open()?;
    federation.position(&key.public()).map_err(hushsum_net::Error::from)?;
    let paths: Vec<&Path> = [input].into_iter().chain(&site.base).map(PathBuf::as_path).collect();
    let opened = hushsum_files::open_all(&paths)?;
    let output = Output::with_base(&args.output, &opened[0].layout(), &opened[..1], opened.get(1))?;
    super::tell_notes(&output);
    let ledger = FileLedger::open(&site.key, &key, args.ledger.as_deref())?;

    let mut updates = hushsum_files::read_all(&opened)?.into_iter();
    let contribution = Contribution::new(&site.id, updates.next().expect("the input comes first"));
    let contribution = Contribution {
        weight: args.weight()?,
        base: updates.next(),
        allow_repeat: args.allow_repeat,
        ..contribution
    };
    let mut party = Party::new(federation, &key, ledger)?;
    let outcome = party.aggregate(contribution, &mut monitor::watch(&site.id));
    drop(party);
    let Outcome { value, report } = outcome.map_err(|error| site.failed(error))?;
    output.write(&value)?;
    site.print(&report, Some(&args.output))
}
