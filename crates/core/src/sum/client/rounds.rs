//! What a client checks and sends in each round, in order. The round numbers are those of Bonawitz et al.

use bytemuck::Pod;
use hushsum_math::Wiped;
use rayon::prelude::*;
use zeroize::Zeroizing;

use super::{AdvertisedKeys, Client, HeldShares, PendingUnmask, SecretU128, SharedKeys, State, Uploading};
use crate::crypto::{ExchangeKey, Signature};
use crate::sum::crypto::{KeyKind, PairChannel, PublicKeys, Sealed, SeedKind, Statement, Tag, pair_mask};
use crate::sum::message::{Members, ToServer, slots};
use crate::sum::shamir::{self, Share};
use crate::sum::vector::{self, ClientInput, WordRange};
use crate::sum::{Refusal, Round};
use crate::{Error, InputError, Rng};

/// The most segments that one call to `send` makes. They share the set-up of the masks.
const BATCH: usize = 4;

impl Client {
    /// Round 0, AdvertiseKeys: draws both seeds and the channel key, and sends the public keys.
    pub(super) fn advertise_keys(&mut self, mut rng: Rng) -> Result<State, InputError> {
        self.claim(Round::Keys)?;
        let seeds = Box::new(Zeroizing::new([(); 2].map(|()| Share::random(&mut rng))));
        let channel_key = rng.secret();
        let mask_key = self.job.mask_key(self.data.party, &seeds[SeedKind::MaskKey as usize]);
        let keys = [mask_key, ExchangeKey::from_secret(&channel_key)].map(|key| key.public().0);
        let sign = || self.job.sign(&self.site.identity, Statement::Keys(&keys));
        self.queue(&ToServer::Keys { keys, signature: self.job.plan.signs_keys().then(sign) });
        Ok(State::AdvertisedKeys(AdvertisedKeys { seeds, channel_key, keys, rng }))
    }

    /// Round 1, ShareKeys: checks the neighbours' keys, and deals each of them a share of both seeds.
    pub(super) fn share_keys(
        &mut self,
        mut state: AdvertisedKeys,
        keys: &[u8],
        signatures: &[u8],
    ) -> Result<State, Error> {
        let (job, party) = (&*self.job, self.data.party);
        let (keys, signatures) =
            (self.decode_slots::<PublicKeys>(keys)?, self.decode_slots::<[[u8; 32]; 2]>(signatures)?);
        let neighbours: Vec<usize> = job.neighbours(party).collect();

        let mask_key = job.mask_key(party, &state.seeds[SeedKind::MaskKey as usize]);
        let channel_key = ExchangeKey::from_secret(&state.channel_key);
        let agree_with = |other: usize, keys: &PublicKeys, signature: Option<Signature>| {
            if job.plan.signs_keys() && !job.signed(other, Statement::Keys(keys), &signature?) {
                return None;
            }
            let agree = |purpose, key| job.agree(purpose, key, (party, &state.keys), (other, keys));
            Some((agree(KeyKind::Mask, &mask_key)?, PairChannel(agree(KeyKind::Channel, &channel_key)?)))
        };
        let pairs = (&neighbours, &keys, &signatures).into_par_iter().map(|(&other, keys, signature)| {
            keys.map(|keys| agree_with(other, &keys, signature.map(Signature)).ok_or(Refusal::BadKeys(other)))
                .transpose()
        });
        let pairs = pairs.collect::<Result<Vec<_>, _>>()?;

        self.claim(Round::Shares)?;
        let deal = |seed| shamir::deal(seed, job.plan.threshold, &neighbours, &mut state.rng);
        let [of_self_mask, of_mask_key] = state.seeds.each_ref().map(deal);
        let (mut sealed, mut commitments) = (vec![None; pairs.len()], vec![None; pairs.len()]);
        for (slot, (&other, pair)) in neighbours.iter().zip(&pairs).enumerate() {
            let Some((_, channel)) = pair else { continue };
            let shares = Zeroizing::new([of_self_mask[slot], of_mask_key[slot]]);
            sealed[slot] = Some(channel.seal([party, other], &shares));
            let commit = |seed| job.commit(party, other, seed, &shares[seed as usize]);
            commitments[slot] =
                job.plan.server_may_lie().then(|| [SeedKind::SelfMask, SeedKind::MaskKey].map(commit));
        }
        let self_seed = Box::new(Zeroizing::new(state.seeds[SeedKind::SelfMask as usize]));
        self.queue(&ToServer::Shares {
            seed: job.commit(party, party, SeedKind::SelfMask, &self_seed),
            sealed: &slots::encode(sealed.into_iter()),
            commitments: &slots::encode(commitments.into_iter()),
        });
        Ok(State::SharedKeys(SharedKeys { self_seed, pairs }))
    }

