//! The arithmetic under hushsum: a prime field, packed Shamir codes, the proof that shared secrets
//! are bits, and the mask and bit-packing kernels.
//!
//! | For | Modules |
//! | --- | --- |
//! | the sum | [`mask`] adds pseudorandom masks, and [`pack`] packs words for the wire |
//! | committees | [`Code`] shares [`bits`], [`proof`] proves that they are bits, [`Decoder`] corrects errors |
//! | a quantile in the clear | [`select`] |
//! | all | the field [`F`] and its [`vector`]s, [`Keystream`], [`Wiped`] memory, and [`simd`] dispatch |
//!
//! Every kernel picks AVX-512, AVX2, NEON or portable code at run time, and all of them give the
//! same bytes. This crate is an implementation detail of `hushsum`; its API may change in any
//! release.

#[cfg(target_endian = "big")]
compile_error!("hushsum reads vectors straight from little-endian messages");

pub mod bits;
mod code;
mod decode;
mod field;
mod interpolate;
mod keystream;
mod lanes;
pub mod mask;
pub mod pack;
pub mod proof;
pub mod select;
pub mod simd;
pub mod vector;
mod wiped;

pub use code::Code;
pub use decode::Decoder;
pub use field::{Ext, F, P};
pub use interpolate::Domain;
pub use keystream::Keystream;
pub use wiped::{Wiped, wipe};
