//! One step of the search: bits in at the base, counts up the tree, and the verdict down.

use hushsum::committee::internals::{CommitteeId, Limb, PartyId, Pass, Verdict};
use hushsum::committee::{Failure, Job};
use hushsum::{AggregationError, OnExit};
use hushsum_math::{Code, Domain, F, Wiped, bits, vector};

use super::net::{Net, Room};
use super::steps;

/// The committees, and what their members remember between passes.
pub struct Committees<'a> {
    job: &'a Job,
    rooms: Vec<Room<'a>>,
    /// For each leaf committee, the code in which the products of shares lie.
    products: Vec<Code>,
    /// Whether each party's leaf committee has left it out.
    pub excluded: Vec<bool>,
    /// For each party that has counted in this segment, the members' shares of its last vote.
    last_votes: Vec<Vec<Option<Wiped<F>>>>,
    /// For each member of the root, how many parties have no vote in this segment.
    absent: Vec<usize>,
}

/// What a committee holds of the parties below it, seat by seat.
struct Count {
    /// Shares of the sums of their bits.
    shares: Vec<Wiped<F>>,
    /// How many of them are left out, as one element.
    excluded: Vec<Vec<F>>,
}

impl<'a> Committees<'a> {
    /// `members` has each committee's parties.
    pub fn new(job: &'a Job, members: &'a [Vec<usize>]) -> Self {
        let shape = job.plan().tree();
        let domain = Domain::new(shape.members(0)[1] + shape.tolerated + 1);
        let code = |members: &[usize], slots| Code::new(&domain, members.len(), shape.tolerated, slots);
        let seated = members.iter().map(Vec::as_slice);
        let products = seated.clone().take(shape.levels[0]).map(|members| code(members, shape.tolerated + 1));
        Self {
            job,
            products: products.collect(),
            rooms: seated.map(|members| Room { members, code: code(members, 1) }).collect(),
            excluded: vec![false; shape.parties],
            last_votes: Vec::new(),
            absent: Vec::new(),
        }
    }

    /// Plays a pass on each party's plane of votes, and returns the verdict that each party learns.
    /// `progress` hears how far the pass has got, and stops it by returning false.
    pub fn play(
        &mut self,
        net: &mut Net,
        pass: Pass,
        votes: &[Wiped<u64>],
        progress: &mut dyn FnMut(f64) -> bool,
    ) -> Result<Vec<Verdict>, AggregationError> {
        let (job, base) = (self.job, self.products.len());
        let tree = &job.seating().committees;
        if pass.step == 0 {
            self.last_votes = vec![Vec::new(); votes.len()];
        }
        let mut going = true;
        let counts = net.at_once(0..base, |net, committee| {
            going = going && progress(committee as f64 / base as f64);
            let count = going.then(|| self.count(net, committee, pass, votes));
            Ok::<_, AggregationError>(count.ok_or(AggregationError::Interrupted)??)
        });
        let mut counts: Vec<Count> = counts.into_iter().collect::<Result<_, _>>()?;

        let levels = &job.plan().tree().levels;
        for &parents in &levels[1..] {
            let parents = counts.len()..counts.len() + parents;
            let sums = net.at_once(parents, |net, parent| self.gather(net, parent, &counts));
            counts.extend(sums.into_iter().collect::<Result<Vec<_>, _>>()?);
        }

        // A statement is the number of parties left out, and then a 1 for each lower half.
        let (root, count) = (&self.rooms[tree.len() - 1], &counts[tree.len() - 1]);
        if pass.step == 0 {
            self.absent = count.excluded.iter().map(|excluded| excluded[0].value() as usize).collect();
        }
        let decided = net.side_by_side([root], |net, root| {
            let totals = steps::open(net, root, &count.shares)?;
            Ok(net.each(root, |seat| {
                let counts = Vec::from_iter(totals[seat].iter().map(|total| total.value())).into();
                let (codec, first) =
                    (job.codec(), job.plan().schedule().segment(pass.segment).coordinates.start);
                let upper = codec.rule.reduction().decide(
                    codec,
                    first,
                    vec![Limb { shift: 0, totals: counts }],
                    self.absent[seat],
                );
                let halves =
                    (0..totals[seat].len()).map(|at| F::new((!upper[at / 64] >> (at % 64) & 1) as u32));
                [count.excluded[seat][0]].into_iter().chain(halves).collect::<Vec<F>>()
            }))
        });
        let mut known = decided.into_iter().collect::<Result<Vec<_>, Failure>>()?;
        let mut first = tree.len() - 1;
        for &children in levels.iter().rev().skip(1) {
            let told = net.side_by_side(first - children..first, |net, child| {
                let parent = tree[child].parent.expect("only the root has none").0;
                steps::tell(net, self.rooms[parent].members, &known[parent - first], &self.rooms[child])
            });
            (known, first) = (told.into_iter().collect::<Result<_, _>>()?, first - children);
        }

        let verdict = |party: usize| {
            let place = job.seating().places(PartyId(party)).next().expect("everyone has a leaf seat");
            net.at(party, || {
                let stated: Vec<u32> =
                    known[place.committee][place.seat].iter().map(|part| part.value()).collect();
                Verdict { excluded: stated[0] as usize, words: bits::below(&stated[1..], 1) }
            })
        };
        Ok((0..votes.len()).map(verdict).collect())
    }

