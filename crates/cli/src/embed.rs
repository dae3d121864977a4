//! `simulate` and `plan` on tensors in memory, for bindings to other languages.
//!
//! Each function takes the rule and the options as the command's own words, such as
//! `["median", "--bits=8"]`, so that every interface has the same names, defaults and limits.

use std::fmt;

use clap::{Args, Command, FromArgMatches};
use hushsum::{Inputs, Layout, Options, Rule, Update};
use hushsum_sim::Simulated;

use crate::options::{RuleArg, Settings};
use crate::parse::whole;
use crate::{error, plan, simulate};

/// Why there is no result.
#[derive(Debug)]
pub struct Error(Cause);

#[derive(Debug)]
enum Cause {
    Usage(clap::Error),
    Run(error::Error),
}

impl Error {
    /// Whether an aggregation started and failed. Every other error is about the caller's input.
    pub fn is_failure(&self) -> bool {
        matches!(&self.0, Cause::Run(error) if error.status() == error::FAILED)
    }

    /// The parties that a failed aggregation names.
    pub fn named(&self) -> &[usize] {
        if let Cause::Run(error::Error::Aggregation(error)) = &self.0 { error.named() } else { &[] }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Cause::Run(error) => {
                write!(out, "{error}")?;
                error.hint(hushsum::Spelling::Keyword).map_or(Ok(()), |hint| write!(out, "; {hint}"))
            }
            // The advice that follows the message is about a terminal.
            Cause::Usage(error) => {
                let text = error.to_string();
                let words = text.lines().take_while(|line| !line.is_empty()).flat_map(str::split_whitespace);
                out.write_str(&words.skip(1).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

impl std::error::Error for Error {}

fn failed(error: impl Into<error::Error>) -> Error {
    Error(Cause::Run(error.into()))
}

fn parse<A: Args + FromArgMatches>(words: &[String], more: &[&str]) -> Result<A, Error> {
    let command = A::augment_args(Command::new("hushsum")).no_binary_name(true).disable_help_flag(true);
    let matches = command.try_get_matches_from(words.iter().map(String::as_str).chain(more.iter().copied()));
    matches.and_then(|matches| A::from_arg_matches(&matches)).map_err(|error| Error(Cause::Usage(error)))
}

/// Runs the real protocol on `updates`, or on the values that `--parties` and `--dim` generate.
/// `progress` stops the run by returning false.
pub fn simulate(
    words: &[String],
    updates: Option<Vec<Update>>,
    base: Option<&Update>,
    progress: &mut dyn FnMut(f64) -> bool,
) -> Result<Simulated, Error> {
    let placeholders: &[&str] = if updates.is_some() { &["--parties=0", "--dim=0"] } else { &[] };
    parse::<simulate::Args>(words, placeholders)?.simulate_on(updates, base, progress).map_err(failed)
}

/// The report of `hushsum plan --json`. `like` and `base` stand for the options of those names.
pub fn plan(
    words: &[String],
    like: Option<Layout>,
    base: Option<&Update>,
) -> Result<impl serde::Serialize + use<>, Error> {
    let placeholder: &[&str] = if like.is_some() || base.is_some() { &["--base=-"] } else { &[] };
    plan::Report::new(&parse(words, placeholder)?, like, base).map_err(failed)
}

#[derive(Args)]
struct Choice {
    #[command(flatten)]
    rule: RuleArg,
    #[command(flatten)]
    settings: Settings,
}

/// Reads a rule and its settings.
pub fn settings(words: &[String]) -> Result<(Rule, Options), Error> {
    parse(words, &[]).map(|Choice { rule, settings }| (rule.rule, settings.options()))
}

/// What [`simulate()`] gives without faults, computed in the clear.
pub fn plain(words: &[String], updates: &[Update], base: Option<&Update>) -> Result<Update, Error> {
    #[derive(Args)]
    struct Weighted {
        #[command(flatten)]
        choice: Choice,
        #[arg(long, value_parser = whole::<u64>, value_delimiter = ',')]
        weights: Option<Vec<u64>>,
        #[arg(long)]
        id: Option<String>,
    }
    let Weighted { choice: Choice { rule, settings }, weights, id } = parse(words, &[])?;
    let inputs = Inputs { updates, weights: weights.as_deref(), base, id: id.as_deref() };
    hushsum::plain(rule.rule, inputs, &settings.options()).map_err(failed)
}
