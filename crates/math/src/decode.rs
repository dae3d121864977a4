//! Reed-Solomon decoding of a committee's columns as they arrive, which finds and ignores wrong shares.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::simd::vectorized;
use crate::{Code, Elements, Field, Values, Wiped};

/// Collects a committee's columns, and finds the rows that `dimension + t` of them agree on. At least
/// `dimension` of those are honest, so these rows are the true ones.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Decoder {
    columns: BTreeMap<usize, Elements>,
    /// The rows below `done`, which no later column can change.
    decoded: Elements,
    done: usize,
}

impl Decoder {
    /// Keeps a member's first column, if it is exactly `rows` packed, canonical elements.
    pub fn add<K: Field>(&mut self, field: K, member: usize, packed: &[u8], rows: usize) {
        if packed.len() == field.packed_len(rows) && !self.columns.contains_key(&member) {
            let mut column = Wiped::zeros(rows);
            self.columns.extend(field.unpack(packed, &mut column).map(|()| (member, column.into())));
        }
    }

    /// The values of the code's rows at the first `points` points, point by point, once enough columns agree.
    /// Members found with a wrong share are added to `faulty`, and their columns are ignored.
    pub fn decode<K: Field>(
        &mut self,
        code: &Code<K>,
        points: usize,
        faulty: &mut BTreeSet<usize>,
    ) -> Option<Wiped<K::Element>> {
        self.decode_at(code, code.dimension(), 0..points, faulty)
    }

    /// As [`decode`](Self::decode), for rows of any `dimension` and at any `points`.
    pub fn decode_at<K: Field>(
        &mut self,
        code: &Code<K>,
        dimension: usize,
        points: Range<usize>,
        faulty: &mut BTreeSet<usize>,
    ) -> Option<Wiped<K::Element>> {
        loop {
            self.columns.retain(|member, _| !faulty.contains(member));
            if self.columns.len() < dimension + code.tolerated {
                return None;
            }
            let Err(row) = self.advance(code, dimension, points.clone()) else {
                return Some(std::mem::take(self).decoded.into_vector());
            };
            let shares = self.columns.iter().map(|(&member, column)| (member, column.view()[row]));
            faulty.extend(wrong_shares(code, dimension, &Vec::from_iter(shares))?);
        }
    }

    /// Decodes with the first columns, and stops at a row on which they disagree.
    fn advance<K: Field>(
        &mut self,
        code: &Code<K>,
        dimension: usize,
        points: Range<usize>,
    ) -> Result<(), usize> {
        let columns = self.columns.iter().map(|(&member, column)| (code.point(member), column.view()));
        let (at, columns): (Vec<usize>, Vec<&[K::Element]>) =
            columns.take(dimension + code.tolerated).unzip();
        let ((known, checked), (basis, checks)) = (at.split_at(dimension), columns.split_at(dimension));
        let (rows, wanted) =
            (columns[0].len(), Vec::from_iter(points.clone().chain(checked.iter().copied())));
        if self.done == 0 {
            self.decoded = Wiped::<K::Element>::zeros(points.len() * rows).into();
        }
        // Rows are decoded a tile at a time, so a wrong share costs at most one tile's work again.
        let tile = ((1 << 20) / size_of::<K::Element>() / code.members).max(256);
        let mut expected = Wiped::zeros(checks.len() * tile.min(rows));
        while self.done < rows {
            let range = self.done..rows.min(self.done + tile);
            let inputs = Vec::from_iter(basis.iter().map(|column| Values::Elements(&column[range.clone()])));
            let expected = &mut expected[..checks.len() * range.len()];
            let outputs = self.decoded.view_mut().chunks_mut(rows).map(|output| &mut output[range.clone()]);
            let outputs = outputs.chain(expected.chunks_mut(range.len())).collect();
            code.field.interpolate(&code.domain, known, &wanted, &inputs, outputs);
            for (expected, column) in expected.chunks(range.len()).zip(checks) {
                if !equal(bytemuck::cast_slice(expected), bytemuck::cast_slice(&column[range.clone()])) {
                    let (row, _) =
                        range.zip(expected).find(|&(row, &share)| column[row] != share).expect("they differ");
                    return Err(row);
                }
            }
            self.done = range.end;
        }
        Ok(())
    }
}

/// Whether two vectors of one length are equal. No branch depends on a single element.
fn equal(a: &[u8], b: &[u8]) -> bool {
    vectorized(
        #[inline(always)]
        || a.iter().zip(b).fold(0, |differ, (a, b)| differ | (a ^ b)) == 0,
    )
}

