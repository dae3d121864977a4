//! A party's work in one seat: one turn of the loop of Giskard's Algorithm 2, for each pass.
//!
//! A member gets its shares of the totals from the dealings if it sits in a leaf, and else from its children. It
//! reshares them to its parent, or opens them if it sits at the root. Then it waits for the verdict, and passes that
//! down to its children.

use hushsum_math::{F, Wiped};
use serde::{Deserialize, Serialize};

use super::Job;
use super::agreements::Agreements;
use super::current::Current;
use crate::committee::Failure;
use crate::committee::agreement::Confirm;
use crate::committee::id::{PartyId, Place, SeatId};
use crate::committee::message::{Kind, body};
use crate::committee::root::{Root, opening};
use crate::committee::sharing::{Columns, Context, LastVotes};
use crate::committee::tree::{Claim, FromChildren, FromParent, Liars, reshare, verdict_share};
use crate::crypto::{Digest, Secret};

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub place: Place,
    pub agreements: Agreements,
    last_votes: LastVotes,
    /// Its shares of the masks that no resharing has used yet. It has none if it lacks a dealing.
    masks: Option<Wiped<F>>,
    liars_below: Liars,
    totals: Totals,
    above: Above,
    /// The encoded verdict on this pass.
    verdict: Option<Vec<u8>>,
}

/// How far a member's shares of the totals have come. `excluded` counts the parties below whose dealings are out.
#[derive(Debug, Serialize, Deserialize)]
enum Totals {
    AwaitingDealings,
    AwaitingChildren(FromChildren),
    Ready {
        shares: Wiped<F>,
        excluded: usize,
    },
    /// Opened before the agreement has ended, from the dealings with these proofs.
    OpenedEarly {
        proofs: Digest,
        excluded: usize,
    },
    /// Sent, or never to be sent because a column is lacking.
    Done {
        excluded: usize,
    },
}

/// Where a member's verdicts come from.
#[derive(Debug, Serialize, Deserialize)]
enum Above {
    Parent(FromParent),
    Root(Root),
}

impl Member {
    pub fn new(job: &Job, place: Place) -> Self {
        let above = match job.committee(place.committee).parent {
            Some(_) => Above::Parent(FromParent::default()),
            None => Above::Root(Root::default()),
        };
        let (agreements, last_votes, masks, liars_below, verdict) = Default::default();
        Self {
            place,
            agreements,
            last_votes,
            masks,
            liars_below,
            totals: Totals::AwaitingDealings,
            above,
            verdict,
        }
    }

    /// Starts a pass. Only a member in a leaf deals its party's `planes`.
    pub fn start_pass(&mut self, current: &mut Current, planes: &[Wiped<u64>], secret: Secret) {
        let committee = current.job.committee(self.place.committee);
        let (totals, planes) = match committee.level {
            0 => (Totals::AwaitingDealings, planes),
            _ => (Totals::AwaitingChildren(FromChildren::new(&committee.children, &current.tally)), &[][..]),
        };
        (self.totals, self.verdict) = (totals, None);
        if current.pass.step == 0 {
            self.last_votes = LastVotes::default();
        }
        match &mut self.above {
            Above::Parent(parent) => parent.start_pass(),
            // The root of a tree has no dealings, so its openings name the verdicts so far.
            Above::Root(root) => root.start_pass((committee.level > 0).then_some(current.history)),
        }
        self.agreements.start_pass(current, self.place, planes, secret);
    }

    /// The place from which a party may send this member such a message, if there is one.
    pub fn sender(&self, job: &Job, party: PartyId, kind: Kind) -> Option<Place> {
        let own = job.committee(self.place.committee);
        job.seating().places(party).find(|theirs| match kind {
            Kind::Up => own.children.binary_search(&theirs.committee).is_ok(),
            Kind::Down => own.parent == Some(theirs.committee),
            _ => theirs.committee == self.place.committee,
        })
    }

