//! What the Flower adapter needs besides the machines: introductions, and federations for simulations.

use std::sync::Arc;

use hushsum::crypto::{Secret, Signature};
use hushsum::{Identity, MemoryLedger, PublicKey, Setting, wire};
use hushsum_net::Draft;
use pyo3::prelude::*;

use crate::error;
use crate::job::Federation;
use crate::keywords::Keywords;
use crate::site::Site;

const INTRODUCTION: &str = "flower introduction";

/// Shows that a node holds a key, so that no other node can take its member's place.
#[pyfunction]
pub fn introduce(site: &Site, challenge: &str) -> Vec<u8> {
    let identity = &site.0.identity;
    wire::encode(&(identity.public(), identity.sign(INTRODUCTION, &challenge)))
}

/// The public key of a valid introduction.
#[pyfunction]
pub fn identify(introduction: &[u8], challenge: &str) -> Option<Vec<u8>> {
    let (key, signature): (PublicKey, Signature) = wire::decode(introduction)?;
    key.signed(INTRODUCTION, &challenge, &signature).then(|| key.0.into())
}

/// The same bytes for the same `digest`, which nobody can work out without the key.
#[pyfunction]
pub fn sign_retry(site: &Site, digest: [u8; 32]) -> Vec<u8> {
    wire::encode(&site.0.identity.sign("flower retry", &digest))
}

#[pyfunction]
pub fn member_keys(federation: &Federation) -> Vec<Vec<u8>> {
    federation.file.roster().keys().iter().map(|key| key.0.into()).collect()
}

/// The text of a federation file for these keys.
#[pyfunction]
pub fn draft_federation(keywords: Keywords, keys: Vec<[u8; 32]>) -> PyResult<String> {
    let draft = Draft { options: keywords.options()?, ..Draft::new(keywords.require(Setting::Rule)?) };
    draft.check(keys.len()).map_err(error::core)?;
    let member = |(number, key)| hushsum_net::Site {
        name: format!("node-{number}"),
        key: PublicKey(key),
        address: None,
        listen: None,
        metrics: None,
    };
    let members: Vec<_> = keys.into_iter().enumerate().map(member).collect();
    Ok(draft.text(&members, None))
}

#[pyfunction]
pub fn parse_federation(text: &str) -> PyResult<Federation> {
    Ok(hushsum_net::Federation::parse(text).map_err(error::input)?.into())
}

/// A site of a simulation, whose ledger remembers nothing from one message to the next.
#[pyfunction]
pub fn simulated_site(secret: [u8; 32]) -> Site {
    let identity = Identity::from_secret(&Secret::new(secret)).into();
    Site(hushsum::Site { identity, ledger: Arc::new(MemoryLedger::default()) })
}
