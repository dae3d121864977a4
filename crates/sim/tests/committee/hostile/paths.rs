//! How deep into the protocol a schedule has driven the honest members.

use std::collections::BTreeSet;

use hushsum::OnExit;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{Accuse, Evidence, Kind};
use hushsum::committee::{Aggregated, Failure};
use hushsum::crypto::Digest;
use hushsum_sim::network::Run;

use super::audit::Audit;
use super::failure;
use crate::common::sweep::Paths;
use crate::fixture::members;

/// What cheaters can bring about on their own.
pub const IN_TIME: [&str; 11] = [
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
    "dispute behind the next pass",
];

/// What takes the network's help.
pub const OUT_OF_TIME: [&str; 5] = [
    "failed otherwise",
    "some finished and some failed",
    "honest party left out",
    "honest column sent again",
    "sum kept back",
];

impl Audit<'_> {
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
        paths.note("overlapping passes", self.job.plan().overlaps_steps() && self.job.plan().passes() > 1);

        for (path, round) in [("dispute", ACCUSE + 1), ("second king", AGREE + 5), ("third king", AGREE + 10)]
        {
            paths.note(path, self.honest(Kind::Round(round)).next().is_some());
        }
        for evidence in self.announced::<Vec<Evidence>>(CONVICT).flat_map(|(_, items)| items) {
            paths.note("evidence of two proofs", matches!(evidence, Evidence::TwoProofs(_)));
            paths.note("evidence of bad answers", matches!(evidence, Evidence::BadAnswers { .. }));
        }
        paths.note("honest column sent again", self.resent().next().is_some());
        for party in (0..self.job.plan().tree().levels[0]).flat_map(|base| self.left_out(base, u32::MAX)) {
            paths
                .note(if self.is_honest(party) { "honest party left out" } else { "cheater left out" }, true);
        }

        let mut sums = BTreeSet::new();
        for (sent, place) in self.sums() {
            paths.note("opened twice", !sums.insert((sent.party, place.committee.0, sent.pass.index)));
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
                let may_lack = !self.trial.is_timely || failed > 0;
                assert!(may_lack || sums.contains(&seat), "party {} lacks a column that counts", sent.party);
                paths.note(
                    "sum kept back",
                    !sums.contains(&seat) && sums.iter().any(|sum| (sum.1, sum.2) == at),
                );
            }
        }

        let mut begun = BTreeSet::new();
        for sent in self.sent.iter().filter(|sent| self.is_honest(sent.party)) {
            begun.insert((sent.party, sent.pass.index));
            let trails =
                sent.kind > Kind::Round(ACCUSE) && begun.contains(&(sent.party, sent.pass.index + 1));
            paths.note("dispute behind the next pass", trails);
        }
        paths
    }
}
