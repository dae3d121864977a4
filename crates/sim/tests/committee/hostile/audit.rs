//! What must hold however the network behaves, checked on all that the parties sent.

use std::collections::{BTreeMap, BTreeSet};

use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{
    CommitteeId, Confirm, Kind, Limb, PartyId, Pass, Place, Verdict, lengths,
};
use hushsum::committee::{Aggregated, Job};
use hushsum::crypto::Digest;
use hushsum::{OnExit, Rule, Update, wire};
use hushsum_math::{F, vector};
use hushsum_sim::committee::bracket;
use hushsum_sim::network::Run;
use serde::de::DeserializeOwned;

use super::{Trial, failure};
use crate::tap::{Sent, basis};

pub struct Audit<'a> {
    pub trial: &'a Trial,
    pub job: &'a Job,
    pub sent: Vec<Sent>,
    /// By committee and pass, the parties that stop counting under the one confirm that can have a quorum.
    pub agreed: BTreeMap<(usize, u32), Vec<usize>>,
}

impl<'a> Audit<'a> {
    pub fn new(trial: &'a Trial, sent: Vec<Sent>) -> Self {
        let mut audit = Self { trial, job: &trial.fixture.job, sent, agreed: BTreeMap::new() };
        audit.agreed = audit.confirms();
        audit
    }

    pub fn is_honest(&self, party: usize) -> bool {
        !self.trial.cheaters.contains(&party)
    }

