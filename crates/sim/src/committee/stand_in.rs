//! Stand-ins for the committees that a sampled run leaves out.
//!
//! A stand-in counts the bits of a whole subtree in the clear. It then shares the counts and hands them
//! up just as that subtree's top committee would, so its parent cannot tell the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hushsum::committee::children::hand_up;
use hushsum::committee::message::{Claim, Header, Kind};
use hushsum::committee::{Input, Job, Pass, Place, Search, Verdict};
use hushsum::crypto::Digest;
use hushsum::{Envelope, InputError, Rng, Update};
use hushsum_math::{Code, Decoder, F, Wiped, vector};

/// The parties below one committee.
struct Subtree {
    voters: Vec<(Input, Search)>,
    /// Each member's shares of the counts, and of fresh rows, in the current pass.
    columns: Wiped<F>,
    fresh: Wiped<F>,
}

/// What all stand-ins know. They follow the verdicts that the real root sends down.
pub(super) struct StandIns {
    job: Arc<Job>,
    rng: Rng,
    subtrees: BTreeMap<usize, Subtree>,
    pass: Option<Pass>,
    history: Digest,
    /// The shares of the current verdict, by the committee that sent them.
    decoders: BTreeMap<usize, Decoder>,
}

impl StandIns {
    pub fn new(
        job: &Arc<Job>,
        committees: &[usize],
        updates: &[Update],
        rng: Rng,
    ) -> Result<Self, InputError> {
        let subtree = |&committee: &usize| {
            let voter = |party: usize| {
                (Input::new(job.plan(), updates[party].clone()), Search::new(&job.session().layout))
            };
            let voters = parties_below(job, committee).into_iter().map(voter).collect();
            (committee, Subtree { voters, columns: Wiped::default(), fresh: Wiped::default() })
        };
        let (subtrees, pass) = (committees.iter().map(subtree).collect(), job.plan().schedule().first());
        let mut stand_ins = Self {
            job: job.clone(),
            rng,
            subtrees,
            pass,
            history: Digest::default(),
            decoders: BTreeMap::new(),
        };
        stand_ins.count()?;
        Ok(stand_ins)
    }

    /// The pass whose counts are ready, unless all are over.
    pub fn pass(&self) -> Option<Pass> {
        self.pass
    }

    /// Counts and shares the bits of the current pass.
    fn count(&mut self) -> Result<(), InputError> {
        let Some(pass) = self.pass else { return Ok(()) };
        let (job, tally) = (&self.job, self.job.tally(pass));
        let (plane_rows, runs) = (tally.packing.rows(), Vec::from_iter(tally.packing.runs()));
        for (&committee, subtree) in &mut self.subtrees {
            let code = job.code(committee);
            let mut counts = vec![F::ZERO; code.slots * tally.bit_rows()];
            for (input, search) in &mut subtree.voters {
                for (plane, bits) in search.vote(job.task(), Some(input), pass)?.iter().enumerate() {
                    for run in &runs {
                        let counts =
                            &mut counts[run.slot * tally.bit_rows() + plane * plane_rows + run.row..];
                        let set = counts
                            .iter_mut()
                            .zip(run.bits.clone())
                            .filter(|(_, at)| bits[at / 64] >> (at % 64) & 1 == 1);
                        set.for_each(|(count, _)| *count += F::ONE);
                    }
                }
            }
            let secrets: Vec<F> =
                counts.chunks(tally.bit_rows()).flat_map(|slot| tally.compress(slot).release()).collect();
            let moved = tally.handed_up(&secrets, job.committee(committee).level);
            let mut random = |len| vector::sample(&self.rng.secret().keystream(), len);
            let basis =
                [moved.as_ref().map_or(&secrets[..], AsRef::as_ref), &random(code.tolerated * tally.rows())]
                    .concat();
            let fresh_rows = code.tolerated * tally.blocks();
            subtree.columns = code.encode(&basis, tally.rows(), 0..code.members);
            subtree.fresh = code.encode(&random(code.dimension() * fresh_rows), fresh_rows, 0..code.members);
        }
        Ok(())
    }

    /// The hand-up of one seat in a pass.
    pub fn hand_up(&self, pass: Pass, Place { committee, seat }: Place) -> Vec<Envelope> {
        let (Subtree { columns, fresh, .. }, members) =
            (&self.subtrees[&committee], self.job.committee(committee).members.len());
        let parent = self.job.committee(committee).parent.expect("the root is real");
        let [column, fresh] =
            [columns, fresh].map(|all| &all[seat * (all.len() / members)..][..all.len() / members]);
        let bodies =
            hand_up(&self.job.code(parent), column, fresh, Claim { excluded: 0, history: self.history });
        let header = Header { committee: parent, pass: pass.index, kind: Kind::Up };
        self.job
            .committee(parent)
            .members
            .iter()
            .zip(bodies)
            .map(|(&peer, body)| Envelope { peer, bytes: header.attach(body) })
            .collect()
    }

    /// Takes a share of a verdict, and moves on to the next pass once that decodes.
    pub fn hear(&mut self, from: usize, header: Header, share: Wiped<u8>) -> Result<(), InputError> {
        let job = self.job.clone();
        let Some(pass) = self.pass.filter(|pass| pass.index == header.pass) else { return Ok(()) };
        let parent = job.committee(header.committee).parent;
        let Some(sender) = job.tree().places(from).find(|place| Some(place.committee) == parent) else {
            return Ok(());
        };
        let (code, tally, decoder) =
            (job.code(sender.committee), job.tally(pass), self.decoders.entry(sender.committee).or_default());
        decoder.add(sender.seat, share, Code::spread_rows(code.dimension(), tally.verdict_len()));
        let Some(basis) = decoder.decode(&code, code.dimension(), &mut BTreeSet::new()) else {
            return Ok(());
        };

        let encoded = Code::gather(&basis, tally.verdict_len());
        let verdict = tally.decode(&encoded);
        (self.pass, self.history) =
            (job.plan().schedule().next(pass), Verdict::extend(&self.history, &encoded));
        self.decoders.clear();
        // Nobody asks for a stand-in's result, so the last step of a segment can be skipped.
        if self.pass.is_some_and(|next| next.step > 0) {
            let mut voters = self.subtrees.values_mut().flat_map(|subtree| &mut subtree.voters);
            voters.try_for_each(|(_, search)| search.advance(job.task(), pass, &verdict))?;
        }
        self.count()
    }
}

fn parties_below(job: &Job, committee: usize) -> Vec<usize> {
    let committee = job.committee(committee);
    match committee.level {
        0 => committee.members.clone(),
        _ => committee.children.clone().flat_map(|child| parties_below(job, child)).collect(),
    }
}
