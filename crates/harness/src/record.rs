//! Plays a case on the simulator's network, and writes down all that happens.

use std::time::Duration;

use hushsum::committee::{self, Aggregated};
use hushsum::sum::{self, Aggregate};
use hushsum::{Envelope, Error, Machine, Time, Update};
use hushsum_sim::committee::{Role, Script, join};
use hushsum_sim::network::{LinkModel, Network, Run, Transit};

use crate::Case;
use crate::case::{identity, rng};
use crate::faults::Fault;

/// How long each message takes.
pub const HOP: Duration = Duration::from_millis(1);

/// A message as it travels.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Sent {
    pub now: Time,
    pub from: usize,
    pub to: usize,
    pub bytes: Vec<u8>,
}

/// One call to a machine's `receive`, and the state that it found.
#[allow(missing_docs)]
pub struct Step {
    pub now: Time,
    pub inbox: Vec<Envelope>,
    pub saved: Vec<u8>,
}

/// A whole run.
pub struct Record {
    /// Every message that arrived, in sorted order.
    pub sent: Vec<Sent>,
    /// Each party's steps, and then the server's. A cheater has none.
    pub steps: Vec<Vec<Step>>,
    /// The result.
    pub value: Update,
    /// The parties that are not in it.
    pub missing: Vec<usize>,
}

impl Case {
    /// The run, which is played once.
    pub fn record(&self) -> &Record {
        self.record.get_or_init(|| {
            let (mut sent, mut steps) = (Vec::new(), Vec::new());
            steps.resize_with(self.parties() + 1, Vec::new);
            let link = &mut |Transit { now, from, to, bytes }: Transit| {
                sent.push(Sent { now, from, to, bytes: bytes.clone() });
                Some(HOP)
            };
            let (value, missing) = if self.has_server() {
                let served = self.play_sum(link, &mut steps).outcomes.pop();
                let Aggregate { value, included, .. } = served.flatten().unwrap().unwrap().unwrap();
                (value, (0..self.parties()).filter(|party| !included.contains(party)).collect())
            } else {
                let mut run =
                    self.play_committees(self.fault.script().map(|cheat| (0, cheat)), link, &mut steps);
                let Aggregated { value, excluded, .. } = run.outcomes.swap_remove(1).unwrap().unwrap();
                (value, excluded)
            };
            sent.sort();
            Record { sent, steps, value, missing }
        })
    }

    /// Only the server ends with something. Those who have an entry in `steps` are observed.
    pub(crate) fn play_sum(&self, link: &mut LinkModel, steps: &mut [Vec<Step>]) -> Run<Option<Aggregate>> {
        let (mut network, mut steps) = (Network::default(), steps.iter_mut());
        for party in 0..self.parties() {
            let restart = move |client: sum::Client| {
                let saved = client.save().to_vec();
                (self.restore_client(party, &saved).unwrap(), saved)
            };
            let client = Observed::new(self.client(party), steps.next(), restart, |()| None);
            network.add(0, || Ok(client));
        }
        let server =
            Observed::new(sum::Server::new(self.sum()), steps.next(), |server| (server, Vec::new()), Some);
        network.add(0, || Ok(server));
        self.play(network, link)
    }

    pub(crate) fn play_committees<'a>(
        &'a self,
        mut cheater: Option<(usize, Box<dyn Script + 'a>)>,
        link: &mut LinkModel,
        steps: &'a mut [Vec<Step>],
    ) -> Run<Aggregated> {
        let (job, mut network, mut steps) = (self.committees(), Network::default(), steps.iter_mut());
        for (party, update) in self.updates.iter().enumerate() {
            let steps = steps.next();
            if let Some((_, script)) = cheater.take_if(|(cheater, _)| *cheater == party) {
                join(&mut network, &job, identity(party), update, Role::Script(script), rng(party));
            } else {
                let restart = move |machine: committee::Party| {
                    let saved = machine.save().to_vec();
                    (self.restore_party(party, &saved).unwrap(), saved)
                };
                let party = Observed::new(self.party(party), steps, restart, |result| result);
                network.add(0, || Ok(party));
            }
        }
        self.play(network, link)
    }

    fn play<O: Send>(&self, network: Network<O>, link: &mut LinkModel) -> Run<O> {
        let mut left = if let Fault::Vanishes { after } = self.fault { after } else { usize::MAX };
        let link = &mut |transit: Transit| {
            left = left.checked_sub(usize::from(transit.from == 0))?;
            link(transit)
        };
        network.run(link, &mut |_| true)
    }
}

/// Saves a machine, and gives the one that is restored from that, and the state.
type Restart<'a, M> = Box<dyn Fn(M) -> (M, Vec<u8>) + Send + 'a>;

/// A machine that is restarted before each step, if its steps are written down.
struct Observed<'a, M: Machine, O> {
    machine: Option<M>,
    steps: Option<&'a mut Vec<Step>>,
    restart: Restart<'a, M>,
    end: fn(M::Output) -> O,
}

impl<'a, M: Machine, O> Observed<'a, M, O> {
    fn new(
        machine: M,
        steps: Option<&'a mut Vec<Step>>,
        restart: impl Fn(M) -> (M, Vec<u8>) + Send + 'a,
        end: fn(M::Output) -> O,
    ) -> Self {
        Self { machine: Some(machine), steps, restart: Box::new(restart), end }
    }
}

impl<M: Machine, O: Send> Machine for Observed<'_, M, O> {
    type Output = O;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        if let Some(steps) = &mut self.steps {
            let (machine, saved) = (self.restart)(self.machine.take().unwrap());
            self.machine = Some(machine);
            steps.push(Step { now, inbox: inbox.clone(), saved });
        }
        self.machine.as_mut().unwrap().receive(now, inbox);
    }

    fn send(&mut self) -> Vec<Envelope> {
        self.machine.as_mut().unwrap().send()
    }

    fn deadline(&self) -> Option<Time> {
        self.machine.as_ref()?.deadline()
    }

    fn progress(&self) -> f64 {
        self.machine.as_ref().unwrap().progress()
    }

    fn outcome(&mut self) -> Option<Result<O, Error>> {
        Some(self.machine.as_mut()?.outcome()?.map(self.end))
    }
}
