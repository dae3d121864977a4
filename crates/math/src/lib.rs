//! The arithmetic under hushsum: a prime field, packed Shamir codes, the proof that shared secrets
//! are bits, and the mask and bit-packing kernels.
//!
//! Every kernel picks AVX-512, AVX2, NEON or portable code at run time, and all of them give the
//! same bytes. This crate is an implementation detail of `hushsum`; its API may change in any
//! release.

#[cfg(target_endian = "big")]
compile_error!("hushsum reads vectors straight from little-endian messages");

mod keystream;
pub mod pack;
pub mod simd;
mod wiped;

pub use keystream::Keystream;
pub use wiped::Wiped;
