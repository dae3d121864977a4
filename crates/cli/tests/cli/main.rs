//! The command, tested as its users meet it: through the built binary, on files.

#[cfg(target_os = "linux")]
mod capped;
mod cases;
mod checkpoints;
mod demo;
mod faults;
mod folders;
mod formats;
mod lab;
#[cfg(unix)]
mod network;
mod output;
mod refusals;
mod reports;
mod secrets;
mod usage;
