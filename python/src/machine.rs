//! The protocols' state machines: bytes in, bytes out.

use std::sync::Arc;

use hushsum::{Envelope, InputError, Machine, Rng, Setting, Time, Update, committee, sum};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};

use crate::counters::Counters;
use crate::job::{Job, Protocol};
use crate::site::Site;
use crate::tensors::{self, Raw};
use crate::threads::{Owner, briefly};
use crate::{error, json};

/// Leaves room to add any timeout.
const LATEST: f64 = 1e12;

type Inbox = Vec<(usize, PyBackedBytes)>;

/// The messages to send, the deadline, and the result and report if the machine has ended.
type Stepped<'py, End = Ending<'py>> = (Vec<(usize, Bound<'py, PyBytes>)>, Option<f64>, Option<End>);

#[derive(IntoPyObject)]
enum Ending<'py> {
    Done(Option<Bound<'py, PyDict>>, String),
    Failed(Py<pyo3::exceptions::PyBaseException>),
}

/// The result, if the party has one, and its report.
type Described = PyResult<(Option<Update>, serde_json::Value)>;

fn step<'py, M: Machine>(
    py: Python<'py>,
    machine: &mut M,
    (now, inbox): (f64, Inbox),
    describe: impl FnOnce(M::Output) -> Described,
) -> PyResult<Stepped<'py>> {
    let (outbox, deadline, outcome) = advance(py, machine, (now, inbox))?;
    Ok((
        outbox,
        deadline,
        outcome.map(|outcome| ending(py, outcome.map_err(error::core).and_then(describe))).transpose()?,
    ))
}

fn ending(py: Python, described: Described) -> PyResult<Ending> {
    Ok(match described {
        Ok((value, report)) => {
            Ending::Done(value.map(|value| tensors::values(py, &value)).transpose()?, json(&report))
        }
        Err(failure) => Ending::Failed(failure.into_value(py)),
    })
}

fn advance<'py, M: Machine>(
    py: Python<'py>,
    machine: &mut M,
    (now, inbox): (f64, Inbox),
) -> PyResult<Stepped<'py, Result<M::Output, hushsum::Error>>> {
    if !(0.0..=LATEST).contains(&now) {
        return Err(error::input(format!("now {now} does not fit: give seconds, from 0 to 1e12")));
    }
    let (outbox, outcome) = briefly(py, || {
        let inbox = inbox.iter().map(|(peer, bytes)| Envelope { peer: *peer, bytes: bytes.to_vec() });
        machine.receive(Time::from_secs_f64(now), inbox.collect());
        let batches = std::iter::repeat_with(|| machine.send()).take_while(|batch| !batch.is_empty());
        Ok((batches.flatten().collect::<Vec<_>>(), machine.outcome()))
    })?;
    // A millisecond late, so that a float's rounding never wakes the machine just too early.
    let deadline = machine.deadline().map(|time| time.as_secs_f64() + 1e-3);
    let outbox = outbox.into_iter().map(|Envelope { peer, bytes }| (peer, PyBytes::new(py, &bytes)));
    Ok((outbox.collect(), deadline, outcome))
}

#[allow(clippy::large_enum_variant, reason = "it lives on Python's heap")]
enum Running {
    Sum(sum::Client),
    Recipient(sum::Recipient),
    Committee(committee::Party),
}

#[pyclass]
pub struct Client {
    /// `None` once it is suspended.
    running: Option<Running>,
    counters: Option<Arc<Counters>>,
    owner: Owner,
}

fn suspended() -> PyErr {
    error::input("this client is suspended; only the one that resumes it can go on")
}

impl Client {
    /// A fork is a second copy of the state, and would reuse its nonces.
    fn check_process(&self) -> PyResult<()> {
        let forked =
            || error::input("this client was made before a fork; hand it over by suspend and resume");
        self.owner.is_this_process().then_some(()).ok_or_else(forked)
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python, job: &Job, site: &Site, update: Raw, weight: Option<u64>) -> PyResult<Self> {
        let (update, site, rng) = (tensors::update(py, update)?, site.0.clone(), Rng::system());
        let start = |update| match &job.protocol {
            Protocol::Sum(sum) => {
                let client = sum::Client::new(sum.clone(), site, update, weight.unwrap_or(1), rng)?;
                Ok(if job.delivers {
                    Running::Recipient(sum::Recipient::new(client))
                } else {
                    Running::Sum(client)
                })
            }
            Protocol::Committee(job) if weight.is_some() => {
                Err(InputError::NotForRule { setting: Setting::Weight, rule: job.plan().rule() })
            }
            Protocol::Committee(job) => {
                committee::Party::new(job.clone(), site.identity, update, &*site.ledger, rng)
                    .map(Running::Committee)
            }
        };
        let running = briefly(py, || job.input(update).and_then(start).map_err(error::input))?;
        Ok(Self { running: Some(running), counters: job.counters.clone(), owner: Owner::this_process() })
    }

