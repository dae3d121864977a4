//! From shared totals to a verdict: phase 3 and line 17 of Giskard's Algorithm 2. No noise is added.
//!
//! This is the only place where anything is revealed. The root either opens the totals, as the paper does, or runs
//! a [`Circuit`] on them and opens only its output.
//!
//! A gate is a multiplication of BGW, with packed shares and prepared masks. Each member computes its share of the
//! gate's sum, which has twice the degree. It adds a zero row, which leaves nothing to see but the slots, and a random
//! row, which hides those. The members open that, and take the random row off again, which leaves shares of the usual degree.
//!
//! Nothing here may start before the committee has agreed on whose dealings count. Until then honest members' shares
//! may be of different rows, and the errors in a product would give them away.
//!
//! On a hostile network, an agreement does not show that `2d + 1` honest members have accepted the dealings, as
//! the test for bits needs. But only members that have accepted send shares, and nobody gets past the first layer
//! without that many honest senders. That layer is masked, and the test of the degree holds with fewer.

mod opening;

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::{Code, Decoder, Elements, Field, Wiped};
use serde::{Deserialize, Serialize};

use super::circuit::{Circuit, Polynomials, half, input};
use super::id::SeatId;
use super::message::{Kind, Outgoing};
use super::plan::Tally;
use super::rule::{Codec, Search};
use super::sharing::Masks;

/// The public facts of one root member's pass.
pub struct Task<'a, K: Field> {
    /// The root's secret sharing.
    pub code: &'a Code<K>,
    /// The member's seat.
    pub seat: SeatId,
    /// The rule.
    pub codec: Codec<'a>,
    /// The sizes of the pass.
    pub tally: &'a Tally,
    /// The coefficients for the tally's circuit.
    pub polynomials: &'a Polynomials,
    /// The pass's first coordinate.
    pub first: usize,
    /// The parties that have no vote in this segment.
    pub absent: usize,
}

/// A member's shares of what a pass has added up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    /// The totals.
    pub totals: Elements,
    /// With a stand-in, the circuit's inputs `COINS` and `LEAVERS`.
    pub stand_in: Option<(Elements, [Elements; 3])>,
}

/// What a root member did when it was polled.
pub enum Progress {
    /// Nothing, since it waits for shares.
    Waiting,
    /// It has these messages for the members.
    Sending(Outgoing),
    /// It has the verdict, and has sent all that it owes.
    Decided {
        /// The words of the verdict.
        words: Vec<u64>,
        /// With a stand-in, the next step's `LEAVERS`, unless this member had no shares.
        leavers: Option<[Elements; 3]>,
    },
}

/// One root member's way to each verdict.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Root {
    /// The layer that is being opened, and how far that is. It is `None` before the start.
    position: Option<(usize, State)>,
    wires: Vec<Elements>,
    /// The random rows on the layer's products.
    mask: Elements,
    /// The shares that have come for each hop. Other members may be many hops ahead.
    received: BTreeMap<u16, Decoder>,
    /// The seats that have sent a wrong share, in any pass.
    liars: BTreeSet<usize>,
    last_verdict: Vec<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum State {
    Sending,
    Relaying,
    Receiving,
}

impl Root {
    /// Forgets the last pass.
    pub fn start_pass(&mut self) {
        let Self { liars, last_verdict, .. } = std::mem::take(self);
        *self = Self { liars, last_verdict, ..Self::default() };
    }

    /// Takes a member's first message for a hop, unless its layer is over.
    pub fn handle<K: Field>(&mut self, field: K, tally: &Tally, sender: SeatId, hop: u16, body: &[u8]) {
        let is_over = self.position.is_some_and(|(layer, _)| usize::from(hop / 2) < layer);
        if let Some(len) = tally.hop_len(hop).filter(|_| !is_over) {
            self.received.entry(hop).or_default().add(field, sender.0, body, len);
        }
    }

    /// Starts from this member's shares. A member that has none can still learn the verdict from the others.
    pub fn start<K: Field>(&mut self, task: &Task<K>, counts: Option<Counts>) {
        let (openings, field) = (&task.tally.openings, task.code.field);
        let Some(Counts { mut totals, stand_in }) = counts else {
            let is_relayed = openings[openings.len() - 1].relayed_rows.is_some();
            self.position =
                Some((openings.len() - 1, if is_relayed { State::Relaying } else { State::Receiving }));
            return;
        };
        self.position = Some((0, State::Sending));
        let Some((circuit, search)) = task.comparison() else { return self.wires = vec![totals] };

        // The circuit compares with the rank among all parties, so the count makes up for the absent ones.
        let head_start = field.element(search.votes_needed(0) - search.votes_needed(task.absent));
        field.add_constant(totals.view_mut(), field.add(head_start, circuit.centring(field)));
        if search.has_phantom(task.absent) {
            let mut votes = vec![0; task.tally.values];
            Search::add_phantom(task.codec, task.first, &mut votes);
            let shares = task.shares_of_public(&votes);
            totals.view_mut().chunks_mut(shares.len()).for_each(|counts| field.add_to(counts, &shares));
        }
        self.wires = vec![Elements::default(); circuit.wires()];
        self.wires[input::COUNT] = totals;
        if let Some((mut coins, leavers)) = stand_in {
            let bits = (0..task.tally.values).map(|at| (self.last_verdict[at / 64] >> (at % 64) & 1) as u32);
            let mut is_upper = task.shares_of_public(&Vec::from_iter(bits));
            field.add_constant(&mut is_upper, field.neg(half(field, 1)));
            field.add_constant(coins.view_mut(), circuit.centring(field));
            (self.wires[input::COINS], self.wires[input::IS_UPPER]) = (coins, is_upper.into());
            input::LEAVERS.into_iter().zip(leavers).for_each(|(wire, shares)| self.wires[wire] = shares);
        }
    }

