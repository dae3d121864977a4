//! The form in which a party's state outlives its process: a version, the state, and a checksum.

use hushsum_math::Wiped;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::crypto::Digest;
use crate::{InputError, wire};

const VERSION: u8 = 1;

/// Ties the bytes to their job and party, and detects damage. It does not prevent a deliberate rewrite.
fn checksum(job: &Digest, party: usize, bytes: &[u8]) -> Digest {
    blake3::Hasher::new_keyed(job).update(&(party as u64).to_le_bytes()).update(bytes).finalize().into()
}

pub(crate) fn save(job: &Digest, party: usize, state: &impl Serialize) -> Wiped<u8> {
    let mut bytes = Wiped::from(wire::encode(&(VERSION, state)));
    let checksum = checksum(job, party, &bytes);
    bytes.extend(checksum);
    bytes
}

pub(crate) fn restore<T: DeserializeOwned>(
    job: &Digest,
    party: usize,
    saved: &[u8],
) -> Result<T, InputError> {
    let intact = saved.split_last_chunk().filter(|(bytes, found)| checksum(job, party, bytes) == **found);
    match intact.and_then(|(bytes, _)| wire::decode::<(u8, T)>(bytes)) {
        Some((VERSION, state)) => Ok(state),
        _ => Err(InputError::SavedState),
    }
}