    #[staticmethod]
    fn resume(py: Python, job: &Job, site: &Site, update: Option<Raw>, state: &[u8]) -> PyResult<Self> {
        let (update, sum::Site { identity, ledger }) = (tensors::optional(py, update)?, &site.0);
        let resume = || {
            let update = update.map(|update| job.input(update)).transpose()?;
            let running = match &job.protocol {
                Protocol::Sum(sum) if job.delivers => {
                    Running::Recipient(sum::Recipient::restore(sum.clone(), site.0.clone(), update, state)?)
                }
                Protocol::Sum(job) => {
                    Running::Sum(sum::Client::restore(job.clone(), site.0.clone(), update, state)?)
                }
                Protocol::Committee(job) => Running::Committee(committee::Party::restore(
                    job.clone(),
                    identity.clone(),
                    update.ok_or(InputError::OtherUpdate)?,
                    &**ledger,
                    state,
                )?),
            };
            Ok(Self { running: Some(running), counters: job.counters.clone(), owner: Owner::this_process() })
        };
        briefly(py, || resume().map_err(|fault: InputError| error::input(fault)))
    }

    #[getter]
    fn needs_update(&self) -> bool {
        match &self.running {
            Some(Running::Sum(client)) => client.needs_update(),
            Some(Running::Recipient(recipient)) => recipient.needs_update(),
            _ => true,
        }
    }

    fn suspend<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.check_process()?;
        let running = self.running.take().ok_or_else(suspended)?;
        let saved = briefly(py, || match running {
            Running::Sum(client) => Ok(client.save()),
            Running::Recipient(recipient) => Ok(recipient.save()),
            Running::Committee(party) => Ok(party.save()),
        })?;
        Ok(PyBytes::new(py, &saved))
    }

    fn step<'py>(&mut self, py: Python<'py>, now: f64, inbox: Inbox) -> PyResult<Stepped<'py>> {
        self.check_process()?;
        match self.running.as_mut().ok_or_else(suspended)? {
            Running::Sum(client) => step(py, client, (now, inbox), |()| Ok((None, serde_json::json!({})))),
            Running::Recipient(recipient) => step(py, recipient, (now, inbox), |result| {
                Ok((Some(result.value), serde_json::json!({"included": result.included})))
            }),
            Running::Committee(party) => step(py, party, (now, inbox), |result| {
                let committee::Aggregated { value, counted, excluded, rounds } = result;
                let value = match &self.counters {
                    Some(counters) => counters.decode(&value),
                    None => value,
                };
                let report = serde_json::json!({"counted": counted, "excluded": excluded, "rounds": rounds});
                Ok((Some(value), report))
            }),
        }
    }
}

#[pyclass]
pub struct Server {
    job: Arc<sum::Job>,
    delivers: bool,
    server: sum::Server,
    /// The sum, while the witnesses sign it.
    signing: Option<(sum::Aggregate, sum::Certifier)>,
}

#[pymethods]
impl Server {
    #[new]
    fn new(job: &Job) -> PyResult<Self> {
        match &job.protocol {
            Protocol::Sum(sum) => Ok(Self {
                job: sum.clone(),
                delivers: job.delivers,
                server: sum::Server::new(sum.clone()),
                signing: None,
            }),
            Protocol::Committee(job) => Err(error::input(format!(
                "the rule {} has no server: deliver each client's messages to the others",
                job.plan().rule()
            ))),
        }
    }

    #[getter]
    fn round(&self) -> Option<String> {
        self.server
            .round()
            .or(self.signing.as_ref().map(|_| sum::Round::Result))
            .map(|round| round.to_string())
    }

    fn step<'py>(&mut self, py: Python<'py>, now: f64, inbox: Inbox) -> PyResult<Stepped<'py>> {
        let Some((aggregate, certifier)) = &mut self.signing else { return self.step_sum(py, now, inbox) };
        let (mut outbox, deadline, signed) = advance(py, certifier, (now, inbox))?;
        let Some(signed) = signed else { return Ok((outbox, deadline, None)) };
        for bytes in signed.iter().flat_map(|certificate| certificate.messages(&self.job, &aggregate.value)) {
            let shared = PyBytes::new(py, &bytes);
            outbox.extend(aggregate.included.iter().map(|&party| (party, shared.clone())));
        }
        // Without a quorum the clients get nothing, but the server keeps its sum.
        let (value, mut report) = describe(aggregate);
        report["signed"] = signed.is_ok().into();
        self.signing = None;
        Ok((outbox, deadline, Some(ending(py, Ok((value, report)))?)))
    }
}

impl Server {
    fn step_sum<'py>(&mut self, py: Python<'py>, now: f64, inbox: Inbox) -> PyResult<Stepped<'py>> {
        if !self.delivers {
            return step(py, &mut self.server, (now, inbox), |aggregate| Ok(describe(&aggregate)));
        }
        match advance(py, &mut self.server, (now, inbox))? {
            (outbox, deadline, None) => Ok((outbox, deadline, None)),
            (outbox, deadline, Some(Err(failure))) => {
                Ok((outbox, deadline, Some(ending(py, Err(error::core(failure)))?)))
            }
            (mut outbox, _, Some(Ok(aggregate))) => {
                let certifier = briefly(py, || Ok(sum::Certifier::new(self.job.clone(), &aggregate)))?;
                self.signing = Some((aggregate, certifier));
                let (more, deadline, ending) = self.step(py, now, Vec::new())?;
                outbox.extend(more);
                Ok((outbox, deadline, ending))
            }
        }
    }
}

fn describe(
    sum::Aggregate { value, weight, included, absent }: &sum::Aggregate,
) -> (Option<Update>, serde_json::Value) {
    let absent =
        absent.iter().map(|(party, why)| serde_json::json!({"party": party, "detail": why.to_string()}));
    let absent: Vec<_> = absent.collect();
    (Some(value.clone()), serde_json::json!({"included": included, "weight": weight, "absent": absent}))
}
