//! A site's secret key, its file, and the way that public keys are written.

use std::path::Path;
use std::sync::Arc;

use hushsum::crypto::Secret;
use hushsum::{Identity, PublicKey, Rng};
use zeroize::Zeroizing;

use crate::disk::{self, Readers};
use crate::{Error, FileFault};

const PUBLIC: &str = "ed25519:";
const SECRET: &str = "hushsum-secret-key-v";

/// The secret of a member or a server. It signs protocol messages and TLS handshakes, which cannot be
/// mistaken for each other: the former are 32-byte hashes, and the latter are longer.
#[derive(Debug)]
pub struct Key {
    secret: Secret,
    identity: Arc<Identity>,
}

impl Key {
    /// A new key, from the system's randomness.
    pub fn generate() -> Self {
        Self::new(Rng::system().secret())
    }

    fn new(secret: Secret) -> Self {
        Self { identity: Identity::from_secret(&secret).into(), secret }
    }

    /// Reads a key file. On Unix, one that others can use is refused.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let load = || {
            let (text, _status) = disk::read(path, 1 << 12)?;
            let key = Self::parse(&Zeroizing::new(text))?;
            #[cfg(unix)]
            {
                let mode = std::os::unix::fs::MetadataExt::mode(&_status) & 0o777;
                if mode & 0o077 != 0 {
                    return Err(FileFault::Exposed { mode });
                }
            }
            Ok(key)
        };
        load().map_err(|fault: FileFault| fault.at(path))
    }

    /// It is parsed by hand, since a library's error might quote the secret.
    fn parse(text: &str) -> Result<Self, FileFault> {
        let line = text
            .trim_start_matches('\u{feff}')
            .split(['\n', '\r'])
            .find_map(|line| line.trim().strip_prefix(SECRET));
        let (version, digits) = line.and_then(|line| line.split_once(':')).ok_or(FileFault::NotAKey)?;
        match version.parse::<u8>() {
            Ok(1) => from_hex(digits).map(|bytes| Self::new(Secret::new(*bytes))).ok_or(FileFault::NotAKey),
            Ok(_) => Err(FileFault::Version { found: version.into() }),
            Err(_) => Err(FileFault::NotAKey),
        }
    }

    /// Writes a new file, which on Unix only its owner can read. An existing file is left alone.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let mut text = Zeroizing::new(String::with_capacity(512));
        *text += "# A secret key of hushsum. It never leaves this site. Its public key is\n# ";
        text.extend([&format_public(&self.public()), "\n", SECRET, "1:"]);
        text.extend([&Zeroizing::new(base16ct::lower::encode_string(self.secret.expose())), "\n"]);
        disk::create(path, text.as_bytes(), Readers::Owner).map_err(|fault| fault.at(path))
    }

    /// The half that goes into the federation file.
    pub fn public(&self) -> PublicKey {
        self.identity.public()
    }

    /// What the protocols sign with.
    pub fn identity(&self) -> Arc<Identity> {
        self.identity.clone()
    }

    /// The secret itself, from which other keys can be derived under labels of their own.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }
}

/// A public key, as federation files write it.
pub fn format_public(key: &PublicKey) -> String {
    format!("{PUBLIC}{}", base16ct::lower::encode_string(&key.0))
}

pub(crate) fn parse_public(text: &str) -> Option<PublicKey> {
    from_hex(text.trim().strip_prefix(PUBLIC)?).map(|bytes| PublicKey(*bytes))
}

fn from_hex(digits: &str) -> Option<Zeroizing<[u8; 32]>> {
    let mut bytes = Zeroizing::new([0; 32]);
    let whole = base16ct::mixed::decode(digits, &mut *bytes).ok()?.len() == 32;
    whole.then_some(bytes)
}