    /// Takes a message of the current pass.
    pub fn handle(
        &mut self,
        current: &Current,
        context: Option<&Context>,
        sender: Place,
        kind: Kind,
        body: Wiped<u8>,
    ) {
        let tally = &current.tally;
        match (kind, &mut self.totals, &mut self.above) {
            (Kind::Round(_) | Kind::Confirm, ..) => {
                if let Some((agreement, context)) = self.agreements.running().zip(context) {
                    agreement.handle(context, current.now, sender.seat, kind, body);
                }
            }
            (Kind::Up, Totals::AwaitingChildren(children), _) => children.handle(tally, sender, body),
            _ if self.verdict.is_some() => {}
            (Kind::Open, _, Above::Root(root)) => root.handle(tally, sender.seat, body),
            (Kind::Down, _, Above::Parent(parent)) => {
                parent.handle(&current.job.code(sender.committee), tally.verdict_len(), sender.seat, body)
            }
            _ => {}
        }
    }

    /// Does what is due. There is a `context` if the committee deals in this pass.
    pub fn poll(&mut self, current: &mut Current, context: Option<&Context>) -> Result<(), Failure> {
        let queued = current.outbox.len();
        if let Some(context) = context {
            match self.agreements.poll(current, context, self.place.committee)? {
                Some((outcome, mut columns)) => {
                    self.add_columns(current, context, &outcome, &mut columns);
                    self.retire_columns(current, context, &outcome, columns);
                }
                None if current.may_overlap() => self.open_early(current, context),
                None => {}
            }
        }
        // A round cannot close until this member's own message for it has been delivered to itself.
        if current.outbox.len() > queued {
            return Ok(());
        }
        if let Totals::AwaitingChildren(children) = &mut self.totals
            && let Some((shares, excluded)) =
                children.poll_sum(|child| current.job.code(child), &current.history, &mut self.liars_below)?
        {
            self.totals = Totals::Ready { shares, excluded: excluded.min(current.job.plan().parties()) };
        }
        if !self.agreements.is_running() {
            self.send_totals(current);
        }
        if self.verdict.is_none() {
            self.verdict = self.poll_verdict(current);
            self.send_verdict(current);
        }
        Ok(())
    }

    /// The encoded verdict, once this member has also sent all that it owes, or can send that from the next pass.
    pub fn verdict(&self, current: &Current) -> Option<&[u8]> {
        let may_trail = current.may_overlap() && current.job.plan().schedule().next(current.pass).is_some();
        let has_sent = self.totals.sent().is_some() && (!self.agreements.is_running() || may_trail);
        self.verdict.as_deref().filter(|_| has_sent)
    }

    /// Opens the sum of *all* dealings without waiting for the agreement. An exit would fail the run, so this pass
    /// can have no other sum. Once everyone has reported the same proofs, the openings can be decoded.
    fn open_early(&mut self, current: &mut Current, context: &Context) {
        let excluded = self.agreements.excluded.len();
        let Some(agreement) = self.agreements.running() else { return };
        let is_unanimous = agreement.is_unanimous();
        if let Totals::AwaitingDealings = self.totals
            && let Some(proofs) = agreement.columns.proofs(context, &[])
            && let Some(sum) = agreement.columns.sum(context, &[], &proofs)
        {
            let shares = current.tally.compress(&sum.bits);
            self.open(current, &shares, proofs);
            self.totals = Totals::OpenedEarly { proofs, excluded };
        }
        if is_unanimous
            && let (Totals::OpenedEarly { proofs, .. }, Above::Root(root)) = (&self.totals, &mut self.above)
        {
            root.set_source(*proofs);
        }
    }

    /// Adds up the dealings that the committee has agreed on.
    fn add_columns(
        &mut self,
        current: &Current,
        context: &Context,
        outcome: &Confirm,
        columns: &mut Columns,
    ) {
        if let Above::Root(root) = &mut self.above
            && root.set_source(outcome.proofs)
        {
            // A hostile network has overturned a unanimous report.
            self.verdict = None;
        }
        if matches!(self.totals, Totals::OpenedEarly { proofs, .. } if proofs == outcome.proofs) {
            return;
        }
        let sum = columns.sum(context, &outcome.excluded, &outcome.proofs);
        self.masks = sum.as_ref().map(|sum| sum.masks(context));
        if current.job.committee(self.place.committee).level == 0 {
            let shares = sum.and_then(|mut sum| {
                self.last_votes.add_to(context, &self.agreements.excluded, &mut sum.bits)?;
                Some(current.tally.compress(&sum.bits))
            });
            let excluded = self.agreements.excluded.len();
            self.totals =
                shares.map_or(Totals::Done { excluded }, |shares| Totals::Ready { shares, excluded });
        }
    }

