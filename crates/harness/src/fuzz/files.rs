//! What users bring: tensor files, federation files, keys, ledgers, beacon rounds and options.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use hushsum::{DType, Layout, Ledger, LedgerError, Options, Rule, TensorSpec, Update, wire};
use hushsum_files::{Output, TensorFile};
use hushsum_net::{Draft, Federation, FileLedger, Key};
use hushsum_sim::Engine;
use tempfile::{NamedTempFile, TempDir};

use crate::{case, vector};

const FEDERATIONS: [&str; 4] = ["mean", "median", "compact", "tree"];

/// A file that only its owner can read.
fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// A file holds what its headers promise, and comes back the same from whichever format it is written in.
pub fn tensors(input: &[u8]) {
    let file = file_of(input);
    let opened = TensorFile::open(file.path());
    let Ok((update, opened)) =
        opened.and_then(|opened| Ok((opened.read()?, opened))).map_err(|e| e.to_string())
    else {
        return;
    };
    assert_eq!(update.layout(), opened.layout());
    let copy =
        tempfile::Builder::new().suffix([".npz", ".safetensors", ".pt"][input.len() % 3]).tempfile().unwrap();
    if let Ok(output) = Output::new(copy.path(), &update.layout(), &[opened]) {
        output.write(&update).unwrap();
        assert_eq!(TensorFile::open(copy.path()).unwrap().read().unwrap(), update);
    }
}

/// The files that NumPy, PyTorch and the safetensors library wrote, and a short one of ours.
pub fn tensor_seeds(extension: &str) -> Vec<Vec<u8>> {
    let update = &case(if extension == "npy" { "sign" } else { "mean" }).updates[0];
    let own = tempfile::Builder::new().suffix(&format!(".{extension}")).tempfile().unwrap();
    Output::new(own.path(), &update.layout(), &[]).unwrap().write(update).unwrap();
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/cli/fixtures"));
    let mut paths: Vec<PathBuf> = fixtures.unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.iter().chain([&own.path().into()]).map(|path| fs::read(path).unwrap()).collect()
}

/// Whatever an index says, it gives whole shards from its own folder, or an error.
pub fn index(input: &[u8]) {
    let outer = TempDir::new().unwrap();
    fs::create_dir(outer.path().join("in")).unwrap();
    for (file, name) in [("in/a.npz", "a"), ("in/b.npz", "b"), ("c.npz", "c")] {
        let update = Update::new([(name, vec![1u8].into())]).unwrap();
        Output::new(&outer.path().join(file), &update.layout(), &[]).unwrap().write(&update).unwrap();
    }
    fs::write(outer.path().join("in/model.safetensors.index.json"), input).unwrap();
    if let Ok(opened) = TensorFile::open(&outer.path().join("in")).map_err(|error| error.to_string()) {
        assert!(opened.read().unwrap().get("c").is_none());
    }
}

