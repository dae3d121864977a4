//! A committee's agreement on whose dealings count.
//!
//! If all dealings check, three rounds and a confirm are enough, and no timer fires. Otherwise the
//! members hold a [`Dispute`] and then agree by the [`PhaseKing`]. While the network keeps time no honest
//! dealer is excluded, since counts with and without it would give away its bits.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::Wiped;
use hushsum_math::bits::BitRows;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::complaint::longest_round;
use super::dealing::{Checked, Checker, Shared};
use super::dispute::{self, Dispute};
use super::king::PhaseKing;
use super::message::round::*;
use super::message::{Confirm, Forward, Kind, body};
use super::rounds::{Heard, Rounds};
use super::total::Total;
use super::{Context, Failure};
use crate::crypto::{Digest, Secret, hash};
use crate::{Identity, Time, wire};

/// Messages to the members of my committee, by seat.
pub(super) type Said = Vec<(usize, Kind, Wiped<u8>)>;

#[derive(Debug, Serialize, Deserialize)]
enum Stage {
    /// Rounds 1 to 3.
    Checking,
    /// Rounds 4 to 8, if I voted that all is well.
    Content,
    /// Rounds 4 to 8 otherwise.
    Disputing(Dispute),
    Agreeing(PhaseKing),
}

/// One member's part in the agreement of one pass.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Agreement {
    seat: usize,
    pub rounds: Rounds,
    stage: Stage,
    /// My bits, and the secret that my dealing and my keys come from.
    bits: BitRows,
    secret: Secret,
    /// An entry for each dealer that is not yet excluded, with its dealing if that checked.
    held: BTreeMap<usize, Option<Checked>>,
    /// The total of the dealings that checked at once, with the seats of the others.
    checked_at_once: Option<(Total, Vec<usize>)>,
    /// Whether `m - t` members hold the proofs that I hold, and whether all do.
    settled: bool,
    unanimous: bool,
    has_confirmed: bool,
    confirmers: BTreeSet<usize>,
    confirms: BTreeMap<Confirm, usize>,
}

impl Agreement {
    /// Starts the first round, by dealing.
    pub fn start(
        context: &Context,
        identity: &Identity,
        seat: usize,
        rounds: Rounds,
        excluded: &BTreeSet<usize>,
        (bits, secret): (BitRows, Secret),
        spent: Vec<Wiped<u8>>,
    ) -> (Self, Said) {
        let held = (0..context.code.members)
            .filter(|dealer| !excluded.contains(dealer))
            .map(|dealer| (dealer, None))
            .collect();
        let (settled, unanimous, has_confirmed, confirmers, confirms) = Default::default();
        let stage = Stage::Checking;
        let agreement = Self {
            seat,
            rounds,
            stage,
            bits,
            secret,
            held,
            checked_at_once: None,
            settled,
            unanimous,
            has_confirmed,
            confirmers,
            confirms,
        };
        let dealing = if excluded.contains(&seat) {
            silence(context)
        } else {
            agreement.deal(context, identity, spent)
        };
        let said = agreement.address(Kind::Round(DEAL), dealing);
        (agreement, said)
    }

    fn deal(&self, context: &Context, identity: &Identity, spent: Vec<Wiped<u8>>) -> Vec<Wiped<u8>> {
        Shared::reusing(context, self.seat, &self.bits, &self.secret, spent).prove().sign(identity)
    }

    fn address(&self, kind: Kind, bodies: Vec<Wiped<u8>>) -> Said {
        let heeded = bodies.into_iter().enumerate().filter(|(seat, _)| !self.rounds.given_up.contains(seat));
        heeded.map(|(seat, body)| (seat, kind, body)).collect()
    }

    /// Takes a member's message of a round. One that is too long counts as empty.
    pub fn hear(&mut self, context: &Context, now: Time, sender: usize, round: u32, body: Wiped<u8>) {
        let code = &context.code;
        let longest = match round {
            DEAL => context.dealing_len(sender, self.seat),
            ACCUSE..=CONVICT => longest_round(context.shape, code.members, code.tolerated, code.dimension()),
            _ => 64 + 2 * code.members,
        };
        self.rounds.hear(now, sender, round, if body.len() <= longest { body } else { Wiped::default() });
    }

    /// Takes a member's first confirm, even if I have given up on that member.
    pub fn hear_confirm(&mut self, sender: usize, body: &[u8]) {
        let is_sound = |confirm: &Confirm| {
            confirm.excluded.is_sorted_by(|a, b| a < b)
                && confirm.excluded.iter().all(|d| self.held.contains_key(d))
        };
        // Decoded, a list of seats takes eight times its length.
        let short = Some(body).filter(|body| body.len() <= 64 + 3 * self.held.len());
        let confirm = short.and_then(wire::decode).filter(is_sound);
        if let Some(confirm) = confirm.filter(|_| self.confirmers.insert(sender)) {
            *self.confirms.entry(confirm).or_default() += 1;
        }
    }

