//! Real processes, on loopback.
//!
//! Runs without faults have long timeouts, which never fire. Those with faults mostly wait, so the cases
//! of one test run side by side.

mod faults;
mod mistakes;
mod models;
mod operators;
mod setup;
mod shapes;
mod sites;
mod slow;
#[cfg(target_os = "linux")]
mod storage;
mod wire;

/// `init`'s arguments for each shape.
const SUM: &str = "--rule mean";
const PEERS: &str = "--rule median";
const RELAY: &str = "--rule median --relay";

fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| test(case))));
}
