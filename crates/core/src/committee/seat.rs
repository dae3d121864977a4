//! One seat's work in a pass: gather the counts, send them up or open them, and pass the verdict down.
//!
//! Where [steps overlap](super::Plan::overlaps_steps), a seat opens with its report, and leaves the pass
//! after a unanimous one. That pass's agreement then trails behind, and until it ends the seat deals and
//! reports but starts no timer, since others may still be in a dispute.

use std::collections::BTreeSet;

use hushsum_math::bits::BitRows;
use hushsum_math::{Code, Decoder, F, Wiped};
use serde::{Deserialize, Serialize};

use super::agreement::{Agreement, Said};
use super::children::{Children, Liars, hand_up};
use super::message::{Claim, Confirm, Header, Kind, body, round};
use super::opening::{Openings, opening};
use super::rounds::{Pace, Rounds};
use super::{Context, Failure, Job, Pass, Place, Tally};
use crate::crypto::{Digest, Secret};
use crate::{Identity, OnExit, Time};

/// What a seat needs to know, and where it puts what it says.
pub(super) struct Turn<'a> {
    pub job: &'a Job,
    pub identity: &'a Identity,
    pub pass: Pass,
    pub tally: Tally,
    pub history: Digest,
    pub now: Time,
    /// Messages, each with the party that it is for.
    pub out: Vec<(usize, Header, Wiped<u8>)>,
}

impl Turn<'_> {
    fn say(&mut self, committee: usize, said: Said) {
        self.say_of(self.pass, committee, said);
    }

    fn say_of(&mut self, pass: Pass, committee: usize, said: Said) {
        let members = &self.job.committee(committee).members;
        let address =
            |(seat, kind, body)| (members[seat], Header { committee, pass: pass.index, kind }, body);
        self.out.extend(said.into_iter().map(address));
    }

    fn may_overlap(&self) -> bool {
        self.job.plan().overlaps_steps() && self.pass.step > 0
    }
}

/// How far a seat's own shares of the counts have come.
#[derive(Debug, Default, Serialize, Deserialize)]
enum Counts {
    /// They come from this pass's dealings.
    #[default]
    Dealing,
    Gathering(Children),
    /// My shares, and the number of parties that are not in them.
    Ready(Wiped<F>, usize),
    /// I have sent them, or cannot. The number stays for the root's verdict.
    Done(usize),
}

/// An agreement, with what its context is made from.
#[derive(Debug, Serialize, Deserialize)]
struct Running {
    agreement: Agreement,
    pass: Pass,
    history: Digest,
}

impl Running {
    fn context<'a>(&self, job: &'a Job, place: Place) -> Context<'a> {
        job.context(place.committee, self.pass, &self.history).expect("it began in this context")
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

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    pub place: Place,
    given_up: BTreeSet<usize>,
    /// The seats whose dealings no longer count.
    pub excluded: BTreeSet<usize>,
    liars: Liars,
    /// My shares of the random rows that no hand-up has used yet; none if I lack a dealing.
    fresh: Option<Wiped<F>>,
    /// The rounds of agreement that I have played.
    pub rounds_played: usize,
    running: Option<Running>,
    /// The last pass's agreement, if I left that pass before it ended.
    trailing: Option<Running>,
    /// The last pass's columns, for my next dealing to overwrite.
    #[serde(skip)]
    spent: Vec<Wiped<u8>>,
    counts: Counts,
    openings: Openings,
    /// The shares of the counts at the root, and of the verdict below it.
    decoder: Decoder,
    decoded: Option<Wiped<F>>,
    verdict: Option<Vec<u8>>,
}

impl Seat {
    pub fn new(place: Place) -> Self {
        let (given_up, excluded, liars, fresh, running, trailing, spent) = Default::default();
        let (counts, openings, decoder, decoded, verdict) = Default::default();
        Self {
            place,
            given_up,
            excluded,
            liars,
            fresh,
            rounds_played: 0,
            running,
            trailing,
            spent,
            counts,
            openings,
            decoder,
            decoded,
            verdict,
        }
    }

    /// Starts a pass. `planes` are the bits of a base seat.
    pub fn begin(&mut self, turn: &mut Turn, planes: &[Wiped<u64>], secret: Secret) {
        let committee = turn.job.committee(self.place.committee);
        let (counts, planes) = match committee.level {
            0 => (Counts::Dealing, planes),
            _ => (Counts::Gathering(Children::new(committee.children.clone(), &turn.tally)), &[][..]),
        };
        (self.counts, self.decoder, self.decoded, self.verdict) = (counts, Decoder::default(), None, None);
        self.openings = Openings::default();
        self.openings.right = (committee.level > 0).then_some(turn.history);
        self.trailing = self.running.take();
        if let Some(Running { agreement, .. }) = &mut self.trailing {
            self.spent = agreement.spend_columns();
            self.given_up.extend(&agreement.rounds.given_up);
        }
        if let Some(context) = self.context(turn) {
            let planes: Vec<&[u64]> = planes.iter().map(|plane| &plane[..]).collect();
            let bits = BitRows::new(context.code.slots, &planes, turn.tally.values);
            let rounds =
                Rounds::new(pace(turn.job, context.code.members, turn.pass), self.given_up.clone(), turn.now);
            let (agreement, said) = Agreement::start(
                &context,
                turn.identity,
                self.place.seat,
                rounds,
                &self.excluded,
                (bits, secret),
                std::mem::take(&mut self.spent),
            );
            self.running = Some(Running { agreement, pass: turn.pass, history: turn.history });
            turn.say(self.place.committee, said);
        }
    }

