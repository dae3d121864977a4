//! Private, authenticated channels from end to end, so that anyone may carry the messages.
//!
//! Each party signs one fresh X25519 key for the session and sends it to every peer in a *hello*. Every later
//! message is an AES-GCM ciphertext, followed by its sequence number. Replays are not filtered out here,
//! since the protocols ignore repeats.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::Wiped;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::crypto::{Digest, ExchangeKey, ExchangePublic, Secret, Signature, TAG};
use crate::{Envelope, Identity, PROTOCOL_VERSION, Rng, Roster, wire};

/// The bytes that sealing adds to a message.
pub const OVERHEAD: usize = TAG + size_of::<u64>();

/// The bytes of the first message to each peer. Its key is preceded by a length.
pub const HELLO_LEN: usize = VERSION.len() + 1 + size_of::<Hello>() + size_of::<u64>();

/// The sequence number that marks a hello. Other messages count from 1.
const HELLO: [u8; 8] = [0; 8];

/// What a hello starts with. In every version it ends with [`HELLO`], so one of another version is
/// recognised.
const VERSION: [u8; 4] = PROTOCOL_VERSION.to_le_bytes();

/// How many messages are kept that arrive before their sender's hello. A party may go through many passes
/// before it needs that peer, so the latest are kept: enough for two passes on each of two committees.
const MOST_EARLY: usize = 8;

/// Below this many bytes, a batch is not worth waking a thread for.
const TASK_BYTES: usize = 1 << 17;

#[derive(Serialize, Deserialize)]
struct Hello {
    key: ExchangePublic,
    signature: Signature,
}

#[derive(Serialize, Deserialize)]
enum State {
    /// No hello has come yet.
    Waiting {
        unsent: Vec<Wiped<u8>>,
        /// By their number.
        early: BTreeMap<u64, Vec<u8>>,
    },
    Open {
        key: Secret,
        sent: u64,
    },
}

/// One party's ends of its channels.
#[derive(Serialize, Deserialize)]
pub struct Channels {
    session: Digest,
    me: usize,
    secret: Secret,
    channels: BTreeMap<usize, State>,
    /// Hellos, and messages that waited for one.
    ready: Vec<(usize, Vec<u8>)>,
    /// The number of messages that still wait.
    unsent: usize,
    /// The peers whose only hellos were of another version.
    other_version: BTreeSet<usize>,
}

impl Channels {
    /// Starts a channel to each of the `peers`.
    pub fn new(
        session: Digest,
        me: usize,
        identity: &Identity,
        peers: impl IntoIterator<Item = usize>,
        rng: &mut Rng,
    ) -> Self {
        let secret = rng.secret();
        let key = ExchangeKey::from_secret(&secret).public();
        let hello = Hello { key, signature: identity.sign("channel key", &(session, me, key)) };
        let hello = [&VERSION[..], &wire::encode(&hello), &HELLO].concat();
        let waiting = |peer| (peer, State::Waiting { unsent: Vec::new(), early: BTreeMap::new() });
        let channels: BTreeMap<usize, State> =
            peers.into_iter().filter(|&peer| peer != me).map(waiting).collect();
        let ready = channels.keys().map(|&peer| (peer, hello.clone())).collect();
        Self { session, me, secret, channels, ready, unsent: 0, other_version: BTreeSet::new() }
    }

    /// What to send now. Messages to a peer whose hello has not come wait for it.
    pub fn seal(&mut self, messages: Vec<Envelope>) -> Vec<Envelope> {
        let mut numbered = Vec::with_capacity(messages.len());
        for Envelope { peer, bytes } in messages {
            match self.channels.get_mut(&peer) {
                Some(State::Open { sent, .. }) => {
                    *sent += 1;
                    numbered.push((*sent, Envelope { peer, bytes }));
                }
                Some(State::Waiting { unsent, .. }) => {
                    unsent.push(bytes.into());
                    self.unsent += 1;
                }
                None => drop(Wiped::from(bytes)),
            }
        }
        let least = task_len(numbered.iter().map(|(_, envelope)| envelope));
        numbered.par_iter_mut().with_min_len(least).for_each(|(number, Envelope { peer, bytes })| {
            seal(self.key(*peer).expect("numbered on an open channel"), (self.me, *peer), *number, bytes);
        });
        let ready = std::mem::take(&mut self.ready).into_iter().map(|(peer, bytes)| Envelope { peer, bytes });
        ready.chain(numbered.into_iter().map(|(_, envelope)| envelope)).collect()
    }

