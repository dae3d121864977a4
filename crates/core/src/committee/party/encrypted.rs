//! Puts a machine behind private, authenticated channels, so that anyone may carry its messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::channel::Channels;
use crate::committee::Failure;
use crate::{AggregationError, Envelope, Error, Machine, Roster, Time};

/// A machine whose messages travel through [`Channels`].
pub struct Encrypted<M> {
    pub(super) inner: M,
    pub(super) roster: Roster,
    pub(super) links: Links,
}

/// What an [`Encrypted`] machine adds to the state of the one inside.
#[derive(Serialize, Deserialize)]
pub(super) struct Links {
    channels: Channels,
    /// How long to wait for the peers' hellos, and until when. It is `None` once that time has passed.
    patience: Option<(Duration, Option<Time>)>,
}

impl<M: Machine> Encrypted<M> {
    /// Peers whose hello takes longer than `patience` are absent, and nothing is kept for them.
    pub fn around(inner: M, channels: Channels, roster: Roster, patience: Duration) -> Self {
        Self { inner, roster, links: Links { channels, patience: Some((patience, None)) } }
    }

    /// Puts another machine between the channels and the one inside, before it starts.
    pub fn wrap<W: Machine>(self, wrap: impl FnOnce(M) -> W) -> Encrypted<W> {
        Encrypted { inner: wrap(self.inner), roster: self.roster, links: self.links }
    }
}

impl<M: Machine> Machine for Encrypted<M> {
    type Output = M::Output;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let Links { channels, patience } = &mut self.links;
        self.inner.receive(now, channels.open(&self.roster, inbox));
        if patience.take_if(|(wait, until)| *until.get_or_insert(now + *wait) <= now).is_some() {
            channels.stop_waiting();
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        loop {
            let batch = self.inner.send();
            let drained = batch.is_empty();
            let sealed = self.links.channels.seal(batch);
            if drained || !sealed.is_empty() {
                return sealed;
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.inner.deadline().into_iter().chain(self.links.patience.and_then(|(_, until)| until)).min()
    }

    fn progress(&self) -> f64 {
        self.inner.progress()
    }

    fn outcome(&mut self) -> Option<Result<M::Output, Error>> {
        // A peer whose hello is still on its way needs this party's last messages too.
        if self.links.channels.has_unsent() {
            return None;
        }
        let (outcome, foreign) = (self.inner.outcome()?, self.links.channels.close());
        Some(outcome.map_err(|error| match error {
            Error::Aggregation(AggregationError::Committee(
                Failure::TooFew { .. } | Failure::TooManyExcluded { .. },
            )) if !foreign.is_empty() => AggregationError::OtherVersion { parties: foreign }.into(),
            error => error,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Identity, Rng};

    /// A machine that has ended, and says what it hears.
    struct Echo(Vec<Envelope>);

    impl Machine for Echo {
        type Output = ();

        fn receive(&mut self, _: Time, inbox: Vec<Envelope>) {
            self.0 = inbox;
        }

        fn send(&mut self) -> Vec<Envelope> {
            std::mem::take(&mut self.0)
        }

        fn deadline(&self) -> Option<Time> {
            None
        }

        fn progress(&self) -> f64 {
            1.0
        }

        fn outcome(&mut self) -> Option<Result<(), Error>> {
            Some(Ok(()))
        }
    }

    #[test]
    fn an_ended_party_cannot_open_recorded_messages() {
        let rng = &mut Rng::insecure_from_seed(0);
        let identities = [(); 2].map(|()| Identity::generate(rng));
        let roster = Roster::new(identities.iter().map(Identity::public).collect()).unwrap();
        let [mine, mut theirs] = [0, 1].map(|me| Channels::new([0; 32], me, &identities[me], [1 - me], rng));
        let mut party = Encrypted::around(Echo(Vec::new()), mine, roster.clone(), Duration::from_secs(1));
        let from = |peer, sent: Vec<Envelope>| {
            Vec::from_iter(sent.into_iter().map(|sent| Envelope { peer, ..sent }))
        };
        theirs.open(&roster, from(0, party.send()));
        let recorded = from(1, theirs.seal(vec![Envelope { peer: 0, bytes: b"a column".into() }]));

        party.receive(Time::ZERO, recorded.clone());
        assert_eq!(party.send().len(), 1);
        party.outcome();
        party.receive(Time::ZERO, recorded);
        assert!(party.inner.0.is_empty());
    }
}
