//! The coefficients of the polynomial that takes given values, which is how shared numbers are compared.

use crate::Field;

/// The coefficients, lowest first, of the polynomial of least degree with these `values` at `first`, `first + 1`
/// and so on. There must be no more of them than the field has elements. All is public.
pub fn through<K: Field>(field: K, first: K::Element, values: &[K::Element]) -> Vec<K::Element> {
    let number = |number: usize| field.element(number as u32);
    let mut reciprocals = vec![number(1); values.len()];
    let mut reciprocal =
        field.inverse((1..values.len()).fold(number(1), |product, at| field.mul(product, number(at))));
    for at in (0..values.len()).rev() {
        (reciprocals[at], reciprocal) = (reciprocal, field.mul(reciprocal, number(at)));
    }
    // With the reciprocals of the factorials, Newton's divided differences are one convolution.
    let scaled =
        Vec::from_iter(values.iter().zip(&reciprocals).map(|(&value, &scale)| field.mul(value, scale)));
    reciprocals.iter_mut().skip(1).step_by(2).for_each(|odd| *odd = field.neg(*odd));
    from_newton(field, first, &field.convolve(&scaled, &reciprocals)[..values.len()]).0
}

/// The polynomial with these coefficients in Newton's basis, and the one that vanishes on all its points.
fn from_newton<K: Field>(
    field: K,
    first: K::Element,
    newton: &[K::Element],
) -> (Vec<K::Element>, Vec<K::Element>) {
    if let [constant] = *newton {
        return (vec![constant], vec![field.neg(first), field.element(1)]);
    }
    let (low, high) = newton.split_at(newton.len() / 2);
    let middle = field.add(first, field.element(low.len() as u32));
    let ((low, low_zeros), (high, high_zeros)) =
        (from_newton(field, first, low), from_newton(field, middle, high));
    let mut sum = field.convolve(&low_zeros, &high);
    field.add_to(&mut sum, &low);
    (sum, field.convolve(&low_zeros, &high_zeros))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::field::tests::{in_every_field, random};

    #[test]
    fn it_takes_the_values() {
        fn test<K: Field>(field: K, _: &K::Domain, _: usize) {
            for len in [1, 2, 6, field.order().min(1500) as usize] {
                let values = random(field, &mut StdRng::seed_from_u64(1), len);
                let mut x = field.element(5);
                let coefficients = through(field, x, &values);
                assert_eq!(coefficients.len(), len);
                for value in values {
                    let horner = |sum, &next| field.add(field.mul(sum, x), next);
                    assert_eq!(coefficients.iter().rev().fold(field.element(0), horner), value);
                    x = field.add(x, field.element(1));
                }
            }
        }
        in_every_field!(test);
    }
}
