//! A member of a federation, on hushsum's own transport.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use hushsum_net::Contribution;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::tensors::{self, Raw};
use crate::threads::{Owner, briefly, interruptibly};
use crate::{error, json};

#[pyclass(frozen)]
pub struct Party {
    /// `None` once it is closed. The lock lets an interrupted aggregation leave before the next starts.
    open: Arc<Mutex<Option<hushsum_net::Party>>>,
    #[pyo3(get)]
    number: usize,
    owner: Owner,
}

impl Drop for Party {
    /// A fork's copy must not end the connections, nor wait for threads that it lacks.
    fn drop(&mut self) {
        if !self.owner.is_this_process() {
            std::mem::forget(self.open.clone());
        }
    }
}

#[pymethods]
impl Party {
    #[new]
    fn new(py: Python, federation: PathBuf, key: PathBuf, ledger: Option<PathBuf>) -> PyResult<Self> {
        let open = || hushsum_net::Party::open_with_ledger(&federation, &key, ledger.as_deref());
        let party = briefly(py, || open().map_err(error::net))?;
        Ok(Self {
            number: party.number(),
            open: Arc::new(Mutex::new(Some(party))),
            owner: Owner::this_process(),
        })
    }

    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn aggregate<'py>(
        &self,
        py: Python<'py>,
        id: String,
        update: Raw,
        weight: Option<u64>,
        base: Option<Raw>,
        context: Vec<u8>,
        allow_repeat: bool,
    ) -> PyResult<(Bound<'py, PyDict>, String)> {
        if !self.owner.is_this_process() {
            return Err(error::input(
                "this party was opened before a fork; open it in the process that uses it",
            ));
        }
        let (update, base) = (tensors::update(py, update)?, tensors::optional(py, base)?);
        let contribution = Contribution { id, update, weight, base, context, allow_repeat };
        let open = self.open.clone();
        let outcome = interruptibly(py, move |go_on| {
            let mut open = open.lock().unwrap_or_else(PoisonError::into_inner);
            let party = open.as_mut().ok_or_else(|| error::input("this party is closed"))?;
            party.aggregate(contribution, go_on).map_err(error::net)
        })?;
        Ok((tensors::values(py, &outcome.value)?, json(&outcome.report)))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        if !self.owner.is_this_process() {
            return Ok(());
        }
        let open = self.open.clone();
        interruptibly(py, move |_| {
            open.lock().unwrap_or_else(PoisonError::into_inner).take();
            Ok(())
        })
    }
}
