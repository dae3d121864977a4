//! The committee rules, end to end through the real state machines.

mod binding;
mod cheats;
#[path = "../common/mod.rs"]
mod common;
mod complaints;
mod drift;
mod fixture;
mod hiding;
mod hostile;
mod lanes;
mod leavers;
mod paths;
mod planner;
mod privacy;
mod products;
mod rules;
mod shares;
mod tap;
mod timing;
mod wide;
