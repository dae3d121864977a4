//! The commands that run between real machines.

pub mod check;
pub mod init;
pub mod join;
pub mod keygen;
mod monitor;
pub mod serve;
mod toml_size;

use std::path::{Path, PathBuf};

use hushsum::Spelling;
use hushsum_files::Output;
use hushsum_net::{Federation, Key, LeftOut, Report};
use serde::Serialize;

use crate::error::Error;
use crate::{terminal, text};

/// The most parties that the summary names one by one.
const MOST_NAMED: usize = 20;

/// What `serve` and `join` have in common.
#[derive(clap::Args)]
pub struct SiteArgs {
    /// The federation file
    federation: PathBuf,

    /// This site's secret key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,

    /// A name that all sites give this aggregation, and no other, such as round-7
    #[arg(long, allow_negative_numbers = true)]
    id: String,

    /// Aggregate the differences from this model, and add it back; all sites need the same one
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,

    /// Print the report as JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    logs: monitor::Logs,
}

impl SiteArgs {
    fn open(&self) -> Result<(Federation, Key), Error> {
        self.logs.start();
        allow_many_connections();
        Ok((load(&self.federation)?, Key::load(&self.key)?))
    }

    /// With `--json`, a failure has a report too.
    fn failed(&self, error: hushsum_net::Error) -> Error {
        #[derive(Serialize)]
        struct Failed<'a> {
            id: &'a str,
            error: String,
            included: [usize; 0],
            left_out: &'a [LeftOut],
        }
        if let (hushsum_net::Error::Failed { failure, left_out }, true) = (&error, self.json) {
            // The error itself still reaches standard error and the exit status.
            let (failed, mut out) = (
                Failed { id: &self.id, error: Spelling::Flag.spell(failure), included: [], left_out },
                Vec::new(),
            );
            _ = text::json(&mut out, &failed).and_then(|()| monitor::print(out, false));
        }
        error.into()
    }

    fn print(&self, report: &Report, output: Option<&Path>) -> Result<(), Error> {
        let mut out = Vec::new();
        if self.json {
            text::json(&mut out, report)?;
            return Ok(monitor::print(out, false)?);
        }
        let mut rows = vec![("Included", format!("{} of {} parties", report.counted, report.parties))];
        let named = report.left_out.iter().take(MOST_NAMED);
        rows.extend(named.clone().map(|party| ("Left out", party.to_string())));
        let unnamed = (report.parties - report.counted).saturating_sub(named.len());
        rows.extend(
            (unnamed > 0).then(|| ("Left out", text::count(unnamed, "other party", "other parties"))),
        );
        let [sent, received] =
            [report.bytes.sent, report.bytes.received].map(|bytes| text::bytes(bytes.into()));
        rows.push(("Traffic", format!("{sent} sent, {received} received")));
        rows.push(("Time", text::seconds(report.elapsed_s)));
        rows.extend(output.map(|path| ("Output", path.display().to_string())));
        text::section(&mut out, &text::title(report.rule, report.parties, report.dim), &rows)?;
        Ok(monitor::print(out, true)?)
    }
}

fn load(federation: &Path) -> Result<Federation, Error> {
    toml_size::check(federation)?;
    Ok(Federation::load(federation)?)
}

fn tell_notes(output: &Output) {
    output.notes().iter().for_each(|note| terminal::tell("note", note));
}

/// Many systems start a process with room for about 1,000 descriptors, and let it ask for more.
fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS has no hard limit, and yet refuses an endless soft one.
        let wanted = maximum.unwrap_or(10_240);
        _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
    }
}

/// Keeps a crash from writing the key, the seeds and the update to a disk.
pub fn forbid_core_dumps() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    }
    // Linux ignores the limit if it pipes dumps to a collector.
    #[cfg(target_os = "linux")]
    {
        _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::process::{DumpableBehavior, dumpable_behavior};

    #[test]
    fn no_collector_gets_a_dump() {
        super::forbid_core_dumps();
        assert_eq!(dumpable_behavior(), Ok(DumpableBehavior::NotDumpable));
    }
}
