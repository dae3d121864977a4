//! What committees do with sharings. Every function takes and returns one value for each seat.

use std::collections::BTreeSet;

use hushsum::committee::Failure;
use hushsum_math::{Code, Decoder, F, Large, Wiped, vector};

use super::cheat::Kind;
use super::net::{Net, Room};
use super::vss;

/// The paper's InputShare for one dealer: each seat's shares of its bits, or nothing where the seat finds
/// that they were not shared properly or are not all bits. `products` is the code of degree `2t`.
pub fn input(
    net: &mut Net,
    dealer: usize,
    bits: &[F],
    room: &Room,
    products: &Code,
) -> Result<Vec<Option<Wiped<F>>>, Failure> {
    let bits = net.choose(Kind::Bits, dealer, bits);
    let Some(mut shares) = vss::share(net, dealer, &bits, room) else {
        return Ok(net.each(room, |_| None));
    };
    let times_complement =
        |seat: usize| shares[seat].iter().map(|&bit| bit * (F::ONE - bit)).collect::<Vec<F>>();
    let local = net.each(room, |seat| Wiped::from(times_complement(seat)));
    let reduced = reshare(net, room.members, products, &local, room)?;
    let opened = open(net, room, &reduced)?;
    Ok(net.each(room, |seat| {
        opened[seat].iter().all(|&product| product == F::ZERO).then(|| std::mem::take(&mut shares[seat]))
    }))
}

/// Turns the `holders`' shares in `code` into fresh shares of degree `t` in the `room`, of the same
/// secrets. It is the paper's Reshare between two committees, and its Multiply within one.
///
/// The secret of a `code` is its last slot, the point just before the first member's. So the products
/// of shares in a code of one slot are shares in the code of `t + 1` slots.
pub fn reshare(
    net: &mut Net,
    holders: &[usize],
    code: &Code,
    shares: &[Wiped<F>],
    room: &Room,
) -> Result<Vec<Wiped<F>>, Failure> {
    let (len, first) = (shares[0].len(), code.dimension());
    let subshares = net.at_once(holders.iter().zip(shares), |net, (&holder, share)| {
        let share = net.choose(Kind::Share, holder, share);
        vss::share(net, holder, &share, room).unwrap_or_else(|| net.each(room, |_| Wiped::zeros(len)))
    });

    // The first holders' shares fix a polynomial. How far the others' lie from it is the syndrome, which
    // depends on the lies alone.
    let secret = |basis: &[F]| Wiped::from(basis[(code.slots - 1) * len..][..len].to_vec());
    let recombined = net.each(room, |seat| {
        let columns: Vec<(usize, &[F])> =
            subshares.iter().map(|dealt| &dealt[seat][..]).enumerate().collect();
        let basis = code.rebuild(&columns[..first]);
        let mut syndrome = code.encode(&basis, len, first..holders.len());
        for (expected, (_, found)) in syndrome.chunks_mut(len).zip(&columns[first..]) {
            vector::add_scaled(expected, found, F::ZERO - F::ONE);
        }
        (secret(&basis), syndrome)
    });
    let (mut fresh, syndromes): (Vec<_>, Vec<_>) = recombined.into_iter().unzip();
    let syndromes = open(net, room, &syndromes)?;

    // Behind zeros, it is the difference of that polynomial from the true one, wrong at the liars only.
    let zeros = vec![F::ZERO; len];
    let corrected = net.each(room, |seat| {
        let word = std::iter::repeat_n(&zeros[..], first).chain(syndromes[seat].chunks(len));
        let error = secret(&decode(code, word.map(Some), len)?);
        vector::add_scaled(&mut fresh[seat], &error, F::ZERO - F::ONE);
        Ok(std::mem::take(&mut fresh[seat]))
    });
    corrected.into_iter().collect()
}

/// The paper's VSS-Reconst: members send each other their shares, and each corrects the errors.
pub fn open(net: &mut Net, room: &Room, shares: &[Wiped<F>]) -> Result<Vec<Wiped<F>>, Failure> {
    let heard = net.post(Kind::Opening, room.members, room, |from, _| &shares[from]);
    let decode =
        |seat: usize| decode(&room.code, heard[seat].iter().map(Option::as_deref), shares[seat].len());
    net.each(room, decode).into_iter().collect()
}

/// The slots of the polynomials that all but `t` of the members' columns lie on.
fn decode<'a>(
    code: &Code,
    columns: impl Iterator<Item = Option<&'a [F]>>,
    len: usize,
) -> Result<Wiped<F>, Failure> {
    let (mut decoder, mut liars) = (Decoder::default(), BTreeSet::new());
    let mut present = columns.enumerate().filter_map(|(member, column)| Some((member, column?)));
    let decoded = present.find_map(|(member, column)| {
        decoder.add(Large, member, bytemuck::cast_slice(column), len);
        decoder.decode(code, code.slots, &mut liars)
    });
    decoded.ok_or(Failure::NoVerdict)
}

/// The paper's Broadcast Down: each of the `speakers` states what its committee knows, and each member
/// of the `room` takes what more than half of them state.
pub fn tell(
    net: &mut Net,
    speakers: &[usize],
    known: &[Vec<F>],
    room: &Room,
) -> Result<Vec<Vec<F>>, Failure> {
    let heard = net.post(Kind::Statement, speakers, room, |from, _| &known[from]);
    let majority = |seat: usize| {
        let stated = || heard[seat].iter().flatten();
        let wins = |candidate| 2 * stated().filter(|other| *other == candidate).count() > speakers.len();
        stated().find(|&candidate| wins(candidate)).map(|winner| winner.to_vec()).ok_or(Failure::NoVerdict)
    };
    net.each(room, majority).into_iter().collect()
}
