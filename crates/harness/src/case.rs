//! Small aggregations in which every key, value and secret is fixed.

use std::sync::{Arc, LazyLock, OnceLock};

use hushsum::{
    DType, Identity, InputError, Job, Layout, MemoryLedger, Options, Party, Plan, Protocol, Reveal, Rng,
    Roster, Rule, Session, Tensor, Threat, Update, committee, sum,
};
use hushsum_sim::committee::Cheat;

use crate::Record;
use crate::faults::Fault;

/// One aggregation. Whatever goes wrong in it is the fault of party 0.
pub struct Case {
    /// What its vectors are called.
    pub name: String,
    /// Its public facts.
    pub job: Job,
    /// Each party's input.
    pub updates: Vec<Update>,
    /// What it computes.
    pub rule: Rule,
    pub(crate) identities: Vec<Arc<Identity>>,
    pub(crate) fault: Fault,
    pub(crate) record: OnceLock<Record>,
}

/// The cases that have test vectors. Between them they use every rule, message and encoding.
pub static FROZEN: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let default = Options::default;
    let ring = Options { faulty: Some(1), dropouts: Some(1), bits: Some(8), range: Some(1.0), ..default() };
    let tree = Options { committees: Some(4), fanout: Some(2), ..two_steps() };
    let with_stand_in = Options { bits: Some(8), ..two_steps() };
    let threat = |threat| Options { threat: Some(threat), ..default() };
    vec![
        Case::new("mean", Rule::Mean, 4, MIXED, default(), Fault::None),
        Case::new("dropout", Rule::Sum, 4, FLOATS, default(), Fault::Vanishes { after: 2 }),
        Case::new("curious", Rule::Sum, 4, FLOATS, threat(Threat::Curious), Fault::None),
        Case::new("honest-keys", Rule::Sum, 4, FLOATS, threat(Threat::HonestKeys), Fault::None),
        Case::new("ring", Rule::Mean, 20, FLOATS, ring, Fault::Vanishes { after: 2 }),
        Case::new("median", Rule::Median, 4, MIXED, default(), Fault::None),
        Case::new(
            "quantile",
            Rule::Quantile,
            7,
            FLOATS,
            Options { q: Some(0.3), ..two_steps() },
            Fault::None,
        ),
        Case::new("sign", Rule::Sign, 4, FLOATS, default(), Fault::None),
        Case::new("bounded-mean", Rule::BoundedMean, 4, FLOATS, default(), Fault::None),
        Case::new(
            "counts",
            Rule::Median,
            4,
            FLOATS,
            Options { reveal: Some(Reveal::Counts), ..two_steps() },
            Fault::None,
        ),
        Case::new("exit", Rule::Median, 5, FLOATS, with_stand_in, Fault::Vanishes { after: 36 }),
        Case::new("complaint", Rule::Median, 5, FLOATS, two_steps(), Fault::Garbles),
        Case::new("conviction", Rule::Median, 5, FLOATS, two_steps(), Fault::GarblesAndInsists),
        Case::new("equivocation", Rule::Median, 5, FLOATS, two_steps(), Fault::Equivocates),
        Case::new("tree", Rule::Median, 20, FLOATS, tree, Fault::None),
    ]
});

/// More starting points for the fuzzer. The simulator's cheats may change, so these have no vectors.
pub(crate) static CHEATS: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let cheats = [
        Cheat::OffPolynomial,
        Cheat::FalseAccusations,
        Cheat::WithholdAnswers,
        Cheat::Lies,
        Cheat::WrongShares,
    ];
    let case = |cheat: Cheat| {
        Case::new(&cheat.to_string(), Rule::Median, 5, FLOATS, two_steps(), Fault::Cheats(cheat))
    };
    cheats.map(case).into()
});

/// The frozen case of this name.
pub fn case(name: &str) -> &'static Case {
    FROZEN.iter().find(|case| case.name == name).expect("a case of that name")
}

const FLOATS: &[DType] = &[DType::Float32];
const MIXED: &[DType] = &[DType::Float16, DType::Int8, DType::Bool];

