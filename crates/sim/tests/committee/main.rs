//! The committee rules, end to end through the real state machines.

mod cheats;
mod complaints;
mod hostile;
mod overlap;
mod paths;
mod planner;
mod rules;
mod shares;
mod stage;
mod tap;
mod timing;
