//! Reed-Solomon decoding of a committee's columns as they arrive, which finds and ignores wrong shares.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::interpolate::{Interpolator, Values};
use crate::{Code, F, Wiped, vector};

/// Collects a committee's columns, and finds the rows that `dimension + t` of them agree on. At least
/// `dimension` of those are honest, so these rows are the true ones.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Decoder {
    columns: BTreeMap<usize, Wiped<u8>>,
    /// The rows below `done`, which no later column can change.
    decoded: Wiped<F>,
    done: usize,
}

impl Decoder {
    /// Keeps a member's first column, if it holds exactly `rows` canonical elements.
    pub fn add(&mut self, member: usize, column: Wiped<u8>, rows: usize) {
        if F::slice(&column).is_some_and(|elements| elements.len() == rows) {
            self.columns.entry(member).or_insert(column);
        }
    }

    /// The rows' values at the first `points` points, point by point, once enough columns agree.
    /// Members found with a wrong share are added to `faulty`, and their columns are ignored.
    pub fn decode(&mut self, code: &Code, points: usize, faulty: &mut BTreeSet<usize>) -> Option<Wiped<F>> {
        loop {
            if self.columns.len() < code.dimension() + code.tolerated {
                return None;
            }
            self.columns.retain(|member, _| !faulty.contains(member));
            let row = match self.advance(code, points)? {
                Ok(()) => return Some(std::mem::take(self).decoded),
                Err(row) => row,
            };
            let share = |(&member, column): (&usize, &Wiped<u8>)| (member, bytemuck::cast_slice(column)[row]);
            faulty.extend(wrong_shares(code, &self.columns.iter().map(share).collect::<Vec<_>>())?);
        }
    }

    /// Decodes with the first columns, and stops at a row on which they disagree.
    fn advance(&mut self, code: &Code, points: usize) -> Option<Result<(), usize>> {
        let columns =
            self.columns.iter().map(|(&member, column)| (code.point(member), bytemuck::cast_slice(column)));
        let (at, columns): (Vec<usize>, Vec<&[F]>) = columns.take(code.dimension() + code.tolerated).unzip();
        let (known, checked) =
            at.split_at_checked(code.dimension()).filter(|(_, rest)| rest.len() == code.tolerated)?;
        let (basis, checks) = columns.split_at(code.dimension());
        let interpolator = Interpolator::new(&code.domain, known, (0..points).chain(checked.iter().copied()));

        let rows = columns[0].len();
        self.decoded.resize(points * rows, F::ZERO);
        // Rows are decoded a tile at a time, so a wrong share costs at most one tile's work again.
        let tile = (1 << 19) / code.domain.size().min(1 << 11);
        while self.done < rows {
            let range = self.done..rows.min(self.done + tile);
            let inputs: Vec<Values> =
                basis.iter().map(|column| Values::Elements(&column[range.clone()])).collect();
            let mut expected = Wiped::zeros(checks.len() * range.len());
            let outputs = self.decoded.chunks_mut(rows).map(|output| &mut output[range.clone()]);
            interpolator.apply(&inputs, outputs.chain(expected.chunks_mut(range.len())));
            for (expected, column) in expected.chunks(range.len()).zip(checks) {
                if !vector::equal(expected, &column[range.clone()]) {
                    return Some(Err(range.zip(expected).find(|&(row, &share)| column[row] != share)?.0));
                }
            }
            self.done = range.end;
        }
        Some(Ok(()))
    }
}

/// The members whose shares of one row are wrong, if `dimension + t` others agree. The search sees
/// only syndromes, which depend on the errors and not on the secrets.
fn wrong_shares(code: &Code, shares: &[(usize, F)]) -> Option<Vec<usize>> {
    let points: Vec<usize> = shares.iter().map(|&(member, _)| code.point(member)).collect();
    let mut syndromes = vec![F::ZERO; shares.len() - code.dimension()];
    for (&point, &(_, share)) in points.iter().zip(shares) {
        let mut term = share * code.domain.input_weight(&points, point);
        for syndrome in &mut syndromes {
            *syndrome += term;
            term = term * code.domain.element(point);
        }
    }
    let locator = berlekamp_massey(&syndromes);
    let is_root = |member: &usize| {
        let x = code.domain.element(code.point(*member));
        locator.iter().fold(F::ZERO, |value, &coefficient| value * x + coefficient) == F::ZERO
    };
    let wrong: Vec<usize> = shares.iter().map(|&(member, _)| member).filter(is_root).collect();
    let explained = !wrong.is_empty() && wrong.len() == locator.len() - 1;
    (explained && shares.len() - wrong.len() >= code.dimension() + code.tolerated).then_some(wrong)
}

/// The characteristic polynomial of the shortest recurrence of a sequence, highest power first.
fn berlekamp_massey(sequence: &[F]) -> Vec<F> {
    let (mut current, mut previous) = (vec![F::ONE], vec![F::ONE]);
    let (mut last_discrepancy, mut shift) = (F::ONE, 1);
    for seen in 0..sequence.len() {
        let terms = current.iter().zip(sequence[..=seen].iter().rev());
        let discrepancy = terms.fold(F::ZERO, |sum, (&coefficient, &term)| sum + coefficient * term);
        if discrepancy != F::ZERO {
            let (before, order) = (current.clone(), current.len() - 1);
            current.resize(order.max(seen + 1 - order) + 1, F::ZERO);
            vector::add_scaled(
                &mut current[shift..],
                &previous,
                F::ZERO - discrepancy * last_discrepancy.inverse(),
            );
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
    use crate::field::tests::elements;

    #[test]
    fn liars_change_nothing_and_only_they_are_blamed() {
        let rng = &mut StdRng::seed_from_u64(1);
        for trial in 0..300 {
            let (m, t, rows) = [(4, 1, 5), (9, 2, 40), (13, 4, 1), (30, 8, 20), (100, 24, 4200)]
                [trial % if trial < 10 { 5 } else { 4 }];
            let code = code(m, t);
            let basis = elements(rng, code.dimension() * rows);
            let mut columns = code.encode(&basis, rows, 0..m);
            // Either each liar spoils a row of its own, or all of them agree on other rows.
            let other = code.encode(&[&[basis[0] + F::ONE], &basis[1..]].concat(), rows, 0..m);
            let mut order: Vec<usize> = (0..m).collect();
            order.shuffle(rng);
            let lying = order[..t].to_vec();
            for &member in &lying {
                match trial % 2 {
                    0 => columns[member * rows + rng.random_range(0..rows)] += F::new(rng.random_range(1..9)),
                    _ => columns[member * rows..][..rows].copy_from_slice(&other[member * rows..][..rows]),
                }
            }
            order[..rng.random_range(0..=m)].shuffle(rng);

            let (mut decoder, mut faulty) = (Decoder::default(), BTreeSet::new());
            let decoded = order.iter().find_map(|&member| {
                decoder.add(
                    member,
                    bytemuck::cast_slice(&columns[member * rows..][..rows]).to_vec().into(),
                    rows,
                );
                decoder.decode(&code, code.dimension(), &mut faulty)
            });
            assert!(*decoded.unwrap() == basis);
            assert!(faulty.iter().all(|member| lying.contains(member)));
        }
    }

    #[test]
    fn malformed_columns_are_dropped() {
        let mut decoder = Decoder::default();
        decoder.add(0, vec![0; 4].into(), 2);
        decoder.add(1, vec![0xff; 8].into(), 2);
        assert!(decoder.columns.is_empty());
    }
}
