//! Short names for operations on vectors of the large field, for code that uses no other.

use crate::{F, Field, Keystream, Large, Wiped};

/// Adds `terms` to the start of `sums`.
pub fn add(sums: &mut [F], terms: &[F]) {
    Large.add_to(sums, terms);
}

/// Adds `factor` times `terms` to the start of `sums`.
pub fn add_scaled(sums: &mut [F], terms: &[F], factor: F) {
    Large.add_scaled(sums, terms, factor);
}

/// Exactly uniform elements.
pub fn sample(stream: &Keystream, len: usize) -> Wiped<F> {
    let mut elements = Wiped::zeros(len);
    Large.sample(stream, &mut elements);
    elements
}
