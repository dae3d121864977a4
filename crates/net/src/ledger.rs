//! The ledger on disk, which keeps a key from using an id or an update twice: one empty file for each use.
//!
//! Creating a file that must not exist yet is atomic, so processes need no lock, and a crash leaves
//! nothing half written. Names are keyed hashes, which tell nothing to whoever lacks the key.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hushsum::crypto::{Digest, Secret};
use hushsum::{Ledger, LedgerError};

use crate::{Error, FileFault, Key, disk, mounts};

const VERSION: &str = "version-";

/// A [`Ledger`] that outlives restarts, and that any number of processes can share.
#[derive(Debug, Clone)]
pub struct FileLedger {
    entries: PathBuf,
    secret: Arc<Secret>,
    allow_repeat: bool,
}

impl FileLedger {
    /// The key's ledger, in `folder` or else beside the key's file. It is created if need be, unless it would
    /// be lost while the key lives on. One that exists always opens.
    pub fn open(key_file: &Path, key: &Key, folder: Option<&Path>) -> Result<Self, Error> {
        let resolve = |path: &Path| path.canonicalize().map_err(|error| FileFault::Io(error).at(path));
        let key_file = resolve(key_file)?;
        let folder = folder.unwrap_or(disk::folder_of(&key_file));
        let root = root(folder, key);
        if !root.exists() {
            let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
            if let Some(cause) = mounts::transience(&key_file, &resolve(nearest)?) {
                return Err(FileFault::Transient(cause).at(&root));
            }
        }
        Self::within(folder, key)
    }

    /// The ledger beside the key's file. It is named after the public key, so renaming the file, or a
    /// symbolic link to it, does not start a new one. A copy or a hard link in another folder does.
    pub fn beside(key_file: &Path, key: &Key) -> Result<Self, Error> {
        Self::open(key_file, key, None)
    }

    /// The ledger of a key that need not come from a file. The caller makes sure that the folder lasts.
    pub fn within(folder: &Path, key: &Key) -> Result<Self, Error> {
        let root = root(folder, key);
        let entries = create_folders(&root).map_err(|fault| fault.at(&root))?;
        Ok(Self { entries, secret: key.secret().derive("ledger", &()).into(), allow_repeat: false })
    }

    /// The same ledger, which lets a vector enter another aggregation if `allow` is set. Ids stay
    /// single-use.
    pub fn allowing_repeats(&self, allow: bool) -> Self {
        Self { allow_repeat: allow, ..self.clone() }
    }

    /// Refuses a vector that [`claim_vector`](Ledger::claim_vector) would refuse, and records nothing.
    pub fn check_vector(&self, digest: &Digest) -> Result<(), LedgerError> {
        self.check(&self.vector(digest))
    }

    fn round(&self, id: &str, round: u8) -> Entry {
        let refusal = Some(LedgerError::IdUsed { id: id.into() });
        Entry { path: self.path(self.secret.derive("round", &(id, round))), refusal }
    }

    fn vector(&self, digest: &Digest) -> Entry {
        let refusal = (!self.allow_repeat).then_some(LedgerError::VectorUsed);
        Entry { path: self.path(self.secret.derive("vector", digest)), refusal }
    }

    fn path(&self, name: Secret) -> PathBuf {
        self.entries.join(base16ct::lower::encode_string(name.expose()))
    }

    fn check(&self, entry: &Entry) -> Result<(), LedgerError> {
        let exists = entry.path.try_exists().map_err(|error| self.storage(error))?;
        entry.refusal.clone().filter(|_| exists).map_or(Ok(()), Err)
    }

    fn claim(&self, entry: Entry) -> Result<(), LedgerError> {
        match File::create_new(&entry.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => entry.refusal.map_or(Ok(()), Err),
            created => created
                .and_then(|file| file.sync_all())
                .and_then(|()| disk::sync_folder(&self.entries))
                .map_err(|error| self.storage(error)),
        }
    }

    fn storage(&self, error: io::Error) -> LedgerError {
        LedgerError::Storage { cause: format!("{}: {error}", self.entries.display()) }
    }
}

fn root(folder: &Path, key: &Key) -> PathBuf {
    folder.join(format!("ledger-{}", base16ct::lower::encode_string(&key.public().0[..8])))
}

/// Creates the folders, and returns that of the entries. A ledger that another release has written to
/// is refused, since its entries would be overlooked.
fn create_folders(root: &Path) -> Result<PathBuf, FileFault> {
    let entries = root.join(format!("{VERSION}1"));
    if !entries.is_dir() {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&entries).map_err(FileFault::NoLedger)?;
        [root, disk::folder_of(root)].into_iter().try_for_each(disk::sync_folder)?;
    }
    for entry in fs::read_dir(root)? {
        let name = entry?.file_name();
        if let Some(found) = name.to_string_lossy().strip_prefix(VERSION).filter(|&found| found != "1") {
            return Err(FileFault::Version { found: found.into() });
        }
    }
    Ok(entries)
}

/// The file that records one use.
struct Entry {
    path: PathBuf,
    /// The error to give if the entry exists already, or `None` if a repeat is allowed.
    refusal: Option<LedgerError>,
}

impl Ledger for FileLedger {
    fn claim_round(&self, id: &str, round: u8) -> Result<(), LedgerError> {
        self.claim(self.round(id, round))
    }

    fn claim_vector(&self, digest: &Digest) -> Result<(), LedgerError> {
        self.claim(self.vector(digest))
    }
}

/// Only checks claims until [`commit`](Self::commit), which must come before the party's first message
/// leaves. A party that finds nobody to aggregate with has then used up neither its id nor its update.
pub(crate) struct Deferred {
    ledger: FileLedger,
    pending: Mutex<Option<Vec<Entry>>>,
}

impl Deferred {
    pub fn new(ledger: FileLedger) -> Self {
        Self { ledger, pending: Mutex::new(Some(Vec::new())) }
    }

    pub fn commit(&self) -> Result<(), LedgerError> {
        let pending = self.pending.lock().expect("claims do not panic").take();
        pending.into_iter().flatten().try_for_each(|entry| self.ledger.claim(entry))
    }

    fn claim(&self, entry: Entry) -> Result<(), LedgerError> {
        match &mut *self.pending.lock().expect("claims do not panic") {
            Some(pending) => self.ledger.check(&entry).map(|()| pending.push(entry)),
            None => self.ledger.claim(entry),
        }
    }
}

impl Ledger for Deferred {
    fn claim_round(&self, id: &str, round: u8) -> Result<(), LedgerError> {
        self.claim(self.ledger.round(id, round))
    }

    fn claim_vector(&self, digest: &Digest) -> Result<(), LedgerError> {
        self.claim(self.ledger.vector(digest))
    }
}
