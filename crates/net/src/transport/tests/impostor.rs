//! A federation on loopback, and sites of it that hold a real key and then say what they like.

use std::io;

use hushsum::{PublicKey, Update};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::link::frame::{Frame, greeting};
use crate::transport::tls::Tls;
use crate::{Contribution, Draft, Error, Federation, Key, Outcome, Party, Server};

pub const ID: &str = "id";

pub struct Sites {
    folder: TempDir,
    pub federation: Federation,
    /// The address and key of the server, or else of party 0.
    pub listener: (String, PublicKey),
}

impl Sites {
    pub fn new(draft: Draft, parties: usize, edit: impl Fn(String) -> String) -> Self {
        let folder = TempDir::new().unwrap();
        draft.create(folder.path(), parties).unwrap();
        let file = folder.path().join(Draft::FILE);
        std::fs::write(&file, edit(std::fs::read_to_string(&file).unwrap())).unwrap();
        let federation = Federation::load(&file).unwrap();
        let site = federation.server().unwrap_or(&federation.members()[0]);
        Self { listener: (site.address.clone().unwrap(), site.key), folder, federation }
    }

    pub fn key(&self, name: &str) -> Key {
        Key::load(&self.folder.path().join(format!("{name}.key"))).unwrap()
    }

    pub fn server(&self) -> Option<Server> {
        self.federation.server().map(|_| Server::new(self.federation.clone(), &self.key("server")).unwrap())
    }

    pub fn party(&self, party: usize) -> Party {
        let path = |name: &str| self.folder.path().join(name);
        Party::open(&path(Draft::FILE), &path(&format!("party-{party}.key"))).unwrap()
    }

    /// Makes a TLS handshake with the listener, with any key.
    pub async fn handshake(&self, key: &Key) -> io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(&self.listener.0).await?;
        Tls::new(key).connector(self.listener.1).connect("x".try_into().unwrap(), socket).await
    }

    /// Connects and greets as a member.
    pub async fn enter(&self, party: usize, version: u32) -> io::Result<TlsStream<TcpStream>> {
        let mut stream = self.handshake(&self.key(&format!("party-{party}"))).await?;
        self.greet(&mut stream, version).await.map(|()| stream)
    }

    pub async fn greet(
        &self,
        stream: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
        version: u32,
    ) -> io::Result<()> {
        let mut greeting = greeting(&self.federation.fingerprint());
        greeting[..4].copy_from_slice(&version.to_le_bytes());
        stream.write_all(&greeting).await?;
        stream.flush().await?;
        stream.read_exact(&mut greeting).await.map(drop)
    }
}

pub fn frames(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.into_iter().for_each(|frame| frame.encode(&mut bytes));
    bytes
}

/// Takes part, unless that takes longer than any run that does not hang.
pub fn aggregate(party: &mut Party, update: Update) -> Result<Outcome, Error> {
    party.aggregate(Contribution::new(ID, update), &mut patient())
}

pub fn patient() -> impl FnMut(f64) -> bool {
    let start = std::time::Instant::now();
    move |_| start.elapsed().as_secs() < 60
}
