//! AES-128 in counter mode, the source of every long pseudorandom vector.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

use crate::simd::vectorized;

/// A pseudorandom byte string, any part of which can be made on its own.
///
/// Block `i` is the encryption of an 8-byte nonce followed by `i` in little-endian order. The nonce
/// is secret and comes with the key, so an attacker gains nothing from the great number of streams.
pub struct Keystream {
    cipher: Aes128Enc,
    nonce: u64,
}

impl Keystream {
    /// Bytes in a block.
    pub const BLOCK: usize = 16;

    /// The stream of a uniformly random seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        let key: &[u8; 16] = seed.first_chunk().expect("16 of 32 bytes");
        let nonce = seed.last_chunk().expect("8 of 32 bytes");
        Self { cipher: Aes128Enc::new(key.into()), nonce: u64::from_le_bytes(*nonce) }
    }

    /// Fills `out`, a whole number of blocks, from block `first` on. It is fastest on multiples of
    /// 1 KiB that fit the first-level cache.
    pub fn fill(&self, first: u64, out: &mut [u8]) {
        let (blocks, rest) = out.as_chunks_mut::<{ Self::BLOCK }>();
        assert!(rest.is_empty(), "a keystream comes in whole blocks");
        vectorized(
            #[inline(always)]
            || {
                for (block, index) in blocks.iter_mut().zip(first..) {
                    *block = bytemuck::cast([self.nonce, index]);
                }
            },
        );
        self.cipher.encrypt_blocks(Array::cast_slice_from_core_mut(blocks));
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::cipher::{AES_128, EncryptingKey, UnboundCipherKey};

    use super::*;
    use crate::simd::tests::on_every_level;

    #[test]
    fn matches_another_library() {
        let seed: [u8; 32] = std::array::from_fn(|i| i as u8 * 7);
        let counters = (5..305u64).flat_map(|i| [&seed[24..], &i.to_le_bytes()].concat());
        let mut expected: Vec<u8> = counters.collect();
        let key = EncryptingKey::ecb(UnboundCipherKey::new(&AES_128, &seed[..16]).unwrap()).unwrap();
        key.encrypt(&mut expected).unwrap();

        let stream = on_every_level(|| {
            let mut out = vec![0; expected.len()];
            Keystream::new(&seed).fill(5, &mut out);
            out
        });
        assert_eq!(stream, expected);
    }
}
