//! Opens shared rows in one hop or two, and corrects wrong shares.
//!
//! In one hop, everyone sends everyone all its shares. In two, as Damgård and Nielsen do it, `m - 2t` rows at a time are
//! extended to a codeword of `m` rows. Each member gets the shares of only one of those, decodes it, and *relays* its
//! secrets. What the members relay is then a codeword too.
//!
//! Every decoding waits for `t` more agreeing shares than fix a row, however many members were left out. With fewer,
//! cheaters could have a member accept a false product, and the errors in later products would show its shares.

use std::collections::BTreeSet;

use hushsum_math::{Code, Decoder, Field, Wiped};

use crate::committee::id::SeatId;
use crate::committee::message::{body, shares_body};
use crate::committee::plan::Opening;

/// The first hop's message for each seat.
pub fn send<K: Field>(code: &Code<K>, opening: Opening, shares: &[K::Element]) -> Vec<Wiped<u8>> {
    let Some(rows) = opening.relayed_rows else { return to_all(code, shares) };
    let batch = (0..batch_len(code)).map(|at| (code.point(at), shares.get(at * rows..).unwrap_or(&[])));
    to_each(code, &code.interpolate(batch, code.point(0)..code.point(code.members), rows))
}

/// The second hop's message for each seat, once enough shares of the `first` agree.
pub fn relay<K: Field>(
    code: &Code<K>,
    opening: Opening,
    first: &mut Decoder,
    liars: &mut BTreeSet<usize>,
) -> Option<Vec<Wiped<u8>>> {
    let slots =
        first.decode_at(code, opening.dimension, 0..opening.public_slots.unwrap_or(code.slots), liars)?;
    Some(match opening.public_slots {
        // With one slot, the polynomial through the slots is a constant.
        None if code.slots > 1 => {
            to_each(code, &code.encode_public(&slots, slots.len() / code.slots, 0..code.members))
        }
        _ => to_all(code, &slots),
    })
}

/// What the member in this `seat` learns, once enough shares of the `last` hop agree: the public slots one after
/// another, or else its own point on the polynomial through all slots.
pub fn receive<K: Field>(
    code: &Code<K>,
    opening: Opening,
    seat: SeatId,
    last: &mut Decoder,
    liars: &mut BTreeSet<usize>,
) -> Option<Wiped<K::Element>> {
    let Opening { rows, dimension, public_slots, relayed_rows } = opening;
    let Some(relayed) = relayed_rows else {
        let slots = last.decode_at(code, dimension, 0..public_slots.unwrap_or(code.slots), liars)?;
        let is_own = public_slots.is_some() || code.slots == 1;
        return Some(if is_own { slots } else { code.encode_public(&slots, rows, [seat.0]) });
    };
    let (batch, slots) = (batch_len(code), public_slots.unwrap_or(1));
    let mut decoded = last.decode_at(code, batch, code.point(0)..code.point(batch), liars)?;
    if slots == 1 {
        decoded.truncate(rows);
        return Some(decoded);
    }
    // Each member's part has its slots one after another.
    let mut by_slot = Wiped::with_capacity(slots * rows + decoded.len() / slots);
    for slot in 0..slots {
        decoded.chunks(relayed).skip(slot).step_by(slots).for_each(|part| by_slot.extend_from_slice(part));
        by_slot.truncate((slot + 1) * rows);
    }
    Some(by_slot)
}

/// The rows in a codeword. Decoding it takes `m - t` agreeing members, as many as are honest.
fn batch_len<K: Field>(code: &Code<K>) -> usize {
    code.members - 2 * code.tolerated
}

fn to_all<K: Field>(code: &Code<K>, shares: &[K::Element]) -> Vec<Wiped<u8>> {
    let packed = shares_body(code.field, shares);
    Vec::from_iter((1..code.members).map(|_| body(&packed))).into_iter().chain([packed]).collect()
}

fn to_each<K: Field>(code: &Code<K>, columns: &[K::Element]) -> Vec<Wiped<u8>> {
    columns.chunks(columns.len() / code.members).map(|column| shares_body(code.field, column)).collect()
}
