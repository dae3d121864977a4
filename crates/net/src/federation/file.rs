//! The federation file as it is written, and the checks that need no planner.

use std::collections::HashMap;
use std::time::Duration;

use hushsum::beacon::{BeaconError, Chain};
use hushsum::{InputError, Options, PublicKey, Rule, Spelling};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use unicode_normalization::UnicodeNormalization;

use crate::key;

/// The version of the file's format.
pub const VERSION: i64 = 1;

/// What mail programs and word processors put in place of spaces and quotes.
const TYPESET: [char; 6] = ['\u{a0}', '\u{202f}', '‘', '’', '“', '”'];

/// What is wrong with a federation file, or with the use that it is put to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum FederationError {
    #[error("line {line}: {message}")]
    Syntax { line: usize, message: String },
    #[error("it has the format version {0}, and this release reads only version {VERSION}")]
    Version(i64),
    #[error("{}", Spelling::FileKey.spell(.0))]
    Options(#[from] InputError),
    #[error("party {0} has no name")]
    NoName(usize),
    #[error("{first} and {second} have the same {what}")]
    Duplicate { what: &'static str, first: String, second: String },
    #[error("seed = \"beacon\" and a [beacon] section go together")]
    BeaconSection,
    #[error("[beacon] needs `published`: once the round is out, paste in the JSON from {0}")]
    BeaconPending(String),
    #[error("[beacon]: {0}")]
    Beacon(#[from] BeaconError),
    #[error("this key is not that of a member in the federation file; its public key is {0}")]
    NotAMember(String),
    #[error("this is the server's key, and only members can join")]
    ServerKey,
    #[error("this key is not that of the [server] in the federation file; its public key is {0}")]
    NotTheServer(String),
    #[error("the rule {0} needs a server: add a [server] section with its key and address")]
    NeedsServer(Rule),
    #[error("this federation runs peer to peer, with no server; to use a relay, add a [server] section")]
    NoServer,
    #[error("{0} has no address in the federation file, and the others must be able to dial it")]
    NoAddress(String),
    #[error("the entry of a relay is missing: make one with `hushsum keygen --server`")]
    NoRelay,
    #[error("it holds no entry, or that of a second server")]
    Entries,
    #[error("there are not enough free ports on the loopback interface")]
    NoPorts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: i64,
    pub rule: Rule,
    #[serde(default)]
    pub options: Options,
    #[serde(default)]
    pub timeouts: Waits,
    pub beacon: Option<Beacon>,
    pub server: Option<Site>,
    #[serde(default, rename = "member")]
    pub members: Vec<Site>,
}

/// A member or the server.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    /// What reports and logs call it.
    #[serde(default, deserialize_with = "name")]
    pub name: String,
    /// Its public key.
    #[serde(deserialize_with = "public_key")]
    pub key: PublicKey,
    /// The `host:port` that others dial.
    #[serde(default, deserialize_with = "address")]
    pub address: Option<String>,
    /// Where it listens, if that is not its `address`.
    #[serde(default, deserialize_with = "address")]
    pub listen: Option<String>,
    /// Where it serves Prometheus metrics, if anywhere.
    #[serde(default, deserialize_with = "address")]
    pub metrics: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Waits {
    #[serde(deserialize_with = "seconds")]
    pub round: Option<Duration>,
    #[serde(deserialize_with = "seconds")]
    pub join: Option<Duration>,
    /// In bits a second.
    #[serde(deserialize_with = "megabits")]
    pub bandwidth: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Beacon {
    pub chain: Chain,
    pub round: u64,
    pub published: Option<String>,
}

impl File {
    pub fn parse(text: &str) -> Result<Self, FederationError> {
        /// Read first, since another version may have other fields.
        #[derive(Deserialize)]
        struct Versioned {
            version: i64,
        }
        match from_toml(text)? {
            Versioned { version: VERSION } => {}
            Versioned { version } => return Err(FederationError::Version(version)),
        }
        let mut file: Self = from_toml(text)?;
        if let Some(party) = file.members.iter().position(|member| member.name.is_empty()) {
            return Err(FederationError::NoName(party));
        }
        file.server
            .iter_mut()
            .filter(|server| server.name.is_empty())
            .for_each(|server| server.name = "server".into());
        file.distinct("name", |site| Some(site.name.to_lowercase()))?;
        file.distinct("key", |site| Some(key::format_public(&site.key)))?;
        file.distinct("address", |site| site.address.as_deref().map(str::to_lowercase))?;
        Ok(file)
    }

    fn distinct(
        &self,
        what: &'static str,
        of: impl Fn(&Site) -> Option<String>,
    ) -> Result<(), FederationError> {
        let label = |index| super::label(&self.members, index);
        let mut seen = HashMap::new();
        for (index, site) in self.members.iter().chain(&self.server).enumerate() {
            if let Some(first) = of(site).and_then(|value| seen.insert(value, index)) {
                return Err(FederationError::Duplicate { what, first: label(first), second: label(index) });
            }
        }
        Ok(())
    }
}

/// What `hushsum keygen` prints, once or several times.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entries {
    pub server: Option<Site>,
    #[serde(default)]
    pub member: Vec<Site>,
}

/// An error gives the line's number and not its text, in case the file is a secret key.
pub(super) fn from_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, FederationError> {
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |at| at.start));
        let index = before.filter(|&byte| byte == b'\n').count();
        let is_typeset = text.lines().nth(index).is_some_and(|line| line.contains(TYPESET));
        let hint = if is_typeset { "; replace the no-break spaces or curly quotes in this line" } else { "" };
        FederationError::Syntax { line: index + 1, message: format!("{}{hint}", error.message()) }
    })
}