fn two_steps() -> Options {
    Options { faulty: Some(1), bits: Some(2), range: Some(1.0), committees: Some(1), ..Options::default() }
}

/// Five values of each dtype. The floats are odd multiples of 1/16, so their sums are exact.
fn update(party: usize, dtypes: &[DType]) -> Update {
    let tensor = |&dtype: &DType| {
        let value = |index: usize| match ((7 * party + 3 * index) % 16) as f64 {
            step if dtype.is_float() => (step - 7.5) / 8.0,
            step if dtype == DType::Bool => step % 2.0,
            step => step - 8.0,
        };
        (dtype.to_string(), Tensor::from_floats(dtype, &[5], &[0, 1, 2, 3, 4].map(value)).unwrap())
    };
    Update::new(dtypes.iter().map(tensor)).unwrap()
}

pub(crate) fn identity(party: usize) -> Identity {
    Identity::generate(&mut Rng::insecure_from_seed(party as u64))
}

pub(crate) fn rng(party: usize) -> Rng {
    Rng::insecure_from_seed(!(party as u64))
}

impl Case {
    fn new(name: &str, rule: Rule, parties: usize, dtypes: &[DType], options: Options, fault: Fault) -> Self {
        let identities: Vec<Arc<Identity>> = (0..parties).map(|party| identity(party).into()).collect();
        let updates: Vec<Update> = (0..parties).map(|party| update(party, dtypes)).collect();
        let roster = Roster::new(identities.iter().map(|identity| identity.public()).collect()).unwrap();
        let layout: Layout = updates[0].layout();
        let plan = Plan::new(rule, parties, &layout, &options).unwrap();
        let base = (dtypes == MIXED).then(|| update(parties, dtypes));
        let session = Session { base, context: b"context".into(), ..Session::new(name, roster, layout) };
        let job = Job::new(plan, session).unwrap().without_delivery();
        Self { name: name.into(), job, updates, rule, identities, fault, record: OnceLock::new() }
    }

    /// The number of parties, which is also that of a sum's server.
    pub fn parties(&self) -> usize {
        self.updates.len()
    }

    /// Whether it is a sum.
    pub fn has_server(&self) -> bool {
        self.job.server().is_some()
    }

    /// A party's key, with an empty ledger.
    pub(crate) fn site(&self, party: usize) -> sum::Site {
        sum::Site { identity: self.identities[party].clone(), ledger: Arc::new(MemoryLedger::default()) }
    }

    /// The job of a sum.
    pub fn sum(&self) -> Arc<sum::Job> {
        let Protocol::Sum(job) = self.job.protocol() else { panic!("{} is no sum", self.name) };
        job.clone()
    }

    /// The job of a committee rule.
    pub fn committees(&self) -> Arc<committee::Job> {
        let Protocol::Committee(job) = self.job.protocol() else { panic!("{} has no committees", self.name) };
        job.clone()
    }

    /// A client of the sum, at its start.
    pub fn client(&self, party: usize) -> sum::Client {
        sum::Client::new(self.sum(), self.site(party), self.updates[party].clone(), 1, rng(party)).unwrap()
    }

    /// A party on the committees, at its start.
    pub fn party(&self, party: usize) -> committee::Party {
        let (sum::Site { identity, ledger }, update) = (self.site(party), self.updates[party].clone());
        committee::Party::new(self.committees(), identity, update, &*ledger, rng(party)).unwrap()
    }

    pub(crate) fn restore_client(&self, party: usize, saved: &[u8]) -> Result<sum::Client, InputError> {
        sum::Client::restore(self.sum(), self.site(party), Some(self.updates[party].clone()), saved)
    }

    pub(crate) fn restore_party(&self, party: usize, saved: &[u8]) -> Result<committee::Party, InputError> {
        let (sum::Site { identity, ledger }, update) = (self.site(party), self.updates[party].clone());
        committee::Party::restore(self.committees(), identity, update, &*ledger, saved)
    }

    /// Checks that a party of either protocol can be restored from this state.
    pub fn restore(&self, party: usize, saved: &[u8]) -> Result<(), InputError> {
        Party::restore(self.job.clone(), self.site(party), Some(self.updates[party].clone()), saved).map(drop)
    }
}
