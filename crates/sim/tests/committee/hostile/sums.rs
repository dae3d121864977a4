//! Honest members send shares only of whole sums, only after the agreement, and only of the same rows.

use std::collections::BTreeMap;

use hushsum::committee::internals::{CommitteeId, Kind, PartyId, Place};
use hushsum_math::Field;

use super::audit::Audit;
use crate::tap::{Sent, are_consistent, basis};

/// By dealer and pass, each seat's column in each version of a leaf's dealing.
type Made<E> = BTreeMap<(usize, u32), Vec<BTreeMap<usize, Vec<E>>>>;

impl<K: Field> Audit<'_, K> {
    /// The first thing that each honest member sends of its totals in a pass, with the seat that it comes from.
    pub fn sums(&self) -> impl Iterator<Item = (&Sent, Place)> {
        self.honest(Kind::Up).chain(self.honest(Kind::Open(0))).map(|sent| (sent, self.source(sent)))
    }

    fn source(&self, sent: &Sent) -> Place {
        let is_source = |place: &Place| match sent.kind {
            Kind::Up => self.job.committee(CommitteeId(sent.committee)).children.contains(&place.committee),
            _ => place.committee == CommitteeId(sent.committee),
        };
        self.job.seating().places(PartyId(sent.party)).find(is_source).unwrap()
    }

    /// The sender's shares of the totals, unless masks or a second hop hide them.
    fn totals(&self, sent: &Sent) -> Option<Vec<K::Element>> {
        let tally = self.job.tally(sent.pass);
        let is_plain = sent.kind == Kind::Up || tally.circuit.is_none() && tally.hops() == 1;
        is_plain.then(|| sent.totals(self.job, &(self.code)(CommitteeId(sent.committee))).0)
    }

    pub fn check_sums(&self) {
        let (mut made, mut handed_up) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (sent, place @ Place { committee, seat }) in self.sums() {
            let deals = self.job.context(committee, sent.pass, &sent.history).is_some();
            assert!(
                !deals || self.agreed.contains_key(&(committee.0, sent.pass.index)),
                "shares before the agreement"
            );
            let Some(totals) = self.totals(sent) else { continue };
            let is_whole = match self.job.committee(committee).level {
                0 => self.has_every_dealer(sent, place, &totals, &mut made),
                _ => self.sum_of_children(sent, place).is_some_and(|sum| sum == totals),
            };
            assert!(is_whole, "party {} sent a partial sum in pass {}", sent.party, sent.pass.index);
            handed_up.entry((committee, sent.pass.index)).or_default().push((seat.0, totals));
        }
        for ((committee, _), shares) in handed_up {
            let code = (self.code)(committee);
            assert!(
                are_consistent(&code, code.dimension(), &shares),
                "honest members added different dealings"
            );
        }
        self.check_hops();
    }

    /// What any member gets from the honest ones in a hop lies on one row. A syndrome would show their shares.
    fn check_hops(&self) {
        let mut words = BTreeMap::<_, (usize, Vec<_>)>::new();
        for sent in self.sent.iter().filter(|sent| self.is_honest(sent.party)) {
            let Kind::Open(hop) = sent.kind else { continue };
            let (opening, code) = (
                self.job.tally(sent.pass).openings[usize::from(hop / 2)],
                self.job.code(CommitteeId(sent.committee)),
            );
            let dimension = if hop % 2 == 0 { opening.dimension } else { code.members - 2 * code.tolerated };
            for (receiver, shares) in sent.shares(self.job, self.field) {
                let word = words.entry((sent.pass.index, hop, receiver)).or_insert((dimension, Vec::new()));
                word.1.push((self.source(sent).seat.0, shares));
            }
        }
        let root = (self.code)(CommitteeId(self.job.seating().committees.len() - 1));
        for (at, (dimension, shares)) in words {
            assert!(are_consistent(&root, dimension, &shares), "honest shares differ in {at:?}");
        }
    }

    /// Whether the shares are the sum of one column from each dealer that votes, and of an honest dealer's
    /// only one. Cheats spoil a dealing's first row, so that one proves nothing.
    fn has_every_dealer(
        &self,
        sent: &Sent,
        place: Place,
        totals: &[K::Element],
        made: &mut Made<K::Element>,
    ) -> bool {
        let (tally, committee, field) = (self.job.tally(sent.pass), place.committee.0, self.field);
        assert!(self.left_out(committee, sent.pass.index).len() <= self.job.plan().tree().tolerated);
        let mut sums = vec![vec![field.element(0); tally.bit_rows()]];
        for (dealer, pass) in self.votes(committee, sent.pass) {
            let dealings = || self.dealings(dealer, committee, pass);
            let is_current = self.is_honest(dealer) && pass == sent.pass;
            assert!(!is_current || dealings().all(|dealing| dealing.history == sent.history));
            let versions = made.entry((dealer, pass.index));
            let versions =
                versions.or_insert_with(|| dealings().map(|dealing| self.columns(dealing)).collect());
            let mut columns = Vec::from_iter(
                versions.iter().filter_map(|all| all.get(&place.seat.0)).map(|column| &column[1..]),
            );
            columns.dedup();
            let add = |sum: &Vec<K::Element>, column: &[K::Element]| {
                let mut sum = sum.clone();
                field.add_to(&mut sum[1..], column);
                sum
            };
            sums = sums.iter().flat_map(|sum| columns.iter().map(move |column| add(sum, column))).collect();
        }
        assert!(totals.len() > 1);
        sums.into_iter().any(|sum| tally.compress(field, sum.into())[1..] == totals[1..])
    }

    /// Each seat's shares of a dealing's bit rows, whether they were sent or not.
    fn columns(&self, dealing: &Sent) -> BTreeMap<usize, Vec<K::Element>> {
        let (code, rows) =
            ((self.code)(CommitteeId(dealing.committee)), self.job.tally(dealing.pass).bit_rows());
        let sent = dealing.columns(self.job, self.field);
        let sent = || sent.iter().map(|(seat, column, _)| (*seat, &column[..rows]));
        let implied = basis(&code, sent()).map(|basis| code.encode(&basis, rows, 0..code.members));
        let implied = implied.iter().flat_map(|all| all.chunks(rows).enumerate());
        implied.chain(sent()).map(|(seat, column)| (seat, column.to_vec())).collect()
    }

    /// The sum of what the honest members of every child handed to that seat, if they are enough.
    fn sum_of_children(&self, sent: &Sent, Place { committee, seat }: Place) -> Option<Vec<K::Element>> {
        let (own, tally) = (self.job.committee(committee), self.job.tally(sent.pass));
        let (code, mut sum) =
            ((self.code)(committee), vec![self.field.element(0); tally.sheets[own.level].rows]);
        for &child in &own.children {
            let hand_ups = self.sums().filter(|(up, place)| (place.committee, up.pass) == (child, sent.pass));
            // What a member hands to its own seat is not on the tap, but its other messages fix it.
            let columns = Vec::from_iter(hand_ups.map(|(up, place)| {
                assert_eq!(up.history, sent.history, "a child followed another search");
                let columns = up.shares(self.job, self.field);
                let rows = basis(&code, columns.iter().map(|(seat, column)| (*seat, &column[..]))).unwrap();
                (place.seat.0, code.encode(&rows, columns[0].1.len(), [seat.0]))
            }));
            let shares =
                basis(&(self.code)(child), columns.iter().map(|(seat, column)| (*seat, &column[..])))?;
            self.field.add_to(&mut sum, &shares);
        }
        Some(sum)
    }
}
