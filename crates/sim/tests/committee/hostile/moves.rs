//! What cheaters do beside the simulator's cheats, and where the network strikes: single moves, each
//! aimed at some seats in some passes.

use std::collections::BTreeMap;
use std::time::Duration;

use hushsum::committee::Job;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{
    Accusation, Accuse, Answer, CommitteeId, Confirm, Forward, Header, Kind, Pass, Pieces, SeatId,
};
use hushsum::crypto::{Digest, ExchangeKey, Secret};
use hushsum::wire;
use hushsum_math::Wiped;
use hushsum_sim::committee::{Batch, Cheat, Cheater, Outbound, Script, forge};
use rand::prelude::*;
use strum::VariantArray;

use crate::tap::{Sent, Tap, vote};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    Cheat(usize),
    /// Deals a second, flawless dealing, perhaps badly signed, and perhaps answers from it.
    Redeal {
        is_signed: bool,
        answers: bool,
    },
    /// Asks for honest members' columns under its own key, and damages their answers to make them show theirs.
    Steal,
    /// Reports that something was wrong.
    Doubt,
    ConvictItself,
    Vote(bool),
    /// Tells each member what that member has sent itself.
    Mirror(Option<Kind>),
    /// Says what some member sent in the last pass.
    Parrot(Kind),
    /// Votes and confirms with its report.
    Hurry,
    Blank(Kind),
    /// By this many half rounds.
    Delay(Kind, u32),
    Withhold(Kind),
    /// Withholds everything from a round on, but for shares of the counts.
    Shun(u32),
}

/// A move, with a bit for each pass, sender and receiving seat that it applies to.
#[derive(Debug, Clone, Copy)]
struct Aimed {
    action: Move,
    passes: u32,
    senders: u32,
    seats: u32,
}

#[derive(Debug)]
pub struct Plan(Vec<Aimed>);

fn some_kind(job: &Job, rng: &mut StdRng) -> Kind {
    match rng.random_range(0..14) {
        0..2 => Kind::Round(DEAL),
        2..5 => Kind::Round(rng.random_range(REPORT..=VOTE)),
        5..8 => Kind::Round(rng.random_range(ACCUSE..=AGREE + 4)),
        8..10 => Kind::Confirm,
        _ if job.seating().committees.len() > 1 => {
            *[Kind::Up, Kind::Up, Kind::Down, some_hop(job, rng)].choose(rng).unwrap()
        }
        _ => some_hop(job, rng),
    }
}

fn some_hop(job: &Job, rng: &mut StdRng) -> Kind {
    let tally = job.tally(Pass::default());
    Kind::Open(
        (0..2 * tally.openings.len() as u16).filter(|&hop| tally.hop_len(hop).is_some()).choose(rng).unwrap(),
    )
}

/// One member, half of them, or all.
fn some_members(among: usize, rng: &mut StdRng) -> u32 {
    *[1 << rng.random_range(0..among), 1 << rng.random_range(0..among), rng.random(), rng.random(), u32::MAX]
        .choose(rng)
        .unwrap()
}

impl Plan {
    pub fn of_cheater(job: &Job, rng: &mut StdRng) -> Self {
        let (plan, members) = (job.plan(), job.code(CommitteeId(0)).members);
        let focus = rng.random_range(0..plan.passes());
        let (cheats, count) = (*[0, 0, 1, 1, 2].choose(rng).unwrap(), rng.random_range(1..=6));
        let mut actions: Vec<Move> =
            (1..Cheat::VARIANTS.len() - 1).sample(rng, cheats).into_iter().map(Move::Cheat).collect();
        actions.extend((0..count).map(|_| match rng.random_range(0..22) {
            0..2 => Move::Redeal { is_signed: rng.random(), answers: rng.random() },
            2 => Move::Steal,
            3..6 => Move::Doubt,
            6 => Move::ConvictItself,
            7 => Move::Vote(rng.random()),
            8..10 => Move::Mirror(rng.random_ratio(1, 3).then(|| some_kind(job, rng))),
            10 => Move::Parrot(some_kind(job, rng)),
            11..13 => Move::Hurry,
            13 => Move::Blank(Kind::Round(DEAL)),
            14 => Move::Blank(some_kind(job, rng)),
            15..17 => Move::Delay(some_kind(job, rng), rng.random_range(1..=10)),
            17..20 => Move::Withhold(some_kind(job, rng)),
            _ => Move::Shun(rng.random_range(DEAL..=ACCUSE)),
        }));
        // In this order, no cheat meets a message that another has made unreadable.
        actions.sort();
        let aim = |action| {
            let passes = *[1 << focus, 1 << focus, 2 << focus, u32::MAX << focus].choose(rng).unwrap();
            Aimed { action, passes, senders: u32::MAX, seats: some_members(members, rng) }
        };
        Self(actions.into_iter().map(aim).collect())
    }

