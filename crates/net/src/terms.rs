//! The terms of an aggregation: what the federation file does not fix, namely the layout, base model and context.
//!
//! Sites compare them before they start, so that a mistake gets a clear error and uses up nothing.
//! Security does not rest on this: the session's digest binds the same facts into every key.

use std::collections::HashMap;

use bytes::Bytes;
use hushsum::crypto::{Digest, hash};
use hushsum::{InputError, Layout, Session, Setting, TensorSpec, Update, wire};
use serde::{Deserialize, Serialize};

use crate::Difference;

/// The longest terms, just under 16 MiB. The names and shapes of 100,000 tensors fit.
pub const MAX_TERMS: usize = (1 << 24) - (1 << 10);

/// Terms are compared tensor by tensor unless the longer exceed twice the shorter by more than this. A prefix on
/// every name stays within that.
const SLACK: usize = 1 << 18;

/// A layout and the [`PublicInputs`]. They stay encoded until they are needed, and clones share their bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub struct Terms {
    bytes: Bytes,
    pub digest: Digest,
}

impl From<Bytes> for Terms {
    fn from(bytes: Bytes) -> Self {
        Self { digest: hash("terms", &bytes), bytes }
    }
}

impl From<Terms> for Bytes {
    fn from(terms: Terms) -> Self {
        terms.bytes
    }
}

impl Terms {
    pub fn of(session: &Session) -> Result<Self, InputError> {
        let bytes =
            wire::encode(&(&session.layout, PublicInputs::new(session.base.as_ref(), &session.context)));
        if bytes.len() > MAX_TERMS {
            let found = format!("with {} tensors", session.layout.tensors().len());
            let expected =
                format!("the tensors' names and shapes must fit in {} MiB", MAX_TERMS.div_ceil(1 << 20));
            return Err(InputError::setting(Setting::Input, found, expected));
        }
        Ok(Bytes::from(bytes).into())
    }

    pub fn decode(&self) -> Option<(Layout, PublicInputs)> {
        let (specs, inputs): (Vec<TensorSpec>, _) = wire::decode(&self.bytes)?;
        Some((Layout::new(specs).ok()?, inputs))
    }

    /// How `other` departs from these terms.
    pub fn difference(&self, other: &Self) -> Option<Difference> {
        let describe = || {
            // Decoded terms take up to twenty times their bytes, so the shorter ones bound the work.
            let [expected, found] = [self, other].map(|terms| terms.bytes.len());
            if expected.abs_diff(found) > expected.min(found) + SLACK {
                return Some(Difference::Layout(format!(
                    "the list of tensors has {found} bytes, not {expected}"
                )));
            }
            let (expected, found) = (self.decode()?, other.decode()?);
            // A check in one direction alone would pass a layout that ties more tensors.
            let checked = expected.0.check(&found.0).and_then(|()| found.0.check(&expected.0));
            let layout = checked.err().map(|error| error.to_string().chars().take(1000).collect());
            layout.map(Difference::Layout).or(expected.1.difference(&found.1))
        };
        let malformed = || Difference::Layout("the list of tensors is malformed".into());
        (self.digest != other.digest).then(|| describe().unwrap_or_else(malformed))
    }
}

/// The hashes of the base model and of the context.
#[derive(Serialize, Deserialize)]
pub struct PublicInputs {
    base: Option<Digest>,
    context: Digest,
}

impl PublicInputs {
    pub fn new(base: Option<&Update>, context: &[u8]) -> Self {
        Self { base: base.map(Update::digest), context: hash("context", &context) }
    }

    pub fn difference(&self, other: &Self) -> Option<Difference> {
        let context = (self.context != other.context).then_some(Difference::Context);
        (self.base != other.base).then_some(Difference::Base).or(context)
    }
}

/// Keeps one copy of the terms that a thousand clients bring.
#[derive(Debug, Default)]
pub struct TermsCache(HashMap<Digest, Bytes>);

impl TermsCache {
    pub fn intern(&mut self, terms: &mut Terms) {
        if !self.0.contains_key(&terms.digest) {
            self.0.retain(|_, bytes| !bytes.is_unique());
        }
        terms.bytes = self.0.entry(terms.digest).or_insert_with(|| terms.bytes.clone()).clone();
    }
}
