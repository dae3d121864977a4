//! What must hold however the network behaves, checked on all that the parties said.

use std::collections::{BTreeMap, BTreeSet};

use hushsum::committee::message::round::DEAL;
use hushsum::committee::message::{Claim, Confirm, Kind};
use hushsum::committee::{Aggregated, Job, Pass, Place, Verdict};
use hushsum::crypto::Digest;
use hushsum::{OnExit, Rule, Update, wire};
use hushsum_math::{F, vector};
use hushsum_sim::committee::bracket;
use hushsum_sim::network::Run;
use serde::de::DeserializeOwned;

use super::{Trial, failure};
use crate::tap::{Said, basis};

pub struct Audit<'a> {
    pub trial: &'a Trial,
    pub job: &'a Job,
    pub said: Vec<Said>,
    /// By committee and pass, the parties that stop counting under the one confirm that can have a quorum.
    pub agreed: BTreeMap<(usize, u32), Vec<usize>>,
}

impl<'a> Audit<'a> {
    pub fn new(trial: &'a Trial, said: Vec<Said>) -> Self {
        let mut audit = Self { trial, job: &trial.stage.job, said, agreed: BTreeMap::new() };
        audit.agreed = audit.confirms();
        audit
    }

    pub fn is_honest(&self, party: usize) -> bool {
        !self.trial.cheaters.contains(&party)
    }

    pub fn honest(&self, kind: Kind) -> impl Iterator<Item = &Said> {
        self.said.iter().filter(move |said| said.kind == kind && self.is_honest(said.party))
    }

    /// The honest messages of a round in which everyone is told the same.
    pub fn announced<T: DeserializeOwned>(&self, round: u32) -> impl Iterator<Item = (&Said, T)> {
        self.honest(Kind::Round(round)).filter_map(|said| Some((said, wire::decode(&said.letters[0].body)?)))
    }

    /// Nobody confirms twice, so no two confirms can both have a quorum.
    fn confirms(&self) -> BTreeMap<(usize, u32), Vec<usize>> {
        let (mut told, mut voices, mut agreed) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
        for Said { party, pass, committee, letters, .. } in self.honest(Kind::Confirm) {
            let mut seats = letters.iter().map(|letter| letter.seat);
            assert!(
                seats.all(|seat| told.insert((party, committee, pass.index, seat))),
                "{party} confirmed twice"
            );
            let confirm: Confirm = wire::decode(&letters[0].body).unwrap();
            *voices.entry((*committee, pass.index, confirm)).or_insert(0) += 1;
        }
        for ((committee, pass, confirm), voices) in voices {
            let members = &self.job.committee(committee).members;
            let honest = members.iter().filter(|&&party| self.is_honest(party)).count();
            if voices + self.job.plan().tree().tolerated >= honest {
                let excluded = confirm.excluded.iter().map(|&seat| members[seat]).collect();
                assert!(agreed.insert((committee, pass), excluded).is_none(), "two confirms have a quorum");
            }
        }
        agreed
    }

    /// The members of a base committee whose bits must not be in the count of a pass. All others' must.
    pub fn left_out(&self, committee: usize, pass: u32) -> Vec<usize> {
        let last = if self.job.plan().on_exit() == OnExit::Fail { 0 } else { pass };
        self.agreed
            .range((committee, 0)..=(committee, last))
            .flat_map(|(_, parties)| parties.clone())
            .collect()
    }

    /// The members of a base committee that vote in a pass, each with the pass whose dealing holds its vote.
    /// That is an earlier one of the same segment for a member that has left.
    fn votes(&self, committee: usize, pass: Pass) -> impl Iterator<Item = (usize, Pass)> {
        self.job.committee(committee).members.iter().filter_map(move |&party| {
            let back =
                (0..=pass.step).find(|back| !self.left_out(committee, pass.index - back).contains(&party))?;
            Some((party, Pass { index: pass.index - back, step: pass.step - back, ..pass }))
        })
    }

