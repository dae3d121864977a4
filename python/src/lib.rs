//! `hushsum._native`: the Rust side of the Python package. `hushsum/_native.pyi` has its signatures.

mod error;
mod flower;
mod job;
mod keywords;
mod machine;
mod party;
mod simulate;
mod site;
mod tensors;
mod threads;

// On macOS, all copies of mimalloc 3.3 in a process share two thread slots, and pyarrow brings one.
#[cfg(not(target_vendor = "apple"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reports cross as JSON, so they are the same as the command's.
fn json(report: &impl serde::Serialize) -> String {
    serde_json::to_string(report).expect("reports are plain data")
}

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::flower::{
        draft_federation, identify, introduce, member_keys, parse_federation, sign_retry, simulated_site,
    };
    #[pymodule_export]
    use crate::{
        job::{Federation, Job},
        machine::{Client, Server},
        party::Party,
        simulate::{plain, plan, simulate},
        site::Site,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const PROTOCOL_VERSION: u32 = hushsum::PROTOCOL_VERSION;

    #[pyfunction]
    fn command(py: Python, args: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| hushsum_cli::run(args))
    }
}
