//! The public facts of an aggregation on a transport of the user's, among all members or a cohort.

use std::path::PathBuf;
use std::sync::Arc;

use hushsum::{DType, InputError, Layout, Options, Plan, Roster, Rule, Session, Update, committee, sum};
use pyo3::prelude::*;

use crate::counters::Counters;
use crate::error;
use crate::tensors::{self, Raw, Specs};
use crate::threads::briefly;

/// The columns of all nodes in one pass, which Flower's server holds at once.
const FLOWER_COLUMNS: usize = 1 << 30;

#[pyclass(frozen)]
pub struct Federation {
    pub file: hushsum_net::Federation,
    options: Options,
    in_flower: bool,
}

impl From<hushsum_net::Federation> for Federation {
    /// Nothing is known of the transport, so the defaults are those for a relay.
    fn from(file: hushsum_net::Federation) -> Self {
        let file = file.through_relay();
        Self { options: file.options(), file, in_flower: false }
    }
}

#[pymethods]
impl Federation {
    #[new]
    fn new(file: PathBuf) -> PyResult<Self> {
        Ok(hushsum_net::Federation::load(&file).map_err(error::net)?.into())
    }

    /// The same federation where each exchange takes seconds. Its jobs have long segments and narrow
    /// counters, and a search that the file leaves open has `search_bits` steps.
    fn in_flower(&self, search_bits: u32) -> Self {
        let searches = matches!(self.file.rule(), Rule::Median | Rule::Quantile);
        let bits = self.options.bits.or(searches.then_some(search_bits));
        Self { file: self.file.clone(), options: Options { bits, ..self.options.clone() }, in_flower: true }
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

/// The plan for some of the members. Whoever picked them may have picked every faulty one, and tried
/// cohorts until the seating suited them. So the count of faulty members stays, and nobody is seated:
/// a sum runs on the complete graph, and the other rules in one committee.
fn plan_for_cohort(
    Federation { file, options, .. }: &Federation,
    size: usize,
    layout: &Layout,
) -> Result<Plan, InputError> {
    let rule = file.rule();
    let too_small = |least: usize, why: String| {
        let expected = format!("it needs at least {least}, since {why}");
        (size >= least).then_some(()).ok_or(InputError::setting("cohort", format!("of {size}"), expected))
    };
    let tolerating = |faulty| format!("the federation file tolerates faulty = {faulty}");
    match file.plan(&Layout::flat(DType::Float32, 1))? {
        Plan::Sum(whole) => {
            too_small(whole.colluders() + 2, tolerating(whole.colluders()))?;
            let plan = |dropouts| {
                let options = Options { faulty: Some(whole.colluders()), dropouts, ..options.clone() };
                sum::Plan::complete(rule, size, layout, &options)
            };
            let usual = plan(None)?;
            // A file that limits dropouts promises a size to each sum, so those left out count as dropouts.
            let Some(dropouts) = options.dropouts else { return Ok(Plan::Sum(usual)) };
            too_small(whole.minimum_cohort(), format!("the federation file says dropouts = {dropouts}"))?;
            plan(Some(usual.dropouts().min(size - whole.minimum_cohort()))).map(Plan::Sum)
        }
        Plan::Committee(whole) => {
            too_small(3 * whole.faulty() + 1, tolerating(whole.faulty()))?;
            let options = Options {
                faulty: Some(whole.faulty()),
                committees: Some(1),
                fanout: None,
                ..options.clone()
            };
            Plan::new(rule, size, layout, &options)
        }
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
}

impl Protocol {
    fn among(
        federation: &Federation,
        mut session: Session,
        cohort: Option<Vec<usize>>,
    ) -> Result<Self, InputError> {
        let keys = federation.file.roster().keys();
        let cohort = cohort.filter(|cohort| !cohort.iter().copied().eq(0..keys.len()));
        let mut plan = if let Some(cohort) = cohort {
            if !cohort.is_sorted_by(|a, b| a < b) || cohort.last() >= Some(&keys.len()) {
                let expected = format!("list members from 0 to {}, in rising order", keys.len() - 1);
                return Err(InputError::setting("cohort", format!("of {}", cohort.len()), expected));
            }
            let plan = plan_for_cohort(federation, cohort.len(), &session.layout)?;
            session.roster = Roster::new(cohort.iter().map(|&member| keys[member]).collect())?;
            plan
        } else {
            Plan::new(federation.file.rule(), keys.len(), &session.layout, &federation.options)?
        };
        if federation.in_flower
            && let Plan::Committee(plan) = &mut plan
        {
            *plan = plan.with_columns_of(FLOWER_COLUMNS / plan.parties());
        }
        session.timeouts = federation.file.timeouts(&plan);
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
            Some(counters) => counters.narrow(&update),
            None => Ok(update),
        }
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        py: Python,
        federation: &Federation,
        id: &str,
        like: Specs,
        base: Option<Raw>,
        context: Vec<u8>,
        cohort: Option<Vec<usize>>,
    ) -> PyResult<Self> {
        let (mut layout, mut base) = (tensors::layout(like)?, tensors::optional(py, base)?);
        briefly(py, || {
            let (file, mut counters) = (&federation.file, None);
            if federation.in_flower
                && let Some(model) = &mut base
                && let Some(found) = Counters::new(file.rule(), &federation.options, model)
            {
                // The session no longer holds the counters' own values, but the mod's context covers them.
                *model = found.narrow(model).map_err(error::input)?;
                (layout, counters) = (model.layout(), Some(Arc::new(found)));
            }
            let (session, _) = file.session(id, layout, base).map_err(error::net)?;
            let protocol = Protocol::among(federation, Session { context, ..session }, cohort);
            Ok(Self { protocol: protocol.map_err(error::input)?, counters })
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

    #[getter]
    fn max_message_len(&self) -> usize {
        match &self.protocol {
            Protocol::Sum(job) => job.plan().max_message_len(),
            Protocol::Committee(job) => job.plan().max_message_len(),
        }
    }
}
