//! One seat's work in a pass: gather the counts, send them up or open them, and pass the verdict down.

use std::collections::BTreeSet;

use hushsum_math::bits::BitRows;
use hushsum_math::{Code, Decoder, F, Wiped};
use serde::{Deserialize, Serialize};

use super::agreement::{Agreed, Agreement, Said};
use super::children::{Children, Liars, hand_up};
use super::message::{Claim, Header, Kind, body};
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
    fn send(&mut self, to: Place, kind: Kind, body: Wiped<u8>) {
        let party = self.job.committee(to.committee).members[to.seat];
        self.out.push((party, Header { committee: to.committee, pass: self.pass.index, kind }, body));
    }

    fn say(&mut self, committee: usize, said: Said) {
        said.into_iter().for_each(|(seat, kind, body)| self.send(Place { committee, seat }, kind, body));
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
    agreement: Option<Agreement>,
    counts: Counts,
    /// The shares of the counts at the root, and of the verdict below it.
    decoder: Decoder,
    decoded: Option<Wiped<F>>,
    verdict: Option<Vec<u8>>,
}

impl Seat {
    pub fn new(place: Place) -> Self {
        let (given_up, excluded, liars, fresh, agreement, counts, decoder, decoded, verdict) =
            Default::default();
        Self {
            place,
            given_up,
            excluded,
            liars,
            fresh,
            rounds_played: 0,
            agreement,
            counts,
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
            );
            self.agreement = Some(agreement);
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
        match (kind, self.agreement.as_mut().zip(context), &mut self.counts) {
            (Kind::Round(round), Some((agreement, context)), _) => {
                agreement.hear(context, turn.now, sender.seat, round, body)
            }
            (Kind::Confirm, Some((agreement, _)), _) => agreement.hear_confirm(sender.seat, &body),
            (Kind::Up, _, Counts::Gathering(children)) => children.hear(&turn.tally, sender, body),
            (Kind::Open, ..) if self.decoded.is_none() => {
                self.decoder.add(sender.seat, body, turn.tally.rows())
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
        if let (Some(agreement), Some(context)) = (&mut self.agreement, context) {
            if let Some(agreed) = agreement.agreed(context) {
                let rounds = self.agreement.take().expect("just used").rounds;
                (self.given_up, self.rounds_played) =
                    (rounds.given_up, self.rounds_played + rounds.round as usize);
                self.add(turn, context, agreed)?;
            } else if let Some(said) = agreement.advance(context, turn.identity, turn.now)? {
                // My own message of the next round must be heard before that round can close.
                turn.say(self.place.committee, said);
                return Ok(());
            }
        }
        if let Counts::Gathering(children) = &mut self.counts
            && let Some((sum, excluded)) = children.total(turn.job, &turn.history, &mut self.liars)?
        {
            self.counts = Counts::Ready(sum, excluded);
        }
        if self.agreement.is_none() {
            self.send_counts(turn);
        }
        if self.verdict.is_none() {
            self.verdict = self.reach_verdict(turn);
        }
        Ok(())
    }

    /// Adds up the dealings that count.
    fn add(
        &mut self,
        turn: &Turn,
        context: &Context,
        Agreed { excluded, dealings }: Agreed,
    ) -> Result<(), Failure> {
        let (committee, code) = (turn.job.committee(self.place.committee), &context.code);
        self.excluded.extend(&excluded);
        if self.excluded.len() > code.faulty {
            let parties = self.excluded.iter().map(|&seat| committee.members[seat]).collect();
            return Err(Failure::TooManyExcluded { parties, tolerated: code.faulty });
        }
        if committee.level == 0
            && turn.pass.index > 0
            && !excluded.is_empty()
            && turn.job.plan().on_exit() == OnExit::Fail
        {
            return Err(Failure::Left {
                parties: excluded.iter().map(|&seat| committee.members[seat]).collect(),
            });
        }
        let (sums, random) = dealings.map(|dealings| super::dealing::add(context, dealings)).unzip();
        self.fresh = random.map(|random| code.extract(&random, context.shape.random_rows));
        if committee.level == 0 {
            let excluded = self.excluded.len();
            self.counts = sums
                .map_or(Counts::Done(excluded), |sums| Counts::Ready(turn.tally.compress(&sums), excluded));
        }
        Ok(())
    }

    /// Hands my shares up, or, at the root, opens them.
    fn send_counts(&mut self, turn: &mut Turn) {
        let Counts::Ready(rows, excluded) = &self.counts else { return };
        let committee = turn.job.committee(self.place.committee);
        match (committee.parent, &mut self.fresh) {
            (None, _) => {
                let heeded = (0..committee.members.len()).filter(|seat| !self.given_up.contains(seat));
                let said = heeded.map(|seat| (seat, Kind::Open, body(bytemuck::cast_slice(rows))));
                turn.say(self.place.committee, said.collect());
            }
            (Some(parent), Some(fresh)) => {
                let code = turn.job.code(parent);
                let left = fresh.len() - code.faulty * turn.tally.blocks();
                let bodies = hand_up(
                    &code,
                    rows,
                    &fresh[left..],
                    Claim { excluded: *excluded, history: turn.history },
                );
                hushsum_math::wipe(&mut fresh[left..]);
                fresh.truncate(left);
                turn.say(
                    parent,
                    bodies.into_iter().enumerate().map(|(seat, body)| (seat, Kind::Up, body)).collect(),
                );
            }
            (Some(_), None) => {}
        }
        self.counts = Counts::Done(*excluded);
    }

    /// Decodes the verdict if I can, and passes it down.
    fn reach_verdict(&mut self, turn: &mut Turn) -> Option<Vec<u8>> {
        let committee = turn.job.committee(self.place.committee);
        let source = committee.parent.unwrap_or(self.place.committee);
        if self.decoded.is_none() {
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

    /// The encoded verdict, once this seat has also sent all that it owes.
    pub fn finished(&self) -> Option<&[u8]> {
        self.verdict.as_deref().filter(|_| matches!(self.counts, Counts::Done(_)) && self.agreement.is_none())
    }

    /// When the current round of the agreement ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.agreement.as_ref()?.rounds.deadline())
    }
}

pub(super) fn pace(job: &Job, members: usize, pass: Pass) -> Pace {
    let (faulty, delay) = (job.plan().tree().tolerated, job.session().timeouts.round);
    Pace { members, faulty, delay, first_wait: job.first_wait(pass), handshake: pass.index == 0 }
}