/// The members whose shares of one row are wrong, if `dimension + t` others agree. The search sees
/// only syndromes, which depend on the errors and not on the secrets.
fn wrong_shares<K: Field>(
    code: &Code<K>,
    dimension: usize,
    shares: &[(usize, K::Element)],
) -> Option<Vec<usize>> {
    let (field, zero, one) = (code.field, code.field.element(0), code.field.element(1));
    let points =
        Vec::from_iter(shares.iter().map(|&(member, _)| field.point(&code.domain, code.point(member))));
    let mut syndromes = vec![zero; shares.len() - dimension];
    for (&x, &(_, share)) in points.iter().zip(shares) {
        let others = points.iter().filter(|&&other| other != x);
        let derivative = others.fold(one, |product, &other| field.mul(product, field.sub(x, other)));
        let mut term = field.mul(share, field.inverse(derivative));
        for syndrome in &mut syndromes {
            (*syndrome, term) = (field.add(*syndrome, term), field.mul(term, x));
        }
    }
    let locator = berlekamp_massey(field, &syndromes);
    let is_root = |x| locator.iter().fold(zero, |value, &next| field.add(field.mul(value, x), next)) == zero;
    let wrong =
        Vec::from_iter(shares.iter().zip(points).filter(|&(_, x)| is_root(x)).map(|(share, _)| share.0));
    let explained = !wrong.is_empty() && wrong.len() == locator.len() - 1;
    (explained && shares.len() - wrong.len() >= dimension + code.tolerated).then_some(wrong)
}

/// The characteristic polynomial of the shortest recurrence of a sequence, highest power first.
fn berlekamp_massey<K: Field>(field: K, sequence: &[K::Element]) -> Vec<K::Element> {
    let (zero, one) = (field.element(0), field.element(1));
    let (mut current, mut previous) = (vec![one], vec![one]);
    let (mut last_discrepancy, mut shift) = (one, 1);
    for seen in 0..sequence.len() {
        let terms = current.iter().zip(sequence[..=seen].iter().rev());
        let discrepancy =
            terms.fold(zero, |sum, (&coefficient, &term)| field.add(sum, field.mul(coefficient, term)));
        if discrepancy != zero {
            let (before, order) = (current.clone(), current.len() - 1);
            current.resize(order.max(seen + 1 - order) + 1, zero);
            let factor = field.neg(field.mul(discrepancy, field.inverse(last_discrepancy)));
            field.add_scaled(&mut current[shift..], &previous, factor);
            if current.len() > before.len() {
                (previous, last_discrepancy, shift) = (before, discrepancy, 0);
            }
        }
        shift += 1;
    }
    current
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::code::tests::code;
    use crate::field::tests::random;
    use crate::{Large, Small};

    fn liars_change_nothing_and_only_they_are_blamed<K: Field>(
        code: &Code<K>,
        rows: usize,
        rng: &mut StdRng,
    ) {
        let (field, m, one) = (code.field, code.members, code.field.element(1));
        let basis = random(field, rng, code.dimension() * rows);
        let mut columns = code.encode(&basis, rows, 0..m);
        // Either each liar spoils a row of its own, or all of them agree on other rows.
        let (other, agree) =
            (code.encode(&[&[field.add(basis[0], one)], &basis[1..]].concat(), rows, 0..m), rng.random());
        let mut order: Vec<usize> = (0..m).collect();
        order.shuffle(rng);
        let lying = order[..code.tolerated].to_vec();
        for &member in &lying {
            let (column, error) =
                (&mut columns[member * rows..][..rows], field.element(rng.random_range(1..7)));
            match agree {
                true => column.copy_from_slice(&other[member * rows..][..rows]),
                false => field.add_to(&mut column[rng.random_range(0..rows)..], &[error]),
            }
        }
        order[..rng.random_range(0..=m)].shuffle(rng);

        let (mut decoder, mut faulty) = (Decoder::default(), BTreeSet::new());
        let decoded = order.iter().find_map(|&member| {
            let mut packed = vec![0; field.packed_len(rows)];
            field.pack(&columns[member * rows..][..rows], &mut packed);
            decoder.add(field, member, &packed, rows);
            decoder.decode(code, code.dimension(), &mut faulty)
        });
        assert!(*decoded.unwrap() == basis);
        assert!(faulty.iter().all(|member| lying.contains(member)));
    }

    #[test]
    fn both_fields_correct_any_liars() {
        let rng = &mut StdRng::seed_from_u64(1);
        for trial in 0..2000 {
            let (m, t, rows) = [(4, 1, 5), (9, 2, 40), (13, 4, 1), (30, 8, 2), (100, 24, 11_000)]
                [trial % if trial < 10 { 5 } else { 4 }];
            let code = code(m, t);
            liars_change_nothing_and_only_they_are_blamed(&code, rows, rng);
            let small = code.over(Small::with_points(m + code.slots).unwrap());
            liars_change_nothing_and_only_they_are_blamed(&small, rows, rng);
        }
    }

    #[test]
    fn malformed_columns_are_dropped() {
        let mut decoder = Decoder::default();
        decoder.add(Large, 0, &[0; 4], 2);
        decoder.add(Large, 1, &[0xff; 8], 2);
        assert!(decoder.columns.is_empty());
    }
}
