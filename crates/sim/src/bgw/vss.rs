//! Verifiable sharing with a bivariate polynomial `S`: the paper's VSS-Share.
//!
//! Member `i` gets the *pair* `f(x) = S(x, i)` and `g(y) = S(i, y)`, and its share is `f(0)`. A pair is
//! held as its values at the first `t + 1` points, and each value as those of all the `f`, then of all
//! the `g`, since every secret has a polynomial of its own.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use hushsum::crypto::Secret;
use hushsum_math::{Code, F, Wiped, vector};

use super::cheat::Kind;
use super::net::{Heard, Net, Room};

/// Each seat's shares of the secrets, unless the committee rejects the dealer.
pub fn share(net: &mut Net, dealer: usize, secrets: &[F], room: &Room) -> Option<Vec<Wiped<F>>> {
    let (len, seed) = (secrets.len(), net.secret());
    let dealt = Seats::new(room, net.at(dealer, || deal(&room.code, secrets, &seed)));
    let heard = net.post(Kind::Pair, &[dealer], room, |_, seat| dealt.of(seat));
    let pairs: Vec<Heard> = heard.into_iter().flatten().collect();

    // A missing pair counts as zero here, and its holder accuses itself.
    let values = net.each(room, |seat| evaluate(room, pairs[seat].as_deref().unwrap_or(&[]), len));
    let heard = net.post(Kind::Cross, room.members, room, |from, to| values[from].of(to));
    let accused = net.each(room, |seat| {
        let fits = |other: usize| {
            heard[seat][other].as_ref().is_some_and(|theirs| cross(values[seat].of(other), theirs))
        };
        let is_suspect = |&other: &usize| !fits(other) || other == seat && pairs[seat].is_none();
        (0..room.members.len()).filter(is_suspect).collect::<Vec<_>>()
    });

    net.rounds += 1;
    let mut complaints = Complaints::new();
    for (seat, accused) in accused.into_iter().enumerate() {
        for other in accused {
            let heard = net.broadcast(Kind::Complaint, room.members[seat], room, values[seat].of(other));
            complaints.extend(heard.map(|values| ((seat, other), values)));
        }
    }
    let revealed = if complaints.is_empty() {
        BTreeMap::new()
    } else {
        settle(net, dealer, &dealt, room, &values, &complaints)?
    };
    Some(net.each(room, |seat| match revealed.get(&seat).or(pairs[seat].as_ref()) {
        Some(pair) => pair[..len].to_vec().into(),
        None => Wiped::zeros(len),
    }))
}

/// An accuser's values at the point of the accused, by the seats of both.
type Complaints<'m> = BTreeMap<(usize, usize), Cow<'m, [F]>>;

/// The pairs that the dealer reveals in answer to the complaints, if all but `t` members consent.
fn settle<'m>(
    net: &mut Net,
    dealer: usize,
    dealt: &'m Seats,
    room: &Room,
    values: &[Seats],
    complaints: &Complaints,
) -> Option<BTreeMap<usize, Cow<'m, [F]>>> {
    let width = values[0].width;
    let value = |pair: &[F], seat: usize| room.code.encode(pair, width, [seat]);
    let mistaken: BTreeSet<usize> = net.at(dealer, || {
        let wrong = complaints.iter().filter(|&(&(accuser, accused), claimed)| {
            accuser == accused || claimed[..] != value(dealt.of(accuser), accused)[..]
        });
        wrong.map(|(&(accuser, _), _)| accuser).collect()
    });
    let reveal = |seat| Some((seat, net.broadcast(Kind::Reveal, dealer, room, dealt.of(seat))?));
    let revealed: BTreeMap<_, _> = mistaken.into_iter().filter_map(reveal).collect();

    let satisfied = net.each(room, |seat| {
        // Of two members whose public values clash, one has the wrong ones.
        let answered = complaints.iter().all(|(&(accuser, accused), claimed)| {
            let clash = accuser == accused
                || complaints.get(&(accused, accuser)).is_some_and(|theirs| !cross(claimed, theirs));
            !clash || revealed.contains_key(&accuser) || revealed.contains_key(&accused)
        });
        let fit_mine =
            revealed.iter().all(|(&other, pair)| cross(values[seat].of(other), &value(pair, seat)));
        answered && fit_mine && !revealed.contains_key(&seat)
    });
    let consents = (room.members.iter().zip(satisfied))
        .filter(|&(&member, satisfied)| {
            satisfied && net.broadcast(Kind::Consent, member, room, &[F::ONE]).is_some()
        })
        .count();
    net.rounds += 2;
    (consents + room.code.tolerated >= room.members.len()).then_some(revealed)
}

