//! A simulation's report, for people.

use std::io::{self, Write};

use hushsum_sim::{Report, Sample};

use super::Args;
use crate::text::{self, seconds};

/// The most parties that are named one by one.
const MOST_NAMED: usize = 10;

pub fn print(out: &mut dyn Write, report: &Report, args: &Args) -> io::Result<()> {
    let mut rows = vec![
        ("Included", included(report)),
        ("Left out", left_out(report, args)),
        ("Error", error(report, args)),
        ("Rounds", report.rounds.to_string()),
        ("Traffic", text::traffic(&report.bytes)),
        ("CPU", cpu(report)),
    ];
    rows.extend(report.sampled.map(|sample| ("Sampled", sampled(sample))));
    rows.extend(args.output.iter().map(|path| ("Output", path.display().to_string())));
    text::section(out, &text::title(report.rule, report.parties, report.dim), &rows)
}

fn sampled(sample: Sample) -> String {
    let Sample { real_committees, stand_in_committees, counted_in_the_clear, measured } = sample;
    format!(
        "{real_committees} committees ran the protocol. {stand_in_committees} more were emulated, and \
         counted {counted_in_the_clear} inputs in the clear. Traffic and CPU are those of the \
         {measured} parties with real seats only"
    )
}

fn included(report: &Report) -> String {
    format!("{} of {} parties", report.included.len(), report.parties)
}

fn left_out(report: &Report, args: &Args) -> String {
    let mut counted = vec![false; report.parties];
    report.included.iter().for_each(|&party| counted[party] = true);
    let absent: Vec<usize> = (0..report.parties).filter(|&party| !counted[party]).collect();
    let name = |&party: &usize| {
        let file = args.files.get(party).map(|path| path.display().to_string());
        let dropped = args.faults.drop.contains(&party).then(|| "dropped out".into());
        let cheat = args.faults.cheat.clone().filter(|_| args.faults.cheaters.contains(&party));
        match [file, dropped, cheat].into_iter().flatten().collect::<Vec<String>>().join(", ") {
            about if about.is_empty() => format!("party {party}"),
            about => format!("party {party} ({about})"),
        }
    };
    let named = absent.iter().take(MOST_NAMED).map(name).collect::<Vec<_>>().join(", ");
    match absent.len() {
        0 => "nobody".into(),
        1..=MOST_NAMED => named,
        all => format!("{named} and {} more", all - MOST_NAMED),
    }
}

fn error(report: &Report, args: &Args) -> String {
    let faults = args.faults.cheat.is_some() || report.included.len() < report.parties;
    match (faults && !report.rule.has_server(), report.max_error) {
        (true, 0.0) => "none: inside the bracket that the honest values guarantee".into(),
        (true, error) => format!("at most {error:.2e} outside the bracket of honest values"),
        (false, 0.0) => "none: equal to the result computed in the clear".into(),
        (false, error) => format!("at most {error:.2e} from the result computed in the clear"),
    }
}

fn cpu(report: &Report) -> String {
    let cpu = report.cpu_s;
    let server = if report.rule.has_server() {
        format!(", {} at the server", seconds(cpu.server))
    } else {
        String::new()
    };
    format!("{} at the busiest party{server}, {} in all", seconds(cpu.party_max), seconds(cpu.total))
}