    /// The parties whose bits must be in the count of a pass, each with its base committee.
    fn counted(&self, pass: u32) -> impl Iterator<Item = (usize, usize)> {
        (0..self.job.plan().tree().levels[0]).flat_map(move |committee| {
            let gone = self.left_out(committee, pass);
            let members = self.job.committee(committee).members.iter();
            members.filter(move |party| !gone.contains(party)).map(move |&party| (party, committee))
        })
    }

    /// The honest members' shares of counts, each with the seat that it comes from.
    pub fn sums(&self) -> impl Iterator<Item = (&Said, Place)> {
        self.honest(Kind::Up).chain(self.honest(Kind::Open)).map(|said| {
            let is_source = |place: &Place| match said.kind {
                Kind::Up => self.job.committee(said.committee).children.contains(&place.committee),
                _ => place.committee == said.committee,
            };
            (said, self.job.tree().places(said.party).find(is_source).unwrap())
        })
    }

    /// Every version of a dealing that its dealer has made. An honest one makes one.
    pub fn dealings(&self, dealer: usize, committee: usize, pass: Pass) -> impl Iterator<Item = &Said> {
        let wanted = (dealer, committee, pass, Kind::Round(DEAL));
        self.said.iter().filter(move |said| (said.party, said.committee, said.pass, said.kind) == wanted)
    }

    pub fn check(&self, run: &Run<Aggregated>) {
        let mut made = BTreeMap::new();
        for (said, place) in self.sums() {
            let is_whole = match self.job.committee(place.committee).level {
                0 => self.has_every_dealer(said, place, &mut made),
                _ => self.has_every_child(said, place),
            };
            assert!(is_whole, "party {} sent a partial sum in pass {}", said.party, said.pass.index);
        }
        self.check_agreement();
        self.check_columns();
        self.check_verdicts();
        self.check_results(run);
    }

    /// Whether the shares are the sum of one column from each dealer that votes, and of an honest dealer's
    /// only one. Cheats spoil a dealing's first row, so that one proves nothing.
    fn has_every_dealer(&self, said: &Said, Place { committee, seat }: Place, made: &mut Made) -> bool {
        let (tally, gone) = (self.job.tally(said.pass), self.left_out(committee, said.pass.index));
        assert!(self.agreed.contains_key(&(committee, 0)) && gone.len() <= self.job.plan().tree().tolerated);
        let mut sums = vec![vec![F::ZERO; tally.bit_rows()]];
        for (dealer, pass) in self.votes(committee, said.pass) {
            let dealings = || self.dealings(dealer, committee, pass);
            let is_current = self.is_honest(dealer) && pass == said.pass;
            assert!(!is_current || dealings().all(|dealing| dealing.history == said.history));
            let versions = made.entry((dealer, pass.index));
            let versions =
                versions.or_insert_with(|| dealings().map(|dealing| self.columns(dealing)).collect());
            let mut columns: Vec<&[F]> =
                versions.iter().filter_map(|all| all.get(&seat)).map(|c| &c[1..]).collect();
            columns.dedup();
            let add = |sum: &Vec<F>, column: &[F]| {
                let mut sum = sum.clone();
                vector::add(&mut sum[1..], column);
                sum
            };
            sums = sums.iter().flat_map(|sum| columns.iter().map(move |column| add(sum, column))).collect();
        }
        let shares = said.shares(self.job).0;
        assert!(shares[1] != F::ZERO);
        sums.iter().any(|sum| tally.compress(sum)[1..] == shares[1..])
    }

    /// Each seat's shares of a dealing's bit rows, whether they were sent or not.
    fn columns(&self, dealing: &Said) -> BTreeMap<usize, Vec<F>> {
        let (code, rows) = (self.job.code(dealing.committee), self.job.tally(dealing.pass).bit_rows());
        let sent = dealing.columns(self.job);
        let sent = || sent.iter().map(|(seat, column, _)| (*seat, &column[..rows]));
        let implied = basis(&code, sent()).map(|basis| code.encode(&basis, rows, 0..code.members));
        let implied = implied.iter().flat_map(|all| all.chunks(rows).enumerate());
        implied.chain(sent()).map(|(seat, column)| (seat, column.to_vec())).collect()
    }

