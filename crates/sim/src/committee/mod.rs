//! Simulates the committee protocol.
#![allow(missing_docs, unused)]

use hushsum::{Error, committee::Plan};

use crate::{Finished, Stage};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Cheat {
    /// Each cheater picks another way.
    Mixed,
}

pub(crate) fn run(plan: Plan, stage: Stage) -> Result<Finished, Error> {
    todo!()
}
