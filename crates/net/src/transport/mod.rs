//! Drives the state machine of [`link`](crate::link) over TCP and TLS, with tokio and rustls.
//!
//! Threads of its own do all I/O, so links stay alive while the caller computes. A [`Network`] owns them, and
//! lasts across aggregations. [`Links`] is the caller's handle on it for one aggregation.

mod connection;
mod dialer;
#[cfg(feature = "harness")]
pub mod harness;
mod links;
mod listener;
mod network;
mod scrape;
mod shared;
#[cfg(test)]
mod tests;
mod tls;

pub use links::{Links, POLL};
pub use network::Network;
