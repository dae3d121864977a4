//! The steps of the Giskard paper (arXiv 2606.19129), on the tree, field and search of the batched engine.
//!
//! Committees tolerate `t < m/4` faulty members, and every bit has a BGW sharing and a multiplication of
//! its own. The engine runs in synchronous rounds with an ideal broadcast channel, so it exists only here:
//! to reproduce the paper, to give a second opinion on results, and as a baseline.

mod cheat;
mod cost;
mod net;
mod pass;
#[cfg(test)]
mod privacy;
mod steps;
mod vss;

use hushsum::committee::internals::{CostModel, Input, Sizing, Voter};
use hushsum::committee::{Aggregated, Alternatives, Failure, Job, Plan};
use hushsum::{AggregationError, Cost, Error, InputError, Layout, Options, Reveal, Rule, Setting, Update};
use rand::prelude::*;

use cheat::Way;
pub use cost::check_size;
use net::Net;
use pass::Committees;

use crate::committee::{Cheat, cheaters, check_inputs, extreme, finish};
use crate::network::Usage;
use crate::{Finished, Setup};

/// Chooses the safe tree on which this engine has the least traffic at the busiest party.
pub fn plan(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Plan, InputError> {
    if !matches!(rule, Rule::Median | Rule::Quantile | Rule::Sign) {
        let expected = format!("it runs median, quantile and sign; leave it out for {rule}");
        return Err(InputError::setting(Setting::Engine, "bgw", expected));
    }
    if options.reveal == Some(Reveal::Result) {
        return Err(InputError::setting(
            Setting::Reveal,
            Reveal::Result,
            "the bgw engine opens the counts, as the paper does",
        ));
    }
    let usual = Sizing::new(parties, options);
    let sizing =
        Sizing { members_per_fault: 4, most_slots: 1, most_lanes: 1, allows_small_field: false, ..usual };
    Plan::sized(rule, layout, &Options { reveal: Some(Reveal::Counts), ..options.clone() }, sizing, &Bgw)
}

#[derive(Debug)]
struct Bgw;

impl CostModel for Bgw {
    fn effort(&self, plan: &Plan) -> f64 {
        cost::busiest(plan)
    }

    fn cost(&self, plan: &Plan) -> Cost {
        cost::cost(plan)
    }

    fn alternatives(&self, plan: &Plan) -> Alternatives {
        cost::alternatives(plan)
    }

    fn secrecy(&self, plan: &Plan) -> String {
        let faulty = plan.faulty();
        format!(
            "A coalition of up to {faulty} learns no more, given synchronous rounds, private links and an ideal \
             broadcast channel in each committee. This engine runs only in the simulator."
        )
    }
}

pub(crate) fn run(plan: Plan, setup: Setup) -> Result<Finished, Error> {
    let (cheat, cheaters) = (setup.scenario.cheat::<Cheat>()?, cheaters(&setup, &plan));
    let Setup { scenario, inputs, session, mut rng, progress, .. } = setup;
    let job = Job::new(plan, session)?;
    check_inputs(&job, inputs.updates)?;
    let (plan, codec) = (job.plan(), job.codec());

    let role = |party: usize| match cheat.filter(|_| cheaters.contains(&party)) {
        _ if scenario.drop.contains(&party) => Way::Absent,
        cheat => cheat.map_or(Way::Honest, Way::Cheat),
    };
    let roles: Vec<Way> = (0..plan.parties()).map(role).collect();
    check_attendance(&job, &roles).map_err(AggregationError::from)?;
    let party = |(party, update): (usize, &Update)| {
        let is_extreme = matches!(roles[party], Way::Cheat(Cheat::Extreme | Cheat::Mixed));
        let update = if is_extreme { extreme(&job, update) } else { update.clone() };
        (Input::new(plan.definition(), update), Voter::new(codec.layout))
    };
    let mut parties: Vec<(Input, Voter)> = inputs.updates.iter().enumerate().map(party).collect();

    let members = job
        .seating()
        .committees
        .iter()
        .map(|committee| committee.members.iter().map(|party| party.0).collect());
    let members: Vec<Vec<usize>> = members.collect();
    let (mut committees, mut ways) = (Committees::new(&job, &members), roles.clone());
    let (mut usage, mut rounds) = (vec![Usage::default(); roles.len()], 0);
    let whims = &mut StdRng::from_seed(*rng.secret().expose());
    for pass in std::iter::successors(plan.schedule().firsts().next(), |&pass| plan.schedule().next(pass)) {
        ways.iter_mut().zip(&roles).for_each(|(way, role)| *way = role.next(*way, plan.passes(), whims));
        let segment = plan.schedule().segment(pass.segment);
        let mut net = Net::new(&ways, rng.fork());
        let votes = net.side_by_side(parties.iter_mut().enumerate(), |net, (party, (input, voter))| {
            net.at(party, || Ok(voter.vote(codec, Some(input), &segment, pass.step)?.remove(0)))
        });
        let votes = votes.into_iter().collect::<Result<Vec<_>, InputError>>()?;
        let mut progress = |part| progress((f64::from(pass.index) + part) / plan.passes() as f64);
        let verdicts = committees.play(&mut net, pass, &votes, &mut progress)?;
        let advanced = net.side_by_side(parties.iter_mut().enumerate(), |net, (party, (_, voter))| {
            net.at(party, || voter.follow(codec, &segment, pass.step, &verdicts[party].words, roles.len()))
        });
        advanced.into_iter().collect::<Result<(), _>>()?;
        rounds += net.rounds;
        net.usage.into_iter().for_each(|(party, spent)| usage[party] += spent);
    }
    progress(1.0);

    let honest: Vec<usize> = (0..roles.len()).filter(|&party| roles[party] == Way::Honest).collect();
    let excluded: Vec<usize> = (0..roles.len()).filter(|&party| committees.excluded[party]).collect();
    let result = |&party: &usize| {
        let (value, counted) = (parties[party].1.finish(codec.layout), roles.len() - excluded.len());
        Aggregated { value, counted, excluded: excluded.clone(), rounds }
    };
    let results: Vec<Aggregated> = honest.iter().map(result).collect();
    if results.is_empty() {
        return Err(AggregationError::from(Failure::NoAgreement).into());
    }
    let honest: Vec<&Update> = honest.iter().map(|&party| &inputs.updates[party]).collect();
    finish(&job, &honest, results, usage)
}

/// With too few members no dealer finds enough consent, and the honest ones would get the blame.
fn check_attendance(job: &Job, roles: &[Way]) -> Result<(), Failure> {
    job.seating().committees.iter().try_for_each(|committee| {
        let members = committee.members.len();
        let stayed = committee.members.iter().filter(|&&party| roles[party.0] != Way::Absent).count();
        let needed = members - job.plan().tree().tolerated;
        if stayed < needed { Err(Failure::TooFew { stayed, members, needed }) } else { Ok(()) }
    })
}
