//! Reliable links between the sites of a federation, as a state machine with no I/O and no clock.
//!
//! Two sites share one connection, which lasts across aggregations and is replaced when it breaks. On it,
//! each says which aggregation it is in. Once both have started the same one, their messages flow as two
//! streams of bytes, which resume where a broken connection left them.
//!
//! An [`Endpoint`] is one site's end of all its links. Its `handle_*` methods take what has happened, with the
//! time, and its `poll_*` methods say what to do next. The module `transport` drives it over TLS.
//!
//! Each module imports only from those above it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `config`, `frame` | a site's role and timers; the wire format |
//! | `clock`, `idle` | the clock of the protocols' timeouts; noticing a dead connection |
//! | `outbox`, `ack`, `flow` | resending, acknowledgements and flow control |
//! | `relay`, `turn` | forwarding a committee's messages; holding a client's upload for a sum |
//! | `connection` | what is known of a peer for as long as a connection lasts |
//! | `presence`, `linger` | who is in an aggregation; whom to wait for on leaving it |
//! | `attempt` | the state of one aggregation |
//! | `endpoint` | the state that is kept between aggregations |

mod ack;
mod attempt;
mod clock;
mod config;
mod connection;
mod endpoint;
mod flow;
pub mod frame;
mod idle;
mod linger;
mod outbox;
mod presence;
mod relay;
#[cfg(test)]
mod tests;
mod turn;

pub use attempt::{Admission, Attempt, Event};
pub use config::{Config, Role};
pub use endpoint::Endpoint;
pub use flow::Limits;
pub use idle::IdleTimer;
pub use presence::Peer;
pub use turn::END_OF_TURN;
