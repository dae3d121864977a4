//! What secret sharing needs from a prime field. There are two: [`Large`](crate::Large) and [`Small`](crate::Small).
//!
//! Only the kernels behind this trait differ between them. No operation branches on an element.

use std::fmt::Debug;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use crate::{Keystream, Wiped};

/// A prime field, with kernels for long vectors. An operation on two vectors stops at the end of the shorter one.
pub trait Field: Copy + Debug + Send + Sync {
    /// An element in memory. Zero bytes are zero.
    type Element: Pod + Eq + Debug + Send + Sync;
    /// The *points* at which polynomials are evaluated, numbered from 0.
    type Domain: Clone + Debug + Send + Sync;

    /// The number of elements.
    fn order(self) -> u32;
    /// The element for a number below the order.
    fn element(self, number: u32) -> Self::Element;
    /// Undoes [`element`](Self::element).
    fn number(self, element: Self::Element) -> u32;
    /// The element that a point stands for.
    fn point(self, domain: &Self::Domain, point: usize) -> Self::Element;

    /// The sum.
    fn add(self, a: Self::Element, b: Self::Element) -> Self::Element;
    /// The difference.
    fn sub(self, a: Self::Element, b: Self::Element) -> Self::Element;
    /// The product.
    fn mul(self, a: Self::Element, b: Self::Element) -> Self::Element;

    /// The negative.
    fn neg(self, a: Self::Element) -> Self::Element {
        self.sub(self.element(0), a)
    }

    /// The inverse of an element that is not zero.
    fn inverse(self, a: Self::Element) -> Self::Element {
        let exponent = self.order() - 2;
        (0..=exponent.ilog2()).rev().fold(self.element(1), |power, bit| {
            let square = self.mul(power, power);
            if exponent >> bit & 1 == 1 { self.mul(square, a) } else { square }
        })
    }

    /// Adds `terms` to `sums`.
    fn add_to(self, sums: &mut [Self::Element], terms: &[Self::Element]);
    /// Adds `factor` times `terms` to `sums`.
    fn add_scaled(self, sums: &mut [Self::Element], terms: &[Self::Element], factor: Self::Element);
    /// Adds the products of `a` and `b`, element by element, to `sums`.
    fn add_products(self, sums: &mut [Self::Element], a: &[Self::Element], b: &[Self::Element]);
    /// Adds one `term` to all `sums`.
    fn add_constant(self, sums: &mut [Self::Element], term: Self::Element);
    /// Writes `v * (v - 1)` for each of the `values`. That *defect* is zero exactly for bits.
    fn bit_defects(self, values: &[Self::Element], out: &mut [Self::Element]);
    /// [`element`](Self::element) for a whole vector.
    fn elements(self, numbers: &[u32]) -> Wiped<Self::Element>;
    /// [`number`](Self::number) for a whole vector.
    fn numbers(self, elements: &[Self::Element]) -> Wiped<u32>;

    /// Fills `out` with exactly uniform elements. A shorter `out` gets the first of the same elements.
    fn sample(self, stream: &Keystream, out: &mut [Self::Element]);

    /// The bytes that this many elements take in a message.
    fn packed_len(self, len: usize) -> usize;
    /// Writes elements to `out`, which must have their [`packed_len`](Self::packed_len).
    fn pack(self, elements: &[Self::Element], out: &mut [u8]);
    /// Reads the first elements of untrusted `bytes`, which must hold that many. Fails unless they are canonical.
    fn unpack(self, bytes: &[u8], out: &mut [Self::Element]) -> Option<()>;

    /// Takes many polynomials from their values at the `known` points to those at the `wanted` ones. There is an
    /// input for each known point, and an output for each wanted one.
    fn interpolate(
        self,
        domain: &Self::Domain,
        known: &[usize],
        wanted: &[usize],
        inputs: &[Values<Self::Element>],
        outputs: Vec<&mut [Self::Element]>,
    );