    /// The authentic messages among those that arrived, decrypted.
    pub fn open(&mut self, roster: &Roster, inbox: Vec<Envelope>) -> Vec<Envelope> {
        let (hellos, mut sealed): (Vec<_>, Vec<_>) =
            inbox.into_iter().partition(|m| m.bytes.ends_with(&HELLO));
        if !hellos.is_empty() {
            sealed.splice(..0, self.handle_hellos(roster, hellos));
        }
        sealed.retain_mut(|Envelope { peer, bytes }| match self.channels.get_mut(peer) {
            Some(State::Waiting { early, .. }) => {
                early.extend(number(bytes).map(|number| (number, std::mem::take(bytes))));
                if early.len() > MOST_EARLY {
                    early.pop_first();
                }
                false
            }
            channel => channel.is_some(),
        });
        let least = task_len(sealed.iter());
        let open = |Envelope { peer, mut bytes }| {
            let number = number(&bytes)?;
            bytes.truncate(bytes.len() - size_of::<u64>());
            self.key(peer)?.open(nonce((peer, self.me), number)?, &mut bytes)?;
            Some(Envelope { peer, bytes })
        };
        sealed.into_par_iter().with_min_len(least).filter_map(open).collect()
    }

    /// Opens the channels of valid hellos, and returns the messages that overtook them.
    fn handle_hellos(&mut self, roster: &Roster, hellos: Vec<Envelope>) -> Vec<Envelope> {
        let is_other_version = |hello: &&Envelope| {
            !hello.bytes.starts_with(&VERSION)
                && matches!(self.channels.get(&hello.peer), Some(State::Waiting { .. }))
        };
        self.other_version.extend(hellos.iter().filter(is_other_version).map(|hello| hello.peer));
        let own = ExchangeKey::from_secret(&self.secret);
        let own_public = own.public();
        let agree = |Envelope { peer, bytes }: Envelope| {
            self.channels.get(&peer).filter(|channel| matches!(channel, State::Waiting { .. }))?;
            let Hello { key, signature } = wire::decode(bytes.strip_prefix(&VERSION)?.strip_suffix(&HELLO)?)?;
            roster.keys()[peer].signed("channel key", &(self.session, peer, key), &signature).then_some(())?;
            let (mine, theirs) = ((self.me, own_public), (peer, key));
            Some((peer, own.agree(&key, "channel", &(self.session, mine.min(theirs), mine.max(theirs)))?))
        };
        let keys: Vec<(usize, Secret)> = hellos.into_par_iter().with_min_len(4).filter_map(agree).collect();

        let mut arrived_early = Vec::new();
        for (peer, key) in keys {
            let Some(State::Waiting { unsent, early }) = self.channels.get_mut(&peer) else { continue };
            arrived_early.extend(std::mem::take(early).into_values().map(|bytes| Envelope { peer, bytes }));
            let sent = unsent.len() as u64;
            self.unsent -= unsent.len();
            for (number, message) in (1..).zip(unsent.drain(..)) {
                let mut message = message.with_room(OVERHEAD);
                seal(&key, (self.me, peer), number, &mut message);
                self.ready.push((peer, message.release()));
            }
            self.channels.insert(peer, State::Open { key, sent });
            self.other_version.remove(&peer);
        }
        arrived_early
    }

    /// Whether a message still waits for a hello.
    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    /// Drops the channels that are not open, with what waited for them.
    pub fn stop_waiting(&mut self) {
        self.channels.retain(|_, channel| matches!(channel, State::Open { .. }));
        self.unsent = 0;
    }

    /// Wipes the keys, which with the recorded traffic would give away every message. Returns the peers
    /// of another version.
    pub fn close(&mut self) -> Vec<usize> {
        (self.secret, self.channels) = (Secret::new([0; 32]), BTreeMap::new());
        Vec::from_iter(std::mem::take(&mut self.other_version))
    }

    fn key(&self, peer: usize) -> Option<&Secret> {
        if let State::Open { key, .. } = self.channels.get(&peer)? { Some(key) } else { None }
    }
}

fn number(sealed: &[u8]) -> Option<u64> {
    sealed.last_chunk().copied().map(u64::from_le_bytes)
}

/// Both directions share a key, so the nonce tells them apart.
fn nonce((from, to): (usize, usize), number: u64) -> Option<u64> {
    Some(number.checked_mul(2)? + u64::from(from < to))
}

fn seal(key: &Secret, direction: (usize, usize), number: u64, message: &mut Vec<u8>) {
    key.seal(nonce(direction, number).expect("fewer than 2^63 messages"), message);
    message.extend(number.to_le_bytes());
}

