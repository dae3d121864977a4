//! Seeds from the League of Entropy's [drand](https://drand.love) beacon, verified offline.
//!
//! The parties fix their roster and name a [`Round`] that has not been published yet. Once it is, anyone
//! fetches it from any relay, and [`Round::verify`] gives the randomness for
//! [`Session::beacon`](crate::Session::beacon). A round has one valid signature, so no relay can bias it.

use std::time::{Duration, SystemTime};

use drand_verify::{G1Pubkey, G2PubkeyRfc, Pubkey};
use hex_literal::hex;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::crypto::Digest;

/// The longest JSON that is read as a round. Real ones have about 500 bytes at most.
pub const MAX_JSON_LEN: usize = 1 << 16;

const QUICKNET_KEY: [u8; 96] = hex!(
    "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c8c4b450b6a0a6c3ac6a5776a2d106451"
    "0d1fec758c921cc22b0e17e63aaf4bcb5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a"
);
const DEFAULT_KEY: [u8; 48] =
    hex!("868f005eb8e6e4ca0a47c8a77ceaa5309a47978a7c71bc5cce96366b5d7a569937c529eeda66c7293784a9402801af31");

/// One of the League of Entropy's chains of rounds.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Chain {
    /// A round every 3 seconds.
    Quicknet,
    /// The original chain, which drand calls `default`: a round every 30 seconds.
    Default,
}

impl Chain {
    /// The hash by which drand's HTTP API knows the chain.
    pub fn hash(self) -> &'static str {
        match self {
            Self::Quicknet => "52db9ba70e0cc0f6eaf7803dd07447a1f5477735fd3f661792ba94600c84e971",
            Self::Default => "8990e7a9aaed2ffed73dbd7092123d6f289930540d7651336225dc172e51b2ce",
        }
    }

    /// The first round that is published later than `time`.
    pub fn first_round_after(self, time: SystemTime) -> Round {
        let (genesis, period) = self.timetable();
        let published = time.duration_since(genesis).map_or(0, |age| age.as_secs() / period + 1);
        Round { chain: self, number: published + 1 }
    }

    /// When round 1 was published, and the seconds between rounds.
    fn timetable(self) -> (SystemTime, u64) {
        let (genesis, period) = match self {
            Self::Quicknet => (1_692_803_367, 3),
            Self::Default => (1_595_431_050, 30),
        };
        (SystemTime::UNIX_EPOCH + Duration::from_secs(genesis), period)
    }

    fn signed(self, round: &Published) -> bool {
        let Published { round, signature, previous_signature, .. } = round;
        let trusted = "the chain's key is a point of its curve";
        let checked = match self {
            Self::Quicknet => {
                G2PubkeyRfc::from_fixed(QUICKNET_KEY).expect(trusted).verify(*round, &[], signature)
            }
            Self::Default => G1Pubkey::from_fixed(DEFAULT_KEY).expect(trusted).verify(
                *round,
                previous_signature,
                signature,
            ),
        };
        checked.unwrap_or(false)
    }
}

/// The name of a round, which may lie in the future.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Round {
    /// Its chain.
    pub chain: Chain,
    /// Its number, from 1.
    #[serde(rename = "round")]
    pub number: u64,
}

impl Round {
    /// When the round is due; never, for round 0 and for those beyond the clock's range.
    pub fn published_at(self) -> Option<SystemTime> {
        let (genesis, period) = self.chain.timetable();
        genesis.checked_add(Duration::from_secs(self.number.checked_sub(1)?.checked_mul(period)?))
    }

    /// Where drand's own relay serves the round, once it is published.
    pub fn url(self) -> String {
        format!("https://api.drand.sh/{}/public/{}", self.chain.hash(), self.number)
    }

    /// The randomness of this round, from the JSON that a drand relay returns for it.
    pub fn verify(self, json: &[u8]) -> Result<Digest, BeaconError> {
        match identify(json)? {
            (found, randomness) if found == self => Ok(randomness),
            (found, _) => Err(BeaconError::OtherRound { found, expected: self }),
        }
    }
}

impl std::fmt::Display for Round {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "round {} of drand's {} chain", self.number, self.chain)
    }
}

/// Which genuine round the JSON holds, and its randomness. Whoever picks a published round picks the
/// seed, so outside a simulation use [`Round::verify`] on one that was named in advance.
pub fn identify(json: &[u8]) -> Result<(Round, Digest), BeaconError> {
    if json.len() > MAX_JSON_LEN {
        return Err(BeaconError::TooLong);
    }
    let published: Published =
        serde_json::from_slice(json).map_err(|error| BeaconError::Malformed(error.to_string()))?;
    let chain = Chain::VARIANTS.iter().copied().find(|chain| chain.signed(&published));
    let chain = chain.ok_or(BeaconError::BadSignature { round: published.round })?;
    let randomness = drand_verify::derive_randomness(&published.signature);
    if !published.randomness.is_empty() && published.randomness != randomness {
        return Err(BeaconError::BadRandomness);
    }
    Ok((Round { chain, number: published.round }, randomness))
}

/// A round as relays serve it. Version 2 of their API leaves the randomness out.
#[derive(Deserialize)]
#[serde(expecting = "an object with a round and a signature")]
struct Published {
    round: u64,
    #[serde(with = "hex")]
    signature: Vec<u8>,
    #[serde(with = "hex", default)]
    previous_signature: Vec<u8>,
    #[serde(with = "hex", default)]
    randomness: Vec<u8>,
}

