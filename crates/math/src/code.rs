//! Packed Shamir sharing.
//!
//! A *row* is a polynomial of degree `slots + t - 1`. Its values at the first `slots` points are
//! secrets, and member `i` holds its value at point `slots + i`. Any `t` members learn nothing, and
//! `m >= slots + 3t` of them can correct `t` wrong shares. A member's *column* is its share of each
//! of many rows.

use std::sync::Arc;

use crate::interpolate::{Domain, Interpolator, Values};
use crate::{F, Wiped, pack};

/// The parameters of one committee's sharing.
#[derive(Debug, Clone)]
pub struct Code {
    /// The number of members, `m`.
    pub members: usize,
    /// The most faulty members, `t`.
    pub tolerated: usize,
    /// The number of secrets in a row.
    pub slots: usize,
    pub(crate) domain: Arc<Domain>,
}

impl Code {
    /// Committees that hand rows to each other share one domain, large enough for each.
    pub fn new(domain: &Arc<Domain>, members: usize, tolerated: usize, slots: usize) -> Self {
        assert!(slots >= 1 && members >= 3 * tolerated + slots && members + slots <= domain.size());
        Self { members, tolerated, slots, domain: domain.clone() }
    }

    /// The number of values that fix a row. Its values at that many first points are its *basis*:
    /// the secrets, and then the shares of the first `t` members.
    pub fn dimension(&self) -> usize {
        self.slots + self.tolerated
    }

    pub(crate) fn point(&self, member: usize) -> usize {
        self.slots + member
    }

    pub(crate) fn basis(&self) -> Vec<usize> {
        (0..self.dimension()).collect()
    }

    /// Whether `member` gets a seed from `dealer` in place of a column. The `t` members after each dealer
    /// do, which spreads the saving evenly.
    pub fn is_seeded(&self, dealer: usize, member: usize) -> bool {
        (1..=self.tolerated).contains(&((member + self.members - dealer) % self.members))
    }

    /// The columns of `members`, one after another, for `rows` rows whose basis values lie in
    /// `basis` point by point. Missing values are zero.
    pub fn encode(&self, basis: &[F], rows: usize, members: impl IntoIterator<Item = usize>) -> Wiped<F> {
        let column = |point: usize| Values::Elements(basis.get(point * rows..).unwrap_or(&[]));
        let inputs: Vec<Values> = (0..self.dimension()).map(column).collect();
        let wanted = members.into_iter().map(|member| self.point(member));
        Interpolator::new(&self.domain, &self.basis(), wanted).collect(&inputs, rows)
    }

    /// The basis values, point by point, of the rows through exactly [`dimension`](Self::dimension)
    /// columns of distinct members.
    pub fn rebuild(&self, columns: &[(usize, &[F])]) -> Wiped<F> {
        let known: Vec<usize> = columns.iter().map(|&(member, _)| self.point(member)).collect();
        let inputs: Vec<Values> = columns.iter().map(|(_, column)| Values::Elements(column)).collect();
        Interpolator::new(&self.domain, &known, self.basis()).collect(&inputs, columns[0].1.len())
    }

    /// How many fresh rows [`extract`](Self::extract) makes of one random row from each dealer: no
    /// more than there are honest dealers that count, or points that no member has.
    pub fn extraction_rate(domain_size: usize, members: usize, tolerated: usize) -> usize {
        (members - 2 * tolerated).min(domain_size - members)
    }

    /// Mixes a member's shares of every dealer's random rows into shares of rows that are uniform,
    /// whatever the faulty dealers dealt. The map is a Cauchy matrix, so each of its square
    /// submatrices is invertible.
    pub fn extract(&self, dealt: &[impl AsRef<[F]>], rows: usize) -> Wiped<F> {
        if rows == 0 {
            return Wiped::default();
        }
        let rate = Self::extraction_rate(self.domain.size(), self.members, self.tolerated);
        let known: Vec<usize> = (0..self.members).collect();
        let inputs: Vec<Values> = dealt.iter().map(|rows| Values::Elements(rows.as_ref())).collect();
        Interpolator::new(&self.domain, &known, self.members..self.members + rate).collect(&inputs, rows)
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
        let code = code(10, 2);
        let rate = Code::extraction_rate(16, 10, 2);
        for honest in (0u32..1 << 10).filter(|set| set.count_ones() as usize == rate) {
            let image = |dealer| {
                let dealt: Vec<&[F]> =
                    (0..10).map(|other| &[F::ONE][..usize::from(other == dealer)]).collect();
                code.extract(&dealt, 1).to_vec()
            };
            let mut matrix: Vec<Vec<F>> =
                (0..10).filter(|dealer| honest >> dealer & 1 == 1).map(image).collect();
            for column in 0..rate {
                let pivot = matrix.iter().position(|row| row[column] != F::ZERO).expect("full rank");
                let pivot = matrix.swap_remove(pivot);
                for row in &mut matrix {
                    let factor = F::ZERO - row[column] * pivot[column].inverse();
                    crate::vector::add_scaled(row, &pivot, factor);
                }
            }
        }
    }
}
