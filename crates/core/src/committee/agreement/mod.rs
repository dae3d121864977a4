//! A committee's agreement on whose dealings count.
//!
//! Giskard assumes synchronous rounds, and that a committee acts as one on a bad dealing. This module builds both
//! on a network that only promises to deliver within a timeout. While it keeps that promise, no honest dealer is
//! excluded. That matters for privacy, since totals with and without a dealer would give away its bits.
//!
//! If all dealings are good, three rounds and a confirm are enough, and no timer fires. Otherwise the members hold a
//! dispute, and then run Byzantine agreement on each dealer. [`round`] lists the rounds.

mod confirms;
mod dispute;
mod evidence;
mod messages;
mod phase_king;
mod synchronizer;

use std::collections::BTreeSet;

use hushsum_math::Wiped;
use hushsum_math::bits::BitRows;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use confirms::Confirms;
use dispute::Dispute;
pub use evidence::{Accusation, Answer, Evidence, Pieces};
pub use messages::{Accuse, Confirm, Forward, round};
use phase_king::PhaseKing;
use synchronizer::Received;
pub use synchronizer::{Synchronizer, Timing};

use super::Failure;
use super::id::SeatId;
use super::message::{Kind, Outgoing, body};
use super::sharing::{Columns, Context, Shared};
use crate::crypto::{Digest, Secret};
use crate::{Identity, Time, wire};

/// One member's part in the agreement of one pass.
#[derive(Debug, Serialize, Deserialize)]
pub struct Agreement {
    /// The current round, and when it ends.
    pub synchronizer: Synchronizer,
    /// What this member was dealt.
    pub columns: Columns,
    dealer: Dealer,
    /// `None` only during a transition.
    state: Option<State>,
    confirms: Confirms,
}

/// All that a member needs to make its own dealing, which it does again if it is accused.
#[derive(Debug, Serialize, Deserialize)]
pub struct Dealer {
    /// Its seat.
    pub seat: SeatId,
    /// The bits that it deals.
    pub bits: BitRows,
    /// The source of the dealing's randomness, and of its keys in a dispute.
    pub secret: Secret,
}

/// The round that a member has sent its messages for, and what it knows by then. Closing a round consumes one
/// state and makes the next.
#[derive(Debug, Serialize, Deserialize)]
enum State {
    Dealing,
    Reporting,
    Voting(Support),
    /// In the five rounds of a dispute, a member that voted that all is well has no [`Dispute`] of its own. It
    /// only answers accusations, and vouches for every dealer.
    Accusing(Option<Dispute>),
    Asking(Option<Dispute>),
    Answering(Option<Dispute>),
    Forwarding(Option<Dispute>),
    Convicting(Option<Dispute>),
    Agreeing(PhaseKing),
}

/// How many members reported the same proofs as this one holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Support {
    Few,
    /// All but `t`. Some of them may confirm these proofs, so this member must keep its columns.
    Quorum,
    /// All that it still waits for. No honest member can then come to hold other proofs.
    Unanimous,
}

/// The result of closing a round.
struct Transition {
    next: State,
    /// The next round's message for each seat.
    bodies: Vec<Wiped<u8>>,
    /// Whether each dealer counts, once that is certain.
    decision: Option<Vec<bool>>,
}

impl Agreement {
    /// Starts the first round, by dealing. The dealing overwrites the old `buffers`, if there are any.
    pub fn start(
        context: &Context,
        identity: &Identity,
        dealer: Dealer,
        synchronizer: Synchronizer,
        excluded: &BTreeSet<SeatId>,
        buffers: Vec<Wiped<u8>>,
    ) -> (Self, Outgoing) {
        let is_excluded = excluded.contains(&dealer.seat);
        let dealing =
            if is_excluded { to_all(context, &()) } else { dealer.deal(context, identity, buffers) };
        let columns = Columns::new(dealer.seat, context.seats().filter(|seat| !excluded.contains(seat)));
        let agreement = Self {
            synchronizer,
            columns,
            dealer,
            state: Some(State::Dealing),
            confirms: Confirms::default(),
        };
        let outgoing = agreement.address(Kind::Round(round::DEAL), dealing);
        (agreement, outgoing)
    }

