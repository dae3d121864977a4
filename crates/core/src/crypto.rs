//! The primitives, each behind the narrowest interface that the protocols need: BLAKE3, Ed25519,
//! X25519 and AES-128-GCM. Every hash, key and signature takes a label that no other use shares.

use std::fmt;

use aws_lc_rs::signature::KeyPair;
use aws_lc_rs::{aead, agreement, signature};
use hex_literal::hex;
use hushsum_math::{Keystream, Wiped};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::wire;

/// A BLAKE3 hash.
pub type Digest = [u8; 32];

/// Hashes data.
pub fn hash(label: &str, data: &impl Serialize) -> Digest {
    blake3::hash(&encode(label, data)).into()
}

/// The encoding is wiped, since the data may be private, as the digest of an update is.
fn encode(label: &str, data: &impl Serialize) -> Wiped<u8> {
    wire::encode(&(label, data)).into()
}

/// Thirty-two secret bytes. They are boxed, since a move would leave a copy that nothing wipes.
#[derive(Serialize, Deserialize)]
pub struct Secret(Box<Zeroizing<[u8; 32]>>);

impl Secret {
    /// Wraps the bytes, and wipes them when dropped.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Box::new(bytes.into()))
    }

    /// The bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// An independent secret for each label and context.
    pub fn derive(&self, label: &str, context: &impl Serialize) -> Self {
        Self::new(blake3::keyed_hash(&self.0, &encode(label, context)).into())
    }

    /// The pseudorandom stream with this seed.
    pub fn keystream(&self) -> Keystream {
        Keystream::new(&self.0)
    }

    /// Encrypts in place and appends [`TAG`] bytes. Never use a nonce twice with one key.
    pub fn seal(&self, nonce: u64, message: &mut Vec<u8>) {
        let (key, nonce) = self.aead(nonce);
        key.seal_in_place_append_tag(nonce, aead::Aad::empty(), message).expect("messages are under 64 GiB");
    }

    /// Undoes [`seal`](Self::seal), or returns `None` if the message is not authentic.
    pub fn open(&self, nonce: u64, message: &mut Vec<u8>) -> Option<()> {
        let (key, nonce) = self.aead(nonce);
        let len = key.open_in_place(nonce, aead::Aad::empty(), message).ok()?.len();
        message.truncate(len);
        Some(())
    }

    /// As in TLS 1.3, part of the secret masks the nonce.
    fn aead(&self, nonce: u64) -> (aead::LessSafeKey, aead::Nonce) {
        let key = aead::UnboundKey::new(&aead::AES_128_GCM, &self.0[..16]).expect("a 16-byte key");
        let mut masked: [u8; 12] = *self.0.last_chunk().expect("12 of 32 bytes");
        masked.iter_mut().zip(nonce.to_le_bytes()).for_each(|(mask, byte)| *mask ^= byte);
        (aead::LessSafeKey::new(key), aead::Nonce::assume_unique_for_key(masked))
    }
}

/// The bytes that sealing adds.
pub const TAG: usize = 16;

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// A party's source of secrets. Its state moves on with each one, so it cannot reveal earlier ones.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rng(Secret);

impl Rng {
    /// Randomness from the operating system: the only choice for real data.
    pub fn system() -> Self {
        let mut state = Secret::new([0; 32]);
        getrandom::fill(&mut state.0[..]).expect("the operating system has a random number generator");
        Self(state)
    }

    /// A repeatable stream, for simulations. Whoever guesses the seed learns every secret.
    pub fn insecure_from_seed(seed: u64) -> Self {
        Self(Secret::new(hash("repeatable run", &seed)))
    }

    /// A fresh secret.
    pub fn secret(&mut self) -> Secret {
        let secret = self.0.derive("rng output", &());
        self.0 = self.0.derive("rng state", &());
        secret
    }

    /// An independent source.
    pub fn fork(&mut self) -> Self {
        Self(self.secret())
    }
}

/// A party's long-lived signing key.
#[derive(Debug)]
pub struct Identity(signature::Ed25519KeyPair);

/// The public half of an [`Identity`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// An Ed25519 signature, in its two halves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(pub [[u8; 32]; 2]);

impl Identity {
    /// A new identity.
    pub fn generate(rng: &mut Rng) -> Self {
        Self::from_secret(&rng.secret())
    }

    /// The identity with this secret key.
    pub fn from_secret(secret: &Secret) -> Self {
        Self(signature::Ed25519KeyPair::from_seed_unchecked(secret.expose()).expect("any 32 bytes are a key"))
    }

    /// The key to put in the roster.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("a 32-byte key"))
    }

    /// Signs a statement of the kind that `label` names.
    pub fn sign(&self, label: &str, statement: &impl Serialize) -> Signature {
        Signature(bytemuck::pod_read_unaligned(self.0.sign(&hash(label, statement)).as_ref()))
    }
}

