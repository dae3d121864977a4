//! The committee rules, end to end through the real state machines.

mod cheats;
mod planner;
mod rules;
mod stage;
