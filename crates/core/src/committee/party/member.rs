//! A party's work in one seat: one turn of the loop of Giskard's Algorithm 2, for each pass.
//!
//! A member gets its shares of the totals from the dealings if it sits in a leaf, and else from its children. It
//! reshares them to its parent, or turns them into a verdict if it sits at the root. Then it waits for the verdict,
//! and passes that down to its children.

use hushsum_math::{Code, Field, Wiped};
use serde::{Deserialize, Serialize};

use super::Job;
use super::agreements::Agreements;
use super::current::Current;
use crate::committee::Failure;
use crate::committee::agreement::Confirm;
use crate::committee::id::{PartyId, Place, SeatId};
use crate::committee::message::{Kind, body};
use crate::committee::plan::Sheet;
use crate::committee::root::{Counts, Progress, Root, Task};
use crate::committee::rule::Verdict;
use crate::committee::sharing::{Columns, Context, LastVotes, Masks};
use crate::committee::tree::{Claim, FromChildren, FromParent, Liars, reshare, verdict_share};
use crate::crypto::Secret;
use crate::with_code;

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub place: Place,
    pub agreements: Agreements,
    last_votes: LastVotes,
    /// It has none if it lacks a dealing.
    masks: Option<Masks>,
    liars_below: Liars,
    /// The parties below that have no vote in this segment. One that leaves after the first step keeps a vote.
    absent: usize,
    totals: Totals,
    above: Above,
    ending: Option<Ending>,
}

/// How a pass ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Ending {
    /// With this encoded verdict.
    Verdict(Vec<u8>),
    /// Before anything is opened, since a party has left and its stand-in needs more rows than were dealt.
    Again,
}

