//! The ways in which a committee member cheats.

use std::collections::BTreeMap;
use std::time::Duration;

use hushsum::committee::Job;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{
    Accusation, Accuse, Answer, Claim, CommitteeId, Confirm, Evidence, Forward, Header, Kind, Pieces, SeatId,
};
use hushsum::crypto::{Digest, Secret};
use hushsum::{DType, Tensor, Update, wire, with_code};
use hushsum_math::{F, Field, Wiped};
use rand::prelude::*;
use strum::VariantArray;

use super::{Batch, Outbound, Script, forge};

/// A way to cheat in a committee rule.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Cheat {
    /// Holds extreme values, and follows the protocol.
    Extreme,
    /// Deals many votes in place of each bit.
    NonBits,
    /// Commits to shares off the polynomial, and stands by them when accused.
    OffPolynomial,
    /// Deals masks of too high a degree, or zero rows that are not zero.
    BadMasks,
    /// Gives different members different dealings, each of them valid.
    Equivocate,
    /// Garbles some members' dealings and repairs them when accused, in every step.
    Garble,
    /// Accuses honest dealers, and shows their answers as evidence.
    FalseAccusations,
    /// Garbles some members' dealings, and neither answers nor passes answers on.
    WithholdAnswers,
    /// Sends wrong shares in every hop at the root, and up and down the tree.
    WrongShares,
    /// Gives its shares at the root to some members only, so that they get ahead of the rest.
    Favouritism,
    /// Tells each member something else in the reports, votes, evidence, agreement and confirms.
    Lies,
    /// Falls silent at a random moment, in the middle of a round.
    Silence,
    /// Times its messages to arrive just before or after some members' deadlines.
    Deadline,
    /// Sends damaged messages.
    Garbage,
    /// Holds extreme values, and picks another way in each step.
    Mixed,
}

/// What a cheater remembers of one agreement.
#[derive(Default)]
struct Attack {
    way: Option<Cheat>,
    /// The dealing that it stands by, if that is not the honest member's.
    forged: Vec<Wiped<u8>>,
    asks: Vec<(usize, Vec<Accusation>)>,
    answers: Vec<Answer>,
}

/// The script of a [`Cheat`].
pub struct Cheater {
    cheat: Cheat,
    rng: StdRng,
    key: [u8; 32],
    /// By pass and committee.
    attacks: BTreeMap<(u32, CommitteeId), Attack>,
    silent: bool,
}

impl Cheater {
    /// A cheater whose choices follow from the `seed`. Its input is the caller's business; see [`extreme`].
    pub fn new(cheat: Cheat, seed: &Secret) -> Self {
        let mut rng = StdRng::from_seed(*seed.expose());
        Self { cheat, key: rng.random(), rng, attacks: BTreeMap::new(), silent: false }
    }

    fn deal(&mut self, way: Cheat, batch: &Batch, messages: &mut [Outbound]) -> Vec<Wiped<u8>> {
        let (context, secret) = (batch.context(), Secret::new(self.rng.random()));
        // Up to t victims cannot outvote the dealer, so they must be served another way.
        let count = self.rng.random_range(1..=context.code.tolerated + usize::from(way != Cheat::Garble));
        let unseeded = messages
            .iter()
            .map(|message| message.seat)
            .filter(|&seat| !context.code.is_seeded(batch.seat().0, seat));
        let victims: Vec<usize> = unseeded.sample(&mut self.rng, count);
        let forged = match way {
            Cheat::NonBits => forge::non_bits(batch, context.code.members as u32, &secret),
            Cheat::OffPolynomial => forge::off_the_polynomial(batch, self.rng.random(), &secret, &victims),
            Cheat::BadMasks => forge::bad_masks(batch, self.rng.random(), &secret),
            Cheat::Equivocate => forge::valid(batch, self.rng.random(), &secret),
            Cheat::Garble | Cheat::WithholdAnswers => Vec::new(),
            _ => return Vec::new(),
        };
        for message in messages.iter_mut().filter(|message| !message.body.is_empty()) {
            match (forged.get(message.seat), victims.contains(&message.seat)) {
                (Some(_), false) if way == Cheat::Equivocate => {}
                (Some(dealing), _) => message.body = dealing.clone(),
                (None, true) => message.body[0] ^= 1,
                (None, false) => {}
            }
        }
        if way == Cheat::Equivocate { Vec::new() } else { forged }
    }

