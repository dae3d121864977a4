//! Every byte of every seeded run, and of the states that its parties save.

use std::fmt::Write;

use hushsum::{InputError, Rule};
use hushsum_harness::{Case, FROZEN, Record, Sent, case};

use strum::VariantArray;

use crate::{check, released};

/// The party whose saved states are frozen.
const SAVER: usize = 1;

/// The cases of which one state is spelled out.
const SPELLED: [&str; 2] = ["mean", "complaint"];

fn hash(items: impl Iterator<Item = Vec<u8>>) -> String {
    let framed = items.flat_map(|item| [(item.len() as u64).to_le_bytes().to_vec(), item].concat());
    blake3::hash(&framed.collect::<Vec<u8>>()).to_hex()[..32].into()
}

/// The first message of party 0 and of the server, a hash of each instant's messages, and the result.
fn transcript(case: &Case) -> String {
    let Record { sent, value, missing, .. } = case.record();
    let mut text = String::new();
    for (label, from) in [("party 0 opens", 0), ("the server opens", case.parties())] {
        if let Some(first) = sent.iter().find(|sent| sent.from == from) {
            _ = writeln!(text, "{label}: {}", hex::encode(&first.bytes));
        }
    }
    for instant in sent.chunk_by(|a, b| a.now == b.now) {
        let len: usize = instant.iter().map(|sent| sent.bytes.len()).sum();
        let addressed =
            |Sent { from, to, bytes, .. }: &Sent| [&[*from as u8, *to as u8], &bytes[..]].concat();
        let (now, hash) = (instant[0].now, hash(instant.iter().map(addressed)));
        _ = writeln!(text, "at {now:?}, {} messages of {len} bytes: {hash}", instant.len());
    }
    value.iter().for_each(|(name, tensor)| _ = writeln!(text, "result {name}: {:?}", tensor.to_floats()));
    text + &format!("without: {missing:?}\n")
}

#[test]
fn every_message_of_every_run_is_frozen() {
    FROZEN.iter().for_each(|case| check(&case.name, &transcript(case)));
}

/// A vector that missed its path would freeze nothing of it.
#[test]
fn the_runs_take_the_paths_that_they_are_named_for() {
    for case in &*FROZEN {
        let loses_a_party = ["dropout", "ring", "exit", "conviction", "equivocation"].contains(&&*case.name);
        assert_eq!(case.record().missing, if loses_a_party { vec![0] } else { vec![] }, "{}", case.name);
    }
    assert!(Rule::VARIANTS.iter().all(|rule| FROZEN.iter().any(|case| case.rule == *rule)));
    let steps = |name| case(name).record().steps[SAVER].len();
    assert!(steps("complaint") > steps("sign") + 5 && steps("exit") > 8 * steps("sign"));
    assert!(case("ring").sum().plan().ring().is_some());
    assert_eq!(case("tree").committees().plan().tree().levels, [4, 2, 1]);
}

/// A state starts with the version of its format.
fn states_name(saved: &[u8]) -> String {
    format!("states-{}", saved[0])
}

/// The runs went on from each of them, so the transcripts show that they come back whole.
#[test]
fn every_saved_state_is_frozen() {
    let mut text = String::new();
    for case in &*FROZEN {
        let steps = &case.record().steps[SAVER];
        let hash = hash(steps.iter().map(|step| step.saved.clone()));
        _ = writeln!(text, "{}, {} states: {hash}", case.name, steps.len());
    }
    for name in SPELLED {
        _ = writeln!(text, "{name}: {}", hex::encode(&case(name).record().steps[SAVER][3].saved));
    }
    check(&states_name(&case("mean").record().steps[SAVER][0].saved), &text);
}

#[test]
fn a_state_that_is_cut_short_altered_foreign_or_old_is_refused() {
    for name in SPELLED {
        let saved = &case(name).record().steps[SAVER][3].saved;
        let refused = |party, saved: &[u8]| case(name).restore(party, saved) == Err(InputError::SavedState);
        for at in 0..saved.len() {
            let altered = [&saved[..at], &[saved[at] ^ 1], &saved[at + 1..]].concat();
            assert!(refused(SAVER, &saved[..at]) && refused(SAVER, &altered), "{name} at {at}");
        }
        assert!(refused(SAVER, &[&saved[..], &[0]].concat()) && refused(SAVER + 1, saved));
        assert!(refused(SAVER, &released("states-1", name)));
    }
}
