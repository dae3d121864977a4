//! Rust's errors as the package's two exceptions.

use std::fmt::Display;

use pyo3::prelude::*;

pyo3::import_exception!(hushsum._errors, InputError);
pyo3::import_exception!(hushsum._errors, AggregationError);

/// The caller's settings or tensors are at fault.
pub fn input(error: impl Display) -> PyErr {
    InputError::new_err(with_keywords(&error.to_string()))
}

pub fn failure(error: impl Display, parties: Vec<usize>) -> PyErr {
    AggregationError::new_err((with_keywords(&error.to_string()), parties))
}

pub fn core(error: impl Into<hushsum::Error>) -> PyErr {
    match error.into() {
        hushsum::Error::Input(error) => InputError::new_err((error.to_string(), error.code())),
        hushsum::Error::Aggregation(error) => failure(&error, error.named().to_vec()),
    }
}

pub fn net(error: hushsum_net::Error) -> PyErr {
    match &error {
        hushsum_net::Error::Failed { left_out, .. } => {
            failure(&error, left_out.iter().map(|missing| missing.party).collect())
        }
        _ => input(error),
    }
}

pub fn command(error: hushsum_cli::embed::Error) -> PyErr {
    if error.is_failure() { failure(&error, error.named().to_vec()) } else { input(error) }
}

/// Spells options as Python does: `--max-weight` becomes `max_weight`.
fn with_keywords(message: &str) -> String {
    let respell = |word: &str| match word.split_once("--") {
        Some((before @ ("" | "(" | "'"), name)) => format!("{before}{}", name.replace('-', "_")),
        _ => word.into(),
    };
    message.split(' ').map(respell).collect::<Vec<_>>().join(" ")
}
