//! Presence: whether a peer is in this site's aggregation, and if not, why not.
//!
//! Each time a site joins an aggregation, it draws a new attempt id. Until a peer has started, a new attempt
//! replaces its last one, so a site can mend a mistake and join again. After that, only the attempt that
//! started counts, since a restarted process has lost its secrets and its place in the streams.

use std::ops::Deref;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::frame::{AttemptId, Goodbye, Status};
use crate::terms::Terms;
use crate::{Difference, Reason};

/// One peer's part in one aggregation.
#[derive(Debug, Default)]
pub struct Presence {
    /// Whether the plan makes the two sites talk.
    pub wanted: bool,
    /// The peer's attempt that counts, its terms, and how they differ from this site's.
    pub attempt: Option<AttemptId>,
    pub terms: Option<Terms>,
    pub difference: Option<Difference>,
    /// Whether that attempt has started, which its first acknowledgement shows.
    pub started: bool,
    pub last_seen: Option<Instant>,
    /// Where the peer was last seen, if not in that attempt.
    pub elsewhere: Option<Reason>,
    /// Why nothing more will come from it.
    pub gone: Option<Reason>,
    pub goodbye: Option<Goodbye>,
    /// Whether it left only after this site had given up.
    pub excused: bool,
    /// Whether this site has said goodbye to it on the current connection.
    pub goodbye_sent: bool,
}

impl Presence {
    /// Whether the peer is in the aggregation, and not known to differ.
    pub fn is_present(&self) -> bool {
        self.attempt.is_some() && self.difference.is_none() && self.gone.is_none()
    }

    /// Whether the connection leads to the attempt that counts.
    pub fn is_on(&self, connection: &Connection) -> bool {
        connection.status.as_ref().is_some_and(|status| Some(status.attempt) == self.attempt)
    }

    /// Whether it is gone for good. A peer that left before it started may join again.
    pub fn is_closed(&self) -> bool {
        self.started && self.gone.is_some()
    }

    /// Takes in the last status on the connection, and returns whether a new attempt counts from now on.
    pub fn handle_status(&mut self, now: Instant, own: &Status, connection: &mut Connection) -> bool {
        let Some(status) = &connection.status else { return false };
        if status.id != own.id {
            self.elsewhere = Some(Reason::OtherAggregation(status.id.clone()));
            return false;
        }
        let is_new = self.attempt != Some(status.attempt);
        if is_new && self.started {
            (connection.refused, self.elsewhere) = (Some(status.attempt), Some(Reason::Restarted));
            return false;
        }
        if is_new {
            (self.attempt, self.gone, self.goodbye) = (Some(status.attempt), None, None);
        }
        (self.elsewhere, self.last_seen) = (None, Some(now));
        if !self.started {
            self.terms.clone_from(&status.terms);
            self.compare_terms(own);
        }
        is_new
    }

    pub fn compare_terms(&mut self, own: &Status) {
        let both = own.terms.as_ref().zip(self.terms.as_ref());
        self.difference = both.and_then(|(own, theirs)| own.difference(theirs));
    }

    /// What is wrong with the peer, if anything. Of several causes, it gives the most telling.
    pub fn reason(&self, connection: &Connection) -> Option<Reason> {
        if self.excused || self.goodbye.as_ref().is_some_and(|goodbye| goodbye.finished) {
            return None;
        }
        let (differs, error) = match &connection.error {
            error @ Some(Reason::Differs(_)) if !self.started => (error.clone(), None),
            error => (None, error.clone()),
        };
        let absent = (self.wanted && self.attempt.is_none()).then_some(Reason::Absent);
        let known = self.difference.clone().map(Reason::Differs).or(differs).or(self.gone.clone());
        known.or(self.elsewhere.clone()).or(error).or(absent)
    }
}

/// A peer's presence and connection, as they are at the instant `now`.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub number: usize,
    pub(super) presence: &'a Presence,
    pub(super) connection: &'a Connection,
    pub(super) now: Instant,
}

impl Deref for Peer<'_> {
    type Target = Presence;

    fn deref(&self) -> &Presence {
        self.presence
    }
}

impl Peer<'_> {
    /// Whether it is present, on a connection that is up.
    pub fn is_connected(&self) -> bool {
        self.is_present() && self.is_on(self.connection)
    }

    /// Whether it is present, and has shown a sign of life within this time.
    pub fn is_alive(&self, within: Duration) -> bool {
        self.is_present() && self.last_seen.is_some_and(|seen| self.now - seen < within)
    }

    /// Whether it has answered at all, if only to say that it differs.
    pub fn has_answered(&self) -> bool {
        self.attempt.is_some() || matches!(self.connection.error, Some(Reason::Differs(_)))
    }

    /// What is wrong with it, if anything.
    pub fn reason(&self) -> Option<Reason> {
        self.presence.reason(self.connection)
    }
}