    /// A leaf committee checks and adds its members' bits, with the last vote of those that have left.
    fn count(
        &mut self,
        net: &mut Net,
        committee: usize,
        pass: Pass,
        votes: &[Wiped<u64>],
    ) -> Result<Count, Failure> {
        let (room, values) = (&self.rooms[committee], self.job.tally(pass).values);
        let dealers: Vec<usize> =
            room.members.iter().copied().filter(|&party| !self.excluded[party]).collect();
        let inputs = net.side_by_side(&dealers, |net, &dealer| {
            let bit = |at: usize| F::new((votes[dealer][at / 64] >> (at % 64) & 1) as u32);
            let bits = net.at(dealer, || Wiped::from((0..values).map(bit).collect::<Vec<F>>()));
            steps::input(net, dealer, &bits, room, &self.products[committee])
        });
        let inputs = inputs.into_iter().collect::<Result<Vec<_>, _>>()?;

        // Each member judges for itself, and they differ only if too many of them cheat.
        let mut left = Vec::new();
        for (&dealer, shares) in dealers.iter().zip(&inputs) {
            match shares.iter().flatten().count() {
                0 => left.push(dealer),
                accepting if accepting < shares.len() => return Err(Failure::NoAgreement),
                _ => {}
            }
        }
        left.iter().for_each(|&party| self.excluded[party] = true);
        let parties: Vec<usize> =
            room.members.iter().copied().filter(|&party| self.excluded[party]).collect();
        if parties.len() > room.code.tolerated {
            return Err(Failure::TooManyExcluded { parties, tolerated: room.code.tolerated });
        }
        if pass.index > 0 && !left.is_empty() && self.job.plan().on_exit() == OnExit::Fail {
            return Err(Failure::Left { parties: left });
        }
        for (dealer, shares) in dealers.into_iter().zip(inputs).filter(|(dealer, _)| !self.excluded[*dealer])
        {
            self.last_votes[dealer] = shares;
        }
        let last_votes = &self.last_votes;
        let votes =
            |seat: usize| room.members.iter().filter_map(move |&party| last_votes[party].get(seat)?.as_ref());
        let shares = net.each(room, |seat| sum(values, votes(seat)));
        Ok(Count { shares, excluded: vec![vec![F::new(parties.len() as u32)]; room.members.len()] })
    }

    /// A committee takes over its children's counts, and adds them.
    fn gather(&self, net: &mut Net, parent: usize, counts: &[Count]) -> Result<Count, Failure> {
        let room = &self.rooms[parent];
        let handed = net.side_by_side(
            &self.job.committee(CommitteeId(parent)).children,
            |net, &CommitteeId(child)| {
                let (Room { members, code }, count) = (&self.rooms[child], &counts[child]);
                let excluded = steps::tell(net, members, &count.excluded, room)?;
                // That number travels with the first round of the shares.
                net.rounds -= 1;
                Ok(Count { shares: steps::reshare(net, members, code, &count.shares, room)?, excluded })
            },
        );
        let handed = handed.into_iter().collect::<Result<Vec<Count>, Failure>>()?;
        let values = handed[0].shares[0].len();
        Ok(Count {
            shares: net.each(room, |seat| sum(values, handed.iter().map(|count| &count.shares[seat]))),
            excluded: net
                .each(room, |seat| sum(1, handed.iter().map(|count| &count.excluded[seat])).release()),
        })
    }
}

fn sum(len: usize, terms: impl Iterator<Item = impl AsRef<[F]>>) -> Wiped<F> {
    let mut sum = Wiped::zeros(len);
    terms.for_each(|term| vector::add(&mut sum, term.as_ref()));
    sum
}
