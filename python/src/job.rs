//! The public facts of an aggregation on a transport of the user's, among all members or a cohort.

use std::path::PathBuf;

use hushsum_net::Aggregation;
use pyo3::prelude::*;

use crate::error;
use crate::tensors::{self, Raw, Specs};
use crate::threads::briefly;

#[pyclass(frozen)]
pub struct Federation {
    pub file: hushsum_net::Federation,
    /// Under Flower, the steps of a search that the file leaves open.
    in_flower: Option<u32>,
}

impl From<hushsum_net::Federation> for Federation {
    /// Nothing is known of the transport, so the defaults are those for a relay.
    fn from(file: hushsum_net::Federation) -> Self {
        Self { file: file.through_relay(), in_flower: None }
    }
}

#[pymethods]
impl Federation {
    #[new]
    fn new(file: PathBuf) -> PyResult<Self> {
        Ok(hushsum_net::Federation::load(&file).map_err(error::net)?.into())
    }

    /// The same federation, whose jobs are made for rounds that take seconds.
    fn in_flower(&self, search_bits: u32) -> Self {
        Self { file: self.file.clone(), in_flower: Some(search_bits) }
    }

    #[getter]
    fn fingerprint(&self) -> String {
        self.file.fingerprint().to_string()
    }

    #[getter]
    fn rule(&self) -> String {
        self.file.rule().to_string()
    }
}

#[pyclass(frozen)]
pub struct Job(pub hushsum::Job);

#[pymethods]
impl Job {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        federation: &Federation,
        id: String,
        like: Specs,
        base: Option<Raw>,
        context: Vec<u8>,
        cohort: Option<Vec<usize>>,
        deliver: bool,
    ) -> PyResult<Self> {
        let (layout, base) = (tensors::layout(like)?, tensors::optional(py, base)?);
        let aggregation = Aggregation { id, layout, base, context, cohort };
        let job = || match federation.in_flower {
            Some(search_bits) => federation.file.job_for_slow_rounds(aggregation, search_bits),
            None => federation.file.job(aggregation),
        };
        let job = briefly(py, || job().map_err(error::net))?;
        Ok(Self(if deliver { job } else { job.without_delivery() }))
    }

    #[getter]
    fn parties(&self) -> usize {
        self.0.plan().parties()
    }

    #[getter]
    fn has_server(&self) -> bool {
        self.0.server().is_some()
    }

    #[getter]
    fn faulty(&self) -> usize {
        self.0.plan().faulty()
    }

    #[getter]
    fn fewest(&self) -> usize {
        self.0.plan().minimum_cohort()
    }

    /// The fewest parties that can get a result. A party that cheats in its dealing is present, and not covered.
    #[getter]
    fn fewest_present(&self) -> usize {
        match self.0.plan() {
            hushsum::Plan::Committee(plan) if plan.tree().top() == 0 => plan.parties() - plan.dropouts(),
            plan => plan.minimum_cohort(),
        }
    }

    #[getter]
    fn round_timeout(&self) -> f64 {
        self.0.session().timeouts.round.as_secs_f64()
    }

    /// The most bytes that a party sends and receives in a whole sum, or in one step of a search.
    #[getter]
    fn traffic(&self) -> u128 {
        let plan = self.0.plan();
        plan.cost().bytes.party_max / plan.steps() as u128
    }

    #[getter]
    fn max_message_len(&self) -> usize {
        self.0.plan().max_message_len()
    }
}
