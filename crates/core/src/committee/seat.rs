//! One seat's work in a pass: gather the counts, send them up or open them, and pass the verdict down.
//!
//! Where [steps overlap](super::Plan::overlaps_steps), a seat opens with its report, and leaves the pass
//! after a unanimous one.

use hushsum_math::{Code, Decoder, F, Wiped};
use serde::{Deserialize, Serialize};

use super::agreement::Agreement;
use super::children::{Children, Liars, hand_up};
use super::last_votes::LastVotes;
use super::message::{Claim, Confirm, Kind, body};
use super::opening::{Openings, opening};
use super::proceedings::Proceedings;
use super::turn::Turn;
use super::{Context, Failure, Job, Place, Verdict};
use crate::crypto::{Digest, Secret};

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

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    pub place: Place,
    pub proceedings: Proceedings,
    liars: Liars,
    /// My shares of the random rows that no hand-up has used yet; none if I lack a dealing.
    fresh: Option<Wiped<F>>,
    last_votes: LastVotes,
    /// At the root: the parties that have no vote in this segment, since they were out by its first step.
    absent: usize,
    counts: Counts,
    openings: Openings,
    /// The shares of the counts at the root, and of the verdict below it.
    decoder: Decoder,
    decoded: Option<Wiped<F>>,
    verdict: Option<Vec<u8>>,
}

impl Seat {
    pub fn new(place: Place) -> Self {
        let (proceedings, liars, fresh, counts, openings, decoder, decoded, verdict) = Default::default();
        let (last_votes, absent) = Default::default();
        Self {
            place,
            proceedings,
            liars,
            fresh,
            last_votes,
            absent,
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
        if turn.pass.step == 0 {
            self.last_votes = LastVotes::default();
        }
        self.openings = Openings::default();
        self.openings.right = (committee.level > 0).then_some(turn.history);
        self.proceedings.begin(turn, self.place, planes, secret);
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
        match (kind, context, &mut self.counts) {
            (Kind::Round(_) | Kind::Confirm, Some(context), _) => {
                self.proceedings.hear(turn, context, sender, kind, body)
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

    /// Does what is due.
    pub fn advance(&mut self, turn: &mut Turn, context: Option<&Context>) -> Result<(), Failure> {
        let said = turn.out.len();
        if let Some(context) = context {
            if let Some((mut ended, agreed)) = self.proceedings.advance(turn, context, self.place)? {
                self.add(turn, context, &mut ended, &agreed);
                let is_base = turn.job.committee(self.place.committee).level == 0;
                let spent = match is_base && turn.job.plan().keeps_last_votes() {
                    true => self.last_votes.replace(ended.into_counted(context, &agreed)),
                    false => ended.spend_columns(),
                };
                self.proceedings.reuse_columns(turn, spent);
            } else if turn.may_overlap() {
                self.open_early(turn, context);
            }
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
        if !self.proceedings.is_running() {
            self.send_counts(turn);
        }
        if self.verdict.is_none() {
            self.verdict = self.reach_verdict(turn);
        }
        Ok(())
    }

    /// Opens the sum of *all* dealings, the only one that this pass can have.
    fn open_early(&mut self, turn: &mut Turn, context: &Context) {
        let Some(agreement) = self.proceedings.running() else { return };
        let is_unanimous = agreement.is_unanimous();
        if self.openings.mine.is_none()
            && let Some(proofs) = agreement.proofs(context, &[])
            && let Some(total) = agreement.total(context, &Confirm { excluded: Vec::new(), proofs })
        {
            let rows = turn.tally.compress(&total.bits);
            self.open(turn, &rows, proofs);
            self.counts = Counts::Done(self.proceedings.excluded.len());
        }
        self.openings.right = self.openings.mine.filter(|_| is_unanimous);
    }

    /// Adds up the dealings that count, unless I have opened their sum already.
    fn add(&mut self, turn: &Turn, context: &Context, agreement: &mut Agreement, agreed: &Confirm) {
        // A hostile network can overturn a unanimous report. Shares from two sources could decode to anything.
        let early = self.openings.right.replace(agreed.proofs).filter(|_| turn.may_overlap());
        if early.is_some_and(|early| early != agreed.proofs) {
            (self.decoder, self.decoded, self.verdict) = (Decoder::default(), None, None);
        }
        if self.openings.mine == self.openings.right {
            return;
        }
        let total = agreement.total(context, agreed);
        self.fresh = total.as_ref().map(|total| total.fresh_rows(context));
        if turn.job.committee(self.place.committee).level == 0 {
            let excluded = &self.proceedings.excluded;
            let rows = total.and_then(|mut total| {
                self.last_votes.add_to(context, excluded, &mut total.bits)?;
                Some(turn.tally.compress(&total.bits))
            });
            self.counts =
                rows.map_or(Counts::Done(excluded.len()), |rows| Counts::Ready(rows, excluded.len()));
        }
    }

    fn open(&mut self, turn: &mut Turn, rows: &[F], source: Digest) {
        self.openings.mine = Some(source);
        let members = turn.job.committee(self.place.committee).members.len();
        let heeded = (0..members).filter(|seat| !self.proceedings.given_up.contains(seat));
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
                let left = fresh.len() - code.tolerated * turn.tally.blocks();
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
                if turn.pass.step == 0 {
                    self.absent = excluded;
                }
                let (opened, task) = (self.decoded.as_ref()?, turn.job.task());
                let words = match task.plan.keys.summed_bits() {
                    Some(_) => turn.tally.sums(opened),
                    None => task.upper_halves(turn.pass, &mut turn.tally.counts(opened), self.absent),
                };
                turn.tally.encode(&Verdict { excluded, words })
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
        let has_sent =
            matches!(self.counts, Counts::Done(_)) && (!self.proceedings.is_running() || may_trail);
        self.verdict.as_deref().filter(|_| has_sent)
    }
}
