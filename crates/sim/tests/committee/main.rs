//! The committee rules, end to end through the real state machines.

mod binding;
mod cheats;
#[path = "../common/mod.rs"]
mod common;
mod complaints;
mod drift;
mod fixture;
mod hostile;
mod leavers;
mod overlap;
mod paths;
mod planner;
mod privacy;
mod rules;
mod shares;
mod tap;
mod timing;