    /// What happens to the honest parties' messages. A relay can tell their kinds by their sizes and order.
    pub fn of_network(job: &Job, is_timely: bool, rng: &mut StdRng) -> Self {
        let count = if is_timely { 0 } else { rng.random_range(0..=2) };
        let ambush = |_| {
            let kind = if rng.random_ratio(1, 3) { Kind::Round(DEAL) } else { some_kind(job, rng) };
            let passes = 1 << rng.random_range(0..job.plan().passes());
            let action =
                if rng.random() { Move::Withhold(kind) } else { Move::Delay(kind, rng.random_range(3..30)) };
            let [senders, seats] = [job.plan().parties(), job.code(CommitteeId(0)).members].map(|among| {
                if rng.random() { 1 << rng.random_range(0..among) } else { some_members(among, rng) }
            });
            Aimed { action, passes, senders, seats }
        };
        Self((0..count).map(ambush).collect())
    }

    /// The tap hears what the honest member inside says, and every dealing that a cheat makes of it.
    pub fn scripts<'a>(&self, tap: &'a Tap, rng: &mut StdRng) -> Vec<Box<dyn Script + 'a>> {
        let player = |&aimed: &Aimed| -> Box<dyn Script> {
            let key: [u8; 32] = rng.random();
            let cheater = if let Move::Cheat(at) = aimed.action { Some(Cheat::VARIANTS[at]) } else { None };
            let cheater = cheater.map(|cheat| Cheater::new(cheat, &Secret::new(key)));
            Box::new(Player { aimed, tap, key, cheater, rng: StdRng::from_rng(rng) })
        };
        [tap.listen()].into_iter().chain(self.0.iter().map(player)).collect()
    }
}

struct Player<'a> {
    aimed: Aimed,
    tap: &'a Tap,
    key: [u8; 32],
    cheater: Option<Cheater>,
    rng: StdRng,
}

impl Script for Player<'_> {
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        let Aimed { action, passes, senders, seats } = self.aimed;
        if passes >> batch.pass.index & senders >> batch.me & 1 == 0 {
            return;
        }
        if let (Some(cheater), Move::Cheat(at)) = (&mut self.cheater, action) {
            cheater.rewrite(batch, messages);
            if batch.kind == Kind::Round(DEAL) && Cheat::VARIANTS[at] != Cheat::Garbage {
                self.tap.note(batch, messages.clone());
            }
            return;
        }
        // Whoever is accused over a second dealing must answer every asker from it.
        let is_for_all = matches!((action, batch.kind), (Move::Redeal { .. }, Kind::Round(ANSWER)));
        let mut aimed: Vec<Outbound> = messages
            .extract_if(.., |message| {
                message.kind == batch.kind && (is_for_all || seats >> message.seat & 1 == 1)
            })
            .collect();
        self.play(batch, &mut aimed);
        messages.extend(aimed);
    }

    fn observe(&mut self, from: usize, header: Header, body: &[u8]) {
        self.cheater.iter_mut().for_each(|cheater| cheater.observe(from, header, body));
    }
}

