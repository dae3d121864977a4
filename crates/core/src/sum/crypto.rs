//! The sum's key derivations, commitments, MACs and signatures. Each has a label of its own and depends on
//! the job's digest, so none is valid in another role or another aggregation.

use hushsum_math::Wiped;
use hushsum_math::mask::Mask;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::Job;
use super::shamir::Share;
use crate::Identity;
use crate::crypto::{Digest, ExchangeKey, ExchangePublic, Secret, Signature, TAG};

/// A client's two public keys, in the order of [`KeyKind`].
pub(super) type PublicKeys = [[u8; 32]; 2];

/// A commitment or a MAC.
pub(super) type Tag = [u8; 16];

/// A share of both seeds, in the order of [`SeedKind`], encrypted.
pub(super) type Sealed = [u8; 2 * size_of::<Share>() + TAG];

/// A client's two X25519 keys: one gives its pair masks, and the other its channels to its neighbours.
#[derive(Clone, Copy, Serialize)]
pub(super) enum KeyKind {
    Mask,
    Channel,
}

/// The two seeds that a client shares. The server may learn only one, since both together unmask the update.
#[derive(Clone, Copy, Serialize)]
pub(super) enum SeedKind {
    SelfMask,
    MaskKey,
}

/// A public statement that an identity signs.
#[derive(Clone, Copy, Serialize)]
pub(super) enum Statement<'a> {
    Keys(&'a PublicKeys),
    /// The digests of the list of sharers and of the list of survivors.
    Lists(&'a [Digest; 2]),
    /// The digests of the list of survivors and of the result's values.
    Result {
        survivors: &'a Digest,
        value: &'a Digest,
    },
}

fn tag(secret: Secret) -> Tag {
    *secret.expose().first_chunk().expect("16 of 32 bytes")
}

impl Job {
    pub(super) fn sign(&self, identity: &Identity, statement: Statement) -> Signature {
        identity.sign("sum statement", &(self.digest, statement))
    }

    pub(super) fn signed(&self, party: usize, statement: Statement, signature: &Signature) -> bool {
        self.session.roster.keys()[party].signed("sum statement", &(self.digest, statement), signature)
    }

    pub(super) fn mask_key(&self, owner: usize, seed: &Share) -> ExchangeKey {
        ExchangeKey::from_secret(&seed.derive("sum mask key", &(self.digest, owner)))
    }

    pub(super) fn self_mask(&self, owner: usize, seed: &Share, subtract: bool) -> Mask {
        Mask { stream: seed.derive("sum self mask", &(self.digest, owner)).keystream(), subtract }
    }

    /// The shared secret of two clients. It depends on both their numbers and all their keys: otherwise a
    /// colluder could copy an honest client's key, and make two of a third client's masks cancel.
    pub(super) fn agree(
        &self,
        purpose: KeyKind,
        key: &ExchangeKey,
        own: (usize, &PublicKeys),
        other: (usize, &PublicKeys),
    ) -> Option<Secret> {
        let context = (self.digest, purpose, own.min(other), own.max(other));
        key.agree(&ExchangePublic(other.1[purpose as usize]), "sum pair", &context)
    }

    /// Commits to the share that `holder` has, or to the seed itself if that is the owner.
    pub(super) fn commit(&self, owner: usize, holder: usize, seed: SeedKind, share: &Share) -> Tag {
        tag(share.derive("sum commitment", &(self.digest, owner, holder, seed)))
    }
}

/// The mask that client `own` adds for `other`, who adds its negative.
pub(super) fn pair_mask(secret: &Secret, own: usize, other: usize) -> Mask {
    Mask { stream: secret.keystream(), subtract: own > other }
}

/// Encrypts and authenticates what two neighbours send each other through the server. A route is
/// `[sender, receiver]`. Each derived key protects one message, so a fixed nonce is safe.
#[derive(Serialize, Deserialize)]
pub(super) struct PairChannel(pub Secret);

impl PairChannel {
    pub fn seal(&self, route: [usize; 2], shares: &[Share; 2]) -> Sealed {
        let mut message = Vec::with_capacity(size_of::<Sealed>());
        message.extend(bytemuck::bytes_of(shares));
        self.0.derive("sum shares", &route).seal(0, &mut message);
        bytemuck::pod_read_unaligned(&message)
    }

    pub fn open(&self, route: [usize; 2], sealed: &Sealed) -> Option<[Share; 2]> {
        let mut message = Wiped::from(sealed.to_vec());
        self.0.derive("sum shares", &route).open(0, &mut message)?;
        Some(bytemuck::pod_read_unaligned(&message))
    }

    pub fn mac(&self, route: [usize; 2], sharers: &Digest) -> Tag {
        tag(self.0.derive("sum sharers", &(route, sharers)))
    }

    pub fn verify(&self, route: [usize; 2], sharers: &Digest, mac: &Tag) -> bool {
        self.mac(route, sharers).ct_eq(mac).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sum::job::tests::job;
    use crate::{Options, Rng};

    #[test]
    fn a_copied_key_gives_another_mask() {
        let (job, mut rng) = (job(3, &Options::default()), Rng::insecure_from_seed(1));
        let [victim, honest] = [(); 2].map(|()| ExchangeKey::from_secret(&rng.secret()));
        let [own, copied] = [&victim, &honest].map(|key| [key.public().0; 2]);
        // Client 1 subtracts its mask with 0, and adds that with 2, who announced the keys of 0.
        let [below, above] =
            [0, 2].map(|at| job.agree(KeyKind::Mask, &victim, (1, &own), (at, &copied)).unwrap());
        assert_ne!(below.expose(), above.expose());
    }

    #[test]
    fn a_message_cannot_be_reflected_to_its_sender() {
        let mut rng = Rng::insecure_from_seed(2);
        let channel = PairChannel(rng.secret());
        let sealed = channel.seal([0, 1], &[Share::random(&mut rng); 2]);
        assert!(channel.open([0, 1], &sealed).is_some() && channel.open([1, 0], &sealed).is_none());
        assert!(!channel.verify([1, 0], &[0; 32], &channel.mac([0, 1], &[0; 32])));
    }

    #[test]
    fn seeds_that_differ_in_any_one_bit_give_unrelated_masks() {
        let job = job(3, &Options::default());
        let words = |seed: [u8; 20]| {
            let mut words = [0u64; 16];
            job.self_mask(0, &bytemuck::cast(seed), false)
                .stream
                .fill(0, bytemuck::cast_slice_mut(&mut words));
            words
        };
        for bit in 0..160 {
            let flipped = words(std::array::from_fn(|at| u8::from(at == bit / 8) << (bit % 8)));
            let differing: u32 = flipped.iter().zip(words([0; 20])).map(|(a, b)| (a ^ b).count_ones()).sum();
            assert!((430..594).contains(&differing), "bit {bit} changes {differing} of 1024");
        }
    }
}
