//! One aggregation under any rule: its plan joined to its session.

use std::sync::Arc;

use crate::counters::Counters;
use crate::crypto::Digest;
use crate::{InputError, Plan, Session, Update, committee, sum};

/// The public, unchanging part of one aggregation. Each party makes its own from its own settings, and all
/// must be the same. Cloning it is cheap.
#[derive(Debug, Clone)]
pub struct Job {
    protocol: Protocol,
    delivers: bool,
    counters: Option<Arc<Counters>>,
}

/// The job as the rule's own protocol has it.
#[derive(Debug, Clone)]
pub enum Protocol {
    /// For `sum` and `mean`.
    Sum(Arc<sum::Job>),
    /// For the other rules.
    Committee(Arc<committee::Job>),
}

impl Job {
    /// Joins a plan to the session that it was made for.
    pub fn new(plan: Plan, session: Session) -> Result<Self, InputError> {
        let protocol = match plan {
            Plan::Sum(plan) => Protocol::Sum(sum::Job::new(plan, session)?),
            Plan::Committee(plan) => Protocol::Committee(committee::Job::new(plan, session)?),
        };
        Ok(Self { protocol, delivers: true, counters: None })
    }

    /// The same job, where only the server of a sum gets the result. Clients that then train from what the
    /// server sends them must give that as the session's base. The other rules are not affected.
    pub fn without_delivery(self) -> Self {
        Self { delivers: false, ..self }
    }

    /// The same job, whose parties encode their integer tensors. The session has the encoded base model.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn with_counters(self, counters: Option<Counters>) -> Self {
        Self { counters: counters.map(Arc::new), ..self }
    }

    /// Whether every party gets the result.
    pub fn delivers(&self) -> bool {
        self.delivers || self.server().is_none()
    }

    /// The protocol that runs it.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// The parameters.
    pub fn plan(&self) -> Plan {
        match &self.protocol {
            Protocol::Sum(job) => Plan::Sum(job.plan().clone()),
            Protocol::Committee(job) => Plan::Committee(job.plan().clone()),
        }
    }

    /// The session.
    pub fn session(&self) -> &Session {
        match &self.protocol {
            Protocol::Sum(job) => job.session(),
            Protocol::Committee(job) => job.session(),
        }
    }

    /// The hash of the session and the plan.
    pub fn digest(&self) -> &Digest {
        match &self.protocol {
            Protocol::Sum(job) => job.digest(),
            Protocol::Committee(job) => job.digest(),
        }
    }

    /// The number of the [`Server`](crate::Server) in an [`Envelope`](crate::Envelope), if the rule has one.
    pub fn server(&self) -> Option<usize> {
        match &self.protocol {
            Protocol::Sum(job) => Some(job.server()),
            Protocol::Committee(_) => None,
        }
    }

    /// A party's update as the protocol takes it.
    pub(crate) fn encode(&self, update: Update) -> Result<Update, InputError> {
        match &self.counters {
            Some(counters) => counters.encode(&update),
            None => Ok(update),
        }
    }

    /// The protocol's result in the updates' own form.
    pub(crate) fn decode(&self, result: Update) -> Update {
        match &self.counters {
            Some(counters) => counters.decode(&result),
            None => result,
        }
    }
}