    pub fn honest(&self, kind: Kind) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(move |sent| sent.kind == kind && self.is_honest(sent.party))
    }

    /// The honest messages of a round in which everyone is told the same.
    pub fn announced<T: DeserializeOwned>(&self, round: u32) -> impl Iterator<Item = (&Sent, T)> {
        self.honest(Kind::Round(round)).filter_map(|sent| Some((sent, wire::decode(&sent.messages[0].body)?)))
    }

    /// Nobody confirms twice, so no two confirms can both have a quorum.
    fn confirms(&self) -> BTreeMap<(usize, u32), Vec<usize>> {
        let (mut told, mut voices, mut agreed) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
        for Sent { party, pass, committee, messages, .. } in self.honest(Kind::Confirm) {
            let mut seats = messages.iter().map(|message| message.seat);
            assert!(
                seats.all(|seat| told.insert((party, committee, pass.index, seat))),
                "{party} confirmed twice"
            );
            let confirm: Confirm = wire::decode(&messages[0].body).unwrap();
            *voices.entry((*committee, pass.index, confirm)).or_insert(0) += 1;
        }
        for ((committee, pass, confirm), voices) in voices {
            let members = &crate::fixture::members(self.job, committee);
            let honest = members.iter().filter(|&&party| self.is_honest(party)).count();
            if voices + self.job.plan().tree().tolerated >= honest {
                let excluded = confirm.excluded.iter().map(|&seat| members[seat]).collect();
                assert!(agreed.insert((committee, pass), excluded).is_none(), "two confirms have a quorum");
            }
        }
        agreed
    }

    /// The members of a leaf committee whose bits must not be in the count of a pass. All others' must.
    pub fn left_out(&self, committee: usize, pass: u32) -> Vec<usize> {
        let last = if self.job.plan().on_exit() == OnExit::Fail { 0 } else { pass };
        self.agreed
            .range((committee, 0)..=(committee, last))
            .flat_map(|(_, parties)| parties.clone())
            .collect()
    }

    /// The members of a leaf committee that vote in a pass, each with the pass whose dealing holds its vote.
    /// That is an earlier one of the same segment for a member that has left.
    fn votes(&self, committee: usize, pass: Pass) -> impl Iterator<Item = (usize, Pass)> {
        crate::fixture::members(self.job, committee).into_iter().filter_map(move |party| {
            let back =
                (0..=pass.step).find(|back| !self.left_out(committee, pass.index - back).contains(&party))?;
            Some((party, Pass { index: pass.index - back, step: pass.step - back, ..pass }))
        })
    }

    /// The parties whose bits must be in the count of a pass, each with its leaf committee.
    fn counted(&self, pass: u32) -> impl Iterator<Item = (usize, usize)> {
        (0..self.job.plan().tree().levels[0]).flat_map(move |committee| {
            let gone = self.left_out(committee, pass);
            let members = crate::fixture::members(self.job, committee).into_iter();
            members.filter(move |party| !gone.contains(party)).map(move |party| (party, committee))
        })
    }

    /// The honest members' shares of counts, each with the seat that it comes from.
    pub fn sums(&self) -> impl Iterator<Item = (&Sent, Place)> {
        self.honest(Kind::Up).chain(self.honest(Kind::Open)).map(|sent| {
            let is_source = |place: &Place| match sent.kind {
                Kind::Up => {
                    self.job.committee(CommitteeId(sent.committee)).children.contains(&place.committee)
                }
                _ => place.committee == CommitteeId(sent.committee),
            };
            (sent, self.job.seating().places(PartyId(sent.party)).find(is_source).unwrap())
        })
    }

    /// Every version of a dealing that its dealer has made. An honest one makes one.
    pub fn dealings(&self, dealer: usize, committee: usize, pass: Pass) -> impl Iterator<Item = &Sent> {
        let wanted = (dealer, committee, pass, Kind::Round(DEAL));
        self.sent.iter().filter(move |sent| (sent.party, sent.committee, sent.pass, sent.kind) == wanted)
    }

    pub fn check(&self, run: &Run<Aggregated>) {
        let mut made = BTreeMap::new();
        for (sent, place) in self.sums() {
            let is_whole = match self.job.committee(place.committee).level {
                0 => self.has_every_dealer(sent, place, &mut made),
                _ => self.has_every_child(sent, place),
            };
            assert!(is_whole, "party {} sent a partial sum in pass {}", sent.party, sent.pass.index);
        }
        self.check_agreement();
        self.check_columns();
        self.check_verdicts();
        self.check_results(run);
    }

    /// Whether the shares are the sum of one column from each dealer that votes, and of an honest dealer's
    /// only one. Cheats spoil a dealing's first row, so that one proves nothing.
    fn has_every_dealer(&self, sent: &Sent, Place { committee, seat }: Place, made: &mut Made) -> bool {
        let (tally, gone) = (self.job.tally(sent.pass), self.left_out(committee.0, sent.pass.index));
        assert!(
            self.agreed.contains_key(&(committee.0, 0)) && gone.len() <= self.job.plan().tree().tolerated
        );
        let mut sums = vec![vec![F::ZERO; tally.bit_rows()]];
        for (dealer, pass) in self.votes(committee.0, sent.pass) {
            let dealings = || self.dealings(dealer, committee.0, pass);
            let is_current = self.is_honest(dealer) && pass == sent.pass;
            assert!(!is_current || dealings().all(|dealing| dealing.history == sent.history));
            let versions = made.entry((dealer, pass.index));
            let versions =
                versions.or_insert_with(|| dealings().map(|dealing| self.columns(dealing)).collect());
            let mut columns: Vec<&[F]> =
                versions.iter().filter_map(|all| all.get(&seat.0)).map(|c| &c[1..]).collect();
            columns.dedup();
            let add = |sum: &Vec<F>, column: &[F]| {
                let mut sum = sum.clone();
                vector::add(&mut sum[1..], column);
                sum
            };
            sums = sums.iter().flat_map(|sum| columns.iter().map(move |column| add(sum, column))).collect();
        }
        let shares = sent.shares(self.job).0;
        assert!(shares[1] != F::ZERO);
        sums.iter().any(|sum| tally.compress(sum)[1..] == shares[1..])
    }

    /// Each seat's shares of a dealing's bit rows, whether they were sent or not.
    fn columns(&self, dealing: &Sent) -> BTreeMap<usize, Vec<F>> {
        let (code, rows) =
            (self.job.code(CommitteeId(dealing.committee)), self.job.tally(dealing.pass).bit_rows());
        let sent = dealing.columns(self.job);
        let sent = || sent.iter().map(|(seat, column, _)| (*seat, &column[..rows]));
        let implied = basis(&code, sent()).map(|basis| code.encode(&basis, rows, 0..code.members));
        let implied = implied.iter().flat_map(|all| all.chunks(rows).enumerate());
        implied.chain(sent()).map(|(seat, column)| (seat, column.to_vec())).collect()
    }

    /// Whether the shares are the sum of what the honest members of every child handed to that seat.
    fn has_every_child(&self, sent: &Sent, Place { committee, seat }: Place) -> bool {
        let mut sum = vec![F::ZERO; self.job.tally(sent.pass).rows()];
        for child in self.job.committee(committee).children.clone() {
            let hand_ups = self.sums().filter(|(up, place)| (place.committee, up.pass) == (child, sent.pass));
            let columns = hand_ups.map(|(up, place)| {
                assert_eq!(up.history, sent.history, "a child followed another search");
                let body = &up
                    .messages
                    .iter()
                    .find(|message| message.seat == seat.0)
                    .map(|message| &message.body)?;
                Some((place.seat.0, bytemuck::cast_slice(&body[..body.len() - lengths::CLAIM])))
            });
            let code = self.job.code(child);
            let mut columns: Vec<Option<_>> = columns.collect();
            // What a member hands to its own seat is not on the tap; its other messages fix it.
            let own = self
                .sums()
                .find(|(up, place)| (up.party, place.committee, up.pass) == (sent.party, child, sent.pass));
            let own = own.map(|(up, place)| {
                let (rows, fresh) = up.shares(self.job);
                let blocks = self.job.tally(sent.pass).blocks();
                (place.seat.0, self.job.code(committee).encode(&[rows, fresh].concat(), blocks, [seat.0]))
            });
            columns.push(own.as_ref().map(|(seat, column)| (*seat, &column[..])));
            let Some(shares) = basis(&code, columns.into_iter().flatten()) else { return false };
            vector::add(&mut sum, &shares);
        }
        sum == sent.shares(self.job).0
    }

    /// The shares that honest members give for one sum lie on one row, so all are under the same proofs.
    fn check_agreement(&self) {
        let mut sums = BTreeMap::<_, Vec<_>>::new();
        for (sent, place) in self.sums() {
            let source = sent.messages[0].body.last_chunk::<32>();
            sums.entry((place.committee, sent.pass.index, source))
                .or_default()
                .push((place.seat.0, sent.shares(self.job).0));
        }
        for ((committee, ..), shares) in sums {
            let code = self.job.code(committee);
            let Some(basis) = basis(&code, shares.iter().map(|(seat, column)| (*seat, &column[..]))) else {
                continue;
            };
            let fits =
                |(seat, column): &(usize, Vec<F>)| *code.encode(&basis, column.len(), [*seat]) == *column;
            assert!(shares.iter().all(fits), "honest members added different dealings");
        }
    }

    /// A party goes on only from a verdict on the honest count, plus one vote at most for each cheater.
    /// Otherwise cheaters could have counts opened at pivots of their choice.
    fn check_verdicts(&self) {
        if self.job.plan().rule() == Rule::BoundedMean {
            return;
        }
        let (mut reached, mut checked) = (BTreeMap::new(), BTreeSet::new());
        for sent in self.honest(Kind::Round(DEAL)) {
            if let Some((pass, history)) = reached.insert(sent.party, (sent.pass, sent.history))
                && pass != sent.pass
                && checked.insert((history, sent.history))
            {
                let party = sent.party;
                assert!(
                    self.sequels(pass, &history).contains(&sent.history),
                    "{party} followed a false verdict"
                );
            }
        }
    }

    /// The histories that may follow a pass of a search.
    fn sequels(&self, pass: Pass, history: &Digest) -> Vec<Digest> {
        let (tally, parties) = (self.job.tally(pass), self.job.plan().parties());
        let (mut counts, mut cheaters, mut absent) = (vec![0; tally.values], 0, parties);
        for committee in 0..self.job.plan().tree().levels[0] {
            for (party, dealt) in self.votes(committee, pass) {
                absent -= 1;
                if !self.is_honest(party) {
                    cheaters += 1;
                    continue;
                }
                let columns =
                    self.dealings(party, committee, dealt).next().expect("it counts").columns(self.job);
                let columns = columns.iter().map(|(seat, column, _)| (*seat, &column[..tally.bit_rows()]));
                let bits = basis(&self.job.code(CommitteeId(committee)), columns).unwrap();
                counts.iter_mut().zip(bits).for_each(|(count, bit)| *count += bit.value());
            }
        }
        let reduction = self.job.plan().definition().reduction();
        let extremes = [0, cheaters].map(|more| {
            let totals = Vec::from_iter(counts.iter().map(|count| count + more)).into();
            let first = self.job.plan().schedule().segment(pass.segment).coordinates.start;
            reduction.decide(self.job.codec(), first, vec![Limb { shift: 0, totals }], absent)[0]
        });
        let (excluded, mut words) = (parties - self.counted(pass.index).count(), vec![0u64]);
        for at in 0..tally.values {
            let halves = BTreeSet::from(extremes.map(|word| word & 1 << at));
            words = words.iter().flat_map(|word| halves.iter().map(move |upper| word | upper)).collect();
        }
        let sequel = |word| {
            Verdict::extend(history, &Verdict { excluded, words: vec![word] }.encode(tally.verdict_size))
        };
        words.into_iter().map(sequel).collect()
    }

    /// A network that does not keep time is allowed a wrong result. None has been seen, so this would tell.
    fn check_results(&self, run: &Run<Aggregated>) {
        let finished = self.trial.honest().filter(|&party| failure(run, party).is_none());
        let finished = finished.map(|party| (party, run.outcomes[party].as_ref().unwrap().as_ref().unwrap()));
        let finished: Vec<(usize, &Aggregated)> = finished.collect();
        let Some(&(_, result)) = finished.first() else { return };
        let counted: Vec<usize> = self.counted(u32::MAX).map(|(party, _)| party).collect();
        for (party, own) in finished {
            let gone = self
                .left_out(self.job.seating().places(PartyId(party)).next().unwrap().committee.0, u32::MAX);
            assert_eq!(BTreeSet::from_iter(&own.excluded), BTreeSet::from_iter(&gone));
            assert!(own.value == result.value && own.counted == counted.len());
        }
        let honest = counted.into_iter().filter(|&party| self.is_honest(party));
        let honest: Vec<&Update> = honest.map(|party| &self.trial.fixture.updates[party]).collect();
        let distance = bracket::distance(self.job.plan(), &honest, None, &result.value);
        // With honest parties left out, the bracket can lack an end.
        let (plan, honest) = (self.job.plan(), honest.len());
        let ranks = plan.definition().reduction().ranks().unwrap_or(plan.rank()..=plan.rank());
        let is_closed = plan.parties() - honest < *ranks.start() && *ranks.end() <= honest;
        assert!(!is_closed || distance <= self.trial.fixture.resolution(), "{distance} outside the bracket");
    }
}

/// By dealer and pass, each seat's column in each version of a base dealing.
type Made = BTreeMap<(usize, u32), Vec<BTreeMap<usize, Vec<F>>>>;
