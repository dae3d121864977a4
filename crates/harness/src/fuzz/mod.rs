//! What the fuzzer runs. A target takes any bytes, and panics if a promise is broken.

mod files;
mod messages;
mod runs;
mod victims;

use crate::Case;
use crate::case::{CHEATS, FROZEN};

/// One thing to fuzz.
pub struct Target {
    /// What `fuzz/run` calls it.
    pub name: &'static str,
    /// Tries one input.
    pub run: fn(&[u8]),
    /// Inputs from real files and runs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All targets.
pub const TARGETS: &[Target] = &[
    Target { name: "npy", run: files::tensors, seeds: || files::tensor_seeds("npy") },
    Target { name: "npz", run: files::tensors, seeds: || files::tensor_seeds("npz") },
    Target { name: "safetensors", run: files::tensors, seeds: || files::tensor_seeds("safetensors") },
    Target { name: "pt", run: files::tensors, seeds: || files::tensor_seeds("pt") },
    Target { name: "index", run: files::index, seeds: files::index_seeds },
    Target { name: "federation", run: files::federation, seeds: files::federation_seeds },
    Target { name: "key", run: files::key, seeds: files::key_seeds },
    Target { name: "ledger", run: files::ledger, seeds: files::ledger_seeds },
    Target { name: "beacon", run: files::beacon, seeds: files::beacon_seeds },
    Target { name: "options", run: files::options, seeds: files::options_seeds },
    Target { name: "link", run: messages::link, seeds: messages::link_seeds },
    Target { name: "download", run: messages::download, seeds: messages::download_seeds },
    Target { name: "channel", run: messages::channel, seeds: messages::channel_seeds },
    Target { name: "saved", run: victims::saved, seeds: victims::saved_seeds },
    Target { name: "client", run: victims::client, seeds: victims::client_seeds },
    Target { name: "server", run: victims::server, seeds: victims::server_seeds },
    Target { name: "member", run: victims::member, seeds: victims::member_seeds },
    Target { name: "sum", run: runs::sum, seeds: runs::sum_seeds },
    Target { name: "committees", run: runs::committees, seeds: runs::committee_seeds },
];

/// Stands between the parts of an input. Unlike a length, it survives insertions.
const BREAK: &[u8] = b"\xfe|\xfe|";

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = input.windows(BREAK.len()).position(|window| window == BREAK) {
        parts.push(&input[..at]);
        input = &input[at + BREAK.len()..];
    }
    parts.push(input);
    parts
}

/// The cases of one protocol, or of both.
fn cases(keep: impl Fn(&Case) -> bool) -> Vec<&'static Case> {
    FROZEN.iter().chain(&*CHEATS).filter(|case| keep(case)).collect()
}

/// The item that a byte of the input picks.
fn pick<T>(items: &[T], byte: u8) -> &T {
    &items[usize::from(byte) % items.len()]
}