/// Every member's pair, from random polynomials with `S(0, 0)` the secrets.
fn deal(code: &Code, secrets: &[F], seed: &Secret) -> Wiped<F> {
    let (side, len) = (code.dimension(), secrets.len());
    let mut grid = vector::sample(&seed.keystream(), side * side * len);
    grid[..len].copy_from_slice(secrets);
    let at = |x: usize, y: usize| &grid[(x * side + y) * len..][..len];
    let mut first_pairs = Wiped::with_capacity(2 * grid.len());
    for (holder, point) in (0..side).flat_map(|holder| (0..side).map(move |point| (holder, point))) {
        first_pairs.extend_from_slice(at(point, holder));
        first_pairs.extend_from_slice(at(holder, point));
    }
    code.encode(&first_pairs, 2 * side * len, 0..code.members)
}

/// A pair's values at every member's point.
fn evaluate(room: &Room, pair: &[F], len: usize) -> Seats {
    Seats::new(room, room.code.encode(pair, 2 * len, 0..room.members.len()))
}

/// Whether two members' values at each other's points are the same two values of `S`.
fn cross(mine: &[F], theirs: &[F]) -> bool {
    let ((my_f, my_g), (their_f, their_g)) = (mine.split_at(mine.len() / 2), theirs.split_at(mine.len() / 2));
    my_f == their_g && my_g == their_f
}

/// A vector that has an equal part for each seat.
struct Seats {
    elements: Wiped<F>,
    width: usize,
}

impl Seats {
    fn new(room: &Room, elements: Wiped<F>) -> Self {
        Self { width: elements.len() / room.members.len(), elements }
    }

    fn of(&self, seat: usize) -> &[F] {
        &self.elements[seat * self.width..][..self.width]
    }
}

#[cfg(test)]
mod tests {
    use hushsum::Rng;
    use hushsum_math::Domain;

    use super::*;
    use crate::bgw::cheat::Way;

    /// The dealer takes every `f` from `x - y` and every `g` from zero, and then reveals, for all members
    /// but the last, pairs with the two swapped. Each of those fits every pair that was dealt, yet the
    /// last member's share is off their polynomial.
    #[test]
    fn a_member_whose_pair_was_revealed_does_not_consent() {
        let room = Room { members: &[0, 1, 2, 3, 4], code: Code::new(&Domain::new(6), 5, 1, 1) };
        let points = room.code.encode(&[F::ZERO, F::ONE], 1, 0..5);
        let dealt = |at: F| [F::ZERO - at, F::ZERO, F::ONE - at, F::ZERO];
        let swapped = |at: F| [F::ZERO, at, F::ZERO, at - F::ONE];
        let values: Vec<Seats> = points.iter().map(|&at| evaluate(&room, &dealt(at), 1)).collect();
        let shown = points[..4].iter().map(|&at| swapped(at)).chain([dealt(points[4])]);
        let shown = Seats::new(&room, shown.flatten().collect::<Vec<_>>().into());

        let pairs = (0..5).flat_map(|seat| (0..5).map(move |other| (seat, other)));
        let clashes = pairs.filter(|&(seat, other)| !cross(values[seat].of(other), values[other].of(seat)));
        let complaints =
            clashes.map(|(seat, other)| ((seat, other), values[seat].of(other).into())).collect();
        let mut net = Net::new(&[Way::Honest; 6], Rng::insecure_from_seed(1));
        assert!(settle(&mut net, 5, &shown, &room, &values, &complaints).is_none());
    }
}
