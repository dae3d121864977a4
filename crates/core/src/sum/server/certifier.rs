//! The server's side of the result round: it collects a quorum of signatures on the result.

use std::sync::Arc;

use super::Aggregate;
use crate::crypto::{Digest, Signature};
use crate::sum::crypto::Statement;
use crate::sum::job::Incoming;
use crate::sum::message::{Members, ToClient, ToServer};
use crate::sum::{Certificate, Failure, Job, Round};
use crate::{Envelope, Error, Machine, Time};

/// Has a quorum sign the result of a [`Server`](super::Server), so that the clients'
/// [`Recipient`](crate::sum::Recipient)s take it. It ends at the first quorum, and waits for nobody else.
pub struct Certifier {
    job: Arc<Job>,
    survivors: Members,
    digest: Digest,
    /// For each witness, whether its answer is still due, and its signature.
    witnesses: Vec<(bool, Option<Signature>)>,
    deadline: Option<Time>,
    outbox: Vec<Envelope>,
    outcome: Option<Result<Certificate, Error>>,
    has_ended: bool,
}

impl Certifier {
    /// Asks the witnesses that are in the aggregate to sign it.
    pub fn new(job: Arc<Job>, aggregate: &Aggregate) -> Self {
        let is_included = |party| aggregate.included.binary_search(&party).is_ok();
        let digest = aggregate.value.digest();
        let asked = job.witnesses().iter().filter(|&&witness| is_included(witness));
        Self {
            survivors: (0..job.plan.parties).map(is_included).collect(),
            digest,
            witnesses: job.witnesses().iter().map(|&witness| (is_included(witness), None)).collect(),
            deadline: None,
            outbox: asked.map(|&witness| job.envelope(witness, &ToClient::Sign { digest })).collect(),
            outcome: None,
            has_ended: false,
            job,
        }
    }

    fn handle(&mut self, Envelope { peer, bytes }: Envelope) {
        if let Incoming::Message(ToServer::Signed(signature)) = self.job.read(&bytes)
            && let Ok(slot) = self.job.witnesses().binary_search(&peer)
            && let (true, _) = self.witnesses[slot]
        {
            let statement = Statement::Result { survivors: &self.survivors.digest(), value: &self.digest };
            self.witnesses[slot] = (false, self.job.signed(peer, statement, &signature).then_some(signature));
        }
    }
}

impl Machine for Certifier {
    type Output = Certificate;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        if self.has_ended {
            return;
        }
        inbox.into_iter().for_each(|envelope| self.handle(envelope));
        let deadline = *self.deadline.get_or_insert(now.saturating_add(self.job.wait(Round::Result)));
        self.outcome = Some(match self.job.quorum(self.witnesses.iter().map(|&(_, signature)| signature)) {
            Ok(signatures) => {
                Ok(Certificate { survivors: self.survivors.clone(), digest: self.digest, signatures })
            }
            Err(_) if now < deadline && self.witnesses.iter().any(|&(is_due, _)| is_due) => return,
            Err(signed) => {
                let dismiss = |party| self.job.envelope(party, &ToClient::Dismissed);
                self.outbox.extend(self.survivors.iter().map(dismiss));
                Err(Failure::TooFewSigners { signed, needed: self.job.plan.quorum }.into())
            }
        });
        self.has_ended = true;
    }

    fn send(&mut self) -> Vec<Envelope> {
        std::mem::take(&mut self.outbox)
    }

    fn deadline(&self) -> Option<Time> {
        self.deadline.filter(|_| !self.has_ended)
    }

    fn progress(&self) -> f64 {
        1.0
    }

    fn outcome(&mut self) -> Option<Result<Certificate, Error>> {
        self.outcome.take_if(|_| self.outbox.is_empty())
    }
}
