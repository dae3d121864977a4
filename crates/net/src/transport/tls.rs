//! TLS 1.3 in which both ends show a bare Ed25519 key (RFC 7250) that the federation file pins. There
//! are no certificates, authorities or host names, and no session is resumed.

use std::sync::Arc;

use hushsum::{PublicKey, Roster};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use zeroize::Zeroizing;

use crate::Key;

/// The DER that precedes the 32 bytes of an Ed25519 key (RFC 8410).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const SECRET_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

const PROTOCOL: &[u8] = b"hushsum";

/// The refusal of a key that is not pinned. The other end gets the alert `access_denied`.
pub const NOT_PINNED: Error = Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// One site's side of every handshake.
pub struct Tls {
    provider: Arc<CryptoProvider>,
    own: Arc<CertifiedKey>,
}

impl Tls {
    pub fn new(key: &Key) -> Self {
        let secret = Zeroizing::new([SECRET_PREFIX, key.secret().expose()].concat());
        let signer = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(&secret[..]));
        let public = [PUBLIC_PREFIX, &key.public().0].concat();
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
        Self {
            provider: CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() }.into(),
            own: CertifiedKey::new(vec![public.into()], signer.expect("any 32 bytes are a key")).into(),
        }
    }

    /// Admits the members of the roster.
    pub fn acceptor(&self, roster: &Roster) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the cipher suite is one of TLS 1.3")
            .with_client_cert_verifier(self.pin(roster.clone()))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.own.clone())));
        config.alpn_protocols = vec![PROTOCOL.into()];
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Arc::new(config).into()
    }

    /// Talks to the holder of this key alone.
    pub fn connector(&self, peer: PublicKey) -> TlsConnector {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the cipher suite is one of TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.pin(Roster::new(vec![peer]).expect("one key is distinct")))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.own.clone())));
        config.alpn_protocols = vec![PROTOCOL.into()];
        (config.resumption, config.enable_sni) = (Resumption::disabled(), false);
        Arc::new(config).into()
    }

    fn pin(&self, keys: Roster) -> Arc<Pinned> {
        Arc::new(Pinned { keys, provider: self.provider.clone() })
    }
}

/// The position in the roster of the key that the other end showed, unless anyone could have.
pub fn position(roster: &Roster, shown: &CertificateDer) -> Option<usize> {
    let key = PublicKey(shown.strip_prefix(PUBLIC_PREFIX)?.try_into().ok()?);
    roster.position(&key).ok().filter(|_| !key.has_low_order())
}

#[derive(Debug)]
struct Pinned {
    keys: Roster,
    provider: Arc<CryptoProvider>,
}

/// What checking a server and checking a client have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let (key, algorithms) = (key[..].into(), &self.provider.signature_verification_algorithms);
            rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        position(&self.keys, key).map(|_| ServerCertVerified::assertion()).ok_or(NOT_PINNED)
    }

    signature_checks!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        position(&self.keys, key).map(|_| ClientCertVerified::assertion()).ok_or(NOT_PINNED)
    }

    signature_checks!();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each end completes the handshake.
    async fn shake(client: &Tls, server: &Tls, [member, pinned]: [PublicKey; 2]) -> [bool; 2] {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (connector, acceptor) =
            (client.connector(pinned), server.acceptor(&Roster::new(vec![member]).unwrap()));
        let (client, server) =
            tokio::join!(connector.connect("x".try_into().unwrap(), near), acceptor.accept(far));
        [client.is_ok(), server.is_ok()]
    }

    #[test]
    fn a_placeholder_key_admits_nobody() {
        let roster = Roster::new(vec![PublicKey([0; 32])]).unwrap();
        assert_eq!(position(&roster, &[PUBLIC_PREFIX, &[0; 32]].concat().into()), None);
    }

    #[tokio::test]
    async fn showing_a_pinned_key_without_its_secret_is_not_enough() {
        let keys = [(); 3].map(|()| Key::generate());
        let ([client, server, stranger], pins) =
            (keys.each_ref().map(Tls::new), [keys[0].public(), keys[1].public()]);
        let posing_as = |victim: &Tls| Tls {
            provider: stranger.provider.clone(),
            own: CertifiedKey::new(victim.own.cert.clone(), stranger.own.key.clone()).into(),
        };
        assert_eq!(shake(&client, &server, pins).await, [true, true]);
        for impostor in [&stranger, &posing_as(&client)] {
            assert!(!shake(impostor, &server, pins).await[1]);
        }
        for impostor in [&stranger, &posing_as(&server)] {
            assert!(!shake(&client, impostor, pins).await[0]);
        }
    }
}
