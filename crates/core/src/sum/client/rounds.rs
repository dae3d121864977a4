//! What a client checks and says in each round.

use bytemuck::Pod;
use hushsum_math::Wiped;
use rayon::prelude::*;
use zeroize::Zeroizing;

use super::{Announced, Client, Holding, Release, Shared, Stage, Uploading, Word};
use crate::crypto::{ExchangeKey, Signature};
use crate::sum::keys::{self, Channel, Keys, Purpose, Sealed, Seed, Statement, Tag, pair_mask};
use crate::sum::message::{Members, ToServer, slots};
use crate::sum::shamir::{self, Share};
use crate::sum::vector::{self, Source, Span};
use crate::sum::{Refusal, Round};
use crate::{Error, InputError, Rng};

/// The most segments that one call to `send` makes. They share the set-up of the masks.
const BATCH: usize = 4;

impl Client {
    pub(super) fn announce(&mut self, mut rng: Rng) -> Result<Stage, InputError> {
        self.claim(Round::Keys)?;
        let seeds = Box::new(Zeroizing::new([(); 2].map(|()| Share::random(&mut rng))));
        let channel_key = rng.secret();
        let mask_key = self.job.mask_key(self.state.party, &seeds[Seed::MaskKey as usize]);
        let keys = [mask_key, ExchangeKey::from_secret(&channel_key)].map(|key| key.public().0);
        let sign = || self.job.sign(&self.site.identity, Statement::Keys(&keys));
        self.say(&ToServer::Keys { keys, signature: self.job.plan.signs_keys().then(sign) });
        Ok(Stage::Announced(Announced { seeds, channel_key, keys, rng }))
    }

    pub(super) fn share(
        &mut self,
        mut stage: Announced,
        keys: &[u8],
        signatures: &[u8],
    ) -> Result<Stage, Error> {
        let (job, party) = (&*self.job, self.state.party);
        let (keys, signatures) = (self.slots::<Keys>(keys)?, self.slots::<[[u8; 32]; 2]>(signatures)?);
        let neighbours: Vec<usize> = job.neighbours(party).collect();

        let mask_key = job.mask_key(party, &stage.seeds[Seed::MaskKey as usize]);
        let channel_key = ExchangeKey::from_secret(&stage.channel_key);
        let meet = |other: usize, keys: &Keys, signature: Option<Signature>| {
            if job.plan.signs_keys() && !job.signed(other, Statement::Keys(keys), &signature?) {
                return None;
            }
            let agree = |purpose, key| job.agree(purpose, key, (party, &stage.keys), (other, keys));
            Some((agree(Purpose::Mask, &mask_key)?, Channel(agree(Purpose::Channel, &channel_key)?)))
        };
        let pairs = (&neighbours, &keys, &signatures).into_par_iter().map(|(&other, keys, signature)| {
            keys.map(|keys| meet(other, &keys, signature.map(Signature)).ok_or(Refusal::BadKeys(other)))
                .transpose()
        });
        let pairs = pairs.collect::<Result<Vec<_>, _>>()?;

        self.claim(Round::Shares)?;
        let deal = |seed| shamir::deal(seed, job.plan.threshold, &neighbours, &mut stage.rng);
        let [of_self_mask, of_mask_key] = stage.seeds.each_ref().map(deal);
        let (mut sealed, mut commitments) = (vec![None; pairs.len()], vec![None; pairs.len()]);
        for (slot, (&other, pair)) in neighbours.iter().zip(&pairs).enumerate() {
            let Some((_, channel)) = pair else { continue };
            let shares = Zeroizing::new([of_self_mask[slot], of_mask_key[slot]]);
            sealed[slot] = Some(channel.seal([party, other], &shares));
            let commit = |seed| job.commit(party, other, seed, &shares[seed as usize]);
            commitments[slot] = job.plan.guarded().then(|| [Seed::SelfMask, Seed::MaskKey].map(commit));
        }
        let self_seed = Box::new(Zeroizing::new(stage.seeds[Seed::SelfMask as usize]));
        self.say(&ToServer::Shares {
            seed: job.commit(party, party, Seed::SelfMask, &self_seed),
            sealed: &slots::encode(sealed.into_iter()),
            commitments: &slots::encode(commitments.into_iter()),
        });
        Ok(Stage::Shared(Shared { self_seed, pairs }))
    }