    /// Keeps the honest member inside from giving the forged dealing away, and answers from that one.
    fn stand_by(&mut self, attack: &Attack, batch: &Batch, round: u32, messages: &mut [Outbound]) {
        let (context, secret) = (batch.context(), Secret::new(self.key));
        for message in messages {
            match round {
                ACCUSE => message.write(&Accuse::default()),
                ANSWER => {
                    let from = batch.members()[message.seat].0;
                    let asked =
                        attack.asks.iter().filter(|(party, _)| *party == from).flat_map(|(_, asked)| asked);
                    let answer = |asked: &Accusation| {
                        let dealing =
                            attack.forged.get(asked.accuser.0).filter(|_| asked.dealer == batch.seat())?;
                        let pieces = Pieces::new(&context, dealing);
                        asked
                            .answer(&context, &pieces, &[SeatId(message.seat)], &secret, batch.identity)
                            .pop()
                    };
                    message.write(&asked.filter_map(answer).collect::<Vec<_>>());
                }
                FORWARD => {
                    message.write(&Forward { answers: Vec::new(), vouched: vec![true; context.code.members] })
                }
                CONVICT => message.body.clear(),
                _ => {}
            }
        }
    }

    fn accuse_falsely(&mut self, attack: &Attack, batch: &Batch, round: u32, messages: &mut [Outbound]) {
        let (code, key) = (batch.context().code, Secret::new(self.key));
        let body = match round {
            REPORT => wire::encode(&None::<Digest>),
            ACCUSE => {
                // Cheaters gang up on the same dealers, which is the most that they can do.
                let accusations = (0..code.tolerated)
                    .map(|at| forge::accusation(batch, code.members - 1 - at, &key))
                    .collect();
                wire::encode(&Accuse { digests: Vec::new(), accusations })
            }
            FORWARD => wire::encode(&Forward::default()),
            CONVICT => {
                let mut answers: Vec<Answer> = attack
                    .answers
                    .iter()
                    .filter(|a| a.accusation.dealer.0 == code.members - 1)
                    .cloned()
                    .collect();
                answers.sort_by_key(|answer| answer.asker);
                answers.truncate(code.dimension());
                wire::encode(&[Evidence::BadAnswers { key, answers }].as_slice())
            }
            _ => return,
        };
        messages.iter_mut().for_each(|message| message.body = body.clone().into());
    }

    fn lie(&mut self, batch: &Batch, message: &mut Outbound) {
        let members = batch.members().len();
        let rng = &mut self.rng;
        match batch.kind {
            _ if rng.random_ratio(1, 3) => {}
            Kind::Round(REPORT) => message.write(&rng.random::<bool>().then(|| rng.random::<Digest>())),
            Kind::Round(VOTE) => message.write(&rng.random::<bool>()),
            Kind::Round(FORWARD) => message
                .write(&Forward { answers: Vec::new(), vouched: rng.random_iter().take(members).collect() }),
            // Evidence against itself, shown to some, starts honest members on different bits.
            Kind::Round(CONVICT) => message.write(&forge::two_proofs(batch)),
            Kind::Round(AGREE..) => message.write(
                &(0..members)
                    .map(|_| rng.random_ratio(3, 4).then(|| rng.random::<bool>()))
                    .collect::<Vec<_>>(),
            ),
            Kind::Confirm => message.write(&Confirm { excluded: vec![SeatId(members - 1)], proofs: [0; 32] }),
            _ => {}
        }
    }

    fn spoil_share(&mut self, batch: &Batch, message: &mut Outbound) {
        let claim = if batch.kind == Kind::Up { Claim::detach(&mut message.body) } else { None };
        let len = match batch.kind {
            Kind::Open(hop) => batch.job.tally(batch.pass).hop_len(hop).expect("an honest member's hop"),
            _ => message.body.len() / size_of::<F>(),
        };
        with_code!(batch.job.code(batch.committee), batch.job.plan().tree().prime, |code| {
            let (field, mut shares) = (code.field, Wiped::zeros(len));
            field.unpack(&message.body, &mut shares).expect("an honest member's shares");
            let error = field.element(self.rng.random_range(1..field.order()));
            field.add_to(&mut shares[self.rng.random_range(0..len)..], &[error]);
            field.pack(&shares, &mut message.body);
        });
        if let Some(Claim { excluded, history }) = claim {
            let history = if self.rng.random() { history } else { [0; 32] };
            message.body =
                Claim { excluded: excluded + 1, history }.attach(bytemuck::cast_slice(&message.body));
        }
    }

    fn damage(&mut self, body: &mut Wiped<u8>) {
        let at = self.rng.random_range(0..=body.len());
        match self.rng.random_range(0..4) {
            0 => body.truncate(at),
            1 => body.insert(at, self.rng.random()),
            2 => body.iter_mut().skip(at).take(5).for_each(|byte| *byte = 0xff),
            _ => body.iter_mut().skip(at).take(1).for_each(|byte| *byte = self.rng.random()),
        }
    }