    /// Round 2, MaskedInputCollection: decrypts the neighbours' shares, and fixes whom to mask against.
    pub(super) fn begin_upload(
        &mut self,
        state: SharedKeys,
        list: &[u8],
        sealed: &[u8],
    ) -> Result<State, Error> {
        let (party, sharers, sealed) =
            (self.data.party, self.decode_list(list)?, self.decode_slots::<Sealed>(sealed)?);
        let (mut pair_masks, mut channels) =
            (Vec::with_capacity(sealed.len()), Vec::with_capacity(sealed.len()));
        let mut shares = Zeroizing::new(Vec::with_capacity(sealed.len()));
        for ((other, pair), sealed) in self.job.neighbours(party).zip(state.pairs).zip(sealed) {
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
        self.data.digests.claim(&*self.site.ledger).map_err(InputError::from)?;
        let held = HeldShares { self_seed: state.self_seed, sharers, channels, shares };
        Ok(State::Uploading(Uploading { pair_masks, next_segment: 0, total: SecretU128::new(0), held }))
    }

    /// Queues the next few masked segments, if an upload is under way. After the last come the MACs, which
    /// prove to each neighbour which list of sharers this client masked against.
    pub(super) fn continue_upload(&mut self) {
        let mut state = match std::mem::take(&mut self.data.state) {
            State::Uploading(state) => state,
            other => return self.data.state = other,
        };
        let (job, party, weight) = (self.job.clone(), self.data.party, self.data.weight.get() as u64);
        let update = self.update.take().expect("the update is kept until it has been uploaded");
        let digest = || *self.data.digests.of_bytes();
        let dither = self.dither.take().or_else(|| job.plan.encoding.dither(&update, digest));
        let base = job.session.base.as_ref();
        let input = ClientInput { plan: &job.plan, base, update: &update, weight, dither: dither.as_ref() };
        let mut masks = Vec::with_capacity(job.plan.neighbours + 1);
        let pairs = job.neighbours(party).zip(&state.pair_masks);
        masks.extend(pairs.filter_map(|(other, secret)| Some(pair_mask(secret.as_ref()?, party, other))));
        masks.push(job.self_mask(party, &state.held.self_seed, false));

        let encode = |first, words: &mut [u64]| {
            input.encode_block(first, words).expect("the update was checked");
        };
        let (vector, trailer) = (&job.plan.vector, job.plan.vector.trailer());
        let spans = vector.segments().enumerate().skip(state.next_segment);
        let batch: Vec<(usize, WordRange)> =
            spans.take(BATCH).take_while(|(_, span)| span.words != trailer.words).collect();
        let segment = |(index, span): (usize, WordRange)| {
            job.segment(index, &span, |packed| span.mask_and_pack(&masks, packed, encode))
        };
        for (message, total) in batch.into_par_iter().map(segment).collect::<Vec<_>>() {
            state.total = SecretU128::new(state.total.get().wrapping_add(total));
            self.data.outbox.push(message.into());
            state.next_segment += 1;
        }
        if state.next_segment + 1 < vector.segments().count() {
            (self.update, self.dither) = (Some(update), dither);
            return self.data.state = State::Uploading(state);
        }
        let close = |_, words: &mut [u64]| words.copy_from_slice(&vector::trailer(weight, state.total.get()));
        let (message, _) =
            job.segment(state.next_segment, trailer, |packed| trailer.mask_and_pack(&masks, packed, close));
        self.data.outbox.push(message.into());

        let sharers = state.held.sharers.digest();
        let mac = |(other, channel): (usize, &Option<PairChannel>)| {
            channel
                .as_ref()
                .filter(|_| job.plan.server_may_lie())
                .map(|channel| channel.mac([party, other], &sharers))
        };
        let macs: Vec<Option<Tag>> = job.neighbours(party).zip(&state.held.channels).map(mac).collect();
        self.queue(&ToServer::Uploaded { macs: &slots::encode(macs.into_iter()) });
        self.data.state = State::Uploaded(state.held);
    }

    /// Round 3, ConsistencyCheck: picks the shares to reveal. A witness also signs both lists.
    pub(super) fn check_consistency(
        &mut self,
        state: HeldShares,
        list: &[u8],
        macs: &[u8],
    ) -> Result<State, Error> {
        let (job, party) = (&*self.job, self.data.party);
        let (survivors, macs) = (self.decode_list(list)?, self.decode_slots::<Tag>(macs)?);
        if !survivors.is_subset(&state.sharers) {
            return Err(Refusal::SurvivorNotSharer.into());
        }
        let lists = [&state.sharers, &survivors].map(Members::digest);
        let share = |(slot, other): (usize, usize)| {
            let (shares, channel) = (state.shares[slot].as_ref()?, state.channels[slot].as_ref()?);
            if !survivors.contains(other) {
                return Some(shares[SeedKind::MaskKey as usize]);
            }
            // If this neighbour was shown fewer sharers, its self mask may be all that hides its update.
            let saw_same_sharers =
                || macs[slot].is_some_and(|mac| channel.verify([other, party], &lists[0], &mac));
            (!job.plan.server_may_lie() || saw_same_sharers()).then_some(shares[SeedKind::SelfMask as usize])
        };
        let shares = Zeroizing::new(job.neighbours(party).enumerate().map(share).collect::<Vec<_>>());
        let shares = Wiped::from(slots::encode(shares.iter().copied()));
        let unmask = ToServer::Unmask { seed: bytemuck::cast(**state.self_seed), shares: &shares };
        let pending =
            PendingUnmask { survivors, lists, message: job.envelope(job.server(), &unmask).bytes.into() };
        if !job.plan.server_may_lie() {
            return self.send_unmask(pending);
        }
        self.claim(Round::Consistency)?;
        if job.graph.is_witness(party) {
            self.queue(&ToServer::Witness(job.sign(&self.site.identity, Statement::Lists(&lists))));
        }
        Ok(State::AwaitingQuorum(pending))
    }

    /// Goes on only if a quorum signed the lists that this client saw. So all that go on saw the same.
    pub(super) fn check_quorum(&mut self, state: PendingUnmask, signatures: &[u8]) -> Result<State, Error> {
        if !self.job.has_quorum(signatures, &state.survivors, Statement::Lists(&state.lists))? {
            return Err(Refusal::NoQuorum.into());
        }
        self.send_unmask(state)
    }

    /// Round 4, Unmasking: reveals a share of each survivor's self mask, and of each dropout's mask key.
    fn send_unmask(&mut self, state: PendingUnmask) -> Result<State, Error> {
        self.claim(Round::Unmask)?;
        self.data.outbox.push(state.message);
        Ok(State::Done(state.survivors))
    }

    /// Reads a list that holds this client and is safe to sum over.
    fn decode_list(&self, bytes: &[u8]) -> Result<Members, Refusal> {
        let list = Members::decode(bytes, self.job.plan.parties).ok_or(Refusal::Malformed)?;
        if !list.contains(self.data.party) {
            return Err(Refusal::NotListed);
        }
        self.job.graph.check(&self.job.plan, &list).map(|()| list)
    }

    fn decode_slots<T: Pod>(&self, bytes: &[u8]) -> Result<Vec<Option<T>>, Refusal> {
        slots::decode(bytes, self.job.plan.neighbours).ok_or(Refusal::Malformed)
    }

    /// Records the round in the ledger, so that no copy of this client can answer it a second time.
    pub(super) fn claim(&self, round: Round) -> Result<(), InputError> {
        Ok(self.site.ledger.claim_round(&self.job.session.id, round as u8)?)
    }

    pub(super) fn queue(&mut self, message: &ToServer) {
        self.data.outbox.push(self.job.envelope(self.job.server(), message).bytes.into());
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
            let pending = PendingUnmask { survivors, lists, message: Wiped::default() };
            client.check_quorum(pending, &slots::encode((0..4).map(sign))).err()
        };
        assert_eq!([offer(2), offer(3)], [Some(Refusal::NoQuorum.into()), None]);
    }
}