    /// Whether the shares are the sum of what the honest members of every child handed to that seat.
    fn has_every_child(&self, said: &Said, Place { committee, seat }: Place) -> bool {
        let mut sum = vec![F::ZERO; self.job.tally(said.pass).rows()];
        for child in self.job.committee(committee).children.clone() {
            let hand_ups = self.sums().filter(|(up, place)| (place.committee, up.pass) == (child, said.pass));
            let columns = hand_ups.map(|(up, place)| {
                assert_eq!(up.history, said.history, "a child followed another search");
                let body =
                    &up.letters.iter().find(|letter| letter.seat == seat).map(|letter| &letter.body)?;
                Some((place.seat, bytemuck::cast_slice(&body[..body.len() - Claim::LEN])))
            });
            let code = self.job.code(child);
            let mut columns: Vec<Option<_>> = columns.collect();
            // What a member hands to its own seat is not on the tap; its other letters fix it.
            let own = self
                .sums()
                .find(|(up, place)| (up.party, place.committee, up.pass) == (said.party, child, said.pass));
            let own = own.map(|(up, place)| {
                let (rows, fresh) = up.shares(self.job);
                let blocks = self.job.tally(said.pass).blocks();
                (place.seat, self.job.code(committee).encode(&[rows, fresh].concat(), blocks, [seat]))
            });
            columns.push(own.as_ref().map(|(seat, column)| (*seat, &column[..])));
            let Some(shares) = basis(&code, columns.into_iter().flatten()) else { return false };
            vector::add(&mut sum, &shares);
        }
        sum == said.shares(self.job).0
    }

    /// The shares that honest members give for one sum lie on one row, so all are under the same proofs.
    fn check_agreement(&self) {
        let mut sums = BTreeMap::<_, Vec<_>>::new();
        for (said, place) in self.sums() {
            let source = said.letters[0].body.last_chunk::<32>();
            sums.entry((place.committee, said.pass.index, source))
                .or_default()
                .push((place.seat, said.shares(self.job).0));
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
        for said in self.honest(Kind::Round(DEAL)) {
            if let Some((pass, history)) = reached.insert(said.party, (said.pass, said.history))
                && pass != said.pass
                && checked.insert((history, said.history))
            {
                let party = said.party;
                assert!(
                    self.sequels(pass, &history).contains(&said.history),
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
                let bits = basis(&self.job.code(committee), columns).unwrap();
                counts.iter_mut().zip(bits).for_each(|(count, bit)| *count += bit.value());
            }
        }
        let extremes = [0, cheaters].map(|more| {
            let mut counts = Vec::from_iter(counts.iter().map(|count| count + more));
            self.job.task().upper_halves(pass, &mut counts, absent)[0]
        });
        let (excluded, mut words) = (parties - self.counted(pass.index).count(), vec![0u64]);
        for at in 0..tally.values {
            let halves = BTreeSet::from(extremes.map(|word| word & 1 << at));
            words = words.iter().flat_map(|word| halves.iter().map(move |upper| word | upper)).collect();
        }
        let sequel = |word| Verdict::extend(history, &tally.encode(&Verdict { excluded, words: vec![word] }));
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
            let gone = self.left_out(self.job.tree().places(party).next().unwrap().committee, u32::MAX);
            assert_eq!(BTreeSet::from_iter(&own.excluded), BTreeSet::from_iter(&gone));
            assert!(own.value == result.value && own.counted == counted.len());
        }
        let honest = counted.into_iter().filter(|&party| self.is_honest(party));
        let honest: Vec<&Update> = honest.map(|party| &self.trial.stage.updates[party]).collect();
        let distance = bracket::distance(self.job.plan(), &honest, None, &result.value);
        // With honest parties left out, the bracket can lack an end.
        let plan = self.job.plan();
        let is_closed = plan.parties() - honest.len() < plan.lowest_rank() && plan.rank() <= honest.len();
        assert!(!is_closed || distance <= self.trial.stage.resolution(), "{distance} outside the bracket");
    }
}

/// By dealer and pass, each seat's column in each version of a base dealing.
type Made = BTreeMap<(usize, u32), Vec<BTreeMap<usize, Vec<F>>>>;
