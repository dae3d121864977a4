//! Numbers, names and reports, as people and programs read them.

use std::fmt::Display;
use std::io::{self, Write};

use hushsum::Traffic;
use indicatif::HumanCount;
use serde::Serialize;

/// The columns that paragraphs are wrapped to.
const WIDTH: usize = 100;

/// Escapes control characters, so that a name from a file cannot drive the terminal.
pub fn printable(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// "1 party", or "1,000 parties".
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(number as u64), if number == 1 { one } else { many })
}

/// What an aggregation is about.
pub fn title(rule: hushsum::Rule, parties: usize, dim: usize) -> String {
    format!("{rule} of {} with {} each", count(parties, "party", "parties"), count(dim, "value", "values"))
}

pub fn bytes(bytes: u128) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        _ => scaled(
            bytes as f64,
            &[(1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB"), (1e15, "PB"), (1e18, "EB")],
        ),
    }
}

pub fn seconds(seconds: f64) -> String {
    scaled(
        seconds,
        &[(1e-6, "µs"), (1e-3, "ms"), (1.0, "s"), (60.0, "min"), (3600.0, "h"), (86400.0, "days")],
    )
}

/// Three digits, in the largest unit that is not too large.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) = units.iter().rfind(|(size, _)| value >= 0.9995 * size).unwrap_or(&units[0]);
    let value = value / size;
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$} {unit}")
}

pub fn traffic(traffic: &Traffic) -> String {
    let server = match traffic.server {
        0 => String::new(),
        server => format!(", {} at the server", bytes(server)),
    };
    format!("{} at the busiest party{server}, {} in all", bytes(traffic.party_max), bytes(traffic.total))
}

/// Prints a heading, and labelled rows under it.
pub fn section(out: &mut dyn Write, heading: &str, rows: &[(&str, String)]) -> io::Result<()> {
    writeln!(out, "{}", console::style(heading).bold())?;
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter().try_for_each(|(label, text)| {
        writeln!(out, "{}", wrap(format!("  {label:width$} "), &printable(text)))
    })
}

/// A label, and a paragraph that hangs beside it.
pub fn wrap(label: String, paragraph: &str) -> String {
    let indent = label.len();
    let (mut wrapped, mut column) = (label, indent);
    for word in paragraph.split(' ') {
        let width = 1 + word.chars().count();
        if column > indent && column + width > WIDTH {
            wrapped += &format!("\n{:indent$}", "");
            column = indent;
        }
        wrapped.extend([" ", word]);
        column += width;
    }
    wrapped
}

/// Prints a report for programs, on one line.
pub fn json(out: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, report)?;
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_three_digits() {
        assert_eq!([999, 1000, 12_345, 999_999].map(bytes), ["999 B", "1.00 kB", "12.3 kB", "1.00 MB"]);
        assert_eq!([0.0123, 1.0, 90.0].map(seconds), ["12.3 ms", "1.00 s", "1.50 min"]);
    }
}
