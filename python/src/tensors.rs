//! Tensors cross as a description, and little-endian bytes in C order.

use std::collections::HashMap;

use hushsum::{Layout, Tensor, TensorSpec, Update};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict};

use crate::error;

/// A name, a dtype's name, a shape, and the name of an earlier tensor that this one is tied to.
type Spec = (String, String, Vec<usize>, Option<String>);

pub type Specs = Vec<Spec>;

/// A tied tensor comes without bytes.
pub type Raw = Vec<(Spec, Option<PyBuffer<u8>>)>;

fn spec((name, dtype, shape, tied_to): Spec) -> PyResult<TensorSpec> {
    let kinds = "only bool, integer, float16, bfloat16, float32 and float64 tensors can be aggregated";
    let unknown = |_| error::input(format!("tensor {name:?} has dtype {dtype}; {kinds}"));
    Ok(TensorSpec { dtype: dtype.parse().map_err(unknown)?, name, shape, tied_to })
}

/// Copies the values, since another thread may change an array while the protocol reads it.
pub fn update(py: Python, raw: Raw) -> PyResult<Update> {
    let mut tensors: HashMap<String, Tensor> = HashMap::with_capacity(raw.len());
    for (described, buffer) in raw {
        py.check_signals()?;
        let TensorSpec { name, dtype, shape, tied_to } = spec(described)?;
        let tensor = match tied_to.and_then(|first| tensors.get(&first)) {
            Some(first) => first.clone(),
            None => {
                let bytes = buffer.map(|buffer| buffer.to_vec(py)).transpose()?.unwrap_or_default();
                Tensor::from_bytes(dtype, &shape, Tensor::private(bytes)).map_err(error::core)?
            }
        };
        tensors.insert(name, tensor);
    }
    Update::new(tensors).map_err(error::core)
}

pub fn optional(py: Python, raw: Option<Raw>) -> PyResult<Option<Update>> {
    raw.map(|raw| update(py, raw)).transpose()
}

pub fn layout(specs: Specs) -> PyResult<Layout> {
    Layout::new(specs.into_iter().map(spec).collect::<PyResult<Vec<_>>>()?).map_err(error::core)
}

/// Each tensor's bytes, by its name; tied ones share theirs. The caller knows the dtypes and shapes.
pub fn values<'py>(py: Python<'py>, update: &Update) -> PyResult<Bound<'py, PyDict>> {
    let values = PyDict::new(py);
    for (spec, tensor) in update.layout().tensors().iter().zip(update.tensors()) {
        match &spec.tied_to {
            Some(first) => values.set_item(&spec.name, values.get_item(first)?)?,
            None => values.set_item(&spec.name, PyByteArray::new(py, tensor.bytes()))?,
        }
    }
    Ok(values)
}