    pub(super) fn begin_upload(&mut self, stage: Shared, list: &[u8], sealed: &[u8]) -> Result<Stage, Error> {
        let (party, sharers, sealed) = (self.state.party, self.list(list)?, self.slots::<Sealed>(sealed)?);
        let (mut pair_masks, mut channels) =
            (Vec::with_capacity(sealed.len()), Vec::with_capacity(sealed.len()));
        let mut shares = Zeroizing::new(Vec::with_capacity(sealed.len()));
        for ((other, pair), sealed) in self.job.neighbours(party).zip(stage.pairs).zip(sealed) {
            // Every listed neighbour gets a mask, whatever became of its shares. Otherwise the server
            // could strip this client's masks by damaging ciphertexts.
            let pair =
                sharers.contains(other).then(|| pair.ok_or(Refusal::KeysWithheld(other))).transpose()?;
            let (mask, channel) = pair.unzip();
            shares.push(channel.as_ref().and_then(|channel| channel.open([other, party], &sealed?)));
            pair_masks.push(mask);
            channels.push(channel);
        }
        self.claim(Round::Upload)?;
        self.state.digests.claim(&*self.site.ledger).map_err(InputError::from)?;
        let holding = Holding { self_seed: stage.self_seed, sharers, channels, shares };
        Ok(Stage::Uploading(Uploading { pair_masks, next_segment: 0, total: Word::new(0), holding }))
    }

    /// Says the next few segments, if an upload is under way, and the MACs after the last.
    pub(super) fn continue_upload(&mut self) {
        let mut stage = match std::mem::take(&mut self.state.stage) {
            Stage::Uploading(stage) => stage,
            other => return self.state.stage = other,
        };
        let (job, party, weight) = (self.job.clone(), self.state.party, self.state.weight.get() as u64);
        let update = self.update.take().expect("the update is kept until it has been uploaded");
        let digest = || *self.state.digests.of_bytes();
        let dither = self.dither.take().or_else(|| job.plan.encoding.dither(&update, digest));
        let base = job.session.base.as_ref();
        let source = Source { plan: &job.plan, base, update: &update, weight, dither: dither.as_ref() };
        let mut masks = Vec::with_capacity(job.plan.neighbours + 1);
        let pairs = job.neighbours(party).zip(&stage.pair_masks);
        masks.extend(pairs.filter_map(|(other, secret)| Some(pair_mask(secret.as_ref()?, party, other))));
        masks.push(job.self_mask(party, &stage.holding.self_seed, false));

        let encode = |first, words: &mut [u64]| {
            source.block(first, words).expect("the update was checked");
        };
        let (vector, trailer) = (&job.plan.vector, job.plan.vector.trailer());
        let spans = vector.segments().enumerate().skip(stage.next_segment);
        let batch: Vec<(usize, Span)> =
            spans.take(BATCH).take_while(|(_, span)| span.words != trailer.words).collect();
        let segment = |(index, span): (usize, Span)| {
            job.segment(index, &span, |packed| span.conceal(&masks, packed, encode))
        };
        for (message, total) in batch.into_par_iter().map(segment).collect::<Vec<_>>() {
            stage.total = Word::new(stage.total.get().wrapping_add(total));
            self.state.outbox.push(message.into());
            stage.next_segment += 1;
        }
        if stage.next_segment + 1 < vector.segments().count() {
            (self.update, self.dither) = (Some(update), dither);
            return self.state.stage = Stage::Uploading(stage);
        }
        let close = |_, words: &mut [u64]| words.copy_from_slice(&vector::trailer(weight, stage.total.get()));
        let (message, _) =
            job.segment(stage.next_segment, trailer, |packed| trailer.conceal(&masks, packed, close));
        self.state.outbox.push(message.into());

        let sharers = keys::digest(&stage.holding.sharers);
        let mac = |(other, channel): (usize, &Option<Channel>)| {
            channel
                .as_ref()
                .filter(|_| job.plan.guarded())
                .map(|channel| channel.mac([party, other], &sharers))
        };
        let macs: Vec<Option<Tag>> = job.neighbours(party).zip(&stage.holding.channels).map(mac).collect();
        self.say(&ToServer::Uploaded { macs: &slots::encode(macs.into_iter()) });
        self.state.stage = Stage::Uploaded(stage.holding);
    }

