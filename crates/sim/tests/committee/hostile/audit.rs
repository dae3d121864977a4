//! What must hold however the network behaves, checked on all that the parties sent.

use std::collections::{BTreeMap, BTreeSet};

use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{CommitteeId, Confirm, Kind, Pass};
use hushsum::committee::{Aggregated, Job};
use hushsum::{OnExit, Update, wire};
use hushsum_math::{Code, Field};
use hushsum_sim::committee::bracket;
use hushsum_sim::network::Run;
use serde::de::DeserializeOwned;

use super::{Trial, failure};
use crate::common::sweep::Paths;
use crate::fixture::{members, places};
use crate::tap::Sent;

pub struct Audit<'a, K: Field> {
    pub trial: &'a Trial,
    pub job: &'a Job,
    pub code: &'a dyn Fn(CommitteeId) -> Code<K>,
    pub field: K,
    pub sent: Vec<Sent>,
    /// By committee and pass, the parties that stop counting under the one confirm that can have a quorum.
    pub agreed: BTreeMap<(usize, u32), Vec<usize>>,
}

impl<'a, K: Field> Audit<'a, K> {
    pub fn new(trial: &'a Trial, sent: Vec<Sent>, code: &'a dyn Fn(CommitteeId) -> Code<K>) -> Self {
        let (job, field) = (&trial.fixture.job, code(CommitteeId(0)).field);
        let mut audit = Self { trial, job, code, field, sent, agreed: BTreeMap::new() };
        audit.agreed = audit.confirms();
        audit
    }

    pub fn check(&self, run: &Run<Aggregated>) -> Paths {
        self.check_sums();
        self.check_columns();
        self.check_verdicts();
        self.check_results(run);
        self.paths(run)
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
            let members = &members(self.job, committee);
            let honest = members.iter().filter(|&&party| self.is_honest(party)).count();
            if voices + self.job.code(CommitteeId(committee)).tolerated >= honest {
                let excluded = confirm.excluded.iter().map(|&seat| members[seat]).collect();
                assert!(agreed.insert((committee, pass), excluded).is_none(), "two confirms have a quorum");
            }
        }
        agreed
    }

    /// The members of a leaf committee whose bits must not be in the count of a pass. All others' must.
    pub fn left_out(&self, committee: usize, pass: u32) -> Vec<usize> {
        let lanes = self.job.plan().schedule().lanes() as u32;
        let last = if self.job.plan().on_exit() == OnExit::Fail { pass % lanes } else { pass };
        let in_lane = self
            .agreed
            .range((committee, 0)..=(committee, last))
            .filter(|((_, index), _)| index % lanes == pass % lanes);
        in_lane.flat_map(|(_, parties)| parties.clone()).collect()
    }

    /// The members of a leaf committee that any lane has left out by its end.
    pub fn ever_left_out(&self, committee: usize) -> BTreeSet<usize> {
        (0..self.job.plan().schedule().lanes() as u32)
            .flat_map(|lane| self.left_out(committee, u32::MAX - lane))
            .collect()
    }

    /// The members of a leaf committee that vote in a pass, each with the pass whose dealing holds its vote.
    /// That is an earlier one of the same segment for a member that has left.
    pub fn votes(&self, committee: usize, pass: Pass) -> Vec<(usize, Pass)> {
        let dealt = self.honest(Kind::Round(DEAL)).map(|sent| sent.pass);
        let earlier = dealt.filter(|other| other.segment == pass.segment && other.index <= pass.index);
        let earlier = BTreeMap::from_iter(earlier.map(|pass| (pass.index, pass)));
        let last_vote = |party| {
            let (_, &last) = earlier
                .iter()
                .rev()
                .find(|&(&index, _)| !self.left_out(committee, index).contains(&party))?;
            Some((party, last))
        };
        members(self.job, committee).into_iter().filter_map(last_vote).collect()
    }

    /// Every version of a dealing that its dealer has made. An honest one makes one.
    pub fn dealings(&self, dealer: usize, committee: usize, pass: Pass) -> impl Iterator<Item = &Sent> {
        let wanted = (dealer, committee, pass, Kind::Round(DEAL));
        self.sent.iter().filter(move |sent| (sent.party, sent.committee, sent.pass, sent.kind) == wanted)
    }

    /// A network that does not keep time is allowed a wrong result. None has been seen, so this would tell.
    fn check_results(&self, run: &Run<Aggregated>) {
        let finished = self.trial.honest().filter(|&party| failure(run, party).is_none());
        let finished = finished.map(|party| (party, run.outcomes[party].as_ref().unwrap().as_ref().unwrap()));
        let finished: Vec<(usize, &Aggregated)> = finished.collect();
        let (Some(&(_, result)), plan) = (finished.first(), self.job.plan()) else { return };
        let gone = BTreeSet::from_iter((0..plan.tree().levels[0]).flat_map(|leaf| self.ever_left_out(leaf)));
        for (party, own) in finished {
            let leaf = places(self.job, party).next().unwrap().0;
            assert_eq!(BTreeSet::from_iter(own.excluded.clone()), self.ever_left_out(leaf));
            assert!(own.value == result.value && own.counted == plan.parties() - gone.len());
        }
        let honest = self.trial.honest().filter(|party| !gone.contains(party));
        let honest: Vec<&Update> = honest.map(|party| &self.trial.fixture.updates[party]).collect();
        let distance = bracket::distance(plan, &honest, None, &result.value);
        // With honest parties left out, the bracket can lack an end.
        let ranks = plan
            .definition()
            .reduction()
            .as_search()
            .map_or(plan.rank()..=plan.rank(), |search| search.ranks());
        let is_closed = plan.parties() - honest.len() < *ranks.start() && *ranks.end() <= honest.len();
        assert!(!is_closed || distance <= self.trial.fixture.resolution(), "{distance} outside the bracket");
    }
}