    /// Takes a member's message.
    pub fn handle(&mut self, context: &Context, now: Time, sender: SeatId, kind: Kind, body: Wiped<u8>) {
        let code = &context.code;
        match kind {
            Kind::Round(number) => {
                let longest = match number {
                    round::DEAL => context.dealing_len(sender, self.dealer.seat),
                    round::ACCUSE..=round::CONVICT => context.format.dispute_len(),
                    _ => 64 + 2 * code.members,
                };
                // A message that is too long counts as an empty one.
                let body = if body.len() <= longest { body } else { Wiped::default() };
                self.synchronizer.handle(now, sender, number, body);
            }
            Kind::Confirm => self.confirms.handle(sender, &body, &self.columns),
            _ => {}
        }
    }

    /// Does the next thing that is due, if any, and returns the messages to send.
    pub fn poll(&mut self, context: &Context, identity: &Identity, now: Time) -> Result<Outgoing, Failure> {
        if let Some(confirm) = self.confirms.to_copy(context) {
            return Ok(self.confirm(context, confirm));
        }
        let round = self.synchronizer.round;
        let Some(received) = self.synchronizer.close(now)? else { return Ok(Outgoing::new()) };
        if round >= self.synchronizer.timing.last_round() {
            return Err(Failure::NoAgreement);
        }
        let state = self.state.take().expect("there is a state between transitions");
        let Transition { next, bodies, decision } = self.close_round(context, identity, state, received);
        self.state = Some(next);
        let confirm = decision.and_then(|counts| self.confirm_for(context, &counts));
        let mut outgoing = confirm.map_or_else(Outgoing::new, |confirm| self.confirm(context, confirm));
        outgoing.extend(self.address(Kind::Round(round + 1), bodies));
        Ok(outgoing)
    }

    /// The outcome, once there is one.
    pub fn outcome(&self, context: &Context) -> Option<Confirm> {
        self.confirms.outcome(context)
    }

    fn close_round(
        &mut self,
        context: &Context,
        identity: &Identity,
        state: State,
        received: Received,
    ) -> Transition {
        let (Dealer { seat, secret, .. }, everyone) = (&self.dealer, received.len());
        let (silence, mut decision) = (|| to_all(context, &()), None);
        let (next, bodies) = match state {
            State::Dealing => {
                self.columns.check(context, received);
                (State::Reporting, to_all(context, &self.columns.proofs(context, &[])))
            }
            State::Reporting => {
                let support = self.support(context, received);
                (State::Voting(support), to_all(context, &(support == Support::Unanimous)))
            }
            State::Voting(Support::Unanimous) => {
                let ayes = decode_all(received).iter().filter(|&&(_, aye)| aye).count();
                decision = (ayes == everyone).then(|| vec![true; context.code.members]);
                (State::Accusing(None), silence())
            }
            State::Voting(support) => {
                let keeps_columns = support == Support::Quorum;
                let (dispute, accuse) =
                    Dispute::accuse(context, &self.dealer, &self.columns, keeps_columns, identity);
                (State::Accusing(Some(dispute)), to_all(context, &accuse))
            }
            State::Accusing(None) => (State::Asking(None), silence()),
            State::Accusing(Some(mut dispute)) => {
                dispute.handle_accusations(context, decode_all(received));
                let bodies =
                    to_each(context.seats().map(|dealer| dispute.ask(context, dealer).unwrap_or_default()));
                (State::Asking(Some(dispute)), bodies)
            }
            State::Asking(dispute) if self.columns.dealings().contains_key(seat) => {
                let deal = || self.dealer.deal(context, identity, Vec::new());
                let answers = dispute::answer(context, *seat, decode_all(received), deal, secret, identity);
                (State::Answering(dispute), to_each(answers))
            }
            // An excluded member has dealt nothing to answer for.
            State::Asking(dispute) => (State::Answering(dispute), silence()),
            State::Answering(None) => {
                let forward = Forward { answers: Vec::new(), vouched: vec![true; context.code.members] };
                (State::Forwarding(None), to_all(context, &forward))
            }
            State::Answering(Some(dispute)) => {
                let bodies = to_each(dispute.forward(context, decode_all(received)));
                (State::Forwarding(Some(dispute)), bodies)
            }
            State::Forwarding(None) => (State::Convicting(None), silence()),
            State::Forwarding(Some(mut dispute)) => {
                let rebuilt = dispute.handle_answers(context, decode_all(received));
                rebuilt.into_iter().for_each(|dealing| self.columns.replace(dealing));
                let bodies = to_all(context, &dispute.evidence(context));
                (State::Convicting(Some(dispute)), bodies)
            }
            State::Convicting(dispute) => {
                let counts = match dispute {
                    Some(dispute) => dispute.judge(context, decode_all(received)),
                    None => {
                        context.seats().map(|dealer| self.columns.dealings().contains_key(&dealer)).collect()
                    }
                };
                let king = PhaseKing::new(context.code.tolerated, *seat, counts);
                let bodies = to_all(context, &king.bits());
                (State::Agreeing(king), bodies)
            }
            State::Agreeing(mut king) => {
                let bits;
                (bits, decision) = king.close_round(&decode_all(received));
                (State::Agreeing(king), to_all(context, &bits))
            }
        };
        Transition { next, bodies, decision }
    }

