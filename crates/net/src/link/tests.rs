//! The links on virtual time: no sockets, no threads and no waiting.

mod clock;
mod flow;
mod presence;
mod relay;
mod resume;
mod sim;
