//! The server's whole part in a sum: it adds the updates up, has the result signed, and hands it out.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::sum::{self, Aggregate, Certificate, Round};
use crate::{Envelope, Error, InputError, Job, Machine, Outcome, Protocol, Time};

/// The bytes of the result after which one call to `send` stops.
const BATCH_BYTES: usize = 1 << 20;

/// The untrusted server of a sum or mean. It has no key. Drive it as a [`Machine`].
///
/// Once it has the sum, it ends with it, even if too few clients sign it to be handed out.
pub struct Server {
    job: Arc<sum::Job>,
    delivers: bool,
    state: State,
    /// What the state has said, and the driver has yet to take.
    outbox: VecDeque<Vec<Envelope>>,
}

#[allow(clippy::large_enum_variant, reason = "a process has one server")]
enum State {
    Summing(sum::Server),
    Signing(Aggregate, sum::Certifier),
    /// The outcome waits until the download has been sent.
    Ended(Option<Result<Outcome, Error>>, Download),
}

/// The messages that hand the result out. Each is kept once, and copied for one client after another.
#[derive(Default)]
struct Download {
    messages: VecDeque<Vec<u8>>,
    clients: Vec<usize>,
    /// How many clients have been sent the first message.
    served: usize,
}

impl Server {
    /// A server that waits for the clients' keys. It is an error if the job's rule has no server.
    pub fn new(job: &Job) -> Result<Self, InputError> {
        let Protocol::Sum(sum) = job.protocol() else {
            return Err(InputError::NoServer { rule: job.plan().rule() });
        };
        let state = State::Summing(sum::Server::new(sum.clone()));
        Ok(Self { job: sum.clone(), delivers: job.delivers(), state, outbox: VecDeque::new() })
    }

    /// The round that is open, unless the sum has ended.
    pub fn round(&self) -> Option<Round> {
        match &self.state {
            State::Summing(server) => server.round(),
            State::Signing(..) => Some(Round::Result),
            State::Ended(..) => None,
        }
    }

    fn end(&self, aggregate: Aggregate, certificate: Option<Certificate>) -> State {
        let Aggregate { value, weight, included, absent } = aggregate;
        let messages =
            certificate.iter().flat_map(|certificate| certificate.messages(&self.job, &value)).collect();
        let sum = Outcome::of_sum(self.job.plan(), value, &included);
        let outcome = Outcome { certificate, weight: Some(weight), absent, ..sum };
        State::Ended(Some(Ok(outcome)), Download { messages, clients: included, served: 0 })
    }
}

/// The last messages and the outcome of a machine that has ended.
fn finish<M: Machine>(
    machine: &mut M,
    outbox: &mut VecDeque<Vec<Envelope>>,
) -> Option<Result<M::Output, Error>> {
    outbox.extend(std::iter::repeat_with(|| machine.send()).take_while(|batch| !batch.is_empty()));
    machine.outcome()
}

impl Download {
    fn next_batch(&mut self) -> Vec<Envelope> {
        let Some(message) = self.messages.front() else { return Vec::new() };
        let clients = self.clients[self.served..].iter().take(BATCH_BYTES.div_ceil(message.len()));
        let batch: Vec<_> = clients.map(|&peer| Envelope { peer, bytes: message.clone() }).collect();
        self.served += batch.len();
        if self.served == self.clients.len() {
            self.messages.pop_front();
            self.served = 0;
        }
        batch
    }
}

impl Machine for Server {
    type Output = Outcome;

    fn receive(&mut self, now: Time, mut inbox: Vec<Envelope>) {
        if let State::Summing(server) = &mut self.state {
            server.receive(now, std::mem::take(&mut inbox));
            if server.round().is_some() {
                return;
            }
            self.state = match finish(server, &mut self.outbox).expect("the last round has closed") {
                Ok(aggregate) if self.delivers => {
                    let certifier = sum::Certifier::new(self.job.clone(), &aggregate);
                    State::Signing(aggregate, certifier)
                }
                Ok(aggregate) => self.end(aggregate, None),
                Err(error) => State::Ended(Some(Err(error)), Download::default()),
            };
        }
        if let State::Signing(aggregate, certifier) = &mut self.state {
            certifier.receive(now, inbox);
            if let Some(certificate) = finish(certifier, &mut self.outbox) {
                let aggregate = aggregate.clone();
                self.state = self.end(aggregate, certificate.ok());
            }
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        self.outbox.pop_front().unwrap_or_else(|| match &mut self.state {
            State::Summing(server) => server.send(),
            State::Signing(_, certifier) => certifier.send(),
            State::Ended(_, download) => download.next_batch(),
        })
    }

    fn deadline(&self) -> Option<Time> {
        match &self.state {
            State::Summing(server) => server.deadline(),
            State::Signing(_, certifier) => certifier.deadline(),
            State::Ended(..) => None,
        }
    }

    fn progress(&self) -> f64 {
        if let State::Summing(server) = &self.state { server.progress() } else { 1.0 }
    }

    fn outcome(&mut self) -> Option<Result<Outcome, Error>> {
        let State::Ended(outcome, download) = &mut self.state else { return None };
        outcome.take_if(|_| self.outbox.is_empty() && download.messages.is_empty())
    }
}
