//! Key files, federation files and ledgers that release 0.1.0 wrote. Every later release must open them,
//! so these vectors and tests never change. The keys guard nothing.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use hushsum::{InputError, Ledger, LedgerError, Plan, Rng, Tensor, Update, committee, sum};
use hushsum_harness::{federation, vector};
use hushsum_net::{Federation, FileLedger, Key};
use tempfile::TempDir;

/// Git keeps no file private, and a ledger is written to.
fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copied = to.join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir(&copied).unwrap();
            copy(&entry.path(), &copied);
        } else {
            let private = tempfile::NamedTempFile::new_in(to).unwrap();
            fs::write(&private, fs::read(entry.path()).unwrap()).unwrap();
            private.persist(copied).unwrap();
        }
    }
}

/// Party 0 of a federation, as it was after the aggregation "round-1".
fn site(name: &str) -> (TempDir, Key, FileLedger) {
    let folder = TempDir::new().unwrap();
    copy(&vector("stored-1").join(name), folder.path());
    let path = folder.path().join("party-0.key");
    let key = Key::load(&path).unwrap();
    let ledger = FileLedger::beside(&path, &key).unwrap();
    (folder, key, ledger)
}

#[test]
fn federation_files_keep_their_meaning() {
    for (name, fingerprint) in [
        ("mean", "8cbc-6e15-2a89-beb8-ae5b-fc6e-cd94-61df-75b8-09f7"),
        ("median", "ab84-f02e-9724-8bd2-de8c-6ab2-e14a-35da-0733-3b45"),
        ("compact", "78c6-9e59-fa08-ca6b-44d3-492c-e3c5-bd5b-82c1-6403"),
        ("sign", "0e13-7295-1225-b070-c3d2-25cb-cfb6-31e0-e98b-2acd"),
        ("bounded-mean", "c1e4-6485-33c5-b9cb-dd05-518b-c5b1-8164-b25f-55d5"),
        ("tree", "cd5d-48f2-5655-a555-bb23-0e6c-4946-c7e5-821c-5149"),
    ] {
        let federation = federation(name);
        assert_eq!(federation.fingerprint().to_string(), fingerprint);
        federation.check_reachable().unwrap();
        federation.session("id", Update::from(vec![0f32; 1000]).layout(), None).unwrap();
    }
    // What the fingerprint leaves out.
    let server = federation("tree").server().unwrap().clone();
    assert_eq!(
        [server.address, server.listen, server.metrics].map(Option::unwrap),
        ["[::1]:7700", "[::1]:7701", "localhost:9464"]
    );
}

#[test]
fn key_files_give_the_keys_of_their_federation() {
    let ((folder, key, _), federation) = (site("mean"), federation("mean"));
    assert_eq!(federation.position(&key.public()).unwrap(), 0);
    let server = Key::load(&folder.path().join("server.key")).unwrap();
    assert_eq!(server.public(), federation.server().unwrap().key);
}

fn used() -> LedgerError {
    LedgerError::IdUsed { id: "round-1".into() }
}

#[test]
fn the_ledger_of_a_sum_still_guards_its_id_and_update() {
    let ((_folder, key, ledger), federation) = (site("mean"), federation("mean"));
    let weights = Tensor::from((0..300_000).collect::<Vec<i32>>());
    let update = Update::new([("weights", weights), ("bias", vec![0.5f32, -1.0].into())]).unwrap();
    let start = |id| {
        let Ok((session, Plan::Sum(plan))) = federation.session(id, update.layout(), None) else { panic!() };
        let site = sum::Site { identity: key.identity(), ledger: Arc::new(ledger.clone()) };
        sum::Client::new(sum::Job::new(plan, session)?, site, update.clone(), 1, Rng::system())
    };
    assert_eq!(start("round-1").err(), Some(used().into()));
    let repeat = start("round-2").unwrap();
    assert_eq!(
        repeat.update_digests().try_for_each(|digest| ledger.check_vector(digest)),
        Err(LedgerError::VectorUsed)
    );
    (1..=5).for_each(|round| assert_eq!(ledger.claim_round("round-1", round), Err(used())));
}

#[test]
fn the_ledger_of_a_median_still_guards_its_id_and_update() {
    let ((_folder, key, ledger), federation) = (site("median"), federation("median"));
    let start = |id, update: Update| {
        let Ok((session, Plan::Committee(plan))) = federation.session(id, update.layout(), None) else {
            panic!()
        };
        let job = committee::Job::new(plan, session).unwrap();
        committee::Party::new(job, key.identity(), update, &ledger, Rng::system()).err()
    };
    assert_eq!(start("round-1", vec![3f32, 4.0].into()), Some(used().into()));
    assert_eq!(start("round-2", vec![1f32, 2.0].into()), Some(InputError::from(LedgerError::VectorUsed)));
    assert_eq!(start("round-3", vec![3f32, 4.0].into()), None);
}

#[test]
fn a_later_version_of_each_is_refused_by_name() {
    let (folder, key, _) = site("mean");
    let path = |name| folder.path().join(name);
    let bump = |name, old, new| {
        fs::write(path(name), fs::read_to_string(path(name)).unwrap().replace(old, new)).unwrap();
        path(name)
    };
    fs::create_dir(path("ledger-3453cc9b11456c27/version-200")).unwrap();
    for error in [
        FileLedger::within(folder.path(), &key).unwrap_err(),
        Key::load(&bump("party-0.key", "key-v1:", "key-v200:")).unwrap_err(),
        Federation::load(&bump("federation.toml", "version = 1", "version = 200")).unwrap_err(),
    ] {
        assert!(error.to_string().replace('"', "").contains("format version 200"), "{error}");
    }
}
