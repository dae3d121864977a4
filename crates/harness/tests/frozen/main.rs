//! The test vectors, and the fuzz targets on their seeds. docs/formats.md says how to add a version.

mod links;
mod seeds;
mod stored;
mod transcripts;
mod versions;

use std::fs;

use hushsum::PROTOCOL_VERSION;
use hushsum_harness::vector;

/// The protocol version of release 0.1.0, whose parties must be refused by name.
const RELEASED: u32 = 3;

/// Checks `text` against a vector of the current protocol version. With `FREEZE` set, a missing one is
/// written; one that exists is never touched.
#[track_caller]
fn check(name: &str, text: &str) {
    let path = vector(format!("protocol-{PROTOCOL_VERSION}/{name}.txt"));
    if std::env::var_os("FREEZE").is_some() && !path.exists() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
    }
    let Ok(frozen) = fs::read_to_string(&path) else { panic!("{path:?} is missing; see docs/formats.md") };
    let same = frozen.lines().zip(text.lines()).take_while(|(frozen, now)| frozen == now).count();
    assert!(
        frozen.lines().eq(text.lines()),
        "the bytes differ from line {} of {path:?} on, which needs a new version; see docs/formats.md",
        same + 1
    );
}

/// The bytes on the line that starts with `label`, in a vector of the released version.
fn released(name: &str, label: &str) -> Vec<u8> {
    let text = fs::read_to_string(vector(format!("protocol-{RELEASED}/{name}.txt"))).unwrap();
    hex::decode(text.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(": ")).unwrap()).unwrap()
}
