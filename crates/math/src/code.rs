//! Packed Shamir sharing.
//!
//! A *row* is a polynomial of degree `slots + t - 1`. Its values at the first `slots` points are
//! secrets, and member `i` holds its value at point `slots + i`. Any `t` members learn nothing, and
//! `m >= slots + 3t` of them can correct `t` wrong shares. A member's *column* is its share of each
//! of many rows.

use std::sync::Arc;

use crate::{Domain, F, Field, Large, Small, Values, Wiped, pack};

/// The parameters of one committee's sharing.
#[derive(Debug, Clone)]
pub struct Code<K: Field = Large> {
    /// The field of its shares.
    pub field: K,
    /// The number of members, `m`.
    pub members: usize,
    /// The most faulty members, `t`.
    pub tolerated: usize,
    /// The number of secrets in a row.
    pub slots: usize,
    pub(crate) domain: K::Domain,
}

impl<K: Field> Code<K> {
    /// The number of values that fix a row. Its values at that many first points are its *basis*:
    /// the secrets, and then the shares of the first `t` members.
    pub fn dimension(&self) -> usize {
        self.slots + self.tolerated
    }

    /// The number of values that fix the product of two rows.
    pub fn product_dimension(&self) -> usize {
        2 * self.dimension() - 1
    }

    /// The point of a member's shares.
    pub fn point(&self, member: usize) -> usize {
        self.slots + member
    }

    pub(crate) fn basis(&self) -> Vec<usize> {
        (0..self.dimension()).collect()
    }

    /// How many seats `member` comes after `dealer`, round the table.
    pub fn distance(&self, dealer: usize, member: usize) -> usize {
        (member + self.members - dealer) % self.members
    }

    /// Whether `member` gets a seed from `dealer` in place of a column. The `t` members after each dealer
    /// do, which spreads the saving evenly.
    pub fn is_seeded(&self, dealer: usize, member: usize) -> bool {
        (1..=self.tolerated).contains(&self.distance(dealer, member))
    }

    /// The values at the `wanted` points, point by point, of `rows` polynomials. They are those of least degree
    /// with the `known` values at some points. Where such values run out, zeros follow.
    pub fn interpolate<'a>(
        &self,
        known: impl IntoIterator<Item = (usize, &'a [K::Element])>,
        wanted: impl IntoIterator<Item = usize>,
        rows: usize,
    ) -> Wiped<K::Element> {
        let (known, inputs): (Vec<_>, Vec<_>) =
            known.into_iter().map(|(point, values)| (point, Values::Elements(values))).unzip();
        let wanted = Vec::from_iter(wanted);
        let mut outputs = Wiped::zeros(wanted.len() * rows);
        self.field.interpolate(
            &self.domain,
            &known,
            &wanted,
            &inputs,
            outputs.chunks_mut(rows.max(1)).collect(),
        );
        outputs
    }

    /// The columns of `members`, one after another, for `rows` rows whose basis values lie in
    /// `basis` point by point. Missing values are zero.
    pub fn encode(
        &self,
        basis: &[K::Element],
        rows: usize,
        members: impl IntoIterator<Item = usize>,
    ) -> Wiped<K::Element> {
        let known = (0..self.dimension()).map(|point| (point, basis.get(point * rows..).unwrap_or(&[])));
        self.interpolate(known, members.into_iter().map(|member| self.point(member)), rows)
    }

    /// As [`encode`](Self::encode), for rows that hide nothing: those of least degree with these values in their slots.
    pub fn encode_public(
        &self,
        slots: &[K::Element],
        rows: usize,
        members: impl IntoIterator<Item = usize>,
    ) -> Wiped<K::Element> {
        let known = (0..self.slots).map(|slot| (slot, slots.get(slot * rows..).unwrap_or(&[])));
        self.interpolate(known, members.into_iter().map(|member| self.point(member)), rows)
    }

    /// The basis values, point by point, of the rows through exactly [`dimension`](Self::dimension)
    /// columns of distinct members.
    pub fn rebuild(&self, columns: &[(usize, &[K::Element])]) -> Wiped<K::Element> {
        let known = columns.iter().map(|&(member, column)| (self.point(member), column));
        self.interpolate(known, self.basis(), columns[0].1.len())
    }

    /// Mixes a member's shares of some `rows` from every dealer into shares of `rate` times as many. If `rate` of
    /// those dealers are honest, the new rows are uniform and secret, whatever the others dealt.
    pub fn extract(&self, dealt: &[&[K::Element]], rows: usize, rate: usize) -> Wiped<K::Element> {
        let mut outputs = Wiped::zeros(rate * rows);
        if rows > 0 {
            let inputs = Vec::from_iter(dealt.iter().copied().map(Values::Elements));
            self.field.extract(&self.domain, &inputs, outputs.chunks_mut(rows).collect());
        }
        outputs
    }
}

