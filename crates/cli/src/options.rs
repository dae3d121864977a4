//! The rule and its settings, which the commands share.

use hushsum::{OnExit, Options, Rule, Seed, Threat};

use crate::parse::{self, choice, whole};

/// What the rules are, for the help of every command that takes one.
pub const RULES: &str = "\
Rules through an untrusted server:
  sum, mean     The weighted sum or mean of the parties that stay
Rules on committees, with no server, that withstand cheating parties:
  median        The median of each coordinate; of an even number, either middle value
  quantile      The value of rank floor(q * N) + 1
  sign          The sign of the median: -1, 0 or 1
  bounded-mean  The mean of values that are proved to lie in a range";

#[derive(clap::Args)]
pub struct RuleArg {
    /// What to compute: sum, mean, median, quantile, sign or bounded-mean
    #[arg(value_parser = parse::rule)]
    pub rule: Rule,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Parties that may cheat or collude [default: (N-1)/3 for sum and mean; (N-1)/4, at least 1, for
    /// the other rules]
    #[arg(long, value_name = "F", value_parser = whole::<usize>)]
    faulty: Option<usize>,

    /// Sum and mean: parties that may vanish [default: as many as the complete graph survives]
    #[arg(long, value_name = "K", value_parser = whole::<usize>)]
    dropouts: Option<usize>,

    /// Sum and mean: what the server may do [default: malicious]
    ///
    /// A curious server follows the protocol. With honest-keys, it relays the parties' keys honestly
    /// and may do anything after that. A malicious server may do anything.
    #[arg(long, value_parser = choice::<Threat>())]
    threat: Option<Threat>,

    /// Sum and mean: the largest weight that a party may have
    ///
    /// The compact encoding sets room aside for it. There it defaults to 1, or in a simulation to the
    /// largest of --weights.
    #[arg(long, value_name = "W", value_parser = whole::<u64>)]
    max_weight: Option<u64>,

    /// Bits to a value, or steps of a search: fewer are cheaper and coarser
    ///
    /// Sum and mean: with --range, the compact encoding of B bits to a value, in place of 64 or 128.
    ///
    /// Median and quantile: alone, B steps of float search, which round each result to its B leading
    /// bits; with --range, B steps of linear search. By default the result is exact. Integer and
    /// bool tensors are always searched exactly.
    ///
    /// Bounded-mean: the bits of each value, 24 by default.
    #[arg(long, value_name = "B", value_parser = whole::<u32>)]
    bits: Option<u32>,

    /// Values lie in (-U, U]; with --base, their differences from it do
    ///
    /// For sum and mean without --bits, it moves the binary point of the 64-bit encoding. Median and
    /// quantile need --bits with it. For bounded-mean it is 1 by default.
    #[arg(long, value_name = "U", allow_hyphen_values = true)]
    range: Option<f64>,

    /// Clamp values outside the range instead of refusing them
    #[arg(long)]
    clip: bool,

    /// Quantile: find the value of rank floor(Q * N) + 1
    #[arg(long, value_name = "Q", allow_hyphen_values = true)]
    q: Option<f64>,

    /// The kind of seed that seats the parties in committees or on the ring
    ///
    /// The hash of the roster can be ground by the last party to pick its key, so it needs larger
    /// groups than a drand beacon does. This is not a number that makes a run repeatable.
    #[arg(long, value_parser = choice::<Seed>(), default_value_t)]
    seed: Seed,

    /// Committee rules: what a party's exit in mid-search does [default: continue]
    ///
    /// If the search continues, that party's last vote stands.
    #[arg(long, value_parser = choice::<OnExit>())]
    on_exit: Option<OnExit>,

    /// Committee rules: the committees at the base of the tree; 1 seats everyone together [default: the
    /// number with the least traffic]
    #[arg(long, value_name = "C")]
    committees: Option<usize>,

    /// Committee rules: the most children of a committee [default: the number with the least traffic]
    #[arg(long, value_name = "K")]
    fanout: Option<usize>,
}

impl Settings {
    pub fn options(&self) -> Options {
        let Self {
            faulty,
            dropouts,
            threat,
            max_weight,
            bits,
            range,
            clip,
            q,
            seed,
            on_exit,
            committees,
            fanout,
        } = *self;
        Options {
            faulty,
            dropouts,
            threat,
            max_weight,
            bits,
            range,
            clip,
            q,
            seed,
            on_exit,
            committees,
            fanout,
        }
    }
}
