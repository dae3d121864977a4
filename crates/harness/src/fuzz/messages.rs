//! The layers that carry the protocols: links, the download of a result, and sealed channels.

use std::sync::LazyLock;

use hushsum::channel::Channels;
use hushsum::{Envelope, wire};
use hushsum_net::Federation;
use hushsum_net::harness::Ends;

use super::{BREAK, parts, pick};
use crate::DELIVERY;
use crate::case::{case, rng};

static FEDERATIONS: LazyLock<[Federation; 2]> = LazyLock::new(|| ["median", "mean"].map(crate::federation));

fn federation(ends: Ends) -> &'static Federation {
    &FEDERATIONS[usize::from(ends.is_sum())]
}

/// Whatever a member or a server says inside TLS, the connection ends with a reason.
pub fn link(input: &[u8]) {
    let [ends, said @ ..] = input else { return };
    let ends = *pick(&Ends::ALL, *ends);
    _ = ends.listen(federation(ends), said).to_string();
}

pub fn link_seeds() -> Vec<Vec<u8>> {
    (0..).zip(Ends::ALL).map(|(at, ends)| [vec![at], ends.transcript(federation(ends))].concat()).collect()
}

/// A client takes no other result than the one that was signed.
pub fn download(input: &[u8]) {
    if let Some(value) = DELIVERY.download(&parts(input)) {
        assert_eq!(value, case("mean").record().value);
    }
}

pub fn download_seeds() -> Vec<Vec<u8>> {
    vec![DELIVERY.messages.join(BREAK)]
}

const PLAINTEXTS: [&[u8]; 3] = [b"", b"one", b"another message"];

/// Party 1's end before it has received anything, and what party 0 sends to it.
static CHANNEL: LazyLock<(Vec<u8>, Vec<Vec<u8>>)> = LazyLock::new(|| {
    let (case, job) = (case("sign"), case("sign").committees());
    let end = |me: usize| Channels::new(*job.digest(), me, &case.identities[me], [1 - me], &mut rng(me));
    let (mut sender, mut receiver) = (end(0), end(1));
    let hello = receiver.seal(Vec::new()).remove(0).bytes;
    sender.open(&job.session().roster, vec![Envelope { peer: 1, bytes: hello }]);
    let sealed = sender.seal(PLAINTEXTS.map(|bytes| Envelope { peer: 1, bytes: bytes.into() }).into());
    (wire::encode(&receiver), sealed.into_iter().map(|envelope| envelope.bytes).collect())
});

/// Nothing comes out of a channel that its other end did not put in.
pub fn channel(input: &[u8]) {
    let (job, mut receiver) = (case("sign").committees(), wire::decode::<Channels>(&CHANNEL.0).unwrap());
    for bytes in parts(input) {
        let opened = receiver.open(&job.session().roster, vec![Envelope { peer: 0, bytes: bytes.into() }]);
        assert!(opened.iter().all(|envelope| PLAINTEXTS.contains(&&envelope.bytes[..])));
    }
}

pub fn channel_seeds() -> Vec<Vec<u8>> {
    let overtaking: Vec<Vec<u8>> = CHANNEL.1.iter().rev().cloned().collect();
    vec![CHANNEL.1.join(BREAK), overtaking.join(BREAK)]
}
