//! What users choose.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

use crate::{InputError, Setting};

/// Gives an enum the kebab-case names that the command line, files and reports share.
macro_rules! named {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[derive(Display, EnumString, IntoStaticStr, VariantArray)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        $item
    )*};
}

named! {
    /// What to compute from the parties' updates, in each coordinate.
    // Fingerprints hash a rule's position, so a new one goes last. Its comment is its line in the command's help.
    #[derive(EnumMessage)]
    pub enum Rule {
        /// The weighted sum of the parties that stay.
        Sum,
        /// The weighted mean of the parties that stay.
        Mean,
        /// The median. Of an even number of values it is either middle one, by a coin.
        Median,
        /// The value of rank floor(q * parties) + 1.
        Quantile,
        /// The sign of the median: -1, 0 or 1.
        Sign,
        /// The mean of values that are proved to lie in a range.
        BoundedMean,
    }

    /// What the server of a sum may do.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Threat {
        /// It follows the protocol, and learns what it can.
        Curious,
        /// It relays the clients' keys honestly, and may do anything after that. No identities need
        /// to be set up in advance.
        HonestKeys,
        /// It may do anything.
        #[default]
        Malicious,
    }

    /// Where the seed comes from that seats the parties in committees or on the ring.
    #[derive(Default)]
    pub enum Seed {
        /// The hash of the roster. The last party to pick its key can grind it, so groups are larger.
        #[default]
        Roster,
        /// A drand round that was named before it was published.
        Beacon,
    }

    /// What a search opens in each step.
    #[derive(Default)]
    pub enum Reveal {
        /// Only the next part of the result.
        #[default]
        Result,
        /// How many values lie at or below the pivot. That is cheaper, and shows much more.
        Counts,
    }

    /// What a party's exit does to a search that has begun.
    #[derive(Default)]
    pub enum OnExit {
        /// The search goes on, and that party's last vote stands.
        #[default]
        Continue,
        /// The aggregation fails, and names the party.
        Fail,
    }
}

/// Why a name is no rule's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum UnknownRule {
    #[error("the rules are {}", Rule::names(|_| true))]
    NoSuchName,
    #[error("hushsum calls this rule {0}")]
    OtherName(Rule),
    #[error(
        "hushsum does not have this rule, and it cannot run behind a secure sum, since it needs each party's \
         update; median withstands poisoned updates and keeps them private"
    )]
    NeedsUpdates,
}

impl Rule {
    /// The rule of this name, as people type it: in either case, and with hyphens or underscores.
    pub fn from_name(name: &str) -> Result<Self, UnknownRule> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        name.parse().map_err(|_| match name.replace('-', "").as_str() {
            "avg" | "average" | "fedavg" => UnknownRule::OtherName(Self::Mean),
            "fedmedian" => UnknownRule::OtherName(Self::Median),
            "signsgd" => UnknownRule::OtherName(Self::Sign),
            "krum" | "multikrum" | "bulyan" | "trimmedmean" | "geometricmedian" => UnknownRule::NeedsUpdates,
            _ => UnknownRule::NoSuchName,
        })
    }

    /// The names of the rules that pass `filter`, with commas between them.
    pub fn names(filter: impl Fn(Self) -> bool) -> String {
        let rules = Self::VARIANTS.iter().filter(|&&rule| filter(rule));
        rules.map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Whether the rule is a masked sum through a server; the others run on committees.
    pub fn has_server(self) -> bool {
        match self {
            Self::Sum | Self::Mean => true,
            Self::Median | Self::Quantile | Self::Sign | Self::BoundedMean => false,
        }
    }

    /// Whether the result is the value of some rank, which takes a step for each of its `bits`.
    pub fn is_quantile(self) -> bool {
        match self {
            Self::Median | Self::Quantile => true,
            Self::Sum | Self::Mean | Self::Sign | Self::BoundedMean => false,
        }
    }

    /// Whether the rule has a resolution, which `bits`, `range` and `clip` set.
    pub fn takes_bits(self) -> bool {
        match self {
            Self::Sum | Self::Mean | Self::Median | Self::Quantile | Self::BoundedMean => true,
            Self::Sign => false,
        }
    }
}

/// The public settings of an aggregation. Every default is safe, and needs no tuning.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// How many parties may cheat or collude: by default `(n - 1) / 3` for the sum, and
    /// `(n - 1) / 4`, at least 1, for committees.
    pub faulty: Option<usize>,
    /// Sum: how many clients may vanish; by default as many as the complete graph survives.
    pub dropouts: Option<usize>,
    /// Sum: what the server may do.
    pub threat: Option<Threat>,
    /// Sum: the largest weight that a client may have.
    pub max_weight: Option<u64>,
    /// Bits to a value in the compact encoding and the bounded mean, or steps of a search.
    pub bits: Option<u32>,
    /// Values lie in `(-range, range]`.
    pub range: Option<f64>,
    /// Clamps values outside the range instead of refusing them.
    pub clip: bool,
    /// The quantile.
    pub q: Option<f64>,
    /// The kind of seed to size committees and the ring for.
    pub seed: Seed,
    /// Committees: what a party's exit in mid-search does.
    pub on_exit: Option<OnExit>,
    /// Median, quantile and sign: what each step opens.
    pub reveal: Option<Reveal>,
    /// Committees: how many leaves the tree has; 1 puts all parties in one. The planner picks
    /// the cheapest by default, and refuses a number that is unsafe.
    pub committees: Option<usize>,
    /// Committees: the most children that one may have; by default the cheapest number.
    pub fanout: Option<usize>,
}

impl Options {
    /// Refuses options that `rule` would ignore, and a range that no rule can use.
    pub(crate) fn check(&self, rule: Rule) -> Result<(), InputError> {
        let (sum, takes_bits) = (rule.has_server(), rule.takes_bits());
        let misplaced = [
            (Setting::Dropouts, self.dropouts.is_some() && !sum),
            (Setting::Threat, self.threat.is_some() && !sum),
            (Setting::MaxWeight, self.max_weight.is_some() && !sum),
            (Setting::OnExit, self.on_exit.is_some() && sum),
            (Setting::Reveal, self.reveal.is_some() && sum),
            (Setting::Committees, self.committees.is_some() && sum),
            (Setting::Fanout, self.fanout.is_some() && sum),
            (Setting::Q, self.q.is_some() && rule != Rule::Quantile),
            (Setting::Bits, self.bits.is_some() && !takes_bits),
            (Setting::Range, self.range.is_some() && !takes_bits),
            (Setting::Clip, self.clip && !takes_bits),
        ];
        if let Some(&(setting, _)) = misplaced.iter().find(|(_, misplaced)| *misplaced) {
            return Err(InputError::NotForRule { setting, rule });
        }
        match self.range {
            Some(range) if !(1e-100..=1e100).contains(&range) => Err(InputError::setting(
                Setting::Range,
                format!("{range:?}"),
                "it must be a positive number, from 1e-100 to 1e100",
            )),
            _ => Ok(()),
        }
    }
}
