//! `hushsum simulate`: every party in this process, through the real protocol.

mod summary;

use std::io::Write;
use std::path::{Path, PathBuf};

use hushsum::{DType, InputError, Inputs, Layout, Rule};
use hushsum_files::{Output, TensorFile};
use hushsum_sim::{CommitteeCheat, Engine, Scenario, Simulated, SumCheat};

use crate::error::Error;
use crate::options::{Settings, describe, rule_help, rules};
use crate::parse::{choice, whole};
use crate::terminal::{self, Progress};
use crate::text;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = after_help(), override_usage = USAGE)]
pub struct Args {
    #[arg(value_parser = Rule::from_name, help = rule_help())]
    rule: Rule,

    /// One update for each party: a Hugging Face folder or index, .safetensors, .pt, .npz or .npy
    #[arg(value_name = "FILE", required_unless_present_any = ["parties", "dim"], requires = "output")]
    files: Vec<PathBuf>,

    /// Where the result goes; the extension picks the format, and without one it is a folder
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// In place of files: this many parties, with generated float32 values in (-1, 1)
    #[arg(long, value_name = "N", value_parser = whole::<usize>, requires = "dim", conflicts_with = "files")]
    parties: Option<usize>,

    /// The number of generated values for each party
    #[arg(long, value_name = "D", value_parser = whole::<usize>, requires = "parties", conflicts_with = "files")]
    dim: Option<usize>,

    /// Sum and mean: a whole-number weight for each party, such as 1,2,5
    #[arg(long, value_name = "LIST", value_parser = whole::<u64>, value_delimiter = ',', allow_hyphen_values = true)]
    weights: Option<Vec<u64>>,

    /// Aggregate the differences from this model, and add it back
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,

    /// The aggregation's id, which picks between two middle values as in a real run [default: derived from
    /// the updates]
    #[arg(long)]
    id: Option<String>,

    /// Committee rules: the way in which committees count
    #[arg(long, value_parser = choice::<Engine>(), default_value_t)]
    engine: Engine,

    /// Seat the parties by this drand round, as the JSON that a relay returns; implies --seed beacon
    ///
    /// Its signature is verified offline. With --seed beacon alone, the simulator draws a random seed.
    #[arg(long, value_name = "FILE")]
    beacon: Option<PathBuf>,

    /// Committee rules: run only the committees on one path from a leaf to the root, and count
    /// for the rest in the clear; for networks too large for one machine
    #[arg(long)]
    sampled: bool,

    /// Print the report as JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    faults: Faults,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Faults to stage")]
struct Faults {
    /// Parties that vanish just before they send their input, numbered from 0, such as 0,3
    #[arg(long, value_name = "LIST", value_parser = whole::<usize>, value_delimiter = ',')]
    drop: Vec<usize>,

    /// The way in which the cheaters misbehave; the ways are listed below
    #[arg(long, value_name = "NAME")]
    cheat: Option<String>,

    /// Parties that misbehave, numbered from 0, such as 0,3 [default: as many as the plan tolerates]
    ///
    /// For a cheat of the server's, they are the parties that it lies about; one by default.
    #[arg(long, value_name = "LIST", value_parser = whole::<usize>, value_delimiter = ',')]
    cheaters: Vec<usize>,
}

const USAGE: &str = "\
hushsum simulate [OPTIONS] <RULE> <FILE>... --output <FILE>
       hushsum simulate [OPTIONS] <RULE> --parties <N> --dim <D>";

fn after_help() -> String {
    let (rules, sum, committee) =
        (rules(), describe::<SumCheat>(|_| true), describe::<CommitteeCheat>(|_| true));
    format!("{rules}\n\nCheats for sum and mean:\n{sum}\n\nCheats for the committee rules:\n{committee}")
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let Simulated { report, .. } = args.simulate().map_err(|error| args.name_the_file(error))?;
    Ok(if args.json { text::json(out, &report) } else { summary::print(out, &report, args) }?)
}

impl Args {
    /// Checks all that the files' headers can tell, and only then reads them and runs.
    fn simulate(&self) -> Result<Simulated, Error> {
        let scenario = self.scenario()?;
        let paths: Vec<&Path> = self.files.iter().chain(&self.base).map(PathBuf::as_path).collect();
        let opened = hushsum_files::open_all(&paths)?;
        let (inputs, base) = opened.split_at(self.files.len());
        let (parties, layout) = match self.parties.zip(self.dim) {
            Some((parties, dim)) => (parties, Layout::flat(DType::Float32, dim)),
            None => (inputs.len(), Layout::common(inputs.iter().map(TensorFile::layout))?),
        };
        for base in base {
            layout.check_tensors(&base.layout()).map_err(|error| InputError::Base(error.into()))?;
        }
        let plan = scenario.plan(parties, &layout, self.weights.as_deref())?;
        hushsum_sim::check_limits(&scenario, &plan, &layout, !base.is_empty())?;
        let output = self
            .output
            .as_ref()
            .map(|path| Output::with_base(path, &layout, inputs, base.first()))
            .transpose()?;
        output.iter().flat_map(Output::notes).for_each(|note| terminal::tell("note", note));

        let mut updates = hushsum_files::read_all(&opened)?;
        let base = self.base.as_ref().and_then(|_| updates.pop());
        if let Some(dim) = self.dim {
            updates = hushsum_sim::generate(parties, dim, 0);
        }
        let inputs = Inputs {
            updates: &updates,
            weights: self.weights.as_deref(),
            base: base.as_ref(),
            id: self.id.as_deref(),
        };
        let progress = Progress::new(scenario.rule.to_string());
        let simulated = hushsum_sim::simulate_plan(&scenario, plan, inputs, &mut |done| {
            progress.set(done);
            true
        })?;
        drop(progress);

        if let Some(output) = output {
            output.write(&simulated.value)?;
        }
        Ok(simulated)
    }

    fn scenario(&self) -> Result<Scenario, Error> {
        let scenario = Scenario {
            options: self.settings.options(),
            engine: self.engine,
            sampled: self.sampled,
            drop: self.faults.drop.clone(),
            cheat: self.faults.cheat.clone(),
            cheaters: self.faults.cheaters.clone(),
            ..Scenario::new(self.rule)
        };
        Ok(match &self.beacon {
            Some(path) => scenario.with_beacon(hushsum_files::read_beacon(path)?),
            None => scenario,
        })
    }

    /// The library knows parties by number, and users know them by their files.
    fn name_the_file(&self, error: Error) -> Error {
        let path = match &error {
            Error::Input(InputError::Party { party, .. }) => self.files.get(*party),
            Error::Input(InputError::Base(_)) => self.base.as_ref(),
            _ => None,
        };
        match (path, error) {
            (Some(path), Error::Input(error)) => Error::InFile { path: path.clone(), error: error.into() },
            (_, error) => error,
        }
    }
}
