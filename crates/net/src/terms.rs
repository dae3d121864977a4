//! The facts of an aggregation that the federation file does not fix.
//!
//! Sites compare them before they start, so that a mistake gets a clear error and uses up nothing.
//! Security does not rest on this: the session's digest binds the same facts into every key.

use std::sync::Arc;

use hushsum::crypto::{Digest, hash};
use hushsum::{InputError, Layout, Session, Setting, TensorSpec, Update, wire};

use crate::Difference;
use crate::link::MAX_FRAME;

/// Terms are compared tensor by tensor unless the longer exceed twice the shorter by more than this. A prefix on
/// every name stays within that.
const DESCRIBED: usize = 1 << 18;

/// A layout, and the hashes of the base model and the context. They stay encoded until they are needed.
#[derive(Debug)]
pub struct Terms {
    pub bytes: Vec<u8>,
    pub digest: Digest,
}

/// The hashes of the base model and of the context.
pub type Background = (Option<Digest>, Digest);

pub fn background(base: Option<&Update>, context: &[u8]) -> Background {
    (base.map(Update::digest), hash("context", &context))
}

pub fn compare_backgrounds(first: &Background, second: &Background) -> Option<Difference> {
    (first.0 != second.0).then_some(Difference::Base).or((first.1 != second.1).then_some(Difference::Context))
}

impl Terms {
    pub fn of(session: &Session) -> Result<Arc<Self>, InputError> {
        let bytes = wire::encode(&(&session.layout, background(session.base.as_ref(), &session.context)));
        if bytes.len() > MAX_FRAME - (1 << 10) {
            let expected = format!("the tensors' names and shapes must fit in {} MiB", MAX_FRAME >> 20);
            return Err(InputError::setting(
                Setting::Input,
                format!("with {} tensors", session.layout.tensors().len()),
                expected,
            ));
        }
        Ok(Self::new(bytes).into())
    }

    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: hash("terms", &serde_bytes::Bytes::new(&bytes)), bytes }
    }

    pub fn decode(&self) -> Option<(Layout, Background)> {
        let (specs, background): (Vec<TensorSpec>, _) = wire::decode(&self.bytes)?;
        Some((Layout::new(specs).ok()?, background))
    }

    /// How `odd` departs from these terms.
    pub fn difference(&self, odd: &Self) -> Option<Difference> {
        let describe = || {
            // Decoded terms take up to twenty times their bytes, so the shorter ones bound the work.
            let [expected, found] = [self, odd].map(|terms| terms.bytes.len());
            if expected.abs_diff(found) > expected.min(found) + DESCRIBED {
                return Some(Difference::Layout(format!(
                    "the list of tensors has {found} bytes, not {expected}"
                )));
            }
            let (expected, found) = (self.decode()?, odd.decode()?);
            // One side may only have more ties.
            let checked = expected.0.check(&found.0).and_then(|()| found.0.check(&expected.0));
            let layout = checked.err().map(|error| error.to_string().chars().take(1000).collect());
            layout.map(Difference::Layout).or(compare_backgrounds(&expected.1, &found.1))
        };
        let garbled = || Difference::Layout("the list of tensors is malformed".into());
        (self.digest != odd.digest).then(|| describe().unwrap_or_else(garbled))
    }
}
