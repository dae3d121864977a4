//! The values of options, as people type them.

use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hushsum::Rule;
use strum::VariantArray;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadValue {
    #[error("expected a whole number, 0 or more, such as 1000 or 1e6")]
    NotWhole,
    #[error("the number is too large")]
    TooLarge,
    #[error("expected a positive rate, such as 100Mbit or 1Gbit; a bare number is in Mbit/s")]
    Bandwidth,
    #[error("expected a time, such as 50ms or 0.2s; a bare number is in milliseconds")]
    Latency,
    #[error("the rules are {}", names::<Rule>().collect::<Vec<_>>().join(", "))]
    UnknownRule,
    #[error("hushsum calls this rule {0}")]
    OtherName(Rule),
    #[error(
        "hushsum does not have this rule, and it cannot run behind a secure sum, since it needs each party's \
         update; median withstands poisoned updates and keeps them private"
    )]
    NeedsUpdates,
}

fn names<T: VariantArray + Copy + Into<&'static str>>() -> impl Iterator<Item = &'static str> {
    T::VARIANTS.iter().map(|&variant| variant.into())
}

/// One of an enum's names.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + FromStr<Err = strum::ParseError> + Send + Sync,
{
    PossibleValuesParser::new(names::<T>()).try_map(|name| name.parse::<T>())
}

pub fn rule(name: &str) -> Result<Rule, BadValue> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    name.parse().map_err(|_| match name.replace('-', "").as_str() {
        "avg" | "average" | "fedavg" => BadValue::OtherName(Rule::Mean),
        "fedmedian" => BadValue::OtherName(Rule::Median),
        "signsgd" => BadValue::OtherName(Rule::Sign),
        "krum" | "multikrum" | "bulyan" | "trimmedmean" | "geometricmedian" => BadValue::NeedsUpdates,
        _ => BadValue::UnknownRule,
    })
}

/// A whole number, which may be written `1_000_000` or `1e6`.
pub fn whole<T: TryFrom<u128>>(text: &str) -> Result<T, BadValue> {
    let text = text.trim().replace('_', "");
    let rounded = || text.parse().ok().filter(|&number: &f64| number >= 0.0 && number.fract() == 0.0);
    let number = text.parse().ok().or_else(|| rounded().map(|number| number as u128));
    number.ok_or(BadValue::NotWhole)?.try_into().map_err(|_| BadValue::TooLarge)
}

/// Bits per second.
pub fn bandwidth(text: &str) -> Result<f64, BadValue> {
    let text = text.strip_suffix("/s").or(text.strip_suffix("ps")).unwrap_or(text);
    let text = text.strip_suffix("it").unwrap_or(text);
    let units = [("kb", 1e3), ("Mb", 1e6), ("Gb", 1e9), ("kB", 8e3), ("MB", 8e6), ("GB", 8e9), ("", 1e6)];
    quantity(text, &units).filter(|rate| rate.is_finite() && *rate > 0.0).ok_or(BadValue::Bandwidth)
}

pub fn latency(text: &str) -> Result<Duration, BadValue> {
    let seconds = quantity(text, &[("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("", 1e-3)]);
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or(BadValue::Latency)
}

/// A number followed by one of the units.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact() {
        assert_eq!(["1e6", "1_000_000", " 1000000"].map(whole::<u64>), [const { Ok(1_000_000) }; 3]);
        assert_eq!(whole("18446744073709551615"), Ok(u64::MAX));
        assert_eq!(["-1", "1.5", "nan", "inf", ""].map(whole::<u64>), [const { Err(BadValue::NotWhole) }; 5]);
        assert_eq!(whole::<u64>("1e30"), Err(BadValue::TooLarge));
    }

    #[test]
    fn links_take_units() {
        for text in ["1000", "1Gbit", "1 Gbit/s", "1000Mbps", "125MB/s"] {
            assert_eq!(bandwidth(text), Ok(1e9), "{text}");
        }
        assert_eq!(["250", "250ms", "0.25s"].map(latency), [const { Ok(Duration::from_millis(250)) }; 3]);
        assert!(bandwidth("0").is_err() && bandwidth("fast").is_err() && latency("-1").is_err());
    }
}
