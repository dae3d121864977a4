//! The federation file: who takes part, where they are, and what they compute.

mod cohort;
mod draft;
mod file;
mod job;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use hushsum::beacon::Round;
use hushsum::crypto::{Digest, hash};
use hushsum::{
    DType, InputError, Layout, OnExit, Options, Plan, PublicKey, Reveal, Roster, Rule, Seed, Session,
    Setting, Timeouts, Update,
};
use serde::{Deserialize, Serialize};

pub use draft::Draft;
use file::File;
pub use file::{FederationError, Site, VERSION, parse_address, parse_name, parse_seconds};
pub use job::Aggregation;

use crate::{Error, FileFault, disk, key};

/// The time for a round before the model's size is added, unless the file fixes one.
const ROUND: Duration = Duration::from_secs(30);

/// The join timeout in rounds, unless the file gives one.
const JOIN_ROUNDS: u32 = 4;

/// The bits a second that every member's link is taken to carry, unless the file says otherwise.
const BANDWIDTH: u64 = 20_000_000;

/// A server's link is taken to be this many times as fast as a member's.
const SERVER_ADVANTAGE: u128 = 10;

/// The longest id, in bytes.
pub const MAX_ID_LEN: usize = 256;

/// Who talks to whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// A sum or mean, through the server.
    #[strum(serialize = "through a server")]
    Server,
    /// A committee rule, with no server.
    #[strum(serialize = "peer to peer")]
    PeerToPeer,
    /// A committee rule, through a server that only forwards sealed messages.
    #[strum(serialize = "through a relay")]
    Relay,
}

/// A checked federation file.
#[derive(Debug, Clone)]
pub struct Federation {
    rule: Rule,
    /// As written, with the defaults left out.
    options: Options,
    shape: Shape,
    round: Option<Duration>,
    join: Duration,
    bandwidth: u64,
    beacon: Option<(Round, Option<Digest>)>,
    server: Option<Site>,
    members: Vec<Site>,
    roster: Roster,
    /// The number of members that may be faulty, and the fewest that an aggregation starts with.
    faulty: usize,
    fewest: usize,
}