    /// Does the next thing that is due, if any, and returns what to say.
    pub fn advance(
        &mut self,
        context: &Context,
        identity: &Identity,
        now: Time,
    ) -> Result<Option<Said>, Failure> {
        // One of more than t members is honest, so what they confirm is safe to copy.
        if let Some(confirm) = self.confirmed_by(context.code.tolerated + 1).filter(|_| !self.has_confirmed) {
            return Ok(Some(self.confirm(context, Some(confirm))));
        }
        let round = self.rounds.round;
        let Some(heard) = self.rounds.close(now)? else { return Ok(None) };
        if round >= self.rounds.pace.last_round() {
            return Err(Failure::NoAgreement);
        }
        let (bodies, counted) = match round {
            DEAL..=VOTE => self.close_checking(context, identity, round, heard),
            ACCUSE..=CONVICT => (self.close_disputing(context, identity, round, heard), None),
            _ => {
                let Stage::Agreeing(king) = &mut self.stage else {
                    unreachable!("round 8 starts the phase king")
                };
                let (bits, counted) = king.close((round - AGREE) as usize, &decode_all(heard));
                (to_all(context, &bits), counted)
            }
        };
        let mut said = self.confirm(context, counted.and_then(|counted| self.own_confirm(context, &counted)));
        said.extend(self.address(Kind::Round(round + 1), bodies));
        Ok(Some(said))
    }

    /// Returns the next round's messages, and who counts if that is certain.
    fn close_checking(
        &mut self,
        context: &Context,
        identity: &Identity,
        round: u32,
        heard: Heard,
    ) -> (Vec<Wiped<u8>>, Option<Vec<bool>>) {
        let everyone = heard.len();
        match round {
            DEAL => {
                self.check(context, heard);
                (to_all(context, &self.proofs(context, &[])), None)
            }
            REPORT => {
                let mine = self.proofs(context, &[]);
                let alike = decode_all::<Option<Digest>>(heard)
                    .iter()
                    .filter(|(_, theirs)| mine.is_some() && *theirs == mine)
                    .count();
                (self.settled, self.unanimous) =
                    (alike >= context.code.members - context.code.tolerated, alike == everyone);
                (to_all(context, &self.unanimous), None)
            }
            _ if self.unanimous => {
                self.stage = Stage::Content;
                let ayes = decode_all(heard).iter().filter(|&&(_, aye)| aye).count();
                (silence(context), (ayes == everyone).then(|| vec![true; context.code.members]))
            }
            _ => {
                let (dispute, accuse) =
                    Dispute::accuse(context, self.seat, &self.held, &self.secret, identity);
                self.stage = Stage::Disputing(dispute);
                (to_all(context, &accuse), None)
            }
        }
    }

    fn check(&mut self, context: &Context, mut heard: Heard) {
        let checker = Checker::new(context, self.seat);
        let dealt =
            self.held.iter_mut().filter_map(|(&dealer, held)| Some((dealer, heard.remove(&dealer)?, held)));
        let total = Total::of(context, dealt.collect(), |total, (dealer, message, held)| {
            *held = checker.check_and(dealer, message, |column| total.add(context, dealer, column));
        });
        let lacking = self.held.iter().filter(|(_, held)| held.is_none()).map(|(&dealer, _)| dealer);
        self.checked_at_once = Some((total, lacking.collect()));
    }

    fn close_disputing(
        &mut self,
        context: &Context,
        identity: &Identity,
        round: u32,
        heard: Heard,
    ) -> Vec<Wiped<u8>> {
        let members = context.code.members;
        match (round, &mut self.stage) {
            (ACCUSE, Stage::Disputing(dispute)) => {
                dispute.hear_accusations(context, decode_all(heard));
                to_each((0..members).map(|dealer| dispute.ask(context, dealer).unwrap_or_default()))
            }
            (ASK, _) if self.held.contains_key(&self.seat) => {
                let deal = || self.deal(context, identity, Vec::new());
                to_each(dispute::answer(context, self.seat, decode_all(heard), deal, &self.secret, identity))
            }
            (ANSWER, Stage::Disputing(dispute)) => to_each(dispute.forward(context, decode_all(heard))),
            (ANSWER, _) => to_all(context, &Forward { answers: Vec::new(), vouched: vec![true; members] }),
            (FORWARD, Stage::Disputing(dispute)) => {
                let rebuilt = dispute.hear_answers(context, decode_all(heard), self.settled);
                self.checked_at_once.take_if(|_| !rebuilt.is_empty());
                self.held.extend(rebuilt.into_iter().map(|dealing| (dealing.signed.dealer, Some(dealing))));
                to_all(context, &dispute.evidence(context))
            }
            (CONVICT, stage) => {
                let bits = match std::mem::replace(stage, Stage::Content) {
                    Stage::Disputing(dispute) => dispute.judge(context, decode_all(heard)),
                    _ => (0..members).map(|dealer| self.held.contains_key(&dealer)).collect(),
                };
                let king = PhaseKing::new(context.code.tolerated, self.seat, bits);
                let bodies = to_all(context, &king.bits());
                self.stage = Stage::Agreeing(king);
                bodies
            }
            _ => silence(context),
        }
    }