impl Player<'_> {
    fn play(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        let (key, pass) = (Secret::new(self.key), batch.pass.index);
        let mut write =
            |body: Vec<u8>| messages.iter_mut().for_each(|message| message.body = body.clone().into());
        match (self.aimed.action, batch.kind) {
            (Move::Redeal { is_signed, .. }, Kind::Round(DEAL)) => {
                let dealing = second_dealing(batch, is_signed, &key);
                let message = |(seat, body)| Outbound { seat, kind: batch.kind, body, delay: Duration::ZERO };
                self.tap.note(batch, dealing.iter().cloned().enumerate().map(message).collect());
                messages.iter_mut().for_each(|message| message.body = dealing[message.seat].clone());
            }
            (Move::Redeal { answers: true, .. }, Kind::Round(ANSWER)) => {
                let (context, dealing) = (batch.context(), second_dealing(batch, true, &key));
                for message in messages {
                    let again = |Answer { accusation, asker, .. }: Answer| {
                        let pieces = Pieces::new(&context, &dealing[accusation.accuser]);
                        accusation.answer(&context, &pieces, &[asker], &key, batch.identity)
                    };
                    let answers: Vec<Answer> = wire::decode(&message.body).unwrap_or_default();
                    message.write(&answers.into_iter().flat_map(again).collect::<Vec<_>>());
                }
            }
            (Move::Steal, Kind::Round(ASK)) => {
                messages.iter_mut().for_each(|message| self.steal(batch, message))
            }
            (Move::Steal, Kind::Round(FORWARD)) => {
                for message in messages {
                    let mut forward: Forward = wire::decode(&message.body).unwrap_or_default();
                    forward
                        .answers
                        .iter_mut()
                        .flat_map(|answer| answer.piece.first_mut())
                        .for_each(|byte| *byte ^= 1);
                    message.write(&forward);
                }
            }
            (Move::Doubt, Kind::Round(REPORT)) => write(wire::encode(&None::<Digest>)),
            (Move::ConvictItself, Kind::Round(CONVICT)) => write(wire::encode(&forge::two_proofs(batch))),
            (Move::Vote(support), _) => vote(support, batch, messages),
            (Move::Mirror(only), kind @ (Kind::Confirm | Kind::Round(REPORT..)))
                if only.is_none_or(|only| only == kind) =>
            {
                let heard = self.heard(batch, pass, kind);
                messages.iter_mut().for_each(|message| {
                    message.body = heard.get(&message.seat).unwrap_or(&message.body).clone()
                });
            }
            (Move::Parrot(kind), _) if kind == batch.kind && pass > 0 => {
                let heard = self.heard(batch, pass - 1, kind).into_values().choose(&mut self.rng);
                heard.into_iter().for_each(|body| write(body.to_vec()));
            }
            (Move::Hurry, Kind::Round(REPORT)) => {
                let mine =
                    self.tap.find(|sent| sent.party == batch.me && is_of(sent, batch, pass, batch.kind));
                let Some(Some(proofs)) = wire::decode(&mine[0].messages[0].body) else { return };
                let confirm = wire::encode(&Confirm { excluded: Vec::new(), proofs });
                for (kind, body) in [(Kind::Round(VOTE), wire::encode(&true)), (Kind::Confirm, confirm)] {
                    let reports = messages.iter().filter(|message| message.kind == batch.kind);
                    let early = reports.map(|message| Outbound {
                        kind,
                        body: body.clone().into(),
                        ..message.clone()
                    });
                    messages.extend(early.collect::<Vec<_>>());
                }
            }
            (Move::Blank(kind), _) if kind == batch.kind => write(Vec::new()),
            (Move::Delay(kind, halves), _) if kind == batch.kind => messages
                .iter_mut()
                .for_each(|message| message.delay += batch.job.session().timeouts.round * halves / 2),
            (Move::Shun(from), Kind::Round(round))
                if round < from && pass == self.aimed.passes.trailing_zeros() => {}
            (Move::Shun(_), Kind::Round(_) | Kind::Confirm) => messages.clear(),
            (Move::Withhold(kind), _) if kind == batch.kind => messages.clear(),
            _ => {}
        }
    }

    /// What each seat of its committee has sent this cheater.
    fn heard(&self, batch: &Batch, pass: u32, kind: Kind) -> BTreeMap<usize, Wiped<u8>> {
        let members = &crate::fixture::members(batch.job, batch.committee.0);
        let seat = |party| members.iter().position(|&member| member == party);
        let to_me = |sent: Sent| {
            let message = sent.messages.into_iter().find(|message| Some(message.seat) == seat(batch.me))?;
            Some((seat(sent.party)?, message.body))
        };
        self.tap.find(|sent| is_of(sent, batch, pass, kind)).into_iter().filter_map(to_me).collect()
    }

    fn steal(&mut self, batch: &Batch, message: &mut Outbound) {
        let (context, key) = (batch.context(), ExchangeKey::from_secret(&Secret::new(self.key)).public());
        let heard = self.heard(batch, batch.pass.index, Kind::Round(ACCUSE)).into_values();
        let real =
            heard.filter_map(|body| wire::decode::<Accuse>(&body)).flat_map(|accuse| accuse.accusations);
        let (victim, dealer) = (self.rng.random_range(0..context.code.members), message.seat);
        let made_up = Accusation::new(&context, SeatId(victim), SeatId(dealer), key, batch.identity);
        let forgeries = real.flat_map(|real| {
            [
                real,
                Accusation { dealer: SeatId(dealer), ..real },
                Accusation { dealer: SeatId(dealer), key, ..real },
            ]
        });
        message.write(&forgeries.chain([made_up]).sample(&mut self.rng, context.code.tolerated));
    }
}

fn is_of(sent: &Sent, batch: &Batch, pass: u32, kind: Kind) -> bool {
    (sent.committee, sent.pass.index, sent.kind) == (batch.committee.0, pass, kind)
}

fn second_dealing(batch: &Batch, is_signed: bool, key: &Secret) -> Vec<Wiped<u8>> {
    let mut dealing = forge::valid(batch, key.expose()[0] & 1 == 1, key);
    dealing.iter_mut().for_each(|message| *message.last_mut().unwrap() ^= u8::from(!is_signed));
    dealing
}
