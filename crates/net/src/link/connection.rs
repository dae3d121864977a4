//! What is known of the connection to one peer. It lasts across aggregations.

use std::time::Instant;

use super::frame::{AttemptId, Status};
use crate::Reason;

#[derive(Debug, Default)]
pub struct Connection {
    /// When this site last sent something, or else connected. It is `None` while there is no connection.
    pub last_sent: Option<Instant>,
    /// Why there is no connection.
    pub error: Option<Reason>,
    /// The aggregation that the peer last said it is in.
    pub status: Option<Status>,
    /// Whether the peer has been sent this site's current status.
    pub status_sent: bool,
    /// An attempt of the peer that came too late, and has yet to be told so.
    pub refused: Option<AttemptId>,
}

impl Connection {
    pub fn is_up(&self) -> bool {
        self.last_sent.is_some()
    }

    /// Notes why no connection came about, and returns whether that is news. That nobody answers says less
    /// than any cause that was known before.
    pub fn handle_error(&mut self, reason: &Reason) -> bool {
        let is_vague = matches!(reason, Reason::Unreachable(_));
        let is_news = !self.is_up() && self.error.as_ref().is_none_or(|known| !is_vague && known != reason);
        if is_news {
            self.error = Some(reason.clone());
        }
        is_news
    }
}
