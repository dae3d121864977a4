//! What sites say to each other inside TLS.

use std::fmt::Write;

use hushsum::PROTOCOL_VERSION;
use hushsum_harness::{DELIVERY, case, federation};
use hushsum_net::federation::Section;
use hushsum_net::harness::Ends;
use hushsum_net::{Difference, Federation, Reason};

use crate::{RELEASED, check, released};

/// The length of a greeting, in every version.
const GREETING: usize = 100;

const NAMES: [&str; 5] =
    ["peer to peer", "client to relay", "relay to client", "client to server", "server to client"];

fn federation_of(ends: Ends) -> Federation {
    federation(if ends.is_sum() { "mean" } else { "median" })
}

#[test]
fn every_frame_is_frozen_and_understood() {
    let mut text = String::new();
    for (name, ends) in NAMES.iter().zip(Ends::ALL) {
        let (federation, said) = (federation_of(ends), ends.transcript(&federation_of(ends)));
        _ = writeln!(text, "{name}: {}", hex::encode(&said));
        assert_eq!(ends.listen(&federation, &said), Reason::Disconnected, "{name}");
    }
    let (messages, value) = (&DELIVERY.messages, &case("mean").record().value);
    messages.iter().for_each(|message| _ = writeln!(text, "result: {}", hex::encode(message)));
    let messages: Vec<&[u8]> = messages.iter().map(Vec::as_slice).collect();
    assert_eq!(DELIVERY.download(&messages).as_ref(), Some(value));
    check("links", &text);
}

#[test]
fn bad_frames_end_the_connection() {
    let attempt = "07".repeat(16);
    // Each follows a greeting, a status and the acknowledgement that starts the flow.
    let bad = [
        ("a frame of more than 16 MiB", "01000001".into()),
        ("an empty frame", "00000000".into()),
        ("an unknown kind", "0100000006".into()),
        ("a ping with a byte to spare", "020000000400".into()),
        ("an empty chunk", "0400000002020100".into()),
        ("a chunk longer than its message", "04000000020201020000".into()),
        ("a message longer than the plan allows", "040000000202650100".into()),
        ("a chunk of another message", "040000000202020100040000000202030100".into()),
        ("an acknowledgement of what was never sent", format!("1200000001{attempt}7f")),
        ("an id of 257 bytes", format!("1601000000018102{}{attempt}00", "61".repeat(257))),
    ];
    for ends in Ends::ALL {
        let (federation, said) = (federation_of(ends), ends.transcript(&federation_of(ends)));
        let after_frame =
            |at: usize| at + 4 + u32::from_le_bytes(said[at..at + 4].try_into().unwrap()) as usize;
        let start = &said[..after_frame(after_frame(GREETING))];
        for (fault, frames) in &bad {
            let said = [start, &hex::decode::<&String>(frames).unwrap()].concat();
            assert_eq!(ends.listen(&federation, &said), Reason::Malformed, "{ends:?}: {fault}");
        }
        let mut other_rule = said.clone();
        other_rule[4 + 32] ^= 1;
        assert_eq!(
            ends.listen(&federation, &other_rule),
            Reason::Differs(Difference::Federation(Section::Rule))
        );
    }
}

#[test]
fn the_greeting_of_the_released_version_is_told_apart() {
    for (name, ends) in NAMES.iter().zip(Ends::ALL) {
        let reason = ends.listen(&federation_of(ends), &released("links", name));
        assert_eq!(reason, Reason::Differs(Difference::Version(PROTOCOL_VERSION, RELEASED)));
    }
}
