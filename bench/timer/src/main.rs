//! Takes the measurements that the scripts in `bench/` cannot take from outside, and prints them as JSON.

mod floor;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use cpu_time::ProcessTime;
use hushsum::{Inputs, Plan, Rule, sum};
use hushsum_files as files;
use hushsum_sim::{Engine, Scenario, simulate_plan};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Simulate an aggregation of files that are already in memory, and time each run
    Simulate(Simulate),
    /// Time a key agreement, a signature check and a mask in the libraries alone
    Floor { mask_bytes: usize },
}

#[derive(clap::Args)]
struct Simulate {
    files: Vec<PathBuf>,
    #[arg(long)]
    output: PathBuf,
    #[arg(long)]
    base: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    runs: usize,
    #[arg(long, value_delimiter = ',')]
    drop: Vec<usize>,
    #[arg(long)]
    cheat: Option<String>,
    #[arg(long, default_value_t)]
    engine: Engine,
    /// Keep a sum on the complete graph where the planner would pick the ring
    #[arg(long)]
    complete_graph: bool,
    /// The rule and its settings, as `hushsum simulate` takes them
    #[arg(last = true)]
    settings: Vec<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct RuleAndSettings {
    rule: Rule,
    #[command(flatten)]
    settings: hushsum_cli::Settings,
}

fn main() -> Result<(), Box<dyn Error>> {
    let measured = match Command::parse() {
        Command::Simulate(args) => simulate(args)?,
        Command::Floor { mask_bytes } => floor::measure(mask_bytes),
    };
    println!("{measured}");
    Ok(())
}

fn simulate(args: Simulate) -> Result<Value, Box<dyn Error>> {
    let Simulate { files, output, base, runs, drop, cheat, engine, complete_graph, settings } = args;
    let RuleAndSettings { rule, settings } = RuleAndSettings::parse_from(settings);
    let scenario = Scenario { options: settings.options(), engine, drop, cheat, ..Scenario::new(rule) };
    let opened = files::open_all(&files.iter().chain(&base).map(PathBuf::as_path).collect::<Vec<&Path>>())?;
    let mut updates = files::read_all(&opened)?;
    let base = base.and_then(|_| updates.pop());
    let (inputs, layout) = (Inputs { base: base.as_ref(), ..Inputs::new(&updates) }, opened[0].layout());
    let output = files::Output::new(&output, &layout, &opened)?;

    let (mut timed, mut result) = (Vec::new(), None);
    for _ in 0..runs {
        let (wall, cpu) = (Instant::now(), ProcessTime::now());
        let plan = match complete_graph {
            true => Plan::Sum(sum::Plan::complete(rule, updates.len(), &layout, &scenario.options)?),
            false => scenario.plan(updates.len(), &layout, None)?,
        };
        let simulated = simulate_plan(&scenario, plan, inputs, &mut |_| true)?;
        let (wall_s, cpu_s) = (wall.elapsed().as_secs_f64(), cpu.elapsed().as_secs_f64());
        timed.push(json!({ "wall_s": wall_s, "cpu_s": cpu_s, "report": simulated.report }));
        result = Some(simulated.value);
    }
    result.map(|value| output.write(&value)).transpose()?;
    Ok(json!({ "runs": timed }))
}