impl Federation {
    /// Reads and checks a file.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let load = || Ok(Self::parse(&disk::read(path, 1 << 28)?.0)?);
        load().map_err(|fault: FileFault| fault.at(path))
    }

    /// Checks the text of a file. Addresses and the server are optional here, since another transport
    /// may carry the messages.
    pub fn parse(text: &str) -> Result<Self, FederationError> {
        let File { rule, options, timeouts, beacon, server, members, .. } = File::parse(text)?;
        let plan = Plan::new(rule, members.len(), &Layout::flat(DType::Float32, 1), &options)?;
        if beacon.is_some() != (options.seed == Seed::Beacon) {
            return Err(FederationError::BeaconSection);
        }
        let beacon = beacon.map(|file::Beacon { chain, round: number, published }| {
            let round = Round { chain, number };
            published.map(|json| round.verify(json.as_bytes())).transpose().map(|seed| (round, seed))
        });
        Ok(Self {
            rule,
            options,
            shape: match (rule.has_server(), &server) {
                (true, _) => Shape::Server,
                (false, Some(_)) => Shape::Relay,
                (false, None) => Shape::PeerToPeer,
            },
            round: timeouts.round,
            join: timeouts.join.unwrap_or(JOIN_ROUNDS * timeouts.round.unwrap_or(ROUND)),
            bandwidth: timeouts.bandwidth.unwrap_or(BANDWIDTH),
            beacon: beacon.transpose()?,
            server,
            roster: Roster::new(members.iter().map(|member| member.key).collect())?,
            members,
            faulty: plan.faulty(),
            fewest: plan.parties() - plan.dropouts(),
        })
    }

    /// The same federation, with the defaults for a transport that passes through someone's server.
    pub fn through_relay(mut self) -> Self {
        if self.shape == Shape::PeerToPeer {
            self.shape = Shape::Relay;
        }
        self
    }

    /// What it computes.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The rule's options. A relay can make any party drop out, so there `on_exit` defaults to `fail`.
    pub fn options(&self) -> Options {
        let default = if self.shape == Shape::Relay { OnExit::Fail } else { OnExit::Continue };
        let on_exit = (self.shape != Shape::Server).then(|| self.options.on_exit.unwrap_or(default));
        Options { on_exit, ..self.options.clone() }
    }

    /// Who talks to whom.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The members, by their numbers.
    pub fn members(&self) -> &[Site] {
        &self.members
    }

    /// The server or relay.
    pub fn server(&self) -> Option<&Site> {
        self.server.as_ref()
    }

    /// The members' keys.
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// The drand round that seats the members, if one is named.
    pub fn beacon(&self) -> Option<Round> {
        self.beacon.map(|(round, _)| round)
    }

    /// The number of the member with this key.
    pub fn position(&self, key: &PublicKey) -> Result<usize, FederationError> {
        self.roster.position(key).map_err(|_| match self.server.as_ref() {
            Some(server) if server.key == *key => FederationError::ServerKey,
            _ => FederationError::NotAMember(key::format_public(key)),
        })
    }

    /// Checks that the file has the server and the addresses that its shape needs on a real network.
    pub fn check_reachable(&self) -> Result<(), FederationError> {
        let server = self.members.len();
        let mut dialled = match (self.shape, &self.server) {
            (Shape::PeerToPeer, _) => 0..server,
            (_, Some(_)) => server..server + 1,
            (_, None) => return Err(FederationError::NeedsServer(self.rule)),
        };
        let unreachable = dialled.find(|&site| self.site(site).address.is_none());
        unreachable.map_or(Ok(()), |site| Err(FederationError::NoAddress(self.label(site))))
    }

    /// The fewest members that an aggregation starts with: all but the dropouts that its plan allows for.
    pub fn fewest(&self) -> usize {
        self.fewest
    }

    /// A hash of what the file means. Comments, spelling and addresses are no part of it.
    pub fn fingerprint(&self) -> Fingerprint {
        let members: Vec<_> = self.members.iter().map(|member| (&member.name, member.key)).collect();
        let threat = self.rule.has_server().then(|| self.options.threat.unwrap_or_default());
        let dropouts = self.rule.has_server().then(|| self.members.len() - self.fewest);
        // An option that came after the first release is hashed apart, and only where it differs from its default.
        #[rustfmt::skip]
        let Options {
            faulty: _, dropouts: _, threat: _, max_weight, bits, range, clip, q, seed, on_exit, committees, fanout,
            reveal,
        } = self.options();
        let faulty = Some(self.faulty);
        let options =
            (faulty, dropouts, threat, max_weight, bits, range, clip, q, seed, on_exit, committees, fanout);
        let mut rule = hash("federation rule", &(self.rule, options, self.beacon()));
        if reveal == Some(Reveal::Counts) {
            rule = hash("federation reveals counts", &rule);
        }
        let round = self.round.ok_or(self.bandwidth);
        Fingerprint([
            hash("federation members", &(members, self.server.as_ref().map(|server| server.key))),
            rule,
            hash("federation timeouts", &(round, self.join)),
        ])
    }

    /// The parameters for updates of this layout.
    pub fn plan(&self, layout: &Layout) -> Result<Plan, InputError> {
        Plan::new(self.rule, self.members.len(), layout, &self.options())
    }

    /// Whether the file fixes the time for a round, which otherwise grows with the model.
    pub fn has_fixed_round(&self) -> bool {
        self.round.is_some()
    }

    /// The timeouts for a model too small to matter.
    pub fn least_timeouts(&self) -> Timeouts {
        Timeouts { round: self.round.unwrap_or(ROUND), join: self.join }
    }

    /// The timeouts under a plan. Unless the file fixes it, a round's grows by the time that the traffic
    /// of a whole sum, or of a search's heaviest step, takes on the slowest link.
    pub fn timeouts(&self, plan: &Plan) -> Timeouts {
        let traffic = plan.cost().bytes;
        // A sum's traffic leaves out the result, which is smaller than an upload and has its own round.
        let server = if self.shape == Shape::Relay { 2 * traffic.total } else { traffic.server };
        let bits = 8 * traffic.party_max.max(server / SERVER_ADVANTAGE) / plan.steps() as u128;
        let seconds = bits / u128::from(self.bandwidth);
        let grown = ROUND + Duration::from_secs(seconds.min(1_000_000) as u64);
        Timeouts { round: self.round.unwrap_or(grown), join: self.join }
    }

    /// The facts and the plan of one aggregation.
    pub fn session(&self, id: &str, layout: Layout, base: Option<Update>) -> Result<(Session, Plan), Error> {
        check_id(id)?;
        let plan = self.plan(&layout)?;
        let beacon = self.beacon.map(|(round, seed)| seed.ok_or(FederationError::BeaconPending(round.url())));
        let (beacon, timeouts) = (beacon.transpose()?, self.timeouts(&plan));
        Ok((Session { base, beacon, timeouts, ..Session::new(id, self.roster.clone(), layout) }, plan))
    }

    /// A member, or the server, which comes after the last member.
    pub(crate) fn site(&self, index: usize) -> &Site {
        self.members.get(index).or(self.server.as_ref()).expect("a member or the server")
    }

    /// How messages name a site.
    pub(crate) fn label(&self, index: usize) -> String {
        label(&self.members, index)
    }
}

fn label(members: &[Site], index: usize) -> String {
    members.get(index).map_or("the server".into(), |member| crate::report::label(index, &member.name))
}

pub(crate) fn check_id(id: &str) -> Result<(), InputError> {
    let expected = || format!("an id has 1 to {MAX_ID_LEN} bytes");
    let shown = || format!("{:?}", id.chars().take(20).collect::<String>());
    (1..=MAX_ID_LEN)
        .contains(&id.len())
        .then_some(())
        .ok_or_else(|| InputError::setting(Setting::Id, shown(), expected()))
}

/// A part of a federation file that has a hash of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[allow(missing_docs, reason = "each name documents its variant")]
pub enum Section {
    #[strum(serialize = "their members or server")]
    Members,
    #[strum(serialize = "their rule or options")]
    Rule,
    #[strum(serialize = "their timeouts")]
    Timeouts,
}

/// Equal for two files exactly if they mean the same. It is shown as 160 bits, in groups that people
/// can read to each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint([Digest; 3]);

impl Fingerprint {
    /// The first section in which the files differ.
    pub fn difference(&self, other: &Self) -> Option<Section> {
        let sections = [Section::Members, Section::Rule, Section::Timeouts];
        (0..sections.len()).find(|&at| self.0[at] != other.0[at]).map(|at| sections[at])
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digest = hash("federation", &self.0);
        let groups: Vec<String> = digest[..20].chunks(2).map(base16ct::lower::encode_string).collect();
        out.write_str(&groups.join("-"))
    }
}
