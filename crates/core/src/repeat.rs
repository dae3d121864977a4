//! How a ledger recognises an update that has entered an aggregation before.
//!
//! Two results over the same update give away their difference. That is as true if the update is saved in
//! another dtype, or if the same change is made to a new base model, so each of those has a digest too.

use hushsum_math::simd::vectorized;
use hushsum_math::{Wiped, wipe};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::crypto::{Digest, Secret, hash};
use crate::encoding::{BLOCK, Baseline, first_error};
use crate::{InputError, Ledger, LedgerError, Session, Update};

/// The fewest blocks that are worth handing to another thread.
const GRAIN: usize = 32;

/// The digests of an update's bytes, of its values, and of its difference from the base. They are secret.
#[derive(Serialize, Deserialize)]
pub(crate) struct Digests([Secret; 3]);

impl Digests {
    /// The update must have the session's layout. To save a second pass over it, `check` is called with each
    /// block's tensor, the index of its first value, and its differences from the base.
    pub fn new(
        update: &Update,
        session: &Session,
        check: impl Fn(Baseline, usize, &mut [f64]) -> Result<(), InputError> + Sync,
    ) -> Result<Self, InputError> {
        let tensors = update.tensors().iter().enumerate();
        let blocks: Vec<(usize, usize)> = tensors
            .flat_map(|(index, tensor)| (0..tensor.len()).step_by(BLOCK).map(move |at| (index, at)))
            .collect();
        let summarise =
            |floats: &mut Wiped<f64>, ((index, start), both): ((usize, usize), &mut [Summary; 2])| {
                let (baseline, tensor) =
                    (Baseline::new(&session.layout, session.base.as_ref(), index), &update.tensors()[index]);
                let floats = &mut floats[..BLOCK.min(tensor.len() - start)];
                tensor.read_floats(start, floats);
                both[0] = summary(floats);
                baseline.subtract_base(tensor, start, floats)?;
                both[1] = if baseline.base.is_some() { summary(floats) } else { both[0] };
                check(baseline, start, floats)
            };
        let mut summaries = Wiped::zeros(blocks.len());
        let blocks = blocks.into_par_iter().zip(&mut *summaries).with_min_len(GRAIN);
        first_error(blocks.map_init(|| Wiped::zeros(BLOCK), summarise))?;
        let digest =
            |label, form: usize| combine(label, summaries.iter().map(|both| both[form]), &session.id);
        Ok(Self([Secret::new(update.digest()), digest("values", 0), digest("difference", 1)]))
    }

    /// The [`Update::digest`].
    pub fn of_bytes(&self) -> &Digest {
        self.0[0].expose()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Digest> {
        self.0.iter().map(Secret::expose)
    }

    /// Records that the update enters an aggregation, or refuses if it did before in any form.
    pub fn claim(&self, ledger: &dyn Ledger) -> Result<(), LedgerError> {
        self.iter().try_for_each(|digest| ledger.claim_vector(digest))
    }
}

/// A block's checksum, and all of its bits ORed together.
type Summary = [u128; 2];

/// Ledgers on disk depend on this, so it must never change.
///
/// A checksum is enough here, and far faster than a hash: a collision could only refuse a new update.
fn summary(floats: &mut [f64]) -> Summary {
    let any_bits = vectorized(
        #[inline(always)]
        || {
            // Adding zero turns -0.0 into 0.0.
            floats.iter_mut().for_each(|float| *float += 0.0);
            floats.iter().fold(0, |bits, float| bits | float.to_bits())
        },
    );
    [XxHash3_128::oneshot(bytemuck::cast_slice(floats)), any_bits.into()]
}

/// The digest of all blocks. If they are all zero, it is salted with the aggregation's `id`, and so never
/// counts as a repeat: a party without data sends a zero change in every round, which gives nothing away.
fn combine(label: &str, summaries: impl Iterator<Item = Summary> + Clone, id: &str) -> Secret {
    let is_zero = summaries.clone().fold(0, |bits, [_, any_bits]| bits | any_bits) == 0;
    let mut salt = hash("unchanged", &id).map(|byte| byte & u8::from(is_zero).wrapping_neg());
    let checksums = Wiped::from(summaries.map(|[checksum, _]| checksum).collect::<Vec<_>>());
    let digest = Secret::new(blake3::keyed_hash(&salt, bytemuck::cast_slice(&checksums)).into());
    wipe(&mut salt);
    digest.derive(label, &())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemoryLedger, Roster};

    /// Whether one ledger lets the second of two updates through, each with its base.
    fn both_pass(rounds: [(Update, Option<Update>); 2]) -> bool {
        let ledger = MemoryLedger::default();
        ["first", "second"].into_iter().zip(rounds).all(|(id, (update, base))| {
            let session =
                Session { base, ..Session::new(id, Roster::new(Vec::new()).unwrap(), update.layout()) };
            Digests::new(&update, &session, |_, _, _| Ok(())).unwrap().claim(&ledger).is_ok()
        })
    }

    fn single(values: [f32; 2]) -> Update {
        values.to_vec().into()
    }

    #[test]
    fn a_repeat_is_refused_in_any_form() {
        let first = || (single([1.5, 2.0]), Some(single([1.0, 2.0])));
        let disguises = [
            first(),
            (single([8.5, -3.0]), Some(single([8.0, -3.0]))),
            (single([0.5, -0.0]), None),
            (vec![1.5f64, 2.0].into(), None),
            (vec![1.5f64, 2.0].into(), Some(vec![7f64, 7.0].into())),
        ];
        assert_eq!(disguises.map(|second| both_pass([first(), second])), [false; 5]);
        assert!(both_pass([first(), (single([8.5, -2.0]), Some(single([8.0, -3.0])))]));
    }

    #[test]
    fn no_change_passes_on_every_new_base() {
        assert!(both_pass([[1.0, 2.0], [3.0, 4.0]].map(|model| (single(model), Some(single(model))))));
    }

    #[test]
    fn the_digests_in_stored_ledgers_never_change() {
        let update = Update::from(Vec::from_iter((0..2000).map(|at| at as f32)));
        let session = Session::new("frozen", Roster::new(Vec::new()).unwrap(), update.layout());
        let starts: Vec<String> = Digests::new(&update, &session, |_, _, _| Ok(()))
            .unwrap()
            .iter()
            .map(|digest| hex::encode(&digest[..8]))
            .collect();
        assert_eq!(starts, ["73927a169204ac08", "ea25413d853be77f", "27c61dcaf38b7536"]);
    }
}
