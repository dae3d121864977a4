//! One party under any rule. It picks the state machine of the rule's protocol, and gives all one interface.

use hushsum_math::Wiped;

use crate::{
    Envelope, Error, InputError, Job, Machine, Outcome, Protocol, Rng, Setting, Site, Time, Update,
    committee, sum,
};

/// One party to one aggregation, under any rule. Drive it as a [`Machine`].
pub struct Party {
    job: Job,
    machine: Inner,
}

#[allow(clippy::large_enum_variant, reason = "a process has few parties, and seldom moves them")]
enum Inner {
    /// A client of a sum that ends once it has done its part.
    Client(sum::Client),
    /// A client of a sum that stays for the signed result.
    Recipient(sum::Recipient),
    Committee(committee::Party),
}

/// Evaluates the same expression on whichever machine it is.
macro_rules! delegate {
    ($inner:expr, $machine:ident => $call:expr) => {
        match $inner {
            Inner::Client($machine) => $call,
            Inner::Recipient($machine) => $call,
            Inner::Committee($machine) => $call,
        }
    };
}

impl Party {
    /// Checks the update, and records in the site's ledger that the job's id is used. If either fails, nothing
    /// is sent. Only a sum or mean takes a weight, which is 1 by default.
    pub fn new(
        job: Job,
        site: Site,
        update: Update,
        weight: Option<u64>,
        rng: Rng,
    ) -> Result<Self, InputError> {
        let update = job.encode(update)?;
        let machine = match job.protocol().clone() {
            Protocol::Sum(sum) => {
                let client = sum::Client::new(sum, site, update, weight.unwrap_or(1), rng)?;
                if job.delivers() {
                    Inner::Recipient(sum::Recipient::new(client))
                } else {
                    Inner::Client(client)
                }
            }
            Protocol::Committee(job) if weight.is_some() => {
                return Err(InputError::NotForRule { setting: Setting::Weight, rule: job.plan().rule() });
            }
            Protocol::Committee(job) => {
                Inner::Committee(committee::Party::new(job, site.identity, update, &*site.ledger, rng)?)
            }
        };
        Ok(Self { job, machine })
    }

    /// Ends the party, and returns its state: without the update, and as secret as that. Take its messages first.
    pub fn save(self) -> Wiped<u8> {
        delegate!(self.machine, machine => machine.save())
    }

    /// Whether [`restore`](Self::restore) would need the update. A client of a sum does only until its upload.
    pub fn needs_update(&self) -> bool {
        match &self.machine {
            Inner::Client(client) => client.needs_update(),
            Inner::Recipient(recipient) => recipient.needs_update(),
            Inner::Committee(_) => true,
        }
    }

    /// Continues from [`save`](Self::save), with the same job, site and update, on the same clock. Two copies
    /// would give away secrets, so the ledger lets only one go on.
    pub fn restore(job: Job, site: Site, update: Option<Update>, saved: &[u8]) -> Result<Self, InputError> {
        let update = update.map(|update| job.encode(update)).transpose()?;
        let machine = match job.protocol().clone() {
            Protocol::Sum(sum) if job.delivers() => {
                Inner::Recipient(sum::Recipient::restore(sum, site, update, saved)?)
            }
            Protocol::Sum(sum) => Inner::Client(sum::Client::restore(sum, site, update, saved)?),
            Protocol::Committee(job) => {
                let update = update.ok_or(InputError::OtherUpdate)?;
                Inner::Committee(committee::Party::restore(job, site.identity, update, &*site.ledger, saved)?)
            }
        };
        Ok(Self { job, machine })
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The digests of the update that it has yet to claim in the ledger. A client of a sum claims them only
    /// when it uploads. They are as private as the update.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn unclaimed_digests(&self) -> Vec<&crate::crypto::Digest> {
        match &self.machine {
            Inner::Client(client) => client.update_digests().collect(),
            Inner::Recipient(recipient) => recipient.update_digests().collect(),
            Inner::Committee(_) => Vec::new(),
        }
    }
}

impl Machine for Party {
    type Output = Outcome;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        delegate!(&mut self.machine, machine => machine.receive(now, inbox));
    }

    fn send(&mut self) -> Vec<Envelope> {
        delegate!(&mut self.machine, machine => machine.send())
    }

    fn deadline(&self) -> Option<Time> {
        delegate!(&self.machine, machine => machine.deadline())
    }

    fn progress(&self) -> f64 {
        delegate!(&self.machine, machine => machine.progress())
    }

    fn outcome(&mut self) -> Option<Result<Outcome, Error>> {
        Some(match &mut self.machine {
            Inner::Client(client) => client.outcome()?.map(|()| Outcome::default()),
            Inner::Recipient(recipient) => {
                recipient.outcome()?.map(|sum::Certified { value, included, certificate }| {
                    let Protocol::Sum(job) = self.job.protocol() else {
                        unreachable!("only a sum has recipients")
                    };
                    Outcome {
                        certificate: Some(certificate),
                        ..Outcome::of_sum(job.plan(), value, &included)
                    }
                })
            }
            Inner::Committee(party) => {
                party.outcome()?.map(|committee::Aggregated { value, counted, excluded, rounds }| Outcome {
                    value: Some(self.job.decode(value)),
                    counted,
                    excluded,
                    rounds,
                    ..Outcome::default()
                })
            }
        })
    }
}