    /// Does the next thing that is due. It takes every hop in turn, even if the last could be decoded already,
    /// since slower members may need its shares. There must be `masks` if the circuit was given shares.
    pub fn poll<K: Field>(&mut self, task: &Task<K>, mut masks: Option<&mut Masks>) -> Progress {
        let Task { code, tally, seat, .. } = *task;
        while let Some((layer, state)) = self.position {
            let (opening, first_hop) = (tally.openings[layer], 2 * layer as u16);
            let (hop, bodies, next) = match state {
                State::Sending => {
                    let shares = match task.comparison().zip(masks.as_deref_mut()) {
                        Some(((circuit, _), masks)) => self.masked_sums(task, circuit, layer, masks),
                        None => self.wires.pop().expect("it started from the totals").into_vector(),
                    };
                    let next =
                        if opening.relayed_rows.is_some() { State::Relaying } else { State::Receiving };
                    (first_hop, opening::send(code, opening, &shares), next)
                }
                State::Relaying => {
                    let first = self.received.entry(first_hop).or_default();
                    let Some(bodies) = opening::relay(code, opening, first, &mut self.liars) else { break };
                    (first_hop + 1, bodies, State::Receiving)
                }
                State::Receiving => {
                    let last = self
                        .received
                        .entry(first_hop + u16::from(opening.relayed_rows.is_some()))
                        .or_default();
                    let Some(opened) = opening::receive(code, opening, seat, last, &mut self.liars) else {
                        break;
                    };
                    if layer + 1 == tally.openings.len() {
                        return self.finish(task, opened);
                    }
                    self.unmask(task, layer, opened);
                    continue;
                }
            };
            self.position = Some((layer, next));
            let addressed =
                SeatId::all(code.members).zip(bodies).map(|(seat, body)| (seat, Kind::Open(hop), body));
            return Progress::Sending(addressed.collect());
        }
        Progress::Waiting
    }

    /// This member's shares of a layer's sums, under fresh masks.
    fn masked_sums<K: Field>(
        &mut self,
        task: &Task<K>,
        circuit: &Circuit,
        layer: usize,
        masks: &mut Masks,
    ) -> Wiped<K::Element> {
        let (field, gates, rows) = (task.code.field, &circuit.layers[layer], task.tally.openings[layer].rows);
        let (mut sums, wire_len) = (masks.take_zero(rows), task.tally.pivots() * task.tally.root().rows);
        if layer + 1 == circuit.layers.len() {
            // Only the sum over all pivots is opened. Single answers would show a cheater every rank in the bracket.
            let mut answers = Wiped::zeros(wire_len);
            circuit.evaluate(field, task.polynomials, &gates[0], &self.wires, &mut answers);
            field.add_constant(&mut answers, half(field, 1));
            for (pivot, answers) in answers.chunks(rows).enumerate() {
                // A key may end within the step. The pivots beyond its end are left out, or they would show more than it.
                for (band, extra_bits) in &task.tally.extra_bits {
                    let weight =
                        if (pivot + 1).is_multiple_of(1 << extra_bits) { 1 << extra_bits } else { 0 };
                    field.add_scaled(&mut sums[band.clone()], &answers[band.clone()], field.element(weight));
                }
            }
            return sums;
        }
        self.mask = masks.take_random::<K::Element>(rows).into();
        field.add_to(&mut sums, self.mask.view());
        for (gate, sum) in gates.iter().zip(sums.chunks_mut(wire_len)) {
            circuit.evaluate(field, task.polynomials, gate, &self.wires, sum);
        }
        sums
    }

    /// Ends the pass with what the last layer has `opened`.
    fn finish<K: Field>(&mut self, task: &Task<K>, opened: Wiped<K::Element>) -> Progress {
        let Task { codec, tally, first, absent, .. } = *task;
        let totals = tally.totals(task.code.field.numbers(&opened));
        let words = match tally.circuit {
            Some(_) => Search::verdict(&totals[0].totals, tally.width),
            None => codec.rule.reduction().decide(codec, first, totals, absent),
        };
        let kept =
            tally.circuit.as_ref().and_then(|circuit| circuit.leavers).filter(|_| !self.wires.is_empty());
        let leavers = kept.map(|wires| wires.map(|wire| std::mem::take(&mut self.wires[wire])));
        self.last_verdict.clone_from(&words);
        self.start_pass();
        Progress::Decided { words, leavers }
    }

    /// Ends a layer of multiplications, by taking the random rows off what was `opened`.
    fn unmask<K: Field>(&mut self, task: &Task<K>, layer: usize, mut opened: Wiped<K::Element>) {
        let (field, (circuit, _)) =
            (task.code.field, task.comparison().expect("only a circuit has more layers"));
        field.add_scaled(&mut opened, std::mem::take(&mut self.mask).view(), field.neg(field.element(1)));
        let gates = &circuit.layers[layer];
        for (gate, shares) in gates.iter().zip(opened.chunks(opened.len() / gates.len())) {
            self.wires[gate.output] = Wiped::from(shares.to_vec()).into();
        }
        self.received.retain(|&hop, _| usize::from(hop / 2) > layer);
        self.position = Some((layer + 1, State::Sending));
    }
}

impl<K: Field> Task<'_, K> {
    fn comparison(&self) -> Option<(&Circuit, &Search)> {
        self.tally.circuit.as_deref().zip(self.codec.rule.reduction().as_search())
    }

    /// This member's shares of one public number for each coordinate.
    fn shares_of_public(&self, numbers: &[u32]) -> Wiped<K::Element> {
        let slots = self.code.field.elements(&self.tally.at_root(numbers));
        self.code.encode_public(&slots, self.tally.root().rows, [self.seat.0])
    }
}
