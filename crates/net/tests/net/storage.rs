//! Key files and ledgers.

use std::fs;

use hushsum::{Ledger, LedgerError, Update};
use hushsum_net::{FileLedger, Key, key};
use tempfile::TempDir;

/// The secret key of that document's first test vector.
const RFC_8032_SECRET: &str = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";

#[test]
fn a_key_file_has_a_fixed_format() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("site.key");
    let new = Key::generate();
    new.save(&path).unwrap();
    assert_eq!(Key::load(&path).unwrap().public(), new.public());
    assert!(format!("{new:?}").contains("[secret]"));

    let secret = RFC_8032_SECRET;
    let load = |text: String| fs::write(&path, text).map(|()| Key::load(&path)).unwrap();
    let public = load(format!("# ours\r\nhushsum-secret-key-v1:{secret} \r\n")).unwrap().public();
    assert_eq!(
        key::format_public(&public),
        "ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
    );
    for text in
        [format!("\u{feff}hushsum-secret-key-v1:{secret}"), format!("#\rhushsum-secret-key-v1:{secret}\r")]
    {
        assert_eq!(load(text).unwrap().public(), public);
    }
    assert!(
        load(format!("hushsum-secret-key-v2:{secret}")).unwrap_err().to_string().contains("version \"2\"")
    );
    assert!(
        load(format!("hushsum-secret-key-v1:{}", &secret[2..])).unwrap_err().to_string().contains("damaged")
    );
}

/// A change to any hash under these names would make every ledger forget what it holds.
#[test]
fn a_ledger_of_version_1_is_still_read() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("site.key");
    Key::generate().save(&path).unwrap();
    fs::write(&path, format!("hushsum-secret-key-v1:{RFC_8032_SECRET}")).unwrap();
    let entries = folder.path().join("ledger-d75a980182b10ab7/version-1");
    fs::create_dir_all(&entries).unwrap();
    for name in [
        "132b0d814e80c424d6dcbb7c806dbeb9aa47e942ca8c645c3a40565108562dc1",
        "0ba24ee0842b39c009794ea1107fe3b69e493bd471fa49df582b003d898e5930",
    ] {
        fs::write(entries.join(name), "").unwrap();
    }
    let ledger = FileLedger::beside(&path, &Key::load(&path).unwrap()).unwrap();
    assert_eq!(ledger.claim_round("round-1", 0), Err(LedgerError::IdUsed { id: "round-1".into() }));
    assert_eq!(ledger.claim_vector(&Update::from(vec![1f32, 2.0]).digest()), Err(LedgerError::VectorUsed));
}

#[test]
fn of_many_who_claim_at_once_one_succeeds() {
    let (folder, key) = (TempDir::new().unwrap(), Key::generate());
    let claim = || {
        let ledger = FileLedger::within(folder.path(), &key).unwrap();
        (0..20).filter(|id| ledger.claim_round(&id.to_string(), 0).is_ok()).count()
    };
    let won =
        std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(claim)).map(|thread| thread.join().unwrap()));
    assert_eq!(won.iter().sum::<usize>(), 20);
}

#[test]
fn a_ledger_outlives_its_process_and_the_name_of_the_key() {
    let (folder, key) = (TempDir::new().unwrap(), Key::generate());
    let [old, new] = ["old.key", "new.key"].map(|name| folder.path().join(name));
    key.save(&old).unwrap();
    let first = FileLedger::beside(&old, &key).unwrap();
    first.claim_round("../one", 1).unwrap();
    first.allowing_repeats(true).claim_vector(&[7; 32]).unwrap();
    fs::rename(&old, &new).unwrap();

    let second = FileLedger::beside(&new, &key).unwrap();
    let used = Err(LedgerError::IdUsed { id: "../one".into() });
    assert_eq!(second.allowing_repeats(true).claim_round("../one", 1), used);
    assert_eq!(second.claim_vector(&[7; 32]), Err(LedgerError::VectorUsed));
    second.allowing_repeats(true).claim_vector(&[7; 32]).unwrap();
    second.claim_round("../one", 2).unwrap();
}

#[test]
fn a_ledger_shows_no_digest_and_fails_closed() {
    let entry = |folder: &TempDir, key: &Key| {
        FileLedger::within(folder.path(), key).unwrap().claim_vector(&[7; 32]).unwrap();
        let only = |path: &std::path::Path| fs::read_dir(path).unwrap().next().unwrap().unwrap().path();
        only(&only(&only(folder.path())))
    };
    let (folders, key) = ([(); 2].map(|()| TempDir::new().unwrap()), Key::generate());
    let ours = entry(&folders[0], &key);
    assert_ne!(ours.file_name(), entry(&folders[1], &Key::generate()).file_name());

    let (ledger, entries) = (FileLedger::within(folders[0].path(), &key).unwrap(), ours.parent().unwrap());
    fs::rename(entries, entries.with_file_name("version-2")).unwrap();
    assert!(matches!(ledger.claim_round("id", 0), Err(LedgerError::Storage { .. })));
    assert!(FileLedger::within(folders[0].path(), &key).unwrap_err().to_string().contains("version \"2\""));
}
