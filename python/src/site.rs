//! A party's identity and ledger.

use std::path::PathBuf;
use std::sync::Arc;

use hushsum::sum;
use hushsum_net::{FileLedger, Key};
use pyo3::prelude::*;

use crate::error;

#[pyclass(frozen)]
pub struct Site(pub sum::Site);

#[pymethods]
impl Site {
    #[new]
    fn new(key_file: PathBuf, allow_repeat: bool) -> PyResult<Self> {
        let key = Key::load(&key_file).map_err(error::net)?;
        let ledger = FileLedger::beside(&key_file, &key).map_err(error::net)?.allowing_repeats(allow_repeat);
        Ok(Self(sum::Site { identity: key.identity(), ledger: Arc::new(ledger) }))
    }

    #[getter]
    fn public_key(&self) -> Vec<u8> {
        self.0.identity.public().0.into()
    }
}
