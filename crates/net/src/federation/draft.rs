//! Writing a new federation file, with the comments that help to edit it.

use std::fmt::Write;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hushsum::beacon::Chain;
use hushsum::{DType, InputError, Layout, Options, Plan, Rng, Rule, Seed, Setting};

use super::file::{Entries, from_toml};
use super::{BANDWIDTH, Federation, FederationError, JOIN_ROUNDS, ROUND, Site, VERSION};
use crate::disk::{self, Readers};
use crate::{Error, FileFault, Key, key};

/// Systems take the ports of outgoing connections from above this range, so none of those can occupy a
/// site's port before it starts.
const PORTS: Range<u16> = 10_000..32_768;

/// The most members that get their keys in one folder.
const MOST_MEMBERS: usize = 20_000;

/// The options that a file shows even if they are unset: a name, an example, and a comment.
type Hint = (&'static str, &'static str, &'static str);
const SUM_HINTS: &[Hint] = &[
    ("faulty", "1", "members that may collude with the server; default (members - 1) / 3"),
    ("dropouts", "1", "members that may vanish; default: as many as is safe"),
    ("bits", "16", "with range, the compact encoding; default: 64 bits, with nothing to tune"),
    ("range", "8.0", "values, or their differences from the base model, lie in (-range, range]"),
];
const COMMITTEE_HINTS: &[Hint] = &[
    ("faulty", "1", "members that may cheat or crash; default (members - 1) / 4, at least 1"),
    (
        "on-exit",
        "\"fail\"",
        "if a member leaves in mid-search; default \"continue\", through a relay \"fail\"",
    ),
    ("bits", "16", "steps of a search, or bits to a value; fewer are cheaper and coarser"),
];

/// What a new federation file says, apart from its sites.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The rule.
    pub rule: Rule,
    /// Its options.
    pub options: Options,
    /// Whether a committee rule goes through a relay.
    pub relay: bool,
    /// A fixed time for a round, in place of one that grows with the model.
    pub timeout: Option<Duration>,
}

impl Draft {
    /// The name of the file that [`create`](Self::create) writes.
    pub const FILE: &str = "federation.toml";

    /// The rule with every default.
    pub fn new(rule: Rule) -> Self {
        Self { rule, options: Options::default(), relay: false, timeout: None }
    }

    /// Checks that the options fit this many members. Parsing the text would too, but its errors speak of a file.
    pub fn check(&self, members: usize) -> Result<(), InputError> {
        Plan::new(self.rule, members, &Layout::flat(DType::Float32, 1), &self.options).map(drop)
    }

    /// Writes a federation for one machine: the file, with free loopback ports, `party-0.key` and so on,
    /// and `server.key`. Nothing is written if any of them exists.
    pub fn create(&self, folder: &Path, parties: usize) -> Result<Federation, Error> {
        if parties > MOST_MEMBERS {
            return Err(InputError::setting(
                Setting::Parties,
                parties,
                format!("the limit is {MOST_MEMBERS}"),
            )
            .into());
        }
        self.check(parties)?;
        let names = (0..parties).map(|party| format!("party-{party}")).chain(["server".into()]);
        let keys: Vec<(String, Key)> = names.map(|name| (name, Key::generate())).collect();
        let mut ports = free_ports();
        let mut site = |(name, key): &(String, Key), listens: bool| {
            let port = listens.then(|| ports.next().ok_or(FederationError::NoPorts)).transpose()?;
            let address = port.map(|port| format!("{}:{port}", Ipv4Addr::LOCALHOST));
            Ok(Site { name: name.clone(), key: key.public(), address, listen: None, metrics: None })
        };
        let server = site(&keys[parties], true)?;
        let members = keys[..parties].iter().map(|key| site(key, !self.uses_server()));
        let members = members.collect::<Result<Vec<_>, FederationError>>()?;
        self.write(folder, &self.text(&members, Some(&server)), &keys)
    }

    /// Writes the file for real sites, from files with the entries of [`Site::entry`]. If a server is among
    /// them, a committee rule goes through it.
    pub fn assemble(&self, folder: &Path, entries: &[impl AsRef<Path>]) -> Result<Federation, Error> {
        let (mut members, mut server) = (Vec::new(), None);
        for path in entries.iter().map(AsRef::as_ref) {
            let mut add = || {
                let found: Entries = from_toml(&disk::read(path, 1 << 28)?.0)?;
                if let Some(nameless) = found.member.iter().position(|member| member.name.is_empty()) {
                    return Err(FederationError::NoName(members.len() + nameless).into());
                }
                let is_wrong =
                    if found.server.is_some() { server.is_some() } else { found.member.is_empty() };
                members.extend(found.member);
                server = server.take().or(found.server);
                if is_wrong { Err(FederationError::Entries.into()) } else { Ok(()) }
            };
            add().map_err(|fault: FileFault| fault.at(path))?;
        }
        if self.relay && server.is_none() {
            return Err(FederationError::NoRelay.into());
        }
        self.check(members.len())?;
        let text = Self { relay: server.is_some(), ..self.clone() }.text(&members, server.as_ref());
        Federation::parse(&text)?.check_reachable()?;
        self.write(folder, &text, &[])
    }