    /// Mostly in time for the timers of the round rule, and now and then just too late.
    fn delay(&mut self, batch: &Batch) -> Duration {
        let (round, instant) = (batch.job.session().timeouts.round, Duration::from_nanos(1));
        let choices = [Duration::ZERO, Duration::ZERO, Duration::ZERO, round, 4 * round - instant, 4 * round];
        if self.rng.random_ratio(1, 200) {
            4 * round + instant
        } else {
            choices[self.rng.random_range(0..choices.len())]
        }
    }
}

impl Script for Cheater {
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        let lanes = batch.job.plan().schedule().lanes() as u32;
        self.attacks
            .retain(|&(pass, _), _| pass % lanes != batch.pass.index % lanes || pass >= batch.pass.index);
        let mut attack = self.attacks.remove(&(batch.pass.index, batch.committee)).unwrap_or_default();
        let ways = &Cheat::VARIANTS[..Cheat::VARIANTS.len() - 1];
        let way = *attack.way.get_or_insert_with(|| {
            if self.cheat == Cheat::Mixed { ways[self.rng.random_range(0..ways.len())] } else { self.cheat }
        });
        match (way, batch.kind) {
            _ if self.silent => messages.clear(),
            (Cheat::Silence, _) if self.rng.random_ratio(1, 4 * batch.job.plan().passes().min(4) as u32) => {
                messages.retain(|_| self.rng.random());
                self.silent = true;
            }
            (Cheat::Deadline, _) => messages.iter_mut().for_each(|message| message.delay = self.delay(batch)),
            (Cheat::Garbage, _) => messages
                .iter_mut()
                .filter(|message| message.seat % 3 != 1)
                .for_each(|message| self.damage(&mut message.body)),
            (_, Kind::Round(DEAL)) => attack.forged = self.deal(way, batch, messages),
            (_, Kind::Round(round)) if !attack.forged.is_empty() => {
                self.stand_by(&attack, batch, round, messages)
            }
            (Cheat::FalseAccusations, Kind::Round(round)) => {
                self.accuse_falsely(&attack, batch, round, messages)
            }
            (Cheat::WithholdAnswers, Kind::Round(ANSWER | FORWARD)) => {
                messages.iter_mut().for_each(|message| message.body.clear())
            }
            (Cheat::WrongShares, Kind::Up | Kind::Open(_) | Kind::Down) => {
                messages.iter_mut().for_each(|message| self.spoil_share(batch, message))
            }
            (Cheat::Favouritism, Kind::Open(_)) => {
                messages.retain(|message| 2 * message.seat > batch.members().len())
            }
            (Cheat::Lies, _) => messages.iter_mut().for_each(|message| self.lie(batch, message)),
            _ => {}
        }
        self.attacks.insert((batch.pass.index, batch.committee), attack);
    }

    fn observe(&mut self, from: usize, header: Header, body: &[u8]) {
        let Some(attack) = self.attacks.get_mut(&(header.pass, header.committee)) else { return };
        match header.kind {
            Kind::Round(ASK) => attack.asks.extend(wire::decode(body).map(|asked| (from, asked))),
            Kind::Round(FORWARD) => {
                attack.answers.extend(wire::decode::<Forward>(body).unwrap_or_default().answers)
            }
            _ => {}
        }
    }
}

/// An update as far out as the plan lets an honest party go: high in even places, low in odd ones.
pub fn extreme(job: &Job, like: &Update) -> Update {
    let base = job.session().base.as_ref();
    let tensor = |(name, tensor): (&str, &Tensor)| {
        let dtype = tensor.dtype();
        let (lowest, highest) = match dtype {
            DType::Float16 => (-3e4, 3e4),
            _ if dtype.is_float() => (-1e30, 1e30),
            _ => ((*dtype.integers().start() as f64).max(-1e18), (*dtype.integers().end() as f64).min(1e18)),
        };
        // Rounding to the dtype can double a step away from the base.
        let reach = match job.plan().definition().resolution().range {
            Some(range) if dtype.is_float() || !job.plan().rule().is_quantile() => {
                range * if base.is_some() { 0.5 } else { 0.99 }
            }
            _ => highest - lowest,
        };
        let reach = if dtype.is_float() { reach } else { reach.floor() };
        let mut values =
            base.and_then(|base| base.get(name)).map_or_else(|| vec![0.0; tensor.len()], Tensor::to_floats);
        for (at, value) in
            values.iter_mut().enumerate().filter(|(_, value)| (lowest..=highest).contains(*value))
        {
            *value = (*value + if at % 2 == 0 { reach } else { -reach }).clamp(lowest, highest);
        }
        (
            name.to_owned(),
            Tensor::from_floats(dtype, tensor.shape(), &values).unwrap_or_else(|| tensor.clone()),
        )
    };
    Update::new(like.iter().map(tensor)).expect("the names are those of an update")
}
