//! `hushsum check`: what a federation file means, and its fingerprint.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hushsum::beacon::Round;
use hushsum_files::TensorFile;
use hushsum_net::{Federation, Key, Shape, key};

use crate::error::Error;
use crate::{terminal, text};

/// The most members that are listed one by one.
const MOST_LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The federation file
    federation: PathBuf,

    /// Also check that the file holds this site's key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,

    /// Also print the traffic, timeout and guarantees for updates with this file's shapes and dtypes
    #[arg(long, value_name = "FILE")]
    like: Option<PathBuf>,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let federation = super::load(&args.federation)?;
    let own = args.key.as_deref().map(Key::load).transpose()?.map(|key| key.public());
    let site = match own {
        Some(key) if federation.server().is_some_and(|server| server.key == key) => Some("the server".into()),
        Some(key) => Some(format!("party {}", federation.position(&key).map_err(hushsum_net::Error::from)?)),
        None => None,
    };
    let like = args.like.as_deref().map(TensorFile::open).transpose()?.map(|file| file.layout());
    let planned = like.map(|layout| federation.plan(&layout).map(|plan| (layout, plan))).transpose()?;
    describe(&federation, &args.federation, site, out)?;
    // Mail and word processors put these in, and the copies then look alike and differ.
    let is_odd_space = |c: char| c.is_whitespace() && c != ' ';
    for member in federation.members().iter().filter(|member| member.name.contains(is_odd_space)) {
        let note = "has a no-break or other special space, which changes the fingerprint";
        terminal::tell("note", format!("the name {:?} {note}", member.name));
    }
    if let Some((layout, plan)) = planned {
        let round = text::seconds(federation.timeouts(&plan).round.as_secs_f64());
        let mut rows =
            vec![("Traffic", text::traffic(&plan.cost().bytes)), ("Timeout", format!("{round} for a round"))];
        rows.extend(plan.guarantees().into_iter().map(|sentence| ("Promise", sentence)));
        text::section(
            out,
            &text::title(federation.rule(), federation.members().len(), layout.values()),
            &rows,
        )?;
    }
    Ok(())
}

/// Whoever knows the round while the file can still change, picks the committees.
fn seed(round: Round) -> String {
    match round.published_at().map(|due| due.duration_since(SystemTime::now())) {
        Some(Ok(left)) => {
            format!("{round}, due in {}. Compare fingerprints before then", text::seconds(left.as_secs_f64()))
        }
        Some(Err(past)) => format!(
            "{round}, out for {}. It is safe only if this fingerprint was fixed before then",
            text::seconds(past.duration().as_secs_f64())
        ),
        None => round.to_string(),
    }
}

pub fn describe(
    federation: &Federation,
    path: &Path,
    own: Option<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (members, timeouts) = (federation.members(), federation.least_timeouts());
    let [round, join] = [timeouts.round, timeouts.join].map(|time| text::seconds(time.as_secs_f64()));
    let growing = if federation.has_fixed_round() { "" } else { " and more for a large model" };
    let mut rows = vec![
        ("Fingerprint", federation.fingerprint().to_string()),
        ("Rule", format!("{}, {}", federation.rule(), federation.shape())),
        ("Needs", format!("{} of {} members", federation.fewest(), members.len())),
        ("Timeouts", format!("{round} for a round{growing}; {join} to join")),
    ];
    rows.extend(federation.options().on_exit.map(|on_exit| ("On exit", on_exit.to_string())));
    rows.extend(federation.options().reveal.map(|reveal| ("Reveals", reveal.to_string())));
    rows.extend(federation.beacon().map(|round| ("Seed", seed(round))));
    let about = |site: &hushsum_net::Site, dialled: bool| {
        let address = site.address.as_ref().filter(|_| dialled).map(|address| format!(" at {address}"));
        format!("{}{}, {:.24}…", site.name, address.unwrap_or_default(), key::format_public(&site.key))
    };
    rows.extend(federation.server().map(|server| ("Server", about(server, true))));
    let labels: Vec<String> = (0..members.len())
        .filter(|_| members.len() <= MOST_LISTED)
        .map(|party| format!("Party {party}"))
        .collect();
    let is_direct = federation.shape() == Shape::PeerToPeer;
    rows.extend(labels.iter().zip(members).map(|(label, member)| (label.as_str(), about(member, is_direct))));
    rows.extend(own.map(|own| ("This site", own)));
    text::section(out, &text::printable(path.display()), &rows)
}