    fn support(&self, context: &Context, reports: Received) -> Support {
        let (everyone, Some(own)) = (reports.len(), self.columns.proofs(context, &[])) else {
            return Support::Few;
        };
        match decode_all::<Option<Digest>>(reports).iter().filter(|(_, theirs)| *theirs == Some(own)).count()
        {
            alike if alike == everyone => Support::Unanimous,
            alike if alike >= context.code.members - context.code.tolerated => Support::Quorum,
            _ => Support::Few,
        }
    }

    /// The confirm for a decision, if this member holds a column from every dealer that counts.
    fn confirm_for(&self, context: &Context, counts: &[bool]) -> Option<Confirm> {
        let excluded: Vec<SeatId> =
            self.columns.dealings().keys().copied().filter(|dealer| !counts[dealer.0]).collect();
        Some(Confirm { proofs: self.columns.proofs(context, &excluded)?, excluded })
    }

    fn confirm(&mut self, context: &Context, confirm: Confirm) -> Outgoing {
        if self.confirms.send_once() {
            self.address(Kind::Confirm, to_all(context, &confirm))
        } else {
            Outgoing::new()
        }
    }

    /// Addresses a body to each seat that this member has not given up on.
    fn address(&self, kind: Kind, bodies: Vec<Wiped<u8>>) -> Outgoing {
        let heeded = SeatId::all(bodies.len())
            .zip(bodies)
            .filter(|(seat, _)| !self.synchronizer.given_up.contains(seat));
        heeded.map(|(seat, body)| (seat, kind, body)).collect()
    }
}

impl Dealer {
    fn deal(&self, context: &Context, identity: &Identity, buffers: Vec<Wiped<u8>>) -> Vec<Wiped<u8>> {
        Shared::reusing(context, self.seat, &self.bits, &self.secret, buffers).prove().sign(identity)
    }
}

/// The well-formed messages of a round. A malformed one says nothing.
fn decode_all<T: DeserializeOwned>(received: Received) -> Vec<(SeatId, T)> {
    received.into_iter().filter_map(|(seat, body)| Some((seat, wire::decode(&body)?))).collect()
}

fn to_each(messages: impl IntoIterator<Item = impl Serialize>) -> Vec<Wiped<u8>> {
    messages.into_iter().map(|message| wire::encode(&message).into()).collect()
}

fn to_all(context: &Context, message: &impl Serialize) -> Vec<Wiped<u8>> {
    let encoded = wire::encode(message);
    context.seats().map(|_| body(&encoded)).collect()
}
