//! `hushsum plan`: what a rule would guarantee and cost.

mod parameters;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use hushsum::committee::Alternatives;
use hushsum::{Cost, DType, InputError, Layout, Plan, Rule, Setting, Traffic, Update};
use hushsum_files::TensorFile;
use hushsum_sim::Engine;
use serde::Serialize;

use crate::error::Error;
use crate::options::{RULES, RuleArg, Settings};
use crate::parse::{self, choice, whole};
use crate::text::{self, seconds};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = RULES)]
pub struct Args {
    #[command(flatten)]
    rule: RuleArg,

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

    /// A party's link, which what it sends and receives share
    #[arg(long, value_name = "RATE", value_parser = parse::bandwidth, default_value = "100Mbit")]
    bandwidth: f64,

    /// Sum and mean: the server's link, which all parties share [default: --bandwidth]
    #[arg(long, value_name = "RATE", value_parser = parse::bandwidth)]
    server_bandwidth: Option<f64>,

    /// The time that a message takes, one way
    #[arg(long, value_name = "TIME", value_parser = parse::latency, default_value = "50ms")]
    latency: Duration,

    /// Committee rules: the way in which committees count
    #[arg(long, value_parser = choice::<Engine>(), default_value_t)]
    engine: Engine,

    /// Print the report as JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,
}

/// All that the command prints, in either form.
#[derive(Serialize)]
pub struct Report {
    rule: Rule,
    parties: usize,
    dim: usize,
    plan: Plan,
    guarantees: Vec<String>,
    #[serde(flatten)]
    cost: Cost,
    /// The size of one update in the clear.
    update_bytes: u128,
    link: Link,
    /// A sum without a base: about what an ordinary one would make of it, if that is less.
    #[serde(skip_serializing_if = "Option::is_none")]
    with_base: Option<WithBase>,
    /// Committee rules: the busiest party's bytes without the tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    alternatives: Option<Alternatives>,
    /// A sum on the ring: the busiest party's bytes on the complete graph.
    #[serde(skip_serializing_if = "Option::is_none")]
    complete_graph: Option<u128>,
}

/// The time until every party has the result, without computation.
#[derive(Serialize)]
struct Link {
    bits_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    server_bits_per_s: Option<f64>,
    latency_s: f64,
    time_s: f64,
}

#[derive(Serialize)]
struct WithBase {
    party_max: u128,
    time_s: f64,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let like = args.like.as_deref().map(TensorFile::open).transpose()?.map(|file| file.layout());
    let base = args.base.as_deref().map(|path| TensorFile::open(path)?.read()).transpose()?;
    let report = Report::new(args, like, base.as_ref())?;
    Ok(if args.json { text::json(out, &report) } else { report.print(out) }?)
}

impl Report {
    /// `like` and `base` stand for the options of those names.
    pub fn new(args: &Args, like: Option<Layout>, base: Option<&Update>) -> Result<Self, Error> {
        let (rule, parties) = (args.rule.rule, args.parties);
        if args.server_bandwidth.is_some() && !rule.has_server() {
            return Err(InputError::NotForRule { setting: Setting::ServerBandwidth, rule }.into());
        }
        let flat = args.dim.map(|dim| Layout::flat(DType::Float32, dim));
        let layout = like.or(flat).or(base.map(Update::layout)).expect("one of the three is required");
        base.map_or(Ok(()), |base| layout.check_tensors(&base.layout()))
            .map_err(|error| InputError::Base(error.into()))?;
        let plan = args.engine.plan(rule, parties, &layout, &args.settings.options())?.with_base(base)?;
        let (guarantees, cost) = (plan.guarantees(), plan.cost());
        let server_bandwidth = args.server_bandwidth.unwrap_or(args.bandwidth);
        let time_s =
            |cost: Cost| cost.time_on_link(args.bandwidth, server_bandwidth, args.latency).as_secs_f64();
        let with_base = match &plan {
            Plan::Sum(plan) if base.is_none() && plan.double_values() > 0 => {
                Some(plan.cost_with_ordinary_base())
            }
            _ => None,
        };
        let link = Link {
            bits_per_s: args.bandwidth,
            server_bits_per_s: rule.has_server().then_some(server_bandwidth),
            latency_s: args.latency.as_secs_f64(),
            time_s: time_s(cost),
        };
        Ok(Self {
            rule,
            parties,
            dim: layout.values(),
            alternatives: if let Plan::Committee(plan) = &plan { Some(plan.alternatives()) } else { None },
            complete_graph: match &plan {
                Plan::Sum(plan) if plan.ring().is_some() => {
                    Some(plan.on_complete_graph().cost().bytes.party_max)
                }
                _ => None,
            },
            plan,
            guarantees,
            cost,
            update_bytes: layout.bytes(),
            link,
            with_base: with_base
                .map(|cost| WithBase { party_max: cost.bytes.party_max, time_s: time_s(cost) }),
        })
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        text::section(out, &text::title(self.rule, self.parties, self.dim), &parameters::rows(&self.plan))?;
        writeln!(out)?;
        let guarantees: Vec<_> = self.guarantees.iter().map(|sentence| ("-", sentence.clone())).collect();
        text::section(out, "Guarantees", &guarantees)?;
        writeln!(out)?;
        text::section(out, "Predicted cost, without faults", &self.cost_rows())?;
        let rows = match (self.alternatives, self.complete_graph) {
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

    fn cost_rows(&self) -> Vec<(&str, String)> {
        let Link { bits_per_s, server_bits_per_s, latency_s, time_s } = self.link;
        let mut rows =
            vec![("Rounds", self.cost.rounds.to_string()), ("Traffic", text::traffic(&self.cost.bytes))];
        let Traffic { party_max, server, .. } = self.cost.download;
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
        if self.update_bytes > 0 {
            let ratio = self.cost.bytes.party_max as f64 / self.update_bytes as f64;
            let update = text::bytes(self.update_bytes);
            rows.push((
                "Overhead",
                format!("the busiest party moves {ratio:.2} times its update of {update}"),
            ));
        }
        let server =
            server_bits_per_s.map(|rate| format!(" ({} at the server)", rate / 1e6)).unwrap_or_default();
        let link = format!("{} Mbit/s{server} with {} of latency", bits_per_s / 1e6, seconds(latency_s));
        rows.push(("Time", format!("{} on links of {link}; computation comes on top", seconds(time_s))));
        if let Some(WithBase { party_max, time_s }) = self.with_base {
            let (bytes, time) = (text::bytes(party_max), seconds(time_s));
            rows.push((
                "With --base",
                format!("about {bytes} at the busiest party and {time}, for an ordinary model"),
            ));
        }
        rows
    }
}