pub fn index_seeds() -> Vec<Vec<u8>> {
    let index =
        |entries| format!(r#"{{"metadata": {{"total_size": 2}}, "weight_map": {{{entries}}}}}"#).into();
    [r#""a": "a.npz", "b": "b.npz""#, r#""c": "../c.npz""#].map(index).into()
}

/// A file that is accepted can be planned for, and its sites survive being written out again.
pub fn federation(input: &[u8]) {
    let parsed = str::from_utf8(input).map(|text| Federation::parse(text).map_err(|error| error.to_string()));
    let Ok(Ok(federation)) = parsed else { return };
    _ = (federation.fingerprint().to_string(), federation.check_reachable());
    _ = federation.session("id", Layout::flat(DType::Float32, 1000), None);
    let draft = Draft { options: federation.options(), relay: true, ..Draft::new(federation.rule()) };
    let copy = Federation::parse(&draft.text(federation.members(), federation.server())).unwrap();
    assert_eq!((copy.members(), copy.options()), (federation.members(), federation.options()));
}

/// Without their comments, and without the beacon's signature, which is slow to check.
pub fn federation_seeds() -> Vec<Vec<u8>> {
    let seed = |name| {
        let text = fs::read_to_string(vector(format!("stored-1/{name}/federation.toml"))).unwrap();
        let is_kept = |line: &&str| !line.starts_with('#') && !line.starts_with("published");
        text.split_inclusive('\n').filter(is_kept).collect::<String>().into_bytes()
    };
    FEDERATIONS.map(seed).into()
}

/// A key is the one that its file spells, and an error quotes no digits of it.
pub fn key(input: &[u8]) {
    match Key::load(file_of(input).path()) {
        Ok(key) => {
            let digits: String = key.secret().expose().iter().map(|byte| format!("{byte:02x}")).collect();
            assert!(String::from_utf8_lossy(input).to_lowercase().contains(&digits));
        }
        Err(error) => {
            let message = error.to_string();
            let mut runs = message.split(|letter: char| !letter.is_ascii_hexdigit());
            assert!(runs.all(|run| run.trim_start_matches('0').len() < 16), "{message}");
        }
    }
}

pub fn key_seeds() -> Vec<Vec<u8>> {
    vec![fs::read(vector("stored-1/mean/party-0.key")).unwrap()]
}

/// Each line claims a round or a vector, or leaves a stray folder. Nothing is ever claimed twice.
pub fn ledger(input: &[u8]) {
    let (folder, key) = (TempDir::new().unwrap(), Key::generate());
    let open = || FileLedger::within(folder.path(), &key);
    let (mut ledger, mut claimed) = (open().unwrap(), HashSet::new());
    let root = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    for line in String::from_utf8_lossy(input).lines().take(16) {
        let claim = match line.split_at_checked(2) {
            Some((kind, id)) if kind.starts_with('r') => ledger.claim_round(id, kind.as_bytes()[1]),
            Some(("v ", values)) => ledger.claim_vector(blake3::hash(values.as_bytes()).as_bytes()),
            Some(("d ", name)) if !name.contains(std::path::is_separator) => {
                let is_foreign = fs::create_dir(root.join(name)).is_ok() && name.starts_with("version-");
                match open() {
                    Ok(reopened) if !is_foreign => ledger = reopened,
                    reopened => return assert!(is_foreign && reopened.is_err()),
                }
                continue;
            }
            _ => continue,
        };
        assert!(!matches!(claim, Err(LedgerError::Storage { .. })));
        assert_eq!(claim.is_ok(), claimed.insert(line));
    }
}

pub fn ledger_seeds() -> Vec<Vec<u8>> {
    vec![b"r1round-1\nr2round-1\nv 1,2\nd .DS_Store\nr1round-1\nv 1,2\nd version-2\n".into()]
}

/// No round is accepted but the genuine one that the fuzzer was given.
pub fn beacon(input: &[u8]) {
    if let Ok((round, randomness)) = hushsum::beacon::identify(input).map_err(|error| error.to_string()) {
        assert_eq!((round.number, &randomness[..4]), (123, &b"\xfb\x8f\x7b\xc2"[..]));
    }
}

/// The genuine round, and one that is refused before the slow check of its signature.
pub fn beacon_seeds() -> Vec<Vec<u8>> {
    let text = fs::read_to_string(vector("stored-1/tree/federation.toml")).unwrap();
    let genuine = text.lines().find_map(|line| line.strip_prefix("published = ")).unwrap().trim_matches('\'');
    let short = r#"{"round":1,"randomness":"00","signature":"b7","previous_signature":"a6"}"#;
    vec![genuine.into(), short.into()]
}

type Settings = (Rule, u8, Options, Vec<TensorSpec>);

/// Any options and layout get a plan with a cost and promises, or a refusal.
pub fn options(input: &[u8]) {
    let Some((rule, parties, options, specs)) = wire::decode::<Settings>(input) else { return };
    let Ok(layout) = Layout::new(specs) else { return };
    for engine in [Engine::Batched, Engine::Bgw] {
        let planned = engine.plan(rule, parties.into(), &layout, &options);
        let Ok(plan) = planned.map_err(|error| error.to_string()) else { continue };
        _ = (plan.cost(), plan.guarantees(), plan.max_message_len());
    }
}

pub fn options_seeds() -> Vec<Vec<u8>> {
    let specs = case("mean").updates[0].layout().tensors().to_vec();
    let written = FEDERATIONS.map(|name| {
        let federation = crate::federation(name);
        (federation.rule(), federation.members().len() as u8, federation.options(), specs.clone())
    });
    let grid = Options { bits: Some(8), range: Some(1.0), ..Options::default() };
    let flat = Layout::flat(DType::Float64, 100_000).tensors().to_vec();
    let others =
        [Rule::Sum, Rule::Median, Rule::BoundedMean].map(|rule| (rule, 9, grid.clone(), flat.clone()));
    written.iter().chain(&others).map(wire::encode).collect()
}
