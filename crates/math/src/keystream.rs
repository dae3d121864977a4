//! AES-128 in counter mode, the source of every long pseudorandom vector.

use aes::Aes128Enc;
use aes::cipher::consts::U16;
use aes::cipher::{
    Array, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, KeyInit,
    ParBlocks,
};
use bytemuck::Pod;

/// A pseudorandom byte string, any part of which can be made on its own.
///
/// Block `i` is the encryption of an 8-byte nonce followed by `i` in little-endian order. The nonce
/// is secret and comes with the key, so attacking many streams at once is no easier than attacking one.
pub struct Keystream {
    cipher: Aes128Enc,
    nonce: u64,
}

impl Drop for Keystream {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.nonce);
    }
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

    /// Fills `out` from block `first` on. It is fastest on multiples of 1 KiB.
    pub fn fill(&self, first: u64, out: &mut [u8]) {
        self.merge(first, out, |_, random| random);
    }

    /// Merges the stream's little-endian words, from block `first` on, into `words`.
    pub(crate) fn merge<W: Pod>(&self, first: u64, words: &mut [W], merge: impl Fn(W, W) -> W) {
        self.cipher.encrypt_with_backend(Merge { nonce: self.nonce, first, words, merge });
    }
}

/// A loop that the cipher compiles into each of its backends, so counters and keystream stay in registers.
struct Merge<'a, W, M> {
    nonce: u64,
    first: u64,
    words: &'a mut [W],
    merge: M,
}

impl<W, M> BlockSizeUser for Merge<'_, W, M> {
    type BlockSize = U16;
}

impl<W: Pod, M: Fn(W, W) -> W> BlockCipherEncClosure for Merge<'_, W, M> {
    #[inline(always)]
    fn call<B: BlockCipherEncBackend<BlockSize = U16>>(self, backend: &B) {
        let mut counter = [self.nonce, self.first];
        let mut batches = self.words.chunks_exact_mut(size_of::<ParBlocks<B>>() / size_of::<W>());
        for words in &mut batches {
            merge_batch(backend, &mut counter, words, &self.merge);
        }
        if let rest @ [_, ..] = batches.into_remainder() {
            merge_batch(backend, &mut counter, rest, &self.merge);
        }
    }
}

/// Encrypts as many blocks as the backend takes at once.
#[inline(always)]
fn merge_batch<W: Pod, B: BlockCipherEncBackend<BlockSize = U16>>(
    backend: &B,
    counter: &mut [u64; 2],
    words: &mut [W],
    merge: impl Fn(W, W) -> W,
) {
    let mut blocks = ParBlocks::<B>::default();
    for block in &mut blocks {
        block.0 = bytemuck::cast(*counter);
        counter[1] += 1;
    }
    backend.encrypt_par_blocks((&mut blocks).into());
    let random = Array::cast_slice_to_core(&blocks).as_flattened().chunks_exact(size_of::<W>());
    for (word, random) in words.iter_mut().zip(random) {
        *word = merge(*word, bytemuck::pod_read_unaligned(random));
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::cipher::{AES_128, EncryptingKey, UnboundCipherKey};

    use super::*;

    #[test]
    fn matches_another_library() {
        let seed: [u8; 32] = std::array::from_fn(|i| i as u8 * 7);
        let counters = (5..305u64).flat_map(|i| [&seed[24..], &i.to_le_bytes()].concat());
        let mut expected: Vec<u8> = counters.collect();
        let key = EncryptingKey::ecb(UnboundCipherKey::new(&AES_128, &seed[..16]).unwrap()).unwrap();
        key.encrypt(&mut expected).unwrap();

        for len in [0, 5, 16, 1024, expected.len()] {
            let mut stream = vec![0; len];
            Keystream::new(&seed).fill(5, &mut stream);
            assert_eq!(stream, expected[..len]);
        }
    }
}