/// The fewest of these messages that are worth handing to another thread.
fn task_len<'a>(messages: impl ExactSizeIterator<Item = &'a Envelope>) -> usize {
    let count = messages.len();
    TASK_BYTES * count / messages.map(|message| message.bytes.len() + 1024).sum::<usize>().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Pair {
        roster: Roster,
        ends: [Channels; 2],
    }

    fn pair(sessions: [u8; 2], seed: u64) -> Pair {
        let identities = [0, 1].map(|party| Identity::generate(&mut Rng::insecure_from_seed(party)));
        let rng = &mut Rng::insecure_from_seed(seed);
        let ends = [0, 1].map(|me| Channels::new([sessions[me]; 32], me, &identities[me], [1 - me], rng));
        Pair { roster: Roster::new(identities.iter().map(Identity::public).collect()).unwrap(), ends }
    }

    impl Pair {
        fn send(&mut self, from: usize, texts: &[&str]) -> Vec<Vec<u8>> {
            let messages =
                texts.iter().map(|text| Envelope { peer: 1 - from, bytes: text.as_bytes().into() });
            self.ends[from].seal(messages.collect()).into_iter().map(|message| message.bytes).collect()
        }

        fn receive(&mut self, to: usize, frames: &[Vec<u8>]) -> Vec<String> {
            let inbox = frames.iter().map(|bytes| Envelope { peer: 1 - to, bytes: bytes.clone() }).collect();
            self.ends[to]
                .open(&self.roster, inbox)
                .into_iter()
                .map(|m| String::from_utf8(m.bytes).unwrap())
                .collect()
        }

        fn exchange_hellos(&mut self) {
            for from in [0, 1] {
                let hello = self.send(from, &[]);
                self.receive(1 - from, &hello);
            }
        }
    }

    #[test]
    fn messages_wait_for_the_hello_in_both_directions() {
        let mut pair = pair([1, 1], 9);
        let (first, second) = (pair.send(0, &["secret"]), pair.send(1, &[]));
        assert_eq!(first.iter().map(Vec::len).collect::<Vec<_>>(), [HELLO_LEN]);
        pair.receive(0, &second);
        let sealed = pair.send(0, &[]);
        assert_eq!(sealed[0].len(), "secret".len() + OVERHEAD);
        assert!(!sealed[0].starts_with(b"secret"));
        assert!(pair.receive(1, &sealed).is_empty());
        assert_eq!(pair.receive(1, &first), ["secret"]);
    }

    #[test]
    fn the_latest_messages_outlast_a_slow_hello() {
        let mut pair = pair([1, 1], 9);
        let (slow, quick) = (pair.send(0, &[]), pair.send(1, &[]));
        pair.receive(0, &quick);
        let texts: Vec<String> = (0..50).map(|pass| pass.to_string()).collect();
        let mut sealed = pair.send(0, &texts.iter().map(String::as_str).collect::<Vec<_>>());
        sealed.rotate_left(20);
        assert!(pair.receive(1, &sealed).is_empty());
        assert_eq!(pair.receive(1, &slow), texts[50 - MOST_EARLY..]);
    }

    #[test]
    fn a_relay_can_neither_alter_nor_reflect_nor_carry_over() {
        let (mut pair, mut other_run) = (pair([1, 1], 9), pair([1, 1], 10));
        pair.exchange_hellos();
        other_run.exchange_hellos();
        let sealed = pair.send(0, &["secret"]);
        for at in 0..sealed[0].len() {
            let mut altered = sealed[0].clone();
            altered[at] ^= 0x80;
            assert!(pair.receive(1, &[altered, sealed[0][..at].into()]).is_empty());
        }
        assert!(pair.receive(0, &sealed).is_empty());
        assert!(other_run.receive(1, &sealed).is_empty());
        assert_eq!(pair.receive(1, &sealed), ["secret"]);
    }

    #[test]
    fn a_hello_needs_the_peers_signature_for_this_session() {
        let mut pair = pair([1, 2], 9);
        pair.exchange_hellos();
        assert!(pair.send(0, &["secret"]).is_empty());

        let mut pair = self::pair([1, 1], 9);
        let mut hello = pair.send(1, &[]);
        hello[0][VERSION.len() + 1..][..32]
            .copy_from_slice(&ExchangeKey::from_secret(&Secret::new([5; 32])).public().0);
        pair.send(0, &[]);
        pair.receive(0, &hello);
        assert!(pair.send(0, &["secret"]).is_empty());
    }
}
