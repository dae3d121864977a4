//! `hushsum demo`: one classifier trained three times, through dropouts and poison.

mod digits;
mod federation;
mod model;

use std::io::{self, Write};

use console::style;
use hushsum::Rule;

use self::digits::Digit;
use self::federation::{DROPOUTS, Federation, PARTIES, POISON, POISONERS, Trouble};
use crate::error::Error;
use crate::text;

const ROUNDS: usize = 6;

/// The characters of a column, and of the bar in it.
const COLUMN: usize = 23;
const BAR: usize = 14;

pub fn run(out: &mut dyn Write) -> Result<(), Error> {
    let (training, held_out) = digits::load();
    let mut federations = [
        Federation::new(Rule::Mean, Trouble::Dropouts),
        Federation::new(Rule::Mean, Trouble::Poison),
        Federation::new(Rule::Median, Trouble::Poison),
    ];
    introduce(out, training.len(), held_out.len())?;
    row(out, "", &federations, |federation| {
        style(format!("{:COLUMN$}", method(federation))).bold().to_string()
    })?;
    row(out, "", &federations, trouble)?;
    for round in 1..=ROUNDS {
        federations.iter_mut().try_for_each(|federation| federation.train_one_round(&training))?;
        row(out, &format!("round {round}"), &federations, |federation| {
            bar(federation.model.accuracy(&held_out))
        })?;
    }
    row(out, "traffic", &federations, |federation| format!("{} a party", text::bytes(federation.bytes)))?;
    show_readings(out, &federations, &held_out)?;
    Ok(conclude(out, federations.map(|federation| 100.0 * federation.model.accuracy(&held_out)))?)
}

fn introduce(out: &mut dyn Write, training: usize, held_out: usize) -> io::Result<()> {
    let heading = style(format!("{PARTIES} parties teach one model to read handwritten digits")).bold();
    let (each, factor) = ((training + PARTIES / 2) / PARTIES, -POISON);
    writeln!(
        out,
        "{heading}\n\n\
         Each holds about {each} digits, and nobody sees another's update: every round runs\n\
         the real protocol, in this process. A poisoner sends its update reversed and\n\
         {factor} times as large. The bars show accuracy on {held_out} digits that nobody trains on.\n"
    )
}

fn method(federation: &Federation) -> &'static str {
    if federation.rule == Rule::Mean { "secure mean" } else { "private median" }
}

fn trouble(federation: &Federation) -> String {
    match federation.trouble {
        Trouble::Dropouts => format!("{DROPOUTS} drop out a round"),
        Trouble::Poison => format!("{POISONERS} poison it"),
    }
}

fn row(
    out: &mut dyn Write,
    label: &str,
    columns: &[Federation],
    cell: impl Fn(&Federation) -> String,
) -> io::Result<()> {
    let pad = |column| console::pad_str(&cell(column), COLUMN, console::Alignment::Left, None).into_owned();
    let cells: String = columns.iter().map(pad).collect();
    writeln!(out, "  {label:9}{}", cells.trim_end())
}

fn bar(accuracy: f64) -> String {
    let full = (accuracy * BAR as f64).round() as usize;
    let bar = format!("{}{} {:3.0}%", "█".repeat(full), "░".repeat(BAR - full), 100.0 * accuracy);
    judge(bar, accuracy > 0.5)
}

fn judge(text: String, good: bool) -> String {
    if good { style(text).green() } else { style(text).red() }.to_string()
}

/// Draws the first held-out example of a few digits, and what each model takes them for.
fn show_readings(out: &mut dyn Write, federations: &[Federation], held_out: &[Digit]) -> io::Result<()> {
    const LABEL: usize = 27;
    let examples: Vec<&Digit> = [0, 3, 4, 6, 7, 9]
        .iter()
        .filter_map(|&label| held_out.iter().find(|digit| digit.label == label))
        .collect();
    writeln!(out)?;
    for line in 0..Digit::LINES {
        let drawing: String = examples.iter().map(|digit| digit.line(line)).collect();
        writeln!(out, "  {:LABEL$}{}", "", drawing.trim_end())?;
    }
    for federation in federations {
        let reading = |digit: &&Digit| {
            let read = federation.model.read(digit);
            judge(format!("   {read} {}  ", if read == digit.label { '✓' } else { '✗' }), read == digit.label)
        };
        let trouble = if federation.trouble == Trouble::Poison { "poisoned" } else { "dropouts" };
        let label = format!("{}, {trouble}", method(federation));
        writeln!(out, "  {label:LABEL$}{}", examples.iter().map(reading).collect::<String>().trim_end())?;
    }
    Ok(())
}

fn conclude(out: &mut dyn Write, [dropouts, poisoned, median]: [f64; 3]) -> io::Result<()> {
    writeln!(
        out,
        "\nThe secure mean survives dropouts: {dropouts:.0}%.\n\
         It hides poison as well as it hides anything else, and collapses: {poisoned:.0}%.\n\
         The private median, with no server at all, holds under the same poison: {median:.0}%.\n\n\
         Try your own models: hushsum simulate median *.safetensors -o median.npz\n\
         Digits by E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0."
    )
}
