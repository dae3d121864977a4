//! The protocols' state machines: bytes in, bytes out.

use hushsum::{Envelope, Machine, Outcome, Party, Rng, Time};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde_json::{Value, json};

use crate::error;
use crate::job::Job;
use crate::site::Site;
use crate::tensors::{self, Raw};
use crate::threads::{Owner, briefly};

/// Leaves room to add any timeout.
const LATEST: f64 = 1e12;

type Inbox = Vec<(usize, PyBackedBytes)>;

/// The messages to send, the deadline, and the result and report if the machine has ended.
type Stepped<'py> = (Vec<(usize, Bound<'py, PyBytes>)>, Option<f64>, Option<Ending<'py>>);

#[derive(IntoPyObject)]
enum Ending<'py> {
    Done(Option<Bound<'py, PyDict>>, String),
    Failed(Py<pyo3::exceptions::PyBaseException>),
}

fn step<'py>(
    py: Python<'py>,
    job: &hushsum::Job,
    machine: &mut impl Machine<Output = Outcome>,
    now: f64,
    inbox: Inbox,
) -> PyResult<Stepped<'py>> {
    if !(0.0..=LATEST).contains(&now) {
        return Err(error::input(format!("now {now} does not fit: give seconds, from 0 to 1e12")));
    }
    let (messages, outcome) = briefly(py, || {
        let inbox = inbox.iter().map(|(peer, bytes)| Envelope { peer: *peer, bytes: bytes.to_vec() });
        machine.receive(Time::from_secs_f64(now), inbox.collect());
        Ok((drain(machine), machine.outcome()))
    })?;
    let outbox = messages.into_iter().flat_map(|(peers, bytes)| {
        let bytes = PyBytes::new(py, &bytes);
        peers.into_iter().map(move |peer| (peer, bytes.clone()))
    });
    // A millisecond late, so that a float's rounding never wakes the machine just too early.
    let deadline = machine.deadline().map(|time| time.as_secs_f64() + 1e-3);
    let ending = match outcome {
        None => None,
        Some(Err(failure)) => Some(Ending::Failed(error::core(failure).into_value(py))),
        Some(Ok(outcome)) => {
            let values = outcome.value.as_ref().map(|value| tensors::values(py, value)).transpose()?;
            Some(Ending::Done(values, report(job, &outcome).to_string()))
        }
    };
    Ok((outbox.collect(), deadline, ending))
}

/// All messages to send, each with its recipients. Every client gets the same result, which is kept only once.
fn drain(machine: &mut impl Machine) -> Vec<(Vec<usize>, Vec<u8>)> {
    let mut messages: Vec<(Vec<usize>, Vec<u8>)> = Vec::new();
    let batches = std::iter::repeat_with(|| machine.send()).take_while(|batch| !batch.is_empty());
    for Envelope { peer, bytes } in batches.flatten() {
        match messages.last_mut() {
            Some((peers, last)) if *last == bytes => peers.push(peer),
            _ => messages.push((vec![peer], bytes)),
        }
    }
    messages
}

fn report(job: &hushsum::Job, outcome: &Outcome) -> Value {
    let Outcome { value, counted, excluded, rounds, certificate, weight, absent, .. } = outcome;
    let Some(clients) = job.server() else {
        return json!({"counted": counted, "excluded": excluded, "rounds": rounds});
    };
    let mut report = json!({});
    if value.is_some() {
        report["included"] = (0..clients).filter(|party| excluded.binary_search(party).is_err()).collect();
    }
    // Only the server knows the rest.
    if let Some(weight) = *weight {
        report["weight"] = weight.into();
        report["absent"] =
            absent.iter().map(|(party, why)| json!({"party": party, "detail": why.to_string()})).collect();
        if job.delivers() {
            report["signed"] = certificate.is_some().into();
        }
    }
    report
}

#[pyclass]
pub struct Client {
    /// `None` once it is suspended.
    party: Option<Party>,
    owner: Owner,
}

fn suspended() -> PyErr {
    error::input("this client is suspended; only the one that resumes it can go on")
}

impl Client {
    fn start(
        py: Python,
        party: impl FnOnce() -> Result<Party, hushsum::InputError> + Send,
    ) -> PyResult<Self> {
        Ok(Self { party: Some(briefly(py, || party().map_err(error::core))?), owner: Owner::this_process() })
    }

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
        let update = tensors::update(py, update)?;
        Self::start(py, || Party::new(job.0.clone(), site.0.clone(), update, weight, Rng::system()))
    }

    #[staticmethod]
    fn resume(py: Python, job: &Job, site: &Site, update: Option<Raw>, state: &[u8]) -> PyResult<Self> {
        let update = tensors::optional(py, update)?;
        Self::start(py, || Party::restore(job.0.clone(), site.0.clone(), update, state))
    }

    #[getter]
    fn needs_update(&self) -> bool {
        self.party.as_ref().is_none_or(Party::needs_update)
    }

    fn suspend<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.check_process()?;
        let party = self.party.take().ok_or_else(suspended)?;
        Ok(PyBytes::new(py, &briefly(py, || Ok(party.save()))?))
    }

    fn step<'py>(&mut self, py: Python<'py>, now: f64, inbox: Inbox) -> PyResult<Stepped<'py>> {
        self.check_process()?;
        let party = self.party.as_mut().ok_or_else(suspended)?;
        step(py, &party.job().clone(), party, now, inbox)
    }
}

#[pyclass]
pub struct Server {
    job: hushsum::Job,
    server: hushsum::Server,
}

#[pymethods]
impl Server {
    #[new]
    fn new(job: &Job) -> PyResult<Self> {
        Ok(Self { job: job.0.clone(), server: hushsum::Server::new(&job.0).map_err(error::core)? })
    }

    #[getter]
    fn round(&self) -> Option<String> {
        self.server.round().map(|round| round.to_string())
    }

    fn step<'py>(&mut self, py: Python<'py>, now: f64, inbox: Inbox) -> PyResult<Stepped<'py>> {
        step(py, &self.job, &mut self.server, now, inbox)
    }
}
