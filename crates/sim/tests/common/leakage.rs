//! Two ways to tell whether a view depends on a secret.

use hushsum_math::Field;

/// The affine space that a view fills as the honest parties' coins vary.
///
/// A view that is linear in uniform coins is uniform on this space. Two inputs with the same space thus
/// give the same distribution, and one view outside it tells them apart.
pub struct Span<K: Field> {
    field: K,
    origin: Vec<K::Element>,
    /// In echelon form: a position, and a direction that is one there and zero at all earlier ones.
    directions: Vec<(usize, Vec<K::Element>)>,
}

impl<K: Field> Span<K> {
    /// Draws views until so many in a row add nothing that a direction is unlikely to be missing.
    pub fn of(field: K, mut view: impl FnMut(u64) -> Vec<K::Element>) -> Self {
        let mut span = Self { field, origin: view(0), directions: Vec::new() };
        let (mut draws, mut idle) = (0, 0);
        while idle < 62 / field.order().ilog2() {
            (draws, idle) = (draws + 1, idle + 1);
            let rest = span.reduce(view(draws));
            if let Some(at) = rest.iter().position(|&element| element != field.element(0)) {
                let mut direction = vec![field.element(0); rest.len()];
                field.add_scaled(&mut direction, &rest, field.inverse(rest[at]));
                span.directions.push((at, direction));
                idle = 0;
            }
        }
        span
    }

    #[allow(dead_code, reason = "only the committees' tests use it")]
    pub fn rank(&self) -> usize {
        self.directions.len()
    }

    /// Positions in a view that fix all others.
    #[allow(dead_code, reason = "only the committees' tests use it")]
    pub fn free_positions(&self) -> impl Iterator<Item = usize> {
        self.directions.iter().map(|&(at, _)| at)
    }

    pub fn contains(&self, view: Vec<K::Element>) -> bool {
        self.reduce(view).iter().all(|&element| element == self.field.element(0))
    }

    fn reduce(&self, mut view: Vec<K::Element>) -> Vec<K::Element> {
        let field = self.field;
        assert_eq!(view.len(), self.origin.len(), "the length of a view varies");
        field.add_scaled(&mut view, &self.origin, field.neg(field.element(1)));
        for (at, direction) in &self.directions {
            let factor = field.neg(view[*at]);
            field.add_scaled(&mut view[*at..], &direction[*at..], factor);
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