/// A site's name without the spaces around it and with its accents composed, or what is wrong with it.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let name: String = text.trim().nfc().collect();
    let fits = (1..=100).contains(&name.chars().count()) && !name.contains(char::is_control);
    fits.then_some(name).ok_or("a name has 1 to 100 characters, and no control characters")
}

/// An address without the spaces around it, or what is wrong with it.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let address = text.trim();
    let named = address.rsplit_once(':').is_some_and(|(host, _)| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    });
    let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<std::num::NonZeroU16>().ok());
    let fits = port.is_some() && (named || address.parse::<std::net::SocketAddr>().is_ok());
    fits.then(|| address.into())
        .ok_or("an address is a host and a port, as in \"example.org:7700\" or \"[::1]:7700\"")
}

/// A timeout of this many seconds, to the millisecond, or what is wrong with it.
pub fn parse_seconds(seconds: f64) -> Result<Duration, &'static str> {
    let fits = (0.05..=1e6).contains(&seconds);
    let timeout = || Duration::from_millis((seconds * 1e3).round() as u64);
    fits.then(timeout).ok_or("a timeout is a number of seconds, from 0.05 to 1000000")
}

fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    parse_name(&String::deserialize(input)?).map_err(D::Error::custom)
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    parse_address(&String::deserialize(input)?).map(Some).map_err(D::Error::custom)
}

fn public_key<'de, D: Deserializer<'de>>(input: D) -> Result<PublicKey, D::Error> {
    let expected = "a key is \"ed25519:\" and 64 hexadecimal digits, as `hushsum keygen` prints it";
    key::parse_public(&String::deserialize(input)?).ok_or_else(|| D::Error::custom(expected))
}

fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let seconds = f64::deserialize(input).unwrap_or(f64::NAN);
    parse_seconds(seconds).map(Some).map_err(D::Error::custom)
}

fn megabits<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let megabits = f64::deserialize(input).ok().filter(|megabits| (0.01..=1e6).contains(megabits));
    let expected =
        || D::Error::custom("the bandwidth is a number of megabits a second, from 0.01 to 1000000");
    megabits.map(|megabits| Some((megabits * 1e6).round() as u64)).ok_or_else(expected)
}
