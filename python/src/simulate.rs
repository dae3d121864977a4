//! All parties in this process.

use hushsum::Update;
use hushsum_cli::embed;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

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
pub fn simulate(
    py: Python<'_>,
    words: Vec<String>,
    raw: Option<Vec<Raw>>,
    base: Option<Raw>,
) -> PyResult<(Bound<'_, PyDict>, String)> {
    static SIMULATOR: Owner = Owner::new();
    if !SIMULATOR.is_this_process() {
        return Err(PyRuntimeError::new_err(
            "this process is a fork of one that has simulated, and lacks its threads; \
             use multiprocessing's start method \"spawn\" or \"forkserver\"",
        ));
    }
    let (updates, base) = (raw.map(|raw| updates(py, raw)).transpose()?, tensors::optional(py, base)?);
    let simulated = interruptibly(py, move |go_on| {
        embed::simulate(&words, updates, base.as_ref(), go_on).map_err(error::command)
    })?;
    Ok((tensors::values(py, &simulated.value)?, json(&simulated.report)))
}

#[pyfunction]
pub fn plain(
    py: Python<'_>,
    words: Vec<String>,
    raw: Vec<Raw>,
    base: Option<Raw>,
) -> PyResult<Bound<'_, PyDict>> {
    let (updates, base) = (updates(py, raw)?, tensors::optional(py, base)?);
    let value =
        interruptibly(py, move |_| embed::plain(&words, &updates, base.as_ref()).map_err(error::command))?;
    tensors::values(py, &value)
}

#[pyfunction]
pub fn plan(py: Python, words: Vec<String>, like: Option<Specs>, base: Option<Raw>) -> PyResult<String> {
    let (like, base) = (like.map(tensors::layout).transpose()?, tensors::optional(py, base)?);
    interruptibly(py, move |_| Ok(json(&embed::plan(&words, like, base.as_ref()).map_err(error::command)?)))
}
