//! The arithmetic under hushsum: prime fields, packed Shamir codes, the proofs that shared secrets
//! are bits, and the mask and bit-packing kernels.
//!
//! | For | Modules |
//! | --- | --- |
//! | the sum | [`mask`] adds pseudorandom masks, and [`pack`] packs words for the wire |
//! | committees | [`Code`] shares [`bits`] over a [`Field`], which is [`Small`] or [`Large`]. [`folds`] or the sumcheck in [`proof`] prove that they are bits, [`Decoder`] corrects errors, and a [`polynomial`] compares |
//! | a quantile in the clear | [`select`] |
//! | all | [`Keystream`], [`Wiped`] memory, and [`simd`] dispatch |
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
pub mod folds;
mod keystream;
mod large;
pub mod mask;
pub mod pack;
pub mod polynomial;
pub mod proof;
pub mod select;
pub mod simd;
mod small;
pub mod vector;
mod wiped;

pub use code::Code;
pub use decode::Decoder;
pub use field::{Elements, Field, Values};
pub use keystream::Keystream;
pub use large::Large;
pub use large::element::{Ext, F, P};
pub use large::interpolate::Domain;
pub use small::Small;
pub use wiped::{Wiped, wipe};
