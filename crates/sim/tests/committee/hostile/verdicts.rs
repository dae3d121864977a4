//! A party goes on only from a verdict on the honest count, plus one vote at most for each cheater. Otherwise
//! cheaters could have counts compared at pivots of their choice.

use std::collections::{BTreeMap, BTreeSet};

use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{CommitteeId, Kind, Limb, Pass, Search, Verdict};
use hushsum::crypto::Digest;
use hushsum_math::Field;

use super::audit::Audit;
use crate::tap::basis;

impl<K: Field> Audit<'_, K> {
    pub fn check_verdicts(&self) {
        let (plan, mut reached, mut checked) = (self.job.plan(), BTreeMap::new(), BTreeSet::new());
        for sent in self.honest(Kind::Round(DEAL)).filter(|_| plan.reveal().is_some()) {
            let lane = sent.pass.index as usize % plan.schedule().lanes();
            if let Some((pass, history)) = reached.insert((sent.party, lane), (sent.pass, sent.history))
                && pass != sent.pass
                && checked.insert((pass.index, history, sent.history))
            {
                let is_again = sent.pass == plan.schedule().again(pass);
                let sequels = if is_again { Some(vec![history]) } else { self.sequels(pass, &history) };
                assert!(
                    sequels.is_none_or(|sequels| sequels.contains(&sent.history)),
                    "{} followed a false verdict",
                    sent.party
                );
            }
        }
    }

    /// The histories that may follow a pass of a search, unless they are too many.
    fn sequels(&self, pass: Pass, history: &Digest) -> Option<Vec<Digest>> {
        let (tally, plan) = (self.job.tally(pass), self.job.plan());
        let (mut counts, mut unknown, mut absent, mut excluded) =
            (vec![0; tally.pivots() * tally.values], 0, plan.parties(), 0);
        for committee in 0..plan.tree().levels[0] {
            excluded += self.left_out(committee, pass.index).len();
            for (party, dealt) in self.votes(committee, pass) {
                absent -= 1;
                if !self.is_honest(party) || pass.has_stand_in && dealt != pass {
                    unknown += 1;
                    continue;
                }
                let columns = self
                    .dealings(party, committee, dealt)
                    .next()
                    .expect("it counts")
                    .columns(self.job, self.field);
                let columns = columns.iter().map(|(seat, column, _)| (*seat, &column[..tally.vote_rows()]));
                let bits = basis(&(self.code)(CommitteeId(committee)), columns).unwrap();
                for (pivot, counts) in counts.chunks_mut(tally.values).enumerate() {
                    for run in tally.packing.runs() {
                        let bits =
                            &bits[run.slot * tally.vote_rows() + pivot * tally.packing.rows() + run.row..];
                        counts[run.bits]
                            .iter_mut()
                            .zip(bits)
                            .for_each(|(count, &bit)| *count += self.field.number(bit));
                    }
                }
            }
        }
        // How many pivots each outcome lies above, if all unknown votes are 1, and if all are 0.
        let [fewest, most] = [unknown, 0].map(|more| {
            let first = plan.schedule().segment(pass.segment).coordinates.start;
            let upper = |counts: &[u32]| {
                let totals = Vec::from_iter(counts.iter().map(|count| count + more)).into();
                plan.definition().reduction().decide(
                    self.job.codec(),
                    first,
                    vec![Limb { shift: 0, totals }],
                    absent,
                )[0]
            };
            let words = Vec::from_iter(counts.chunks(tally.values).map(upper));
            Vec::from_iter(
                (0..tally.values).map(|at| words.iter().map(|word| (word >> at & 1) as u32).sum::<u32>()),
            )
        });
        // With honest parties left out, the unknown votes can decide every coordinate. Those are too many to list.
        let choices = fewest.iter().zip(&most).map(|(fewest, most)| f64::from(most - fewest + 1));
        if choices.product::<f64>() > 10_000.0 {
            assert!(!self.trial.is_timely, "cheaters can decide what all honest parties agree on");
            return None;
        }
        let mut outcomes = vec![Vec::new()];
        for (fewest, most) in fewest.into_iter().zip(most) {
            outcomes = outcomes
                .iter()
                .flat_map(|start| (fewest..=most).map(move |above| [&start[..], &[above]].concat()))
                .collect();
        }
        let sequel = |above: Vec<u32>| {
            let verdict = Verdict { excluded, words: Search::verdict(&above, tally.width) };
            Verdict::extend(history, &verdict.encode(tally.verdict_size))
        };
        Some(outcomes.into_iter().map(sequel).collect())
    }
}
