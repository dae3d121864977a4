//! What the tests of both protocols share.

pub mod leakage;
pub mod sweep;
pub mod weather;
