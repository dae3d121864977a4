//! How deep into the protocol a schedule has driven the honest members.

use std::collections::BTreeSet;

use hushsum::OnExit;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{Accuse, Evidence, Kind, Pass};
use hushsum::committee::{Aggregated, Failure};
use hushsum::crypto::Digest;
use hushsum_math::Field;
use hushsum_sim::network::Run;

use super::audit::Audit;
use super::failure;
use crate::common::sweep::Paths;
use crate::fixture::members;

/// What cheaters can bring about on their own.
pub const IN_TIME: [&str; 17] = [
    "finished",
    "failed on an exit",
    "tree",
    "sealed channels",
    "dispute",
    "dealing rebuilt",
    "evidence of two proofs",
    "evidence of bad answers",
    "second king",
    "cheater left out",
    "finished in a small field",
    "finished with hidden counts in the large field",
    "finished in two hops",
    "finished in wide steps",
    "finished in lanes",
    "finished with a stand-in",
    "several slots",
];

/// What takes the network's help.
pub const OUT_OF_TIME: [&str; 5] = [
    "failed otherwise",
    "some finished and some failed",
    "honest party left out",
    "honest column sent again",
    "sum kept back",
];

impl<K: Field> Audit<'_, K> {
    pub fn paths(&self, run: &Run<Aggregated>) -> Paths {
        let mut paths = Paths::default();
        let failures: Vec<_> = self.trial.honest().map(|party| failure(run, party)).collect();
        let is_exit = |failure: &&Failure| matches!(failure, Failure::Left { .. });
        let (failed, exit) = (failures.iter().flatten().count(), failures.iter().flatten().any(is_exit));
        paths.note("finished", failed == 0);
        paths.note("failed on an exit", exit);
        paths.note("failed otherwise", failed > 0 && !exit);
        paths.note("some finished and some failed", (1..failures.len()).contains(&failed));
        paths.note("tree", self.job.seating().committees.len() > 1);
        paths.note("several slots", self.job.plan().tree().slots > 1);
        paths.note("several segments", self.job.plan().schedule().segments() > 1);
        paths.note("on-exit fail", self.job.plan().on_exit() == OnExit::Fail);
        let (plan, tally) = (self.job.plan(), self.job.tally(Pass::default()));
        for (path, is_taken) in [
            ("finished in a small field", plan.tree().prime.is_some()),
            (
                "finished with hidden counts in the large field",
                plan.tree().prime.is_none() && tally.circuit.is_some(),
            ),
            ("finished in two hops", tally.hop_len(1).is_some()),
            ("finished in wide steps", tally.width > 1),
            ("finished in lanes", plan.schedule().lanes() > 1),
            ("finished with a stand-in", self.honest(Kind::Open(0)).any(|sent| sent.pass.has_stand_in)),
        ] {
            paths.note(path, is_taken && failed == 0);
        }

        for (path, round) in [("dispute", ACCUSE + 1), ("second king", AGREE + 5), ("third king", AGREE + 10)]
        {
            paths.note(path, self.honest(Kind::Round(round)).next().is_some());
        }
        for evidence in self.announced::<Vec<Evidence>>(CONVICT).flat_map(|(_, items)| items) {
            paths.note("evidence of two proofs", matches!(evidence, Evidence::TwoProofs(_)));
            paths.note("evidence of bad answers", matches!(evidence, Evidence::BadAnswers { .. }));
        }
        paths.note("honest column sent again", self.resent().next().is_some());
        for party in (0..self.job.plan().tree().levels[0]).flat_map(|leaf| self.ever_left_out(leaf)) {
            paths
                .note(if self.is_honest(party) { "honest party left out" } else { "cheater left out" }, true);
        }

        let mut sums = BTreeSet::new();
        for (sent, place) in self.sums() {
            assert!(sums.insert((sent.party, place.committee.0, sent.pass.index)), "a sum was sent twice");
        }
        let reports = self.announced::<Option<Digest>>(REPORT).filter(|(_, proofs)| proofs.is_none());
        let lacking: BTreeSet<_> =
            reports.map(|(sent, _)| (sent.party, sent.committee, sent.pass.index)).collect();
        for (sent, Accuse { accusations, .. }) in self.announced(ACCUSE) {
            let (members, at) = (&members(self.job, sent.committee), (sent.committee, sent.pass.index));
            let counts =
                |dealer: usize| self.agreed.get(&at).is_some_and(|gone| !gone.contains(&members[dealer]));
            let seat = (sent.party, at.0, at.1);
            if lacking.contains(&seat) && accusations.iter().any(|accusation| counts(accusation.dealer.0)) {
                paths.note("dealing rebuilt", sums.contains(&seat));
                let is_void = self.sent.iter().any(|other| other.pass == plan.schedule().again(sent.pass));
                let may_lack = !self.trial.is_timely || failed > 0 || is_void;
                assert!(may_lack || sums.contains(&seat), "party {} lacks a column that counts", sent.party);
                paths.note(
                    "sum kept back",
                    !sums.contains(&seat) && sums.iter().any(|sum| (sum.1, sum.2) == at),
                );
            }
        }
        paths
    }
}