/// Why a beacon round gives no seed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum BeaconError {
    #[error("this is not a drand round: it is longer than {MAX_JSON_LEN} bytes")]
    TooLong,
    #[error("this is not the JSON of a drand round, in UTF-8 with no byte order mark: {0}")]
    Malformed(String),
    #[error("the signature is not that of round {round} of drand's quicknet or default chain")]
    BadSignature { round: u64 },
    #[error("the round's randomness is not the hash of its signature")]
    BadRandomness,
    #[error("this is {found}, but the seed must come from {expected}: {}", expected.url())]
    OtherRound { found: Round, expected: Round },
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const QUICKNET: Round = Round { chain: Chain::Quicknet, number: 123 };
    const DEFAULT: Round = Round { chain: Chain::Default, number: 72785 };

    /// The two rounds as the League of Entropy published them.
    fn published(round: Round) -> Value {
        match round.chain {
            Chain::Quicknet => json!({
                "round": 123,
                "signature": "b75c69d0b72a5d906e854e808ba7e2accb1542ac355ae486d591aa9d43765482e26cd02df835d3546d23c4b13e0dfc92",
            }),
            Chain::Default => json!({
                "round": 72785,
                "randomness": "8b676484b5fb1f37f9ec5c413d7d29883504e5b669f604a1ce68b3388e9ae3d9",
                "signature": "82f5d3d2de4db19d40a6980e8aa37842a0e55d1df06bd68bddc8d60002e8e959eb9cfa368b3c1b77d18f02a54fe047b80f0989315f83b12a74fd8679c4f12aae86eaf6ab5690b34f1fddd50ee3cc6f6cdf59e95526d5a5d82aaa84fa6f181e42",
                "previous_signature": "a609e19a03c2fcc559e8dae14900aaefe517cb55c840f6e69bc8e4f66c8d18e8a609685d9917efbfb0c37f058c2de88f13d297c7e19e0ab24813079efe57a182554ff054c7638153f9b26a60e7111f71a0ff63d9571704905d3ca6df0b031747",
            }),
        }
    }

    fn verify(round: Round, json: &Value) -> Result<Digest, BeaconError> {
        round.verify(format!("{json:#}\r\n").as_bytes())
    }

    #[test]
    fn published_rounds_give_their_randomness() {
        let randomness = hex!("fb8f7bc29bf24db51871ec8c79f3a1e4bd0557bc0dfcee9ed1d924e69d1c60dc");
        assert_eq!(verify(QUICKNET, &published(QUICKNET)), Ok(randomness));
        let json = published(DEFAULT);
        assert_eq!(hex::encode(verify(DEFAULT, &json).unwrap()), json["randomness"]);
    }

    #[test]
    fn only_the_round_that_was_named_is_taken() {
        for (found, other) in [(QUICKNET, Chain::Default), (DEFAULT, Chain::Quicknet)] {
            for expected in [Round { number: found.number + 1, ..found }, Round { chain: other, ..found }] {
                assert_eq!(
                    verify(expected, &published(found)),
                    Err(BeaconError::OtherRound { found, expected })
                );
            }
        }
    }

    #[test]
    fn altered_rounds_are_refused() {
        for round in [QUICKNET, DEFAULT] {
            let with = |field: &str, value: Value| {
                let mut json = published(round);
                json[field] = value;
                verify(Round { number: json["round"].as_u64().unwrap(), ..round }, &json)
            };
            let bad = |round| Err(BeaconError::BadSignature { round });
            assert_eq!(with("round", json!(7)), bad(7));
            let signature = hex::decode(published(round)["signature"].as_str().unwrap()).unwrap();
            let flipped = |bit: u8| [&[signature[0] ^ bit], &signature[1..]].concat();
            let infinity = [&[0xc0][..], &vec![0; signature.len() - 1]].concat();
            // The first is the negated signature: a point of the curve, but the wrong one.
            for forged in [flipped(0x20), flipped(1), infinity, signature[1..].to_vec(), Vec::new()] {
                assert_eq!(with("signature", json!(hex::encode(forged))), bad(round.number));
            }
            assert_eq!(with("randomness", json!("00".repeat(32))), Err(BeaconError::BadRandomness));
        }
    }

    #[test]
    fn other_text_is_refused_with_the_cause() {
        let cases = [
            ("", "EOF"),
            ("<html>", "expected value"),
            (r#"{"round": 123}"#, "missing field `signature`"),
            (r#"{"round": 123, "signature": "0x"}"#, "Invalid character 'x'"),
            ("\u{feff}{}", "byte order mark"),
            (&" ".repeat(MAX_JSON_LEN + 1), "longer than"),
        ];
        for (text, cause) in cases {
            let error = QUICKNET.verify(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn rounds_follow_the_timetable() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(QUICKNET.published_at(), Some(at(1_692_803_733)));
        assert_eq!(DEFAULT.published_at(), Some(at(1_597_614_570)));
        for round in [QUICKNET, DEFAULT] {
            let time = round.published_at().unwrap();
            assert_eq!(round.chain.first_round_after(time - Duration::from_nanos(1)), round);
            assert_eq!(round.chain.first_round_after(time).number, round.number + 1);
            assert_eq!(round.chain.first_round_after(at(0)).number, 1);
            assert_eq!([0, u64::MAX].map(|number| Round { number, ..round }.published_at()), [None; 2]);
        }
    }
}