    /// Mixes the `inputs` by a matrix in which any choice of as many columns as there are `outputs` is invertible.
    fn extract(
        self,
        domain: &Self::Domain,
        inputs: &[Values<Self::Element>],
        outputs: Vec<&mut [Self::Element]>,
    );

    /// Writes linear combinations of the `inputs`. The public `matrix` has a row of weights for each output.
    fn combine(
        self,
        matrix: &[Self::Element],
        inputs: &[&[Self::Element]],
        outputs: Vec<&mut [Self::Element]>,
    );

    /// How many challenges it takes to [`fold`](Self::fold) up to `len` elements into this many `outputs`.
    fn fold_challenges(self, len: usize, outputs: usize) -> usize;
    /// Adds random linear combinations to `sums`: of the defects of the `bits`, and the `others`. If the `challenges`
    /// are uniform and those are not all zero, no result has a chance above `2 / order^sums.len()`.
    fn fold(
        self,
        challenges: &[Self::Element],
        bits: &[Self::Element],
        others: &[Self::Element],
        sums: &mut [Self::Element],
    );

    /// The product of two public polynomials, given by their coefficients.
    fn convolve(self, a: &[Self::Element], b: &[Self::Element]) -> Vec<Self::Element>;
}

/// Implements the methods that go element by element. Default methods would be compiled anew in each crate
/// that uses them, without this crate's optimisation.
macro_rules! elementwise {
    () => {
        fn add_to(self, sums: &mut [Self::Element], terms: &[Self::Element]) {
            elementwise!(for (sum, &term) in sums.iter_mut().zip(terms) => *sum = self.add(*sum, term));
        }

        fn add_scaled(self, sums: &mut [Self::Element], terms: &[Self::Element], factor: Self::Element) {
            elementwise!(for (sum, &term) in sums.iter_mut().zip(terms) => *sum = self.mul_add(term, factor, *sum));
        }

        fn add_products(self, sums: &mut [Self::Element], a: &[Self::Element], b: &[Self::Element]) {
            elementwise!(for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) => *sum = self.mul_add(a, b, *sum));
        }

        fn add_constant(self, sums: &mut [Self::Element], term: Self::Element) {
            elementwise!(for sum in sums.iter_mut() => *sum = self.add(*sum, term));
        }

        fn bit_defects(self, values: &[Self::Element], out: &mut [Self::Element]) {
            let one = self.element(1);
            elementwise!(for (out, &value) in out.iter_mut().zip(values) => *out = self.mul(value, self.sub(value, one)));
        }

        fn elements(self, numbers: &[u32]) -> Wiped<Self::Element> {
            let mut elements = Wiped::zeros(numbers.len());
            let out = &mut elements[..];
            elementwise!(for (out, &number) in out.iter_mut().zip(numbers) => *out = self.element(number));
            elements
        }

        fn numbers(self, elements: &[Self::Element]) -> Wiped<u32> {
            let mut numbers = Wiped::zeros(elements.len());
            let out = &mut numbers[..];
            elementwise!(for (out, &element) in out.iter_mut().zip(elements) => *out = self.number(element));
            numbers
        }
    };
    (for $item:pat in $items:expr => $body:expr) => {
        $crate::simd::vectorized(
            #[inline(always)]
            move || {
                for $item in $items {
                    $body
                }
            },
        )
    };
}
pub(crate) use elementwise;

/// The product of two polynomials, term by term.
pub(crate) fn schoolbook<K: Field>(field: K, a: &[K::Element], b: &[K::Element]) -> Vec<K::Element> {
    let mut product = vec![field.element(0); a.len() + b.len() - 1];
    a.iter().enumerate().for_each(|(power, &factor)| field.add_scaled(&mut product[power..], b, factor));
    product
}

