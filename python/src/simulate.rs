//! All parties in this process.

use hushsum::{DType, Inputs, Layout, Setting, Spelling, Update};
use hushsum_sim::{Forecast, TooLarge};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::keywords::Keywords;
use crate::tensors::{self, Raw, Specs};
use crate::threads::{Owner, interruptibly};
use crate::{error, json};

fn updates(py: Python, raw: Vec<Raw>) -> PyResult<Vec<Update>> {
    let name_the_party = |party, fault: PyErr| match fault.is_instance_of::<error::InputError>(py) {
        true => error::input(format!("party {party}: {}", fault.value(py))),
        false => fault,
    };
    let update = |(party, raw)| tensors::update(py, raw).map_err(|fault| name_the_party(party, fault));
    raw.into_iter().enumerate().map(update).collect()
}

#[pyfunction]
pub fn simulate<'py>(
    py: Python<'py>,
    keywords: Keywords,
    raw: Option<Vec<Raw>>,
    base: Option<Raw>,
) -> PyResult<(Bound<'py, PyDict>, String)> {
    static SIMULATOR: Owner = Owner::new();
    if !SIMULATOR.is_this_process() {
        return Err(PyRuntimeError::new_err(
            "this process is a fork of one that has simulated, and lacks its threads; \
             use multiprocessing's start method \"spawn\" or \"forkserver\"",
        ));
    }
    let (scenario, weights) = (keywords.scenario()?, keywords.get::<Vec<u64>>(Setting::Weights)?);
    let id: Option<String> = keywords.get(Setting::Id)?;
    let (updates, base) = (raw.map(|raw| updates(py, raw)).transpose()?, tensors::optional(py, base)?);
    let (parties, layout) = match &updates {
        Some(updates) => {
            (updates.len(), Layout::common(updates.iter().map(Update::layout)).map_err(error::core)?)
        }
        None => (
            keywords.require(Setting::Parties)?,
            Layout::flat(DType::Float32, keywords.require(Setting::Dim)?),
        ),
    };
    let simulated = interruptibly(py, move |go_on| {
        let plan = scenario.plan(parties, &layout, weights.as_deref()).map_err(error::core)?;
        hushsum_sim::check_limits(&scenario, &plan, &layout, base.is_some())
            .map_err(|refusal| error::input(format!("{refusal}; {}", TooLarge::hint(Spelling::Keyword))))?;
        let updates = updates.unwrap_or_else(|| hushsum_sim::generate(parties, layout.values(), 0));
        let inputs =
            Inputs { updates: &updates, weights: weights.as_deref(), base: base.as_ref(), id: id.as_deref() };
        hushsum_sim::simulate_plan(&scenario, plan, inputs, go_on).map_err(error::core)
    })?;
    Ok((tensors::values(py, &simulated.value)?, json(&simulated.report)))
}

#[pyfunction]
pub fn plain<'py>(
    py: Python<'py>,
    keywords: Keywords,
    raw: Vec<Raw>,
    base: Option<Raw>,
) -> PyResult<Bound<'py, PyDict>> {
    let (rule, options) = (keywords.require(Setting::Rule)?, keywords.options()?);
    let (weights, id) = (keywords.get::<Vec<u64>>(Setting::Weights)?, keywords.get::<String>(Setting::Id)?);
    let (updates, base) = (updates(py, raw)?, tensors::optional(py, base)?);
    let value = interruptibly(py, move |_| {
        let inputs =
            Inputs { updates: &updates, weights: weights.as_deref(), base: base.as_ref(), id: id.as_deref() };
        hushsum::plain(rule, inputs, &options).map_err(error::core)
    })?;
    tensors::values(py, &value)
}

#[pyfunction]
pub fn plan(py: Python, keywords: Keywords, like: Option<Specs>, base: Option<Raw>) -> PyResult<String> {
    let (scenario, links, parties) =
        (keywords.scenario()?, keywords.links()?, keywords.require(Setting::Parties)?);
    let (like, base) = (like.map(tensors::layout).transpose()?, tensors::optional(py, base)?);
    let flat = keywords.get(Setting::Dim)?.map(|dim| Layout::flat(DType::Float32, dim));
    let layout = like.or(flat).or(base.as_ref().map(Update::layout));
    let layout = layout.ok_or_else(|| error::input("give either dim or like, or only a base"))?;
    interruptibly(py, move |_| {
        Ok(json(&Forecast::new(&scenario, parties, &layout, base.as_ref(), links).map_err(error::core)?))
    })
}