    fn write(&self, folder: &Path, text: &str, keys: &[(String, Key)]) -> Result<Federation, Error> {
        if self.relay && self.rule.has_server() {
            return Err(InputError::NotForRule { setting: Setting::Relay, rule: self.rule }.into());
        }
        let (federation, file) = (Federation::parse(text)?, folder.join(Self::FILE));
        let key_files: Vec<_> = keys.iter().map(|(name, _)| folder.join(format!("{name}.key"))).collect();
        if let Some(taken) =
            [&file].into_iter().chain(&key_files).find(|path| path.symlink_metadata().is_ok())
        {
            return Err(FileFault::Exists.at(taken));
        }
        fs::create_dir_all(folder).map_err(|error| FileFault::Io(error).at(folder))?;
        keys.iter().zip(&key_files).try_for_each(|((_, key), path)| key.save(path))?;
        disk::create(&file, text.as_bytes(), Readers::Anyone).map_err(|fault| fault.at(&file))?;
        Ok(federation)
    }

    fn uses_server(&self) -> bool {
        self.relay || self.rule.has_server()
    }

    /// The text of the file. A server that the federation does not use is there as a comment.
    pub fn text(&self, members: &[Site], server: Option<&Site>) -> String {
        let mut text = format!(
            "# A hushsum federation. Every site keeps a copy, and none of it is secret.\n\
             # `hushsum check` prints its fingerprint: read that to each other before the first run.\n\
             version = {VERSION}\n\n\
             # Through a server: {}. On committees: {}.\n\
             rule = \"{}\"\n\n[options]\n{}\n[timeouts]\n{}",
            Rule::names(Rule::has_server),
            Rule::names(|rule| !rule.has_server()),
            self.rule,
            self.options(),
            self.timeouts(),
        );
        if self.options.seed == Seed::Beacon {
            let round = Chain::Quicknet.first_round_after(SystemTime::now() + Duration::from_secs(24 * 3600));
            _ = write!(
                text,
                "\n# Name a round that comes out only after all sites have compared the fingerprint.\n\
                 [beacon]\nchain = \"{}\"\nround = {}\n# published = '<the JSON from {}>'\n",
                round.chain,
                round.number,
                round.url()
            );
        }
        match server.map(|server| server.entry(true)) {
            Some(entry) if self.uses_server() => _ = write!(text, "\n{entry}"),
            Some(entry) => {
                text +=
                    "\n# With a [server], all messages go through it, sealed, and members need no address.\n";
                entry.lines().for_each(|line| _ = writeln!(text, "# {line}"));
            }
            None => {}
        }
        text += "\n# Members are numbered from 0, in this order. `hushsum keygen` prints a site's entry.\n\
                 # A site may add  listen = \"0.0.0.0:7700\"  if that differs from the address that others dial,\n\
                 # and  metrics = \"127.0.0.1:9464\"  for Prometheus.\n";
        text + &members.iter().map(|member| member.entry(false)).collect::<Vec<_>>().join("\n")
    }

    fn options(&self) -> String {
        let [set, default] = [&self.options, &Options::default()]
            .map(|options| toml::to_string(options).expect("options are plain data"));
        let mut set: Vec<&str> =
            set.lines().filter(|line| !default.lines().any(|usual| usual == *line)).collect();
        let mut text = String::new();
        let hints = if self.rule.has_server() { SUM_HINTS } else { COMMITTEE_HINTS };
        for (name, example, comment) in hints.iter().filter(|hint| hint.0 != "bits" || self.rule.takes_bits())
        {
            let line = set.extract_if(.., |line| line.split(' ').next() == Some(name)).next();
            let line = line.map_or(format!("# {name} = {example}"), String::from);
            _ = writeln!(text, "{line:20} # {comment}");
        }
        text.extend(set.iter().flat_map(|line| [line, "\n"]));
        text
    }

    fn timeouts(&self) -> String {
        let round = self.timeout.unwrap_or(ROUND);
        let (join, round) = ((JOIN_ROUNDS * round).as_secs_f64().min(1e6), round.as_secs_f64());
        format!(
            "# Seconds that computing and delivering a round's message may take. Without it: {}, plus the\n\
             # time that the model's traffic takes at `bandwidth` megabits a second.\n\
             {}round = {round}\n# bandwidth = {}\n\
             # Seconds between the start of the first site and that of the last.\njoin = {join}\n",
            ROUND.as_secs(),
            if self.timeout.is_some() { "" } else { "# " },
            BANDWIDTH / 1_000_000,
        )
    }
}

impl Site {
    /// Its lines in a federation file, as the server or as a member.
    pub fn entry(&self, is_server: bool) -> String {
        let (heading, name) = if is_server { ("[server]", None) } else { ("[[member]]", Some(&self.name)) };
        let key = key::format_public(&self.key);
        let fields = [
            ("name", name),
            ("key", Some(&key)),
            ("address", self.address.as_ref()),
            ("listen", self.listen.as_ref()),
            ("metrics", self.metrics.as_ref()),
        ];
        let line = |(field, value): (&str, Option<&String>)| {
            Some(format!("{field} = {}\n", toml::Value::from(value?.as_str())))
        };
        format!("{heading}\n{}", fields.into_iter().filter_map(line).collect::<String>())
    }
}

/// Ports that are free now, from a random one on, so that federations made side by side rarely meet.
fn free_ports() -> impl Iterator<Item = u16> {
    let random = u16::from_le_bytes(*Rng::system().secret().expose().first_chunk().expect("2 of 32 bytes"));
    let ports = PORTS.cycle().skip(usize::from(random) % PORTS.len()).take(PORTS.len());
    ports.filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
}