    pub fn context<'a>(&self, turn: &Turn<'a>) -> Option<Context<'a>> {
        turn.job.context(self.place.committee, turn.pass, &turn.history)
    }

    /// The seat from which this party may send me such a message.
    pub fn sender(&self, job: &Job, party: usize, kind: Kind) -> Option<Place> {
        let mine = job.committee(self.place.committee);
        job.tree().places(party).find(|theirs| match kind {
            Kind::Up => mine.children.contains(&theirs.committee),
            Kind::Down => mine.parent == Some(theirs.committee),
            Kind::Open if mine.parent.is_some() => false,
            _ => theirs.committee == self.place.committee,
        })
    }

    /// Takes a message of the current pass.
    pub fn hear(
        &mut self,
        turn: &Turn,
        context: Option<&Context>,
        sender: Place,
        kind: Kind,
        body: Wiped<u8>,
    ) {
        match (kind, self.running.as_mut().zip(context), &mut self.counts) {
            (Kind::Round(_) | Kind::Confirm, Some((running, context)), _) => {
                running.hear(context, turn.now, sender.seat, kind, body)
            }
            (Kind::Up, _, Counts::Gathering(children)) => children.hear(&turn.tally, sender, body),
            (Kind::Open, ..) if self.decoded.is_none() => {
                self.openings.hear(sender.seat, body, turn.tally.rows())
            }
            (Kind::Down, ..) if self.decoded.is_none() => {
                let rows =
                    Code::spread_rows(turn.job.code(sender.committee).dimension(), turn.tally.verdict_len());
                self.decoder.add(sender.seat, body, rows);
            }
            _ => {}
        }
    }

    /// Takes a message of the pass before.
    pub fn hear_of_the_last_pass(&mut self, turn: &Turn, sender: Place, kind: Kind, body: Wiped<u8>) {
        if let Some(trailing) = &mut self.trailing {
            trailing.hear(&trailing.context(turn.job, self.place), turn.now, sender.seat, kind, body);
        }
    }

    /// Does what is due.
    pub fn advance(&mut self, turn: &mut Turn, context: Option<&Context>) -> Result<(), Failure> {
        let said = turn.out.len();
        if let Some(context) = context {
            self.advance_trailing(turn)?;
            self.advance_running(turn, context)?;
        }
        // My own message of the next round must be heard before that round can close.
        if turn.out.len() > said {
            return Ok(());
        }
        if let Counts::Gathering(children) = &mut self.counts
            && let Some((sum, excluded)) = children.total(turn.job, &turn.history, &mut self.liars)?
        {
            self.counts = Counts::Ready(sum, excluded);
        }
        if self.running.is_none() {
            self.send_counts(turn);
        }
        if self.verdict.is_none() {
            self.verdict = self.reach_verdict(turn);
        }
        Ok(())
    }

    fn advance_trailing(&mut self, turn: &mut Turn) -> Result<(), Failure> {
        let Some(trailing) = &mut self.trailing else { return Ok(()) };
        let context = trailing.context(turn.job, self.place);
        let Some(agreed) = trailing.advance(turn, &context, self.place)? else { return Ok(()) };
        let ended = self.trailing.take().expect("just used");
        self.running.iter_mut().for_each(|running| running.agreement.rounds.restart(turn.now));
        self.end(turn.job, &ended, &agreed)
    }

    fn advance_running(&mut self, turn: &mut Turn, context: &Context) -> Result<(), Failure> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let rounds = &running.agreement.rounds;
        let may_play = self.trailing.is_none() || rounds.round == round::DEAL && rounds.is_complete();
        if may_play && let Some(agreed) = running.advance(turn, context, self.place)? {
            let mut ended = self.running.take().expect("just used");
            self.end(turn.job, &ended, &agreed)?;
            self.add(turn, context, &mut ended.agreement, &agreed);
            // In a tree the next dealing is far off.
            if turn.job.plan().tree().levels.len() == 1 {
                self.spent = ended.agreement.spend_columns();
            }
        } else if turn.may_overlap() {
            self.open_early(turn, context);
        }
        Ok(())
    }

    /// Opens the sum of *all* dealings, the only one that this pass can have.
    fn open_early(&mut self, turn: &mut Turn, context: &Context) {
        let Some(Running { agreement, .. }) = &mut self.running else { return };
        let is_unanimous = agreement.is_unanimous();
        if self.openings.mine.is_none()
            && let Some(proofs) = agreement.proofs(context, &[])
            && let Some(total) = agreement.total(context, &Confirm { excluded: Vec::new(), proofs })
        {
            let rows = turn.tally.compress(&total.bits);
            self.open(turn, &rows, proofs);
            self.counts = Counts::Done(self.excluded.len());
        }
        self.openings.right = self.openings.mine.filter(|_| is_unanimous);
    }

    /// Leaves out the dealers that an agreement names, or fails if the plan does not allow that.
    fn end(&mut self, job: &Job, ended: &Running, Confirm { excluded, .. }: &Confirm) -> Result<(), Failure> {
        let (committee, tolerated) = (job.committee(self.place.committee), job.plan().tree().tolerated);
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

    /// Adds up the dealings that count, unless I have opened their sum already.
    fn add(&mut self, turn: &Turn, context: &Context, agreement: &mut Agreement, agreed: &Confirm) {
        // A hostile network can overturn a unanimous report. Shares from two sources could decode to anything.
        let early = self.openings.right.replace(agreed.proofs).filter(|_| turn.may_overlap());
        if early.is_some_and(|early| early != agreed.proofs) {
            self.decoder = Decoder::default();
        }
        if self.openings.mine == self.openings.right {
            return;
        }
        let total = agreement.total(context, agreed);
        self.fresh = total.as_ref().map(|total| total.fresh_rows(context));
        if turn.job.committee(self.place.committee).level == 0 {
            let excluded = self.excluded.len();
            self.counts = total.map_or(Counts::Done(excluded), |total| {
                Counts::Ready(turn.tally.compress(&total.bits), excluded)
            });
        }
    }

    fn open(&mut self, turn: &mut Turn, rows: &[F], source: Digest) {
        self.openings.mine = Some(source);
        let members = turn.job.committee(self.place.committee).members.len();
        let heeded = (0..members).filter(|seat| !self.given_up.contains(seat));
        turn.say(
            self.place.committee,
            heeded.map(|seat| (seat, Kind::Open, opening(rows, &source))).collect(),
        );
    }

    /// Hands my shares up, or, at the root, opens them.
    fn send_counts(&mut self, turn: &mut Turn) {
        let Counts::Ready(rows, excluded) = &mut self.counts else { return };
        let (rows, excluded) = (std::mem::take(rows), *excluded);
        let committee = turn.job.committee(self.place.committee);
        match (committee.parent, &mut self.fresh) {
            (None, _) => self.open(turn, &rows, self.openings.right.expect("known once the counts are")),
            (Some(parent), Some(fresh)) => {
                let code = turn.job.code(parent);
                let left = fresh.len() - code.faulty * turn.tally.blocks();
                let bodies = hand_up(&code, &rows, &fresh[left..], Claim { excluded, history: turn.history });
                fresh.truncate(left);
                turn.say(
                    parent,
                    bodies.into_iter().enumerate().map(|(seat, body)| (seat, Kind::Up, body)).collect(),
                );
            }
            (Some(_), None) => {}
        }
        self.counts = Counts::Done(excluded);
    }

    /// Decodes the verdict if I can, and passes it down.
    fn reach_verdict(&mut self, turn: &mut Turn) -> Option<Vec<u8>> {
        let committee = turn.job.committee(self.place.committee);
        let source = committee.parent.unwrap_or(self.place.committee);
        if self.decoded.is_none() {
            self.openings.feed(&mut self.decoder, turn.tally.rows());
            let code = turn.job.code(source);
            let points = if committee.parent.is_some() { code.dimension() } else { code.slots };
            self.decoded = self.decoder.decode(&code, points, self.liars.entry(source).or_default());
        }
        let verdict = match (committee.parent, &self.counts) {
            (Some(_), _) => Code::gather(self.decoded.as_ref()?, turn.tally.verdict_len()).release(),
            (None, &Counts::Done(excluded)) => {
                turn.tally.encode(&turn.tally.decide(self.decoded.as_ref()?, excluded))
            }
            (None, _) => return None,
        };
        if !committee.children.is_empty() {
            let share = turn.job.code(self.place.committee).spread(&verdict, [self.place.seat]);
            for child in committee.children.clone() {
                let seats = 0..turn.job.committee(child).members.len();
                turn.say(
                    child,
                    seats.map(|seat| (seat, Kind::Down, body(bytemuck::cast_slice(&share)))).collect(),
                );
            }
        }
        Some(verdict)
    }

    /// The encoded verdict, once this seat has also sent all that it owes, or can send that from the next pass.
    pub fn finished(&self, turn: &Turn) -> Option<&[u8]> {
        let may_trail = turn.may_overlap() && turn.job.plan().schedule().next(turn.pass).is_some();
        let has_sent = matches!(self.counts, Counts::Done(_)) && (self.running.is_none() || may_trail);
        self.verdict.as_deref().filter(|_| has_sent)
    }

    /// When the current round of the oldest agreement ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.trailing.as_ref().or(self.running.as_ref())?.agreement.rounds.deadline())
    }
}

pub(super) fn pace(job: &Job, members: usize, pass: Pass) -> Pace {
    let (faulty, delay) = (job.plan().tree().tolerated, job.session().timeouts.round);
    Pace { members, faulty, delay, first_wait: job.first_wait(pass), handshake: pass.index == 0 }
}