/// How far a member's shares of the totals have come. `excluded` counts the parties below whose dealings are out.
#[derive(Debug, Serialize, Deserialize)]
enum Totals {
    AwaitingDealings,
    AwaitingChildren(FromChildren),
    /// There are no shares if a column is lacking.
    Ready {
        counts: Option<Counts>,
        excluded: usize,
    },
    /// Reshared, or given to the [`Root`].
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
        let (agreements, last_votes, masks, liars_below, absent, ending) = Default::default();
        let totals = Totals::AwaitingDealings;
        Self { place, agreements, last_votes, masks, liars_below, absent, totals, above, ending }
    }

    /// Starts a pass, after one in which the root took this many `hops`. Only a member of a leaf deals the `planes`.
    pub fn start_pass(&mut self, current: &mut Current, planes: &[Wiped<u64>], secret: Secret, hops: usize) {
        let children = &current.job.committee(self.place.committee).children;
        let (totals, planes) = match self.sheet_below(current) {
            None => (Totals::AwaitingDealings, planes),
            Some(sheet) => (Totals::AwaitingChildren(FromChildren::new(children, sheet)), &[][..]),
        };
        (self.totals, self.ending) = (totals, None);
        if current.pass.step == 0 {
            self.last_votes = LastVotes::default();
        }
        match &mut self.above {
            Above::Parent(parent) => parent.start_pass(),
            Above::Root(root) => root.start_pass(),
        }
        self.agreements.start_pass(current, self.place, planes, secret, hops);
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
        let (Current { job, tally, .. }, below) = (current, self.sheet_below(current));
        match (kind, &mut self.totals, &mut self.above) {
            (Kind::Round(_) | Kind::Confirm, ..) => {
                if let Some((agreement, context)) = self.agreements.running.as_mut().zip(context) {
                    agreement.handle(context, current.now, sender.seat, kind, body);
                }
            }
            (Kind::Up, Totals::AwaitingChildren(children), _) => {
                children.handle(below.expect("it has children"), sender, body)
            }
            _ if self.ending.is_some() => {}
            (Kind::Open(hop), _, Above::Root(root)) => {
                with_code!(job.code(sender.committee), job.plan().tree().prime, |code| {
                    root.handle(code.field, tally, sender.seat, hop, &body)
                })
            }
            (Kind::Down, _, Above::Parent(parent)) => {
                parent.handle(&job.code(sender.committee), tally.verdict_len(), sender.seat, body)
            }
            _ => {}
        }
    }

    /// Does what is due. There is a `context` if the committee deals in this pass.
    pub fn poll(&mut self, current: &mut Current, context: Option<&Context>) -> Result<(), Failure> {
        let job = current.job;
        with_code!(job.code(self.place.committee), job.plan().tree().prime, |code| self
            .poll_in(code, current, context))
    }

    /// How the pass ends, once this member has also sent all that it owes.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref().filter(|_| matches!(self.totals, Totals::Done { .. }))
    }

    fn poll_in<K: Field>(
        &mut self,
        code: &Code<K>,
        current: &mut Current,
        context: Option<&Context>,
    ) -> Result<(), Failure> {
        let queued = current.outbox.len();
        if let Some(context) = context
            && let Some((outcome, columns)) = self.agreements.poll(current, context, self.place.committee)?
        {
            self.add_columns(code, current, context, &outcome, columns);
        }
        // A round cannot close until this member's own message for it has been delivered to itself.
        if current.outbox.len() > queued {
            return Ok(());
        }
        if let Some(sheet) = self.sheet_below(current)
            && let Totals::AwaitingChildren(children) = &mut self.totals
            && let Some((shares, excluded)) = children.poll_sum(
                sheet,
                |child| current.job.code(child),
                &current.history,
                &mut self.liars_below,
            )?
        {
            let counts = Some(Counts { totals: shares.into(), stand_in: None });
            self.totals = Totals::Ready { counts, excluded: excluded.min(current.job.plan().parties()) };
        }
        if self.agreements.running.is_none() {
            self.pass_on_totals(code, current)?;
        }
        if self.ending.is_none()
            && let Some(verdict) = self.poll_verdict(code, current)
        {
            self.send_verdict(current, &verdict);
            self.ending = Some(Ending::Verdict(verdict));
        }
        Ok(())
    }

    /// Adds up the dealings that the committee has agreed on.
    fn add_columns<K: Field>(
        &mut self,
        code: &Code<K>,
        current: &Current,
        context: &Context,
        outcome: &Confirm,
        mut columns: Columns,
    ) {
        let (plan, pass, excluded) = (current.job.plan(), current.pass, self.agreements.excluded.len());
        if plan.has_stand_in(pass.segment)
            && !pass.has_stand_in
            && self.last_votes.has_leaver(&self.agreements.excluded)
        {
            (self.totals, self.ending) = (Totals::Done { excluded }, Some(Ending::Again));
            return;
        }
        let sum = columns.sum(context, &outcome.excluded, &outcome.proofs);
        self.masks = sum.as_ref().map(|sum| sum.masks(context, code));
        let is_leaf = self.sheet_below(current).is_none();
        if is_leaf {
            let counts = sum.and_then(|sum| self.count(code, current, sum.bits.into_vector()));
            self.totals = Totals::Ready { counts, excluded };
        }
        let buffers = if is_leaf && plan.keeps_last_votes() {
            let counted = columns.into_counted(context, &outcome.excluded, &outcome.proofs);
            self.last_votes.replace(counted, current.tally.packing.rows())
        } else {
            columns.take_buffers()
        };
        // In a tree, the next dealing is too far off to hold memory for it.
        if plan.tree().top() == 0 {
            self.agreements.buffers = buffers;
        }
    }

    /// Completes the shares of the summed `bits` with the leavers' votes.
    fn count<K: Field>(
        &mut self,
        code: &Code<K>,
        Current { tally, .. }: &Current,
        mut bits: Wiped<K::Element>,
    ) -> Option<Counts> {
        let (excluded, mut stand_in) = (&self.agreements.excluded, None);
        if tally.has_coins {
            let coins = Wiped::from(bits[bits.len() - tally.packing.rows()..].to_vec()).into();
            stand_in = Some((coins, self.last_votes.take_leavers(code, excluded, tally.vote_rows())?));
        } else {
            self.last_votes.add_to(code.field, excluded, &mut bits[..tally.vote_rows()])?;
        }
        Some(Counts { totals: tally.compress(code.field, bits).into(), stand_in })
    }

    /// Reshares the totals to the parent, or starts the root on them.
    fn pass_on_totals<K: Field>(&mut self, code: &Code<K>, current: &mut Current) -> Result<(), Failure> {
        let Totals::Ready { counts, excluded } = &mut self.totals else { return Ok(()) };
        let (counts, excluded, committee) =
            (counts.take(), *excluded, current.job.committee(self.place.committee));
        self.totals = Totals::Done { excluded };
        if current.pass.step == 0 {
            self.absent = excluded;
        }
        let task = self.task(code, current);
        if let Above::Root(root) = &mut self.above {
            let (members, needed) = (code.members, code.members - current.job.plan().spare_root_members());
            let stayed = members - self.agreements.given_up.len();
            if stayed < needed {
                return Err(Failure::TooFew { stayed, members, needed });
            }
            root.start(&task, counts.filter(|_| self.masks.is_some() || current.tally.circuit.is_none()));
        } else if let Some(((parent, counts), masks)) = committee.parent.zip(counts).zip(self.masks.as_mut())
        {
            let (above, sheet) = (current.job.code(parent), current.tally.sheets[committee.level]);
            let (masks, claim) = (
                masks.take_random(above.tolerated * sheet.blocks),
                Claim { excluded, history: current.history },
            );
            let bodies =
                SeatId::all(above.members).zip(reshare(&above, sheet, counts.totals.view(), &masks, claim));
            current.send(parent, bodies.map(|(seat, body)| (seat, Kind::Up, body)).collect());
        }
        Ok(())
    }

    fn poll_verdict<K: Field>(&mut self, code: &Code<K>, current: &mut Current) -> Option<Vec<u8>> {
        let (job, task) = (current.job, self.task(code, current));
        let root = match &mut self.above {
            Above::Root(root) => root,
            Above::Parent(from_parent) => {
                let parent = job.code(job.committee(self.place.committee).parent?);
                return from_parent.poll_verdict(&parent, current.tally.verdict_len());
            }
        };
        let Totals::Done { excluded } = self.totals else { return None };
        match root.poll(&task, self.masks.as_mut()) {
            Progress::Waiting => None,
            Progress::Sending(mut outgoing) => {
                outgoing.retain(|(seat, ..)| !self.agreements.given_up.contains(seat));
                current.send(self.place.committee, outgoing);
                None
            }
            Progress::Decided { words, leavers } => {
                if current.tally.has_coins {
                    self.last_votes.taken_over = leavers;
                }
                if job.plan().has_stand_in(current.pass.segment) && code.slots == 1 {
                    self.last_votes.narrow(code.field, &self.agreements.excluded, current.pass.step, &words);
                }
                Some(Verdict { excluded, words }.encode(current.tally.verdict_size))
            }
        }
    }

    fn send_verdict(&self, current: &mut Current, verdict: &[u8]) {
        let children = &current.job.committee(self.place.committee).children;
        if children.is_empty() {
            return;
        }
        let share = verdict_share(&current.job.code(self.place.committee), self.place.seat, verdict);
        for &child in children {
            let seats = current.job.committee(child).seats();
            current.send(
                child,
                seats.map(|seat| (seat, Kind::Down, body(bytemuck::cast_slice(&share)))).collect(),
            );
        }
    }

    fn task<'a, K: Field>(&self, code: &'a Code<K>, current: &'a Current) -> Task<'a, K> {
        let Current { job, tally, segment, .. } = current;
        let (first, polynomials) = (segment.coordinates.start, job.polynomials());
        Task {
            code,
            seat: self.place.seat,
            codec: job.codec(),
            tally,
            polynomials,
            first,
            absent: self.absent,
        }
    }

    /// The totals that its children hold, unless it sits in a leaf.
    fn sheet_below(&self, current: &Current) -> Option<Sheet> {
        Some(current.tally.sheets[current.job.committee(self.place.committee).level.checked_sub(1)?])
    }
}
