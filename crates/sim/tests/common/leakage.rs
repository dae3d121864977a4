//! Two ways to tell whether a view depends on a secret.

use hushsum_math::{F, vector};

/// The affine space that a view fills as the honest parties' coins vary.
///
/// A view that is linear in uniform coins is uniform on this space. Two inputs with the same space thus
/// give the same distribution, and one view outside it tells them apart.
pub struct Span {
    origin: Vec<F>,
    /// In echelon form: a position, and a direction that is one there and zero at all earlier ones.
    directions: Vec<(usize, Vec<F>)>,
}

impl Span {
    /// Draws views until two add nothing. While a direction is missing, each does so once in 2^31.
    pub fn of(mut view: impl FnMut(u64) -> Vec<F>) -> Self {
        let mut span = Self { origin: view(0), directions: Vec::new() };
        let mut draws = 0;
        while draws < span.rank() + 2 {
            draws += 1;
            let rest = span.reduce(view(draws as u64));
            if let Some(at) = rest.iter().position(|&element| element != F::ZERO) {
                let scale = rest[at].inverse();
                span.directions.push((at, rest.into_iter().map(|element| element * scale).collect()));
            }
        }
        span
    }

    pub fn rank(&self) -> usize {
        self.directions.len()
    }

    pub fn contains(&self, view: Vec<F>) -> bool {
        self.reduce(view).iter().all(|&element| element == F::ZERO)
    }

    fn reduce(&self, mut view: Vec<F>) -> Vec<F> {
        assert_eq!(view.len(), self.origin.len(), "the length of a view varies");
        vector::add_scaled(&mut view, &self.origin, F::ZERO - F::ONE);
        for (at, direction) in &self.directions {
            let factor = F::ZERO - view[*at];
            vector::add_scaled(&mut view, direction, factor);
        }
        view
    }
}

/// A fair bit strays this many standard deviations once in 500 million tests.
pub const FAIR: f64 = 6.0;

/// How far the most biased of the 64 bits of these words is from fair, in standard deviations.
pub fn bias(words: impl IntoIterator<Item = u64>) -> f64 {
    let (mut ones, mut count) = ([0u32; 64], 0.0);
    for word in words {
        ones.iter_mut().enumerate().for_each(|(bit, ones)| *ones += (word >> bit & 1) as u32);
        count += 1.0;
    }
    assert!(count >= 256.0, "too few words to tell");
    ones.into_iter().map(|ones| (2.0 * f64::from(ones) - count).abs() / count.sqrt()).fold(0.0, f64::max)
}