/// The values of many polynomials at one point.
#[derive(Clone, Copy)]
pub enum Values<'a, E> {
    /// Field elements. If they run out, zeros follow.
    Elements(&'a [E]),
    /// Zeros and ones, sixteen to a word.
    Bits(&'a [u16]),
}

/// Secret elements of either field. State is kept in these, so that only functions need to name the field.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Elements(Wiped<u8>);

impl Elements {
    /// The elements, as those of the field that they came from.
    pub fn view<E: Pod>(&self) -> &[E] {
        bytemuck::cast_slice(&self.0)
    }

    /// As [`view`](Self::view), to change them.
    pub fn view_mut<E: Pod>(&mut self) -> &mut [E] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    /// Takes the last `len` elements away.
    pub fn split_off_last<E: Pod>(&mut self, len: usize) -> Wiped<E> {
        let kept = self.view::<E>().len() - len;
        let last = self.view()[kept..].to_vec().into();
        self.0.truncate(kept * size_of::<E>());
        last
    }

    /// Undoes the conversion from a vector, without a copy.
    pub fn into_vector<E: Pod>(self) -> Wiped<E> {
        bytemuck::cast_vec(self.0.release()).into()
    }
}

impl<E: Pod> From<Wiped<E>> for Elements {
    fn from(elements: Wiped<E>) -> Self {
        Self(bytemuck::cast_vec(elements.release()).into())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::simd::tests::on_every_level;

    /// Runs a generic test in the large field and in every small one, each with a domain of up to 128 points.
    macro_rules! in_every_field {
        ($test:ident) => {
            $test($crate::Large, &$crate::Domain::new(128), 128);
            $crate::Small::all().for_each(|field| $test(field, &(), $crate::Field::order(field) as usize));
        };
    }
    pub(crate) use in_every_field;

    /// Random elements, half of them at the edges or the middle of the range, where sums overflow first.
    pub fn random<K: Field>(field: K, rng: &mut StdRng, len: usize) -> Vec<K::Element> {
        let p = field.order();
        let mut number = || match rng.random() {
            true => [0, 1, p / 2, p / 2 + 1, p - 1][rng.random_range(0..5)],
            false => rng.random_range(0..p),
        };
        (0..len).map(|_| field.element(number())).collect()
    }

    fn rng() -> StdRng {
        StdRng::seed_from_u64(1)
    }

    #[test]
    fn vectors_agree_with_integers() {
        fn test<K: Field>(field: K, _: &K::Domain, _: usize) {
            let (rng, p) = (&mut rng(), u64::from(field.order()));
            let [a, b, c] = [(); 3].map(|()| random(field, rng, 3001));
            let results = on_every_level(|| {
                let mut out = [(); 5].map(|()| c.clone());
                field.add_to(&mut out[0], &a);
                field.add_scaled(&mut out[1], &a, b[0]);
                field.add_products(&mut out[2], &a, &b);
                field.add_constant(&mut out[3], b[1]);
                field.bit_defects(&a, &mut out[4]);
                out.map(|out| field.numbers(&out).to_vec())
            });
            assert_eq!(*field.elements(&field.numbers(&a)), a);
            let number = |element| u64::from(field.number(element));
            for at in 0..a.len() {
                let [x, y, z] = [a[at], b[at], c[at]].map(number);
                let expected = [z + x, z + x * number(b[0]), z + x * y, z + number(b[1]), x * (x + p - 1)];
                assert_eq!(results.each_ref().map(|out| u64::from(out[at])), expected.map(|sum| sum % p));
                assert_eq!(field.mul(field.mul(a[at], field.inverse(a[at])), a[at]), a[at]);
            }
        }
        in_every_field!(test);
    }

    #[test]
    fn any_start_of_a_packed_vector_comes_back() {
        fn test<K: Field>(field: K, _: &K::Domain, _: usize) {
            for len in [0, 1, 8, 9, 511, 512, 513, 2000] {
                let elements = random(field, &mut rng(), len);
                let mut bytes = on_every_level(|| {
                    let mut bytes = vec![0xff; field.packed_len(len)];
                    field.pack(&elements, &mut bytes);
                    bytes
                });
                for start in [len, len / 3] {
                    let mut out = vec![field.element(1); start];
                    assert_eq!((field.unpack(&bytes, &mut out), &out[..]), (Some(()), &elements[..start]));
                }
                bytes.fill(0xff);
                assert_eq!(field.unpack(&bytes, &mut elements.clone()).is_none(), len > 0);
            }
        }
        in_every_field!(test);
    }

    #[test]
    fn combinations_agree_with_their_definition() {
        fn test<K: Field>(field: K, _: &K::Domain, _: usize) {
            let rng = &mut rng();
            for (outputs, inputs, len) in [(1, 1, 1), (2, 3, 70_000), (7, 10, 130), (3, 251, 64)] {
                let matrix = random(field, rng, outputs * inputs);
                let vectors = Vec::from_iter((0..inputs).map(|_| random(field, rng, len)));
                let found = on_every_level(|| {
                    let mut out = vec![field.element(1); outputs * len];
                    let vectors = Vec::from_iter(vectors.iter().map(Vec::as_slice));
                    field.combine(&matrix, &vectors, out.chunks_mut(len).collect());
                    out
                });
                for (found, weights) in found.chunks(len).zip(matrix.chunks(inputs)) {
                    let mut sum = vec![field.element(0); len];
                    vectors
                        .iter()
                        .zip(weights)
                        .for_each(|(terms, &weight)| field.add_scaled(&mut sum, terms, weight));
                    assert!(found == sum, "{field:?}");
                }
            }
        }
        in_every_field!(test);
    }

    #[test]
    fn interpolation_agrees_with_horners_rule() {
        fn test<K: Field>(field: K, domain: &K::Domain, size: usize) {
            let (rng, all) = (&mut rng(), Vec::from_iter(0..size));
            for (known, rows) in [(1, 3), (3, 200), (size - 1, 65)] {
                let known = (0..size).sample(rng, known);
                let polynomials = Vec::from_iter((0..rows).map(|_| random(field, rng, known.len())));
                let at = |&point: &usize| {
                    let horner = |value, &next| field.add(field.mul(value, field.point(domain, point)), next);
                    Vec::from_iter(polynomials.iter().map(|f| f.iter().fold(field.element(0), horner)))
                };
                let columns = Vec::from_iter(known.iter().map(at));
                let inputs = Vec::from_iter(columns.iter().map(|column| Values::Elements(column)));
                let found = on_every_level(|| {
                    let mut out = vec![field.element(1); size * rows];
                    field.interpolate(domain, &known, &all, &inputs, out.chunks_mut(rows).collect());
                    out
                });
                assert!(found == Vec::from_iter(all.iter().flat_map(at)), "{field:?}");
            }
        }
        in_every_field!(test);
    }

    #[test]
    fn folding_is_linear_and_misses_no_element() {
        fn test<K: Field>(field: K, _: &K::Domain, _: usize) {
            let rng = &mut rng();
            for len in [1, 255, 40_001] {
                let mut challenges = vec![field.element(0); field.fold_challenges(len, 21)];
                field.sample(&Keystream::new(&rng.random()), &mut challenges);
                let fold = |elements: &[K::Element], mut sums: Vec<K::Element>| {
                    field.fold(&challenges, &[], elements, &mut sums);
                    sums
                };
                let ([mut a, b], zeros) =
                    ([(); 2].map(|()| random(field, rng, len)), vec![field.element(0); 21]);
                let separately = on_every_level(|| fold(&a, fold(&b, zeros.clone())));
                field.add_to(&mut a, &b);
                assert_eq!(fold(&a, zeros.clone()), separately);
                let (mut with_defects, mut found) = (a.clone(), zeros.clone());
                field.bit_defects(&a[..len / 2], &mut with_defects);
                field.fold(&challenges, &a[..len / 2], &a[len / 2..], &mut found);
                assert_eq!(found, fold(&with_defects, zeros.clone()));
                for at in [0, len / 2, len - 1] {
                    let lone = Vec::from_iter((0..len).map(|other| field.element((other == at).into())));
                    assert_ne!(fold(&lone, zeros.clone()), zeros);
                }
            }
        }
        in_every_field!(test);
    }
}
