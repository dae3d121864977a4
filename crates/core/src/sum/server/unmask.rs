//! The server's side of round 4 of Bonawitz et al., Unmasking. It recovers one seed of each sharer, and
//! removes the masks that did not cancel: the survivors' self masks, and their pair masks with dropouts.

use hushsum_math::mask::Mask;
use rayon::prelude::*;

use super::{Aggregate, Server};
use crate::Error;
use crate::sum::Failure;
use crate::sum::crypto::{KeyKind, PublicKeys, SeedKind, pair_mask};
use crate::sum::shamir::{Reconstructor, Share};
use crate::sum::vector;

/// About this many masks are stripped in one pass over the sums; their keys stay in the cache.
const BATCH: usize = 512;

impl Server {
    pub(super) fn unmask(&mut self) -> Result<Aggregate, Error> {
        let mut sums = std::mem::take(&mut self.state.sums);
        let (job, state) = (&*self.job, &self.state);
        let sharers: Vec<usize> = state.sharers.iter().collect();
        let seeds = sharers.par_iter().map_init(Reconstructor::default, |reconstructor, &owner| {
            self.recover_seed(owner, reconstructor)
        });
        let seeds: Vec<Result<Share, Failure>> = seeds.collect();

        let mut masks = Vec::new();
        for (&owner, seed) in sharers.iter().zip(seeds) {
            match state.survivors.contains(owner) {
                true => masks.push(job.self_mask(owner, &seed?, true)),
                false => masks.extend(self.masks_of_dropout(owner, &seed?)?),
            }
            if masks.len() >= BATCH || Some(&owner) == sharers.last() {
                job.plan
                    .vector
                    .bands
                    .iter()
                    .for_each(|band| band.mask(&masks, &mut sums[band.words.clone()]));
                masks.clear();
            }
        }

        let included: Vec<usize> = state.survivors.iter().collect();
        let weight =
            vector::verify_sums(&job.plan.vector, &mut sums, included.len()).ok_or(Failure::Spoiled)?;
        let value = vector::decode(&job.plan, job.session.base.as_ref(), &sums, weight)?;
        Ok(Aggregate { value, weight, included, absent: self.absent() })
    }

    /// The seed of a survivor's self mask, or of a dropout's mask key.
    fn recover_seed(&self, owner: usize, reconstructor: &mut Reconstructor) -> Result<Share, Failure> {
        let (job, record) = (&*self.job, &self.state.clients[owner]);
        let kind = if self.state.survivors.contains(owner) { SeedKind::SelfMask } else { SeedKind::MaskKey };
        let is_genuine = |seed: &Share| match kind {
            SeedKind::SelfMask => Some(job.commit(owner, owner, kind, seed)) == record.seed_commitment,
            SeedKind::MaskKey => {
                job.mask_key(owner, seed).public().0 == self.keys(owner)[KeyKind::Mask as usize]
            }
        };
        if let Some(seed) = record.self_seed.filter(is_genuine) {
            return Ok(seed);
        }
        let released = job.graph.slots_at_neighbours(owner).zip(&record.commitments).filter_map(
            |((holder, slot), commitments)| {
                Some((holder, self.state.clients[holder].released.get(slot)?.as_ref()?, commitments))
            },
        );
        // Prefer the lowest holders: most seeds then have the same ones, and reuse the Lagrange weights.
        let mut released: Vec<_> = released.collect();
        released.sort_by_key(|&(holder, ..)| holder);
        let good = released.into_iter().filter_map(|(holder, share, commitments)| {
            let committed =
                commitments.is_none_or(|tags| tags[kind as usize] == job.commit(owner, holder, kind, share));
            (committed && share.limbs().is_some()).then_some((holder, share))
        });
        let needed = job.plan.threshold;
        let (holders, shares): (Vec<usize>, Vec<&Share>) = good.take(needed).unzip();
        if shares.len() < needed {
            return Err(Failure::TooFewShares { owner, shares: shares.len(), needed });
        }
        // With commitments, a wrong seed is the fault of its owner. Without them, any holder may have lied.
        let failure = if job.plan.server_may_lie() {
            Failure::WrongSecret { owner }
        } else {
            Failure::WrongShare { owner }
        };
        Some(reconstructor.reconstruct(holders, &shares)).filter(is_genuine).ok_or(failure)
    }

    /// The masks that a dropout would have added for the survivors.
    fn masks_of_dropout(&self, owner: usize, seed: &Share) -> Result<Vec<Mask>, Failure> {
        let key = self.job.mask_key(owner, seed);
        let survivors: Vec<usize> =
            self.job.neighbours(owner).filter(|&other| self.state.survivors.contains(other)).collect();
        let mask = |other: usize| {
            let secret =
                self.job.agree(KeyKind::Mask, &key, (owner, self.keys(owner)), (other, self.keys(other)));
            Ok(pair_mask(&secret.ok_or(Failure::WrongSecret { owner: other })?, owner, other))
        };
        survivors.into_par_iter().map(mask).collect()
    }

    fn keys(&self, sharer: usize) -> &PublicKeys {
        &self.state.clients[sharer].keys.as_ref().expect("a sharer has sent keys").0
    }
}
