//! One loop drives every rule, through the documented API alone.

use std::sync::Arc;

use hushsum::{
    Envelope, Identity, InputError, Inputs, Job, Machine, MemoryLedger, Options, Outcome, Party, Plan, Rng,
    Roster, Rule, Server, Session, Setting, Site, Time, Update, plain,
};
use strum::VariantArray;

const PARTIES: usize = 4;

fn updates() -> [Update; PARTIES] {
    [0.5f32, -0.25, 0.125, 0.75].map(|value| Update::from(vec![value]))
}

fn options(rule: Rule) -> Options {
    Options { q: (rule == Rule::Quantile).then_some(0.5), ..Options::default() }
}

fn set_up(rule: Rule) -> (Job, [Site; PARTIES]) {
    let sites = [(); PARTIES].map(|()| Site {
        identity: Arc::new(Identity::generate(&mut Rng::system())),
        ledger: Arc::new(MemoryLedger::default()),
    });
    let roster = Roster::new(sites.iter().map(|site| site.identity.public()).collect()).unwrap();
    let layout = updates()[0].layout();
    let plan = Plan::new(rule, PARTIES, &layout, &options(rule)).unwrap();
    (Job::new(plan, Session::new("one", roster, layout)).unwrap(), sites)
}

fn step(
    machine: &mut impl Machine<Output = Outcome>,
    me: usize,
    inboxes: &mut [Vec<Envelope>],
) -> Option<Outcome> {
    machine.receive(Time::ZERO, std::mem::take(&mut inboxes[me]));
    while let batch @ [_, ..] = &machine.send()[..] {
        for Envelope { peer, bytes } in batch {
            inboxes[*peer].push(Envelope { peer: me, bytes: bytes.clone() });
        }
    }
    machine.outcome().map(Result::unwrap)
}

/// The parties' outcomes, and then the server's. Each party is saved and restored before each of its steps.
fn run(job: &Job, sites: &[Site]) -> Vec<Outcome> {
    let start =
        |(site, update): (&Site, _)| Party::new(job.clone(), site.clone(), update, None, Rng::system());
    let mut saved: Vec<_> = sites.iter().zip(updates()).map(|party| start(party).unwrap().save()).collect();
    let mut server = Server::new(job).ok();
    let mut outcomes = vec![None; PARTIES + usize::from(server.is_some())];
    let mut inboxes = vec![Vec::new(); PARTIES + 1];
    for _ in 0..1000 {
        for (me, update) in updates().into_iter().enumerate() {
            if outcomes[me].is_none() {
                let mut party =
                    Party::restore(job.clone(), sites[me].clone(), Some(update), &saved[me]).unwrap();
                outcomes[me] = step(&mut party, me, &mut inboxes);
                saved[me] = party.save();
            }
        }
        if let Some(outcome) = server.as_mut().and_then(|server| step(server, PARTIES, &mut inboxes)) {
            outcomes[PARTIES] = Some(outcome);
        }
    }
    outcomes.into_iter().map(|outcome| outcome.expect("it has ended")).collect()
}

#[test]
fn every_rule_gives_everyone_the_plain_result() {
    let updates = updates();
    for &rule in Rule::VARIANTS {
        let expected =
            plain(rule, Inputs { id: Some("one"), ..Inputs::new(&updates) }, &options(rule)).unwrap();
        let (job, sites) = set_up(rule);
        for outcome in run(&job, &sites) {
            assert_eq!(outcome.value.as_ref(), Some(&expected), "{rule}");
            assert_eq!(
                (outcome.counted, outcome.certificate.is_some()),
                (PARTIES, rule.has_server()),
                "{rule}"
            );
        }
    }
}

#[test]
fn without_delivery_only_the_server_has_a_sum() {
    let (job, sites) = set_up(Rule::Sum);
    let mut outcomes = run(&job.without_delivery(), &sites);
    let server = outcomes.pop().unwrap();
    assert_eq!(
        (server.value, server.weight, server.certificate),
        (Some(vec![1.125f32].into()), Some(4), None)
    );
    assert_eq!(outcomes, vec![Outcome::default(); PARTIES]);
}

#[test]
fn committees_take_no_weight_and_no_server() {
    let (rule, (job, [site, ..]), [update, ..]) = (Rule::Median, set_up(Rule::Median), updates());
    assert_eq!(Server::new(&job).err(), Some(InputError::NoServer { rule }));
    let refusal = Party::new(job, site, update, Some(2), Rng::system()).err();
    assert_eq!(refusal, Some(InputError::NotForRule { setting: Setting::Weight, rule }));
}
