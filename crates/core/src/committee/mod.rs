//! The committee protocol.
#![allow(missing_docs, unused)]

use crate::{Cost, InputError, Inputs, Layout, Options, Rule, Update};

#[derive(Debug, Clone, serde::Serialize)]
pub struct Plan {}

impl Plan {
    pub fn new(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Self, InputError> {
        crate::plan::check(rule, parties, layout, options)?;
        todo!()
    }
    pub fn cost(&self) -> Cost {
        todo!()
    }
    pub fn guarantees(&self) -> Vec<String> {
        todo!()
    }
}

pub(crate) fn plain(plan: &Plan, layout: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    todo!()
}
