//! A party's identity and ledger.

use std::path::PathBuf;
use std::sync::Arc;

use hushsum_net::{FileLedger, Key};
use pyo3::prelude::*;

use crate::error;

#[pyclass(frozen)]
pub struct Site(pub hushsum::Site);

#[pymethods]
impl Site {
    #[new]
    #[pyo3(signature = (key_file, allow_repeat, ledger=None))]
    fn new(key_file: PathBuf, allow_repeat: bool, ledger: Option<PathBuf>) -> PyResult<Self> {
        let key = Key::load(&key_file).map_err(error::net)?;
        let ledger = FileLedger::open(&key_file, &key, ledger.as_deref()).map_err(error::net)?;
        Ok(Self(hushsum::Site {
            identity: key.identity(),
            ledger: Arc::new(ledger.allowing_repeats(allow_repeat)),
        }))
    }

    #[getter]
    fn public_key(&self) -> Vec<u8> {
        self.0.identity.public().0.into()
    }
}
