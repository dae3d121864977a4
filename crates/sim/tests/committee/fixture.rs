//! A small aggregation whose parties and network a test controls.

use std::sync::Arc;

use hushsum::committee::internals::{CommitteeId, CostModel, Input, Participant, PartyId, Sizing};
use hushsum::committee::{Aggregated, Failure, Job, Plan};
use hushsum::{
    AggregationError, DType, Error, Identity, Options, Reveal, Rng, Roster, Rule, Session, Tensor, Update,
};
use hushsum_sim::committee::{Role, Script, Scripted, bracket, join};
use hushsum_sim::generate;
use hushsum_sim::network::{LinkModel, Network, Run};

pub const NOBODY: [usize; 0] = [];

pub struct Fixture {
    pub job: Arc<Job>,
    pub updates: Vec<Update>,
    pub seed: u64,
}

/// The parties of a committee, seat by seat. Scripts and tests go by plain numbers.
pub fn members(job: &Job, committee: usize) -> Vec<usize> {
    job.seating().committees[committee].members.iter().map(|party| party.0).collect()
}

/// The parties in all seats, from the first seat of the base to the last of the root.
pub fn seated(job: &Job) -> impl DoubleEndedIterator<Item = usize> {
    job.seating().committees.iter().flat_map(|committee| &committee.members).map(|party| party.0)
}

/// A party's committees and its seat in each, the base one first.
pub fn places(job: &Job, party: usize) -> impl Iterator<Item = (usize, usize)> {
    job.seating().places(PartyId(party)).map(|place| (place.committee.0, place.seat.0))
}

pub fn identity(party: usize) -> Identity {
    Identity::generate(&mut Rng::insecure_from_seed(party as u64))
}

/// A linear search of a few steps, in one committee.
pub fn short_search(faulty: usize) -> Options {
    Options {
        faulty: Some(faulty),
        bits: Some(3),
        range: Some(1.0),
        committees: Some(1),
        ..Options::default()
    }
}

/// Floats take two steps at least. A search that is to have one gets whether they are positive.
fn fit(rule: Rule, options: &Options, updates: Vec<Update>) -> Vec<Update> {
    let signs = |update: Update| {
        let signs = Vec::from_iter(update.tensors()[0].to_floats().into_iter().map(|x| u8::from(x > 0.0)));
        Tensor::from_bytes(DType::Bool, &[signs.len()], signs).unwrap().into()
    };
    if rule.is_quantile() && options.bits == Some(1) {
        updates.into_iter().map(signs).collect()
    } else {
        updates
    }
}

/// The same options, with the counts opened. A result is then certain with only `3t + 1` members.
pub fn counted(options: Options) -> Options {
    Options { reveal: Some(Reveal::Counts), ..options }
}

/// Choices that the planner would not make for so few values.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tuning {
    pub most_slots: bool,
    pub large_field: bool,
    pub two_hops: bool,
    /// The most bits that a step may settle beyond the first.
    pub extra_width: u32,
}

#[derive(Debug)]
struct Effort {
    most_slots: bool,
}

impl CostModel for Effort {
    fn effort(&self, plan: &Plan) -> f64 {
        let tree = plan.tree();
        // A second slot at the root is enough, and leaves the rest of the tree its parties.
        let slots = tree.slots + tree.root.map_or(0, |root| usize::from(root.slots == 2));
        let slots = slots + tree.prime.map_or(0, |_| tree.parties);
        if self.most_slots { -(slots as f64) } else { plan.cost().bytes.party_max as f64 }
    }
}

impl Fixture {
    pub fn new(rule: Rule, parties: usize, dim: usize, options: &Options, seed: u64) -> Self {
        Self::tuned(rule, generate(parties, dim, seed), options, Tuning::default(), seed)
    }

    /// In the large field, where tests can read shares without unpacking them.
    pub fn large(rule: Rule, parties: usize, dim: usize, options: &Options) -> Self {
        Self::tuned(
            rule,
            generate(parties, dim, 0),
            options,
            Tuning { large_field: true, ..Tuning::default() },
            0,
        )
    }

    /// With the most slots that fit.
    pub fn packed(rule: Rule, updates: Vec<Update>, options: &Options, seed: u64) -> Self {
        Self::tuned(rule, updates, options, Tuning { most_slots: true, ..Tuning::default() }, seed)
    }