impl Code {
    /// A code over the large field.
    pub fn new(domain: &Arc<Domain>, members: usize, tolerated: usize, slots: usize) -> Self {
        assert!(slots >= 1 && members >= 3 * tolerated + slots && members + slots <= domain.size());
        Self { field: Large, members, tolerated, slots, domain: domain.clone() }
    }

    /// The same code over a small field.
    pub fn over(&self, field: Small) -> Code<Small> {
        let Self { members, tolerated, slots, .. } = *self;
        assert!(members + slots <= field.order() as usize);
        Code { field, members, tolerated, slots, domain: () }
    }

    /// The rows that `len` bytes fill, if each holds `dimension` elements.
    pub fn spread_rows(dimension: usize, len: usize) -> usize {
        (8 * len).div_ceil(F::BITS as usize).div_ceil(dimension)
    }

    /// The columns of `members` for rows whose whole basis is `bytes`. This hides nothing, but any
    /// [`dimension`](Self::dimension) columns are enough for [`gather`](Self::gather).
    pub fn spread(&self, bytes: &[u8], members: impl IntoIterator<Item = usize>) -> Wiped<F> {
        let mut words = Wiped::<u64>::zeros((8 * bytes.len()).div_ceil(F::BITS as usize));
        let mut padded = Wiped::zeros(pack::packed_len(words.len(), F::BITS));
        padded[..bytes.len()].copy_from_slice(bytes);
        pack::unpack(&padded, F::BITS, &mut words);
        let basis: Wiped<F> =
            words.iter().map(|&word| F::from_residue(word as u32)).collect::<Vec<_>>().into();
        self.encode(&basis, Self::spread_rows(self.dimension(), bytes.len()), members)
    }

    /// The `len` bytes that were [`spread`](Self::spread) over rows with this basis.
    pub fn gather(basis: &[F], len: usize) -> Wiped<u8> {
        let elements = &basis[..(8 * len).div_ceil(F::BITS as usize)];
        let low_bits = |element: &F| u64::from(element.residue() & ((1 << F::BITS) - 1));
        let words: Wiped<u64> = elements.iter().map(low_bits).collect::<Vec<_>>().into();
        let mut bytes = Wiped::zeros(pack::packed_len(words.len(), F::BITS));
        pack::pack(&words, F::BITS, &mut bytes);
        bytes.truncate(len);
        bytes
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use rand::prelude::*;

    use super::*;

    pub fn code(members: usize, tolerated: usize) -> Code {
        let slots = members - 3 * tolerated;
        Code::new(&Domain::new(members + slots), members, tolerated, slots)
    }

    #[test]
    fn any_columns_gather_what_was_spread() {
        let (code, rng) = (code(13, 3), &mut StdRng::seed_from_u64(1));
        for len in [1, 15, 16, 4001] {
            let bytes: Vec<u8> = rng.random_iter().take(len).collect();
            let all = code.spread(&bytes, 0..13);
            let mut columns: Vec<(usize, &[F])> = all.chunks(all.len() / 13).enumerate().collect();
            columns.shuffle(rng);
            assert_eq!(*Code::gather(&code.rebuild(&columns[..7]), len), bytes);
        }
    }

    #[test]
    fn any_honest_dealers_decide_all_extracted_rows() {
        fn test<K: Field>(code: Code<K>) {
            let (field, rate, one) = (code.field, 6, [code.field.element(1)]);
            for honest in (0u32..1 << 10).filter(|set| set.count_ones() as usize == rate) {
                let image = |dealer| {
                    let dealt = Vec::from_iter((0..10).map(|other| &one[..usize::from(other == dealer)]));
                    code.extract(&dealt, 1, rate).to_vec()
                };
                let mut matrix =
                    Vec::from_iter((0..10).filter(|dealer| honest >> dealer & 1 == 1).map(image));
                for column in 0..rate {
                    let pivot =
                        matrix.iter().position(|row| field.number(row[column]) != 0).expect("full rank");
                    let pivot = matrix.swap_remove(pivot);
                    for row in &mut matrix {
                        let factor = field.neg(field.mul(row[column], field.inverse(pivot[column])));
                        field.add_scaled(row, &pivot, factor);
                    }
                }
            }
        }
        test(code(10, 2));
        test(code(10, 3).over(Small::with_points(11).unwrap()));
    }
}
