//! Rust's errors as the package's two exceptions.

use std::fmt::Display;

use hushsum::Spelling;
use pyo3::prelude::*;

pyo3::import_exception!(hushsum._errors, InputError);
pyo3::import_exception!(hushsum._errors, AggregationError);

/// The caller's settings or tensors are at fault, and the cause has no code.
pub fn input(error: impl Display) -> PyErr {
    InputError::new_err(error.to_string())
}

/// `message` is the cause, or an error around it.
fn coded(message: impl Display, cause: &hushsum::InputError) -> PyErr {
    let hint = cause.hint(Spelling::Keyword).map(|hint| format!("; {hint}")).unwrap_or_default();
    InputError::new_err((format!("{message}{hint}"), cause.code()))
}

pub fn core(error: impl Into<hushsum::Error>) -> PyErr {
    match error.into() {
        hushsum::Error::Input(cause) => coded(&cause, &cause),
        hushsum::Error::Aggregation(cause) => {
            AggregationError::new_err((cause.to_string(), cause.named().to_vec()))
        }
    }
}

pub fn net(error: hushsum_net::Error) -> PyErr {
    match &error {
        hushsum_net::Error::Failed { left_out, .. } => {
            let parties: Vec<usize> = left_out.iter().map(|missing| missing.party).collect();
            AggregationError::new_err((error.to_string(), parties))
        }
        hushsum_net::Error::Input(cause) => coded(&error, cause),
        hushsum_net::Error::Refused { error: cause, .. } => coded(&error, cause),
        _ => input(error),
    }
}
