//! The public facts of an aggregation on a transport of the user's, among all members or a cohort.

use std::path::PathBuf;
use std::sync::Arc;

use hushsum::{DType, InputError, Layout, Plan, Session, Update, committee, sum};
use pyo3::prelude::*;

use crate::counters::Counters;
use crate::error;
use crate::tensors::{self, Raw, Specs};
use crate::threads::briefly;

/// The columns of all nodes in one pass, which Flower's server holds at once.
const FLOWER_COLUMNS: usize = 1 << 30;

/// The bits that a float64 spends on its exponent, beyond those of a float32.
const LONGER_EXPONENT: u32 = 3;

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

impl Federation {
    /// The same with Flower's default search, which keeps as much of a float64's fraction as of a float32's.
    fn for_model(&self, layout: &Layout) -> Self {
        let mut file = self.file.clone();
        if let Some(bits) = self.in_flower {
            let is_wide = layout.tensors().iter().any(|tensor| tensor.dtype == DType::Float64);
            file = file.or_searching(bits + if is_wide { LONGER_EXPONENT } else { 0 });
        }
        Self { file, ..*self }
    }
}

#[pymethods]
impl Federation {
    #[new]
    fn new(file: PathBuf) -> PyResult<Self> {
        Ok(hushsum_net::Federation::load(&file).map_err(error::net)?.into())
    }

    /// The same federation where each exchange takes seconds. Its jobs have long segments and narrow
    /// counters, and a search that the file leaves open has `search_bits` steps for a float32.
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

pub enum Protocol {
    Sum(Arc<sum::Job>),
    Committee(Arc<committee::Job>),
}

#[pyclass(frozen)]
pub struct Job {
    pub protocol: Protocol,
    pub counters: Option<Arc<Counters>>,
    /// Whether the server of a sum hands the result out. Flower sends the next model itself.
    pub delivers: bool,
}

impl Protocol {
    fn among(
        Federation { file, in_flower }: &Federation,
        mut session: Session,
        cohort: Option<Vec<usize>>,
    ) -> Result<Self, InputError> {
        let cohort = cohort.unwrap_or_else(|| (0..session.roster.keys().len()).collect());
        let (roster, mut plan) = file.cohort(&cohort, &session.layout)?;
        session.roster = roster;
        if in_flower.is_some()
            && let Plan::Committee(plan) = &mut plan
        {
            *plan = plan.with_columns_of(FLOWER_COLUMNS / plan.parties());
        }
        session.timeouts = file.timeouts(&plan);
        Ok(match plan {
            Plan::Sum(plan) => Self::Sum(sum::Job::new(plan, session)?),
            Plan::Committee(plan) => Self::Committee(committee::Job::new(plan, session)?),
        })
    }
}

impl Job {
    pub fn session(&self) -> &Session {
        match &self.protocol {
            Protocol::Sum(job) => job.session(),
            Protocol::Committee(job) => job.session(),
        }
    }

    /// A party's update as the protocol takes it.
    pub fn input(&self, update: Update) -> Result<Update, InputError> {
        match &self.counters {
            Some(counters) => counters.encode(&update),
            None => Ok(update),
        }
    }
}

#[pymethods]
impl Job {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        federation: &Federation,
        id: &str,
        like: Specs,
        base: Option<Raw>,
        context: Vec<u8>,
        cohort: Option<Vec<usize>>,
        deliver: bool,
    ) -> PyResult<Self> {
        let (mut layout, mut base) = (tensors::layout(like)?, tensors::optional(py, base)?);
        briefly(py, || {
            let federation = &federation.for_model(&layout);
            let (file, mut counters) = (&federation.file, None);
            if federation.in_flower.is_some()
                && let Some(model) = &mut base
                && let Some(found) = Counters::new(file.rule(), &file.options(), model)
            {
                // The session no longer holds the counters' own values, but the mod's context covers them.
                *model = found.encode(model).map_err(error::input)?;
                (layout, counters) = (model.layout(), Some(Arc::new(found)));
            }
            let (session, _) = file.session(id, layout, base).map_err(error::net)?;
            let protocol = Protocol::among(federation, Session { context, ..session }, cohort);
            let delivers = deliver && federation.in_flower.is_none();
            Ok(Self { protocol: protocol.map_err(error::input)?, counters, delivers })
        })
    }

    #[getter]
    fn parties(&self) -> usize {
        self.session().roster.keys().len()
    }

    #[getter]
    fn has_server(&self) -> bool {
        matches!(self.protocol, Protocol::Sum(_))
    }

    #[getter]
    fn faulty(&self) -> usize {
        match &self.protocol {
            Protocol::Sum(job) => job.plan().colluders(),
            Protocol::Committee(job) => job.plan().faulty(),
        }
    }

    #[getter]
    fn fewest(&self) -> usize {
        match &self.protocol {
            Protocol::Sum(job) => job.plan().minimum_cohort(),
            Protocol::Committee(job) => {
                let tree = job.plan().tree();
                tree.parties - tree.levels[0] * tree.tolerated
            }
        }
    }

    #[getter]
    fn round_timeout(&self) -> f64 {
        self.session().timeouts.round.as_secs_f64()
    }

    /// The most bytes that a party sends and receives in a whole sum, or in one step of a search.
    #[getter]
    fn traffic(&self) -> u128 {
        match &self.protocol {
            Protocol::Sum(job) => job.plan().cost().bytes.party_max,
            Protocol::Committee(job) => job.plan().cost().bytes.party_max / job.plan().full_passes() as u128,
        }
    }

    #[getter]
    fn max_message_len(&self) -> usize {
        match &self.protocol {
            Protocol::Sum(job) => job.plan().max_message_len(),
            Protocol::Committee(job) => job.plan().max_message_len(),
        }
    }
}
