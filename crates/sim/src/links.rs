//! The links between sites that a forecast assumes, and their units.

use std::str::FromStr;
use std::time::Duration;

/// The network that a [`Forecast`](crate::Forecast) assumes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Links {
    /// A party's link, which what it sends and receives share; 100 Mbit/s by default.
    pub bandwidth: Option<Bandwidth>,
    /// The link of a sum's server, which all parties share; by default the same as a party's.
    pub server_bandwidth: Option<Bandwidth>,
    /// The time that a message takes, one way; 50 ms by default.
    pub latency: Option<Latency>,
}

/// A positive rate. It parses from text such as `100Mbit`, `1 Gbit/s` or `125MB/s`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bandwidth {
    pub(crate) bits_per_s: f64,
}

/// A one-way delay. It parses from text such as `50ms` or `0.2s`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Latency(pub(crate) Duration);

/// A bandwidth or latency that no link has.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LinkError {
    #[error("expected a positive rate, such as 100Mbit or 1Gbit; a bare number is in Mbit/s")]
    Bandwidth,
    #[error("expected a time, such as 50ms or 0.2s; a bare number is in milliseconds")]
    Latency,
}

impl Bandwidth {
    /// This many megabits a second.
    pub fn from_megabits(megabits: f64) -> Result<Self, LinkError> {
        Self::new(megabits * 1e6)
    }

    fn new(bits_per_s: f64) -> Result<Self, LinkError> {
        (bits_per_s.is_finite() && bits_per_s > 0.0)
            .then_some(Self { bits_per_s })
            .ok_or(LinkError::Bandwidth)
    }
}

impl Default for Bandwidth {
    fn default() -> Self {
        Self { bits_per_s: 100e6 }
    }
}

impl FromStr for Bandwidth {
    type Err = LinkError;

    fn from_str(text: &str) -> Result<Self, LinkError> {
        let text = text.strip_suffix("/s").or(text.strip_suffix("ps")).unwrap_or(text);
        let text = text.strip_suffix("it").unwrap_or(text);
        let units = [("kb", 1e3), ("Mb", 1e6), ("Gb", 1e9), ("kB", 8e3), ("MB", 8e6), ("GB", 8e9), ("", 1e6)];
        Self::new(quantity(text, &units).ok_or(LinkError::Bandwidth)?)
    }
}

impl Latency {
    /// This many milliseconds.
    pub fn from_millis(millis: f64) -> Result<Self, LinkError> {
        Self::new(millis * 1e-3)
    }

    fn new(seconds: f64) -> Result<Self, LinkError> {
        Duration::try_from_secs_f64(seconds).map(Self).map_err(|_| LinkError::Latency)
    }
}

impl Default for Latency {
    fn default() -> Self {
        Self(Duration::from_millis(50))
    }
}

impl FromStr for Latency {
    type Err = LinkError;

    fn from_str(text: &str) -> Result<Self, LinkError> {
        let units = [("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("", 1e-3)];
        Self::new(quantity(text, &units).ok_or(LinkError::Latency)?)
    }
}

/// A number followed by one of the units.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_take_units() {
        let (bandwidth, latency) = (Bandwidth::from_str, Latency::from_str);
        for text in ["1000", "1Gbit", "1 Gbit/s", "1000Mbps", "125MB/s"] {
            assert_eq!(bandwidth(text), Ok(Bandwidth { bits_per_s: 1e9 }), "{text}");
        }
        assert_eq!(
            ["250", "250ms", "0.25s"].map(latency),
            [const { Ok(Latency(Duration::from_millis(250))) }; 3]
        );
        assert!(bandwidth("0").is_err() && bandwidth("fast").is_err() && latency("-1").is_err());
    }
}