impl PublicKey {
    /// Whether this key signed the statement.
    #[must_use]
    pub fn signed(&self, label: &str, statement: &impl Serialize, signature: &Signature) -> bool {
        let key = signature::UnparsedPublicKey::new(&signature::ED25519, &self.0);
        !self.has_low_order() && key.verify(&hash(label, statement), signature.0.as_flattened()).is_ok()
    }

    /// Whether anyone could sign for this key, as for a placeholder of zeros. The library does not check
    /// this.
    pub fn has_low_order(&self) -> bool {
        // The low-order points' y: 0, 1, -1, then 0 and 1 plus the modulus, and two of order 8.
        const LOW: [[u8; 32]; 7] = [
            hex!("0000000000000000000000000000000000000000000000000000000000000000"),
            hex!("0100000000000000000000000000000000000000000000000000000000000000"),
            hex!("ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f"),
            hex!("edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f"),
            hex!("eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f"),
            hex!("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"),
            hex!("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"),
        ];
        let mut y = self.0;
        y[31] &= 0x7f;
        LOW.contains(&y)
    }
}

/// An X25519 key for one aggregation, or less.
#[derive(Debug)]
pub struct ExchangeKey(agreement::PrivateKey);

/// The public half of an [`ExchangeKey`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ExchangePublic(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl ExchangeKey {
    /// The key with this secret.
    pub fn from_secret(secret: &Secret) -> Self {
        let key = agreement::PrivateKey::from_private_key(&agreement::X25519, secret.expose());
        Self(key.expect("any 32 bytes are a key"))
    }

    /// The half to send.
    pub fn public(&self) -> ExchangePublic {
        let public = self.0.compute_public_key().expect("an X25519 key has a public half");
        ExchangePublic(public.as_ref().try_into().expect("a 32-byte key"))
    }

    /// The secret shared with `peer`, or `None` if its key has low order. The context must hold both
    /// public keys.
    pub fn agree(&self, peer: &ExchangePublic, label: &str, context: &impl Serialize) -> Option<Secret> {
        let peer = agreement::UnparsedPublicKey::new(&agreement::X25519, &peer.0);
        let extract = |point: &[u8]| Ok(Secret::new(blake3::hash(point).into()).derive(label, context));
        agreement::agree(&self.0, peer, (), extract).ok()
    }
}

impl ExchangePublic {
    /// Whether every agreement with this key would give zero.
    pub fn has_low_order(&self) -> bool {
        static PROBE: std::sync::LazyLock<ExchangeKey> =
            std::sync::LazyLock::new(|| ExchangeKey::from_secret(&Secret::new([1; 32])));
        PROBE.agree(self, "low-order probe", &()).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_label_statement_and_key() {
        let mut rng = Rng::insecure_from_seed(1);
        let (signer, other) = (Identity::generate(&mut rng), Identity::generate(&mut rng));
        let signature = signer.sign("a", &1);
        assert!(signer.public().signed("a", &1, &signature));
        assert!(!signer.public().signed("b", &1, &signature));
        assert!(!signer.public().signed("a", &2, &signature));
        assert!(!other.public().signed("a", &1, &signature));
    }

    #[test]
    fn nobody_signs_for_a_key_of_low_order() {
        let one = std::array::from_fn(|at| u8::from(at == 0));
        let of_order_8 = hex!("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa");
        for key in [[0; 32], one, of_order_8] {
            assert!((0..64).all(|statement| !PublicKey(key).signed(
                "a",
                &statement,
                &Signature([one, [0; 32]])
            )));
        }
    }

    #[test]
    fn both_ends_agree_unless_a_key_has_low_order() {
        let mut rng = Rng::insecure_from_seed(2);
        let [a, b] = [(); 2].map(|()| ExchangeKey::from_secret(&rng.secret()));
        let shared = |key: &ExchangeKey, peer| key.agree(&peer, "test", &()).map(|secret| secret.0);
        assert_eq!(shared(&a, b.public()).unwrap(), shared(&b, a.public()).unwrap());
        assert!(!a.public().has_low_order());
        for first_byte in [0, 1] {
            let low = ExchangePublic(std::array::from_fn(|i| if i == 0 { first_byte } else { 0 }));
            assert!(low.has_low_order());
            assert_eq!(shared(&a, low), None);
        }
    }

    #[test]
    fn a_sealed_message_opens_only_unchanged_and_under_its_nonce() {
        let key = Rng::insecure_from_seed(3).secret();
        let mut message = b"update".to_vec();
        key.seal(7, &mut message);
        assert_eq!(key.open(8, &mut message.clone()), None);
        assert_eq!(key.open(7, &mut message[1..].to_vec()), None);
        key.open(7, &mut message).unwrap();
        assert_eq!(message, b"update");
    }
}