    pub(super) fn witness(&mut self, stage: Holding, list: &[u8], macs: &[u8]) -> Result<Stage, Error> {
        let (job, party) = (&*self.job, self.state.party);
        let (survivors, macs) = (self.list(list)?, self.slots::<Tag>(macs)?);
        if !survivors.is_subset(&stage.sharers) {
            return Err(Refusal::SurvivorNotSharer.into());
        }
        let lists = [&stage.sharers, &survivors].map(keys::digest);
        let share = |(slot, other): (usize, usize)| {
            let (shares, channel) = (stage.shares[slot].as_ref()?, stage.channels[slot].as_ref()?);
            if !survivors.contains(other) {
                return Some(shares[Seed::MaskKey as usize]);
            }
            // A neighbour that was shown fewer sharers may have no other mask left.
            let masked_alike =
                || macs[slot].is_some_and(|mac| channel.verify([other, party], &lists[0], &mac));
            (!job.plan.guarded() || masked_alike()).then_some(shares[Seed::SelfMask as usize])
        };
        let shares = Zeroizing::new(job.neighbours(party).enumerate().map(share).collect::<Vec<_>>());
        let shares = Wiped::from(slots::encode(shares.iter().copied()));
        let unmask = ToServer::Unmask { seed: bytemuck::cast(**stage.self_seed), shares: &shares };
        let release = Release { survivors, lists, message: job.envelope(job.server(), &unmask).bytes.into() };
        if !job.plan.guarded() {
            return self.release(release);
        }
        self.claim(Round::Consistency)?;
        if job.graph.is_witness(party) {
            self.say(&ToServer::Witness(job.sign(&self.site.identity, Statement::Lists(&lists))));
        }
        Ok(Stage::Witnessed(release))
    }

    /// All clients that pass this saw the same lists.
    pub(super) fn check_quorum(&mut self, stage: Release, signatures: &[u8]) -> Result<Stage, Error> {
        if !self.job.has_quorum(signatures, &stage.survivors, Statement::Lists(&stage.lists))? {
            return Err(Refusal::NoQuorum.into());
        }
        self.release(stage)
    }

    fn release(&mut self, stage: Release) -> Result<Stage, Error> {
        self.claim(Round::Unmask)?;
        self.state.outbox.push(stage.message);
        Ok(Stage::Done(stage.survivors))
    }

    /// Reads a list that holds this client and is safe to sum over.
    fn list(&self, bytes: &[u8]) -> Result<Members, Refusal> {
        let list = Members::decode(bytes, self.job.plan.parties).ok_or(Refusal::Malformed)?;
        if !list.contains(self.state.party) {
            return Err(Refusal::NotListed);
        }
        self.job.graph.check(&self.job.plan, &list).map(|()| list)
    }

    fn slots<T: Pod>(&self, bytes: &[u8]) -> Result<Vec<Option<T>>, Refusal> {
        slots::decode(bytes, self.job.plan.neighbours).ok_or(Refusal::Malformed)
    }

    pub(super) fn claim(&self, round: Round) -> Result<(), InputError> {
        Ok(self.site.ledger.claim_round(&self.job.session.id, round as u8)?)
    }

    pub(super) fn say(&mut self, message: &ToServer) {
        self.state.outbox.push(self.job.envelope(self.job.server(), message).bytes.into());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::sum::Site;
    use crate::sum::job::tests::{identity, job};
    use crate::{MemoryLedger, Options};

    #[test]
    fn a_witness_that_is_said_to_have_dropped_does_not_count() {
        let job = job(4, &Options::default());
        let site = Site { identity: identity(0).into(), ledger: Arc::new(MemoryLedger::default()) };
        let mut client = Client::new(job.clone(), site, vec![0f32; 4].into(), 1, Rng::system()).unwrap();
        let lists = [[0; 32]; 2];
        let mut offer = |absent| {
            let sign =
                |party| (party != absent).then(|| job.sign(&identity(party), Statement::Lists(&lists)).0);
            let survivors = Members::from_iter([true, true, true, false]);
            let release = Release { survivors, lists, message: Wiped::default() };
            client.check_quorum(release, &slots::encode((0..4).map(sign))).err()
        };
        assert_eq!([offer(2), offer(3)], [Some(Refusal::NoQuorum.into()), None]);
    }
}