    /// The hash of the proofs of all dealers but the `excluded`, if I hold a column from each.
    pub fn proofs(&self, context: &Context, excluded: &[usize]) -> Option<Digest> {
        let counted = self.held.iter().filter(|(dealer, _)| excluded.binary_search(dealer).is_err());
        let digests: Vec<Digest> =
            counted.map(|(_, dealing)| Some(dealing.as_ref()?.signed.digest)).collect::<Option<_>>()?;
        Some(hash("proofs", &(context.digest, serde_bytes::Bytes::new(digests.as_flattened()))))
    }

    /// The total of the dealings that count, if I have checked each of them myself. A sum that lacks a
    /// dealer, or has another proof's column, must never leave this party.
    pub fn total(&mut self, context: &Context, Confirm { excluded, proofs }: &Confirm) -> Option<Total> {
        if self.proofs(context, excluded) != Some(*proofs) {
            return None;
        }
        if let Some((total, _)) = self.checked_at_once.take().filter(|(_, lacking)| lacking == excluded) {
            return Some(total);
        }
        let counted =
            self.held.values().flatten().filter(|held| excluded.binary_search(&held.signed.dealer).is_err());
        Some(Total::of(context, counted.collect(), |total, dealing| {
            dealing.read(context, |column| total.add(context, dealing.signed.dealer, column))
        }))
    }

    /// Whether everyone reported my proofs. No honest member can then come to hold others.
    pub fn is_unanimous(&self) -> bool {
        self.unanimous
    }

    /// Gives up the columns. The rounds that follow a unanimous report need only the proofs' digests.
    pub fn spend_columns(&mut self) -> Vec<Wiped<u8>> {
        self.held.values_mut().flatten().filter_map(Checked::spend).collect()
    }

    /// The dealers that count, each with its dealing if I hold the ones that were agreed on.
    pub fn into_counted(self, context: &Context, agreed: &Confirm) -> Vec<(usize, Option<Checked>)> {
        let are_agreed = self.proofs(context, &agreed.excluded) == Some(agreed.proofs);
        let counted = self.held.into_iter().filter(|(dealer, _)| !agreed.excluded.contains(dealer));
        counted.map(|(dealer, dealing)| (dealer, dealing.filter(|_| are_agreed))).collect()
    }

    fn own_confirm(&self, context: &Context, counted: &[bool]) -> Option<Confirm> {
        let excluded: Vec<usize> = self.held.keys().copied().filter(|&dealer| !counted[dealer]).collect();
        Some(Confirm { proofs: self.proofs(context, &excluded)?, excluded })
    }

    /// Confirms at most once, so that two different confirms never both reach `m - t`.
    fn confirm(&mut self, context: &Context, confirm: Option<Confirm>) -> Said {
        let Some(confirm) = confirm.filter(|_| !self.has_confirmed) else { return Said::new() };
        self.has_confirmed = true;
        self.address(Kind::Confirm, to_all(context, &confirm))
    }

    fn confirmed_by(&self, members: usize) -> Option<Confirm> {
        self.confirms.iter().find(|&(_, &count)| count >= members).map(|(confirm, _)| confirm.clone())
    }

    /// The outcome, once `m - t` members confirm it and I have had my say.
    pub fn agreed(&self, context: &Context) -> Option<Confirm> {
        self.confirmed_by(context.code.members - context.code.tolerated).filter(|_| self.has_confirmed)
    }
}

/// The well-formed messages of a round. The others say nothing.
fn decode_all<T: DeserializeOwned>(heard: Heard) -> Vec<(usize, T)> {
    heard.into_iter().filter_map(|(seat, body)| Some((seat, wire::decode(&body)?))).collect()
}

fn to_each(messages: impl IntoIterator<Item = impl Serialize>) -> Vec<Wiped<u8>> {
    messages.into_iter().map(|message| wire::encode(&message).into()).collect()
}

fn to_all(context: &Context, message: &impl Serialize) -> Vec<Wiped<u8>> {
    let encoded = wire::encode(message);
    (0..context.code.members).map(|_| body(&encoded)).collect()
}

fn silence(context: &Context) -> Vec<Wiped<u8>> {
    to_all(context, &())
}
