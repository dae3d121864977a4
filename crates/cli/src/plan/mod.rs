//! `hushsum plan`: what a rule would guarantee and cost.

mod parameters;

use std::io::{self, Write};
use std::path::PathBuf;

use hushsum::committee::Alternatives;
use hushsum::{DType, Layout, Rule, Spelling, Traffic, Update};
use hushsum_files::TensorFile;
use hushsum_sim::{Bandwidth, Cheaper, Engine, Forecast, Latency, LinkTime, Links, Scenario, WithBase};

use crate::error::Error;
use crate::options::{Settings, rule_help, rules};
use crate::parse::{choice, whole};
use crate::text::{self, seconds};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = rules())]
pub struct Args {
    #[arg(value_parser = Rule::from_name, help = rule_help())]
    rule: Rule,

    /// The number of parties
    #[arg(long, value_name = "N", value_parser = whole::<usize>)]
    parties: usize,

    /// The number of float32 values in an update
    #[arg(long, value_name = "D", value_parser = whole::<usize>, required_unless_present_any = ["like", "base"])]
    dim: Option<usize>,

    /// In place of --dim: take the tensors' shapes and dtypes from this model
    #[arg(long, value_name = "FILE", conflicts_with = "dim")]
    like: Option<PathBuf>,

    /// Plan for differences from this model, which makes a sum cheaper; it also gives the shapes and dtypes
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,

    /// A party's link, which what it sends and receives share [default: 100Mbit]
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<Bandwidth>,

    /// Sum and mean: the server's link, which all parties share [default: --bandwidth]
    #[arg(long, value_name = "RATE")]
    server_bandwidth: Option<Bandwidth>,

    /// The time that a message takes, one way [default: 50ms]
    #[arg(long, value_name = "TIME")]
    latency: Option<Latency>,

    /// Committee rules: the way in which committees count
    #[arg(long, value_parser = choice::<Engine>(), default_value_t)]
    engine: Engine,

    /// Print the report as JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let like = args.like.as_deref().map(TensorFile::open).transpose()?.map(|file| file.layout());
    let base = args.base.as_deref().map(|path| TensorFile::open(path)?.read()).transpose()?;
    let flat = args.dim.map(|dim| Layout::flat(DType::Float32, dim));
    let layout = like.or(flat).or(base.as_ref().map(Update::layout)).expect("one of the three is required");
    let scenario =
        Scenario { options: args.settings.options(), engine: args.engine, ..Scenario::new(args.rule) };
    let links =
        Links { bandwidth: args.bandwidth, server_bandwidth: args.server_bandwidth, latency: args.latency };
    let forecast = Forecast::new(&scenario, args.parties, &layout, base.as_ref(), links)?;
    Ok(if args.json { text::json(out, &forecast) } else { print(out, &forecast) }?)
}

fn print(out: &mut dyn Write, forecast: &Forecast) -> io::Result<()> {
    text::section(
        out,
        &text::title(forecast.rule, forecast.parties, forecast.dim),
        &parameters::rows(&forecast.plan),
    )?;
    writeln!(out)?;
    let guarantees: Vec<_> = forecast.guarantees.iter().map(|sentence| ("-", sentence.clone())).collect();
    text::section(out, "Guarantees", &guarantees)?;
    writeln!(out)?;
    text::section(out, "Predicted cost, without faults", &cost_rows(forecast))?;
    if !forecast.cheaper.is_empty() {
        let saving = |Cheaper { setting, value, party_max, drawback }: &Cheaper| {
            let (flag, bytes) = (Spelling::Flag.spell(setting), text::bytes(*party_max));
            ("-", format!("{flag} {value} needs {bytes} at the busiest party, but {drawback}."))
        };
        writeln!(out)?;
        text::section(out, "What would be cheaper", &Vec::from_iter(forecast.cheaper.iter().map(saving)))?;
    }
    let rows = match (forecast.alternatives, forecast.complete_graph) {
        (Some(Alternatives { all_to_all, one_committee }), _) => vec![
            ("All to all", text::bytes(all_to_all)),
            ("One committee for all", text::bytes(one_committee)),
        ],
        (_, Some(all_to_all)) => vec![("All to all", text::bytes(all_to_all))],
        _ => return Ok(()),
    };
    writeln!(out)?;
    text::section(out, "The busiest party's traffic in other topologies, by the same model", &rows)
}

fn cost_rows(forecast: &Forecast) -> Vec<(&'static str, String)> {
    let LinkTime { bits_per_s, server_bits_per_s, latency_s, time_s } = forecast.link;
    let mut rows =
        vec![("Rounds", forecast.cost.rounds.to_string()), ("Traffic", text::traffic(&forecast.cost.bytes))];
    let Traffic { party_max, server, .. } = forecast.cost.download;
    if server > 0 {
        rows.push((
            "Download",
            format!(
                "{} more at each party, and {} at the server",
                text::bytes(party_max),
                text::bytes(server)
            ),
        ));
    }
    if forecast.update_bytes > 0 {
        let ratio = forecast.cost.bytes.party_max as f64 / forecast.update_bytes as f64;
        let update = text::bytes(forecast.update_bytes);
        rows.push(("Overhead", format!("the busiest party moves {ratio:.2} times its update of {update}")));
    }
    let server = server_bits_per_s.map(|rate| format!(" ({} at the server)", rate / 1e6)).unwrap_or_default();
    let link = format!("{} Mbit/s{server} with {} of latency", bits_per_s / 1e6, seconds(latency_s));
    rows.push(("Time", format!("{} on links of {link}; computation comes on top", seconds(time_s))));
    if let Some(WithBase { party_max, time_s }) = forecast.with_base {
        let (bytes, time) = (text::bytes(party_max), seconds(time_s));
        rows.push((
            "With --base",
            format!("about {bytes} at the busiest party and {time}, for an ordinary model"),
        ));
    }
    rows
}
