//! A seat's agreements, pass after pass, and whom they have left out.
//!
//! Where [steps overlap](super::Plan::overlaps_steps), a seat can leave a pass before its agreement ends.
//! That one then trails behind. Until it ends the seat deals and reports but starts no timer, since others
//! may still be in a dispute.

use std::collections::BTreeSet;

use hushsum_math::Wiped;
use hushsum_math::bits::BitRows;
use serde::{Deserialize, Serialize};

use super::agreement::Agreement;
use super::message::{Confirm, Kind, round};
use super::rounds::Rounds;
use super::turn::Turn;
use super::{Context, Failure, Job, Pass, Place};
use crate::crypto::{Digest, Secret};
use crate::{OnExit, Time};

/// An agreement, with what its context is made from.
#[derive(Debug, Serialize, Deserialize)]
struct Running {
    agreement: Agreement,
    pass: Pass,
    history: Digest,
}

impl Running {
    fn context<'a>(&self, job: &'a Job, committee: usize) -> Context<'a> {
        job.context(committee, self.pass, &self.history).expect("it began in this context")
    }

    fn hear(&mut self, context: &Context, now: Time, sender: usize, kind: Kind, body: Wiped<u8>) {
        match kind {
            Kind::Round(round) => self.agreement.hear(context, now, sender, round, body),
            Kind::Confirm => self.agreement.hear_confirm(sender, &body),
            _ => {}
        }
    }

    /// Does the next thing that is due, and returns the outcome once there is one.
    fn advance(
        &mut self,
        turn: &mut Turn,
        context: &Context,
        place: Place,
    ) -> Result<Option<Confirm>, Failure> {
        let agreed = self.agreement.agreed(context);
        if agreed.is_none()
            && let Some(said) = self.agreement.advance(context, turn.identity, turn.now)?
        {
            turn.say_of(self.pass, place.committee, said);
        }
        Ok(agreed)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Proceedings {
    /// The seats that I no longer wait for or write to.
    pub given_up: BTreeSet<usize>,
    /// The seats whose dealings no longer count.
    pub excluded: BTreeSet<usize>,
    /// The rounds of agreement that I have played.
    pub rounds_played: usize,
    running: Option<Running>,
    /// The last pass's agreement, if I left that pass before it ended.
    trailing: Option<Running>,
    /// The last pass's columns, for my next dealing to overwrite.
    #[serde(skip)]
    spent: Vec<Wiped<u8>>,
}

impl Proceedings {
    /// Starts this pass's agreement by dealing, if the committee has one.
    pub fn begin(&mut self, turn: &mut Turn, place: Place, planes: &[Wiped<u64>], secret: Secret) {
        self.trailing = self.running.take();
        if let Some(Running { agreement, .. }) = &mut self.trailing {
            self.spent = agreement.spend_columns();
            self.given_up.extend(&agreement.rounds.given_up);
        }
        let Some(context) = turn.context(place.committee) else { return };
        let planes: Vec<&[u64]> = planes.iter().map(|plane| &plane[..]).collect();
        let input = (BitRows::new(&turn.tally.packing, &planes), secret);
        let rounds = Rounds::new(turn.pace(context.code.members), self.given_up.clone(), turn.now);
        let spent = std::mem::take(&mut self.spent);
        let (agreement, said) =
            Agreement::start(&context, turn.identity, place.seat, rounds, &self.excluded, input, spent);
        self.running = Some(Running { agreement, pass: turn.pass, history: turn.history });
        turn.say(place.committee, said);
    }

    /// Takes a message of the current pass.
    pub fn hear(&mut self, turn: &Turn, context: &Context, sender: Place, kind: Kind, body: Wiped<u8>) {
        if let Some(running) = &mut self.running {
            running.hear(context, turn.now, sender.seat, kind, body);
        }
    }

    /// Takes a message of the pass before. Only a single committee has trailing agreements.
    pub fn hear_of_the_last_pass(&mut self, turn: &Turn, sender: Place, kind: Kind, body: Wiped<u8>) {
        if let Some(trailing) = &mut self.trailing {
            trailing.hear(&trailing.context(turn.job, sender.committee), turn.now, sender.seat, kind, body);
        }
    }

    /// Does what is due, and gives up this pass's agreement with its outcome once it has ended.
    pub fn advance(
        &mut self,
        turn: &mut Turn,
        context: &Context,
        place: Place,
    ) -> Result<Option<(Agreement, Confirm)>, Failure> {
        self.advance_trailing(turn, place)?;
        let Some(running) = &mut self.running else { return Ok(None) };
        let rounds = &running.agreement.rounds;
        let may_play = self.trailing.is_none() || rounds.round == round::DEAL && rounds.is_complete();
        if !may_play {
            return Ok(None);
        }
        let Some(agreed) = running.advance(turn, context, place)? else { return Ok(None) };
        let ended = self.running.take().expect("just used");
        self.end(turn.job, place, &ended, &agreed)?;
        Ok(Some((ended.agreement, agreed)))
    }

    fn advance_trailing(&mut self, turn: &mut Turn, place: Place) -> Result<(), Failure> {
        let Some(trailing) = &mut self.trailing else { return Ok(()) };
        let context = trailing.context(turn.job, place.committee);
        let Some(agreed) = trailing.advance(turn, &context, place)? else { return Ok(()) };
        let ended = self.trailing.take().expect("just used");
        self.running.iter_mut().for_each(|running| running.agreement.rounds.restart(turn.now));
        self.end(turn.job, place, &ended, &agreed)?;
        // A hostile network can overturn the report on whose count I went ahead.
        let is_upheld = ended.agreement.proofs(&context, &[]) == Some(agreed.proofs);
        if is_upheld { Ok(()) } else { Err(Failure::Diverged) }
    }

    /// Leaves out the dealers that an agreement names, or fails if the plan does not allow that.
    fn end(
        &mut self,
        job: &Job,
        place: Place,
        ended: &Running,
        Confirm { excluded, .. }: &Confirm,
    ) -> Result<(), Failure> {
        let (committee, tolerated) = (job.committee(place.committee), job.plan().tree().tolerated);
        self.given_up.extend(&ended.agreement.rounds.given_up);
        self.rounds_played += ended.agreement.rounds.round as usize;
        self.excluded.extend(excluded);
        if self.excluded.len() > tolerated {
            let parties = self.excluded.iter().map(|&seat| committee.members[seat]).collect();
            return Err(Failure::TooManyExcluded { parties, tolerated });
        }
        let has_counted = committee.level == 0 && ended.pass.index > 0;
        if has_counted && !excluded.is_empty() && job.plan().on_exit() == OnExit::Fail {
            return Err(Failure::Left {
                parties: excluded.iter().map(|&seat| committee.members[seat]).collect(),
            });
        }
        Ok(())
    }

    /// Keeps the memory of old columns for the next dealing, but in a tree, where that is far off.
    pub fn reuse_columns(&mut self, turn: &Turn, spent: Vec<Wiped<u8>>) {
        if turn.job.plan().tree().levels.len() == 1 {
            self.spent = spent;
        }
    }

    /// This pass's agreement, until it ends.
    pub fn running(&mut self) -> Option<&mut Agreement> {
        self.running.as_mut().map(|running| &mut running.agreement)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// When the current round of the oldest agreement ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.trailing.as_ref().or(self.running.as_ref())?.agreement.rounds.deadline())
    }
}