    /// Keeps the columns as their dealers' last votes, if the plan needs those, and frees memory for the next dealing.
    fn retire_columns(
        &mut self,
        current: &Current,
        context: &Context,
        outcome: &Confirm,
        mut columns: Columns,
    ) {
        let (plan, is_leaf) = (current.job.plan(), current.job.committee(self.place.committee).level == 0);
        let buffers = match is_leaf && plan.keeps_last_votes() {
            true => {
                self.last_votes.replace(columns.into_counted(context, &outcome.excluded, &outcome.proofs))
            }
            false => columns.take_buffers(),
        };
        // In a tree, the next dealing is too far off to hold memory for it.
        if plan.tree().levels.len() == 1 {
            self.agreements.buffers = buffers;
        }
    }

    /// Reshares the totals to the parent, or opens them at the root.
    fn send_totals(&mut self, current: &mut Current) {
        let Totals::Ready { shares, excluded } = &mut self.totals else { return };
        let (shares, excluded) = (std::mem::take(shares), *excluded);
        self.totals = Totals::Done { excluded };
        if let Above::Root(root) = &self.above {
            self.open(current, &shares, root.source().expect("it is known once the totals are"));
        } else if let Some((parent, masks)) =
            current.job.committee(self.place.committee).parent.zip(self.masks.as_mut())
        {
            let code = current.job.code(parent);
            let unused = masks.len() - code.tolerated * current.tally.blocks();
            let bodies =
                reshare(&code, &shares, &masks[unused..], Claim { excluded, history: current.history });
            masks.truncate(unused);
            current.send(
                parent,
                SeatId::all(code.members).zip(bodies).map(|(seat, body)| (seat, Kind::Up, body)).collect(),
            );
        }
    }

    fn open(&self, current: &mut Current, shares: &[F], source: Digest) {
        let seats = current.job.committee(self.place.committee).seats();
        let heeded = seats.filter(|seat| !self.agreements.given_up.contains(seat));
        current.send(
            self.place.committee,
            heeded.map(|seat| (seat, Kind::Open, opening(shares, &source))).collect(),
        );
    }

    fn poll_verdict(&mut self, current: &Current) -> Option<Vec<u8>> {
        let Current { job, tally, segment, pass, .. } = current;
        match &mut self.above {
            Above::Parent(from_parent) => from_parent
                .poll_verdict(&job.code(job.committee(self.place.committee).parent?), tally.verdict_len()),
            Above::Root(root) => {
                let excluded = self.totals.sent()?;
                let opened = root.poll_opened(&job.code(self.place.committee), tally)?;
                Some(root.decide(job.codec(), tally, (segment, pass.step), opened, excluded))
            }
        }
    }

    fn send_verdict(&self, current: &mut Current) {
        let children = &current.job.committee(self.place.committee).children;
        let Some(verdict) = self.verdict.as_ref().filter(|_| !children.is_empty()) else { return };
        let share = verdict_share(&current.job.code(self.place.committee), self.place.seat, verdict);
        for &child in children {
            let seats = current.job.committee(child).seats();
            current.send(
                child,
                seats.map(|seat| (seat, Kind::Down, body(bytemuck::cast_slice(&share)))).collect(),
            );
        }
    }
}

impl Totals {
    /// The number of excluded parties, once there is nothing left to send.
    fn sent(&self) -> Option<usize> {
        match *self {
            Self::OpenedEarly { excluded, .. } | Self::Done { excluded } => Some(excluded),
            Self::AwaitingDealings | Self::AwaitingChildren(_) | Self::Ready { .. } => None,
        }
    }
}
