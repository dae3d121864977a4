//! The rule and its settings, which the commands share.

use hushsum::{OnExit, Options, Reveal, Rule, Seed, Threat};
use strum::{EnumMessage, VariantArray};

use crate::parse::{choice, whole};
use crate::text;

/// What the rules are, for the help of every command that takes one.
pub fn rules() -> String {
    format!(
        "Rules through an untrusted server:\n{}\nRules on committees, with no server, that withstand cheating parties:\n{}",
        describe(|rule: &Rule| rule.has_server()),
        describe(|rule: &Rule| !rule.has_server()),
    )
}

/// The variants of an enum that pass `filter`, each beside its doc comment.
pub fn describe<T: VariantArray + EnumMessage + ToString>(filter: impl Fn(&T) -> bool) -> String {
    let width = T::VARIANTS.iter().map(|variant| variant.to_string().len()).max().unwrap_or(0);
    let line = |variant: &T| {
        let about = variant.get_documentation().unwrap_or_default().replace('\n', " ");
        text::wrap(format!("  {:width$} ", variant.to_string()), &about)
    };
    T::VARIANTS.iter().filter(|variant| filter(variant)).map(line).collect::<Vec<_>>().join("\n")
}

pub fn rule_help() -> String {
    format!("What to compute: {}", Rule::names(|_| true))
}

/// The options of a rule, as flags.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Settings")]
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

    /// Median, quantile and sign: what each step opens [default: result]
    ///
    /// `counts` also shows how many values lie below each pivot. That costs less, and can give away a
    /// value that only one party changes.
    #[arg(long, value_parser = choice::<Reveal>())]
    reveal: Option<Reveal>,

    /// Committee rules: the committees at the base of the tree; 1 seats everyone together [default: the
    /// number with the least traffic]
    #[arg(long, value_name = "C")]
    committees: Option<usize>,

    /// Committee rules: the most children of a committee [default: the number with the least traffic]
    #[arg(long, value_name = "K")]
    fanout: Option<usize>,
}

impl Settings {
    /// The same, as the library takes them.
    pub fn options(&self) -> Options {
        Options {
            faulty: self.faulty,
            dropouts: self.dropouts,
            threat: self.threat,
            max_weight: self.max_weight,
            bits: self.bits,
            range: self.range,
            clip: self.clip,
            q: self.q,
            seed: self.seed,
            on_exit: self.on_exit,
            reveal: self.reveal,
            committees: self.committees,
            fanout: self.fanout,
        }
    }
}
