//! Emulates the committees that a sampled run leaves out.
//!
//! The emulator counts the bits of a whole subtree in the clear. It then shares the counts and reshares them
//! just as that subtree's top committee would, so its parent cannot tell the difference.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushsum::committee::Job;
use hushsum::committee::internals::{
    Claim, Committee, CommitteeId, FromParent, Header, Input, Kind, PartyId, Pass, Place, SeatId, Verdict,
    Voter, reshare,
};
use hushsum::crypto::Digest;
use hushsum::{Envelope, InputError, Rng, Update};
use hushsum_math::{F, Large, Wiped, vector};

/// The parties below one committee.
struct Subtree {
    voters: Vec<(Input, Voter)>,
    /// Each member's shares of the counts, and of masks, in the current pass.
    columns: Wiped<F>,
    masks: Wiped<F>,
}

/// All emulated committees. They follow the verdicts that the real root sends down.
pub(super) struct Emulator {
    job: Arc<Job>,
    rng: Rng,
    subtrees: BTreeMap<CommitteeId, Subtree>,
    pass: Option<Pass>,
    history: Digest,
    /// The shares of the current verdict, by the committee that sent them.
    from_parents: BTreeMap<CommitteeId, FromParent>,
}

impl Emulator {
    pub fn new(
        job: &Arc<Job>,
        committees: &[CommitteeId],
        updates: &[Update],
        rng: Rng,
    ) -> Result<Self, InputError> {
        let subtree = |&committee: &CommitteeId| {
            let voter = |PartyId(party)| {
                (
                    Input::new(job.plan().definition(), updates[party].clone()),
                    Voter::new(&job.session().layout),
                )
            };
            let voters = parties_below(job, committee).into_iter().map(voter).collect();
            (committee, Subtree { voters, columns: Wiped::default(), masks: Wiped::default() })
        };
        let (subtrees, pass) =
            (committees.iter().map(subtree).collect(), job.plan().schedule().firsts().next());
        let mut emulator = Self {
            job: job.clone(),
            rng,
            subtrees,
            pass,
            history: Digest::default(),
            from_parents: BTreeMap::new(),
        };
        emulator.count()?;
        Ok(emulator)
    }

    /// The pass whose counts are ready, unless all are over.
    pub fn pass(&self) -> Option<Pass> {
        self.pass
    }

    /// Counts and shares the bits of the current pass.
    fn count(&mut self) -> Result<(), InputError> {
        let Some(pass) = self.pass else { return Ok(()) };
        let (job, tally) = (&self.job, self.job.tally(pass));
        let segment = job.plan().schedule().segment(pass.segment);
        let (plane_rows, runs) = (tally.packing.rows(), Vec::from_iter(tally.packing.runs()));
        for (&committee, subtree) in &mut self.subtrees {
            let code = job.code(committee);
            let mut counts = vec![F::ZERO; code.slots * tally.bit_rows()];
            for (input, voter) in &mut subtree.voters {
                for (plane, bits) in
                    voter.vote(job.codec(), Some(input), &segment, pass.step)?.iter().enumerate()
                {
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
            let (Committee { level, parent, .. }, used_slots) =
                (job.committee(committee), tally.sheets[0].used_slots);
            let slots = counts.chunks(tally.bit_rows()).take(used_slots);
            let secrets =
                Vec::from_iter(slots.flat_map(|slot| tally.compress(Large, slot.to_vec().into()).release()));
            let (mut secrets, sheet) = (tally.reshared(secrets.into(), *level), tally.sheets[*level]);
            secrets.resize(code.slots * sheet.rows, F::ZERO);
            let mut random = |len| vector::sample(&self.rng.secret().keystream(), len);
            let basis = [&secrets[..], &random(code.tolerated * sheet.rows)].concat();
            let mask_rows = job.code(parent.expect("the root is real")).tolerated * sheet.blocks;
            subtree.columns = code.encode(&basis, sheet.rows, 0..code.members);
            subtree.masks = code.encode(&random(code.dimension() * mask_rows), mask_rows, 0..code.members);
        }
        Ok(())
    }

    /// What one seat reshares in a pass.
    pub fn reshare(&self, pass: Pass, Place { committee, seat: SeatId(seat) }: Place) -> Vec<Envelope> {
        let (Subtree { columns, masks, .. }, members) =
            (&self.subtrees[&committee], self.job.committee(committee).members.len());
        let parent = self.job.committee(committee).parent.expect("the root is real");
        let [column, masks] =
            [columns, masks].map(|all| &all[seat * (all.len() / members)..][..all.len() / members]);
        let sheet = self.job.tally(pass).sheets[self.job.committee(committee).level];
        let bodies = reshare(
            &self.job.code(parent),
            sheet,
            column,
            masks,
            Claim { excluded: 0, history: self.history },
        );
        let header = Header { committee: parent, pass: pass.index, kind: Kind::Up };
        self.job
            .committee(parent)
            .members
            .iter()
            .zip(bodies)
            .map(|(&PartyId(peer), body)| Envelope { peer, bytes: header.attach(body) })
            .collect()
    }

    /// Takes a share of a verdict, and moves on to the next pass once that decodes.
    pub fn handle(&mut self, from: PartyId, header: Header, share: Wiped<u8>) -> Result<(), InputError> {
        let job = self.job.clone();
        let Some(pass) = self.pass.filter(|pass| pass.index == header.pass) else { return Ok(()) };
        let parent = job.committee(header.committee).parent;
        let Some(sender) = job.seating().places(from).find(|place| Some(place.committee) == parent) else {
            return Ok(());
        };
        let (code, tally) = (job.code(sender.committee), job.tally(pass));
        let from_parent = self.from_parents.entry(sender.committee).or_default();
        from_parent.handle(&code, tally.verdict_len(), sender.seat, share);
        let Some(encoded) = from_parent.poll_verdict(&code, tally.verdict_len()) else { return Ok(()) };

        let verdict = Verdict::decode(&encoded, tally.verdict_size);
        (self.pass, self.history) =
            (job.plan().schedule().next(pass), Verdict::extend(&self.history, &encoded));
        self.from_parents.clear();
        // Nobody asks for an emulated party's result, so the last step of a segment can be skipped.
        if self.pass.is_some_and(|next| next.step > 0) {
            let segment = job.plan().schedule().segment(pass.segment);
            let mut voters = self.subtrees.values_mut().flat_map(|subtree| &mut subtree.voters);
            voters.try_for_each(|(_, voter)| {
                voter.follow(job.codec(), &segment, pass.step, &verdict.words, job.plan().parties())
            })?;
        }
        self.count()
    }
}

fn parties_below(job: &Job, committee: CommitteeId) -> Vec<PartyId> {
    let committee = job.committee(committee);
    match committee.level {
        0 => committee.members.clone(),
        _ => committee.children.iter().flat_map(|&child| parties_below(job, child)).collect(),
    }
}