    pub fn tuned(rule: Rule, updates: Vec<Update>, options: &Options, tuning: Tuning, seed: u64) -> Self {
        let (usual, updates) = (Sizing::new(updates.len(), options), fit(rule, options, updates));
        let (allows_small_field, most_width) = (!tuning.large_field, 1 + tuning.extra_width);
        let sizing = Sizing { allows_small_field, most_width, most_lanes: 1, ..usual };
        let effort =
            if tuning.most_slots { &Effort { most_slots: true } } else { &Effort { most_slots: false } };
        let plan = Plan::sized(rule, &updates[0].layout(), options, sizing, effort).unwrap();
        Self::planned(plan.for_slow_rounds(if tuning.two_hops { 0 } else { 1 << 30 }, 0), updates, seed)
    }

    /// The same in segments of this many values.
    pub fn in_segments(self, values: usize, lanes: usize) -> Self {
        Self::planned(
            self.job.plan().with_segments_of(values.try_into().unwrap(), lanes),
            self.updates,
            self.seed,
        )
    }

    pub fn planned(plan: Plan, updates: Vec<Update>, seed: u64) -> Self {
        let roster = Roster::new((0..updates.len()).map(|party| identity(party).public()).collect()).unwrap();
        let session = Session::new(format!("test {seed}"), roster, updates[0].layout());
        Self { job: Job::new(plan, session).unwrap(), updates, seed }
    }

    pub fn run<'a>(&self, mut role: impl FnMut(usize) -> Role<'a>, link: &mut LinkModel) -> Run<Aggregated> {
        let (mut network, mut rng) = (Network::default(), Rng::insecure_from_seed(!self.seed));
        for (party, update) in self.updates.iter().enumerate() {
            join(&mut network, &self.job, identity(party), update, role(party), rng.fork());
        }
        network.run(link, &mut |_| true)
    }

    /// A party without its channels, whose handshakes would take most of a small run's time.
    pub fn bare<'a>(&self, party: usize, script: Box<dyn Script + 'a>, rng: Rng) -> Scripted<'a> {
        let (job, identity) = (self.job.clone(), Arc::new(identity(party)));
        let input = Input::new(job.plan().definition(), self.updates[party].clone());
        let places: Vec<_> = job.seating().places(PartyId(party)).collect();
        let member =
            Participant::new(job.clone(), identity.clone(), PartyId(party), &places, Some(input), rng);
        Scripted::new(member, job, identity, script)
    }

    /// As many of these parties as can cheat, with at most `t` in any committee.
    pub fn crowd(&self, parties: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let tree = self.job.seating();
        let mut room = Vec::from_iter(
            CommitteeId::all(tree.committees.len()).map(|committee| self.job.code(committee).tolerated),
        );
        let mut cheaters = Vec::new();
        for party in parties {
            if !cheaters.contains(&party)
                && tree.places(PartyId(party)).all(|place| room[place.committee] > 0)
            {
                tree.places(PartyId(party)).for_each(|place| room[place.committee] -= 1);
                cheaters.push(party);
            }
        }
        cheaters
    }

    /// How far outside its bracket a result may lie.
    pub fn resolution(&self) -> f64 {
        let is_exact = self.updates[0].tensors()[0].dtype() == DType::Bool;
        self.job.plan().definition().resolution().step().filter(|_| !is_exact).unwrap_or(0.0)
    }

    /// The failure that a party ended with.
    pub fn failure(run: &Run<Aggregated>, party: usize) -> Failure {
        match run.outcomes[party].clone() {
            Some(Err(Error::Aggregation(AggregationError::Committee(failure)))) => failure,
            other => panic!("party {party} ended with {other:?}"),
        }
    }

    /// Checks all that the protocol promises on a timely network, and returns who was left out.
    pub fn verify(&self, run: &Run<Aggregated>, faulty: &[usize]) -> Vec<usize> {
        let honest: Vec<usize> = (0..self.updates.len()).filter(|party| !faulty.contains(party)).collect();
        let result = |&party: &usize| match &run.outcomes[party] {
            Some(Ok(result)) => result,
            other => panic!("seed {}: honest party {party} ended with {other:?}", self.seed),
        };
        let results: Vec<&Aggregated> = honest.iter().map(result).collect();
        assert!(
            results.iter().all(|result| result.value == results[0].value),
            "seed {}: results differ",
            self.seed
        );

        let updates: Vec<&Update> = honest.iter().map(|&party| &self.updates[party]).collect();
        let distance = bracket::distance(self.job.plan(), &updates, None, &results[0].value);
        assert!(distance <= self.resolution(), "seed {}: {distance} outside the bracket", self.seed);

        let mut excluded: Vec<usize> = results.iter().flat_map(|result| result.excluded.clone()).collect();
        excluded.sort();
        excluded.dedup();
        assert!(
            excluded.iter().all(|party| faulty.contains(party)),
            "seed {}: blamed {excluded:?}",
            self.seed
        );
        assert!(results.iter().all(|result| result.counted == self.updates.len() - excluded.len()));
        excluded
    }
}
