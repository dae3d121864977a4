//! Tensors cross as a name, a dtype's name, a shape, and little-endian bytes in C order.

use hushsum::{DType, Layout, Tensor, TensorSpec, Update};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict};

use crate::error;

pub type Raw = Vec<(String, String, Vec<usize>, PyBuffer<u8>)>;
pub type Specs = Vec<(String, String, Vec<usize>)>;

fn dtype(tensor: &str, name: &str) -> PyResult<DType> {
    let kinds = "only bool, integer, float16, bfloat16, float32 and float64 tensors can be aggregated";
    name.parse().map_err(|_| error::input(format!("tensor {tensor:?} has dtype {name}; {kinds}")))
}

/// Copies the values, since another thread may change an array while the protocol reads it.
pub fn update(py: Python, raw: Raw) -> PyResult<Update> {
    let mut tensors = Vec::with_capacity(raw.len());
    for (name, kind, shape, buffer) in raw {
        py.check_signals()?;
        let tensor = Tensor::from_bytes(dtype(&name, &kind)?, &shape, Tensor::private(buffer.to_vec(py)?));
        tensors.push((name, tensor.map_err(error::input)?));
    }
    Update::new(tensors).map_err(error::input)
}

pub fn optional(py: Python, raw: Option<Raw>) -> PyResult<Option<Update>> {
    raw.map(|raw| update(py, raw)).transpose()
}

pub fn layout(specs: Specs) -> PyResult<Layout> {
    let spec =
        |(name, kind, shape): (String, String, _)| Ok(TensorSpec::new(&name, dtype(&name, &kind)?, shape));
    Layout::new(specs.into_iter().map(spec).collect::<PyResult<Vec<_>>>()?).map_err(error::input)
}

/// Each tensor's bytes, by its name. The caller knows the dtypes and shapes.
pub fn values<'py>(py: Python<'py>, update: &Update) -> PyResult<Bound<'py, PyDict>> {
    let values = PyDict::new(py);
    update
        .iter()
        .try_for_each(|(name, tensor)| values.set_item(name, PyByteArray::new(py, tensor.bytes())))?;
    Ok(values)
}
