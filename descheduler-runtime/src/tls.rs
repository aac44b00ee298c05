//! The serving certificate and TLS settings, in the terms of Kubernetes' `--tls-*` flags.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedCipherSuite};
use tracing::debug;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: rustls::pki_types::pem::Error },
    #[error("cannot serve with the certificate {}", path.display())]
    Unusable { path: PathBuf, source: rustls::Error },
    #[error("cannot make a self-signed certificate")]
    SelfSign(#[from] rcgen::Error),
    #[error("the TLS settings cannot be met")]
    Settings(#[from] rustls::Error),
}

/// The default is a self-signed certificate, TLS 1.2 or later, and every suite of rustls.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Reread at each handshake, so a rotation needs no restart.
    pub certificate: Option<KeyPair>,
    pub sni_certificates: Vec<SniCertificate>,
    pub min_version: MinVersion,
    /// IANA names. As in Go, they narrow TLS 1.2 only. Those that rustls lacks are left out.
    pub cipher_suites: Vec<String>,
    /// IANA numbers of key exchange groups.
    pub curves: Vec<u16>,
}

/// Paths of a PEM certificate chain and its private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A certificate for clients that ask for certain names, written `tls.crt,tls.key[:name,...]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SniCertificate {
    files: KeyPair,
    /// When empty, the certificate's own names count.
    names: Vec<String>,
}

/// Parsed from Go's names, such as `VersionTLS12`. Nothing older than 1.2 is ever offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MinVersion {
    #[default]
    Tls12,
    Tls13,
}

impl FromStr for MinVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "" | "versiontls10" | "versiontls11" | "versiontls12" => Ok(Self::Tls12),
            "versiontls13" => Ok(Self::Tls13),
            _ => Err("expected VersionTLS10, VersionTLS11, VersionTLS12 or VersionTLS13"),
        }
    }
}

impl FromStr for SniCertificate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (files, names) = text.split_once(':').unwrap_or((text, ""));
        let (certificate, key) = files.split_once(',').ok_or("expected CERTIFICATE,KEY[:NAME,...]")?;
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        Ok(Self {
            files: KeyPair { certificate: certificate.trim().into(), key: key.trim().into() },
            names: names.map(str::to_ascii_lowercase).collect(),
        })
    }
}

impl Tls {
    pub(crate) fn server_config(&self) -> Result<ServerConfig, Error> {
        let default = match &self.certificate {
            Some(files) => Certificate::from_files(files)?,
            None => Certificate::self_signed()?,
        };
        let named = self.sni_certificates.iter();
        let named = named.map(|sni| Ok((sni.names.clone(), Certificate::from_files(&sni.files)?)));
        let certificates = Certificates { default, named: named.collect::<Result<_, Error>>()? };
        self.presenting(Arc::new(certificates))
    }

    /// These settings, with certificates from another source.
    pub fn presenting(&self, certificates: Arc<dyn ResolvesServerCert>) -> Result<ServerConfig, Error> {
        let versions: &[_] = match self.min_version {
            MinVersion::Tls12 => &[&TLS13, &TLS12],
            MinVersion::Tls13 => &[&TLS13],
        };
        Ok(ServerConfig::builder_with_provider(Arc::new(self.provider()))
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_cert_resolver(certificates))
    }

    fn provider(&self) -> CryptoProvider {
        let mut provider = ring_provider();
        if !self.cipher_suites.is_empty() {
            provider.cipher_suites.retain(|suite| self.allows(suite));
        }
        if !self.curves.is_empty() {
            provider.kx_groups.retain(|group| self.curves.contains(&group.name().into()));
        }
        provider
    }

    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        let name = suite.suite().as_str().unwrap_or_default();
        // Go also knows the ChaCha20 suites without their hash.
        let short = name.strip_suffix("_SHA256").unwrap_or(name);
        suite.tls13().is_some() || self.cipher_suites.iter().any(|listed| listed == name || listed == short)
    }
}

/// The certificates in a PEM bundle that can be read, as kube takes them.
pub fn certificates_in(pem: &[u8]) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect()
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube links")]
pub(crate) fn ring_provider() -> CryptoProvider {
    ring::default_provider()
}

#[derive(Debug)]
struct Certificates {
    default: Certificate,
    named: Vec<(Vec<String>, Certificate)>,
}

impl Certificates {
    fn for_host(&self, host: Option<&str>) -> Arc<CertifiedKey> {
        let named = self.named.iter().find_map(|(patterns, certificate)| {
            let (host, key) = (host?, certificate.current());
            let fits = match patterns.as_slice() {
                [] => is_issued_for(&key, host),
                patterns => patterns.iter().any(|pattern| host_matches(pattern, host)),
            };
            fits.then_some(key)
        });
        named.unwrap_or_else(|| self.default.current())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.for_host(hello.server_name()))
    }
}

fn host_matches(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest == domain),
        None => pattern == host,
    }
}

fn is_issued_for(key: &CertifiedKey, host: &str) -> bool {
    let leaf = key.end_entity_cert().and_then(ParsedCertificate::try_from);
    matches!((leaf, ServerName::try_from(host)),
        (Ok(leaf), Ok(host)) if rustls::client::verify_server_name(&leaf, &host).is_ok())
}

#[derive(Debug)]
struct Certificate {
    files: Option<KeyPair>,
    last_good: Mutex<Arc<CertifiedKey>>,
}

impl Certificate {
    fn from_files(files: &KeyPair) -> Result<Self, Error> {
        Ok(Self { files: Some(files.clone()), last_good: Mutex::new(Arc::new(files.load()?)) })
    }

    fn self_signed() -> Result<Self, Error> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        let private_key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let key = CertifiedKey::from_der(vec![made.cert.into()], private_key, &ring_provider())?;
        Ok(Self { files: None, last_good: Mutex::new(Arc::new(key)) })
    }

    /// Halfway through a rotation the files do not match, and the last good pair serves on.
    fn current(&self) -> Arc<CertifiedKey> {
        let mut last_good = self.last_good.lock();
        match self.files.as_ref().map(KeyPair::load) {
            Some(Ok(key)) => *last_good = Arc::new(key),
            Some(Err(err)) => debug!(%err, "Keeping the previous serving certificate"),
            None => {}
        }
        Arc::clone(&last_good)
    }
}

impl KeyPair {
    fn load(&self) -> Result<CertifiedKey, Error> {
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .map_err(|source| Error::Read { path: self.certificate.clone(), source })?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|source| Error::Read { path: self.key.clone(), source })?;
        CertifiedKey::from_der(chain, key, &ring_provider())
            .map_err(|source| Error::Unusable { path: self.certificate.clone(), source })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn issue(folder: &Path, host: &str) -> KeyPair {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let files = KeyPair {
            certificate: folder.join(format!("{host}.crt")),
            key: folder.join(format!("{host}.key")),
        };
        fs::write(&files.certificate, made.cert.pem()).unwrap();
        fs::write(&files.key, made.signing_key.serialize_pem()).unwrap();
        files
    }

    #[test]
    fn a_rotation_takes_effect_once_both_files_match() {
        let folder = tempfile::tempdir().unwrap();
        let (served, next) = (issue(folder.path(), "old"), issue(folder.path(), "new"));
        let certificate = Certificate::from_files(&served).unwrap();
        fs::copy(&next.certificate, &served.certificate).unwrap();
        assert!(is_issued_for(&certificate.current(), "old"));
        fs::copy(&next.key, &served.key).unwrap();
        assert!(is_issued_for(&certificate.current(), "new"));
    }

    #[test]
    fn the_requested_host_picks_the_certificate() {
        let folder = tempfile::tempdir().unwrap();
        let load = |host| Certificate::from_files(&issue(folder.path(), host)).unwrap();
        let certificates = Certificates {
            default: load("default"),
            named: vec![(vec!["*.svc".into()], load("listed")), (vec![], load("own.example"))],
        };
        for (asked, served) in [
            (Some("metrics.svc"), "listed"),
            (Some("a.metrics.svc"), "default"),
            (Some("own.example"), "own.example"),
            (None, "default"),
        ] {
            assert!(is_issued_for(&certificates.for_host(asked), served), "{asked:?}");
        }
    }

    #[test]
    fn listed_suites_narrow_tls_1_2_only() {
        let listed = ["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_RSA_WITH_AES_128_CBC_SHA"];
        let tls = Tls { cipher_suites: listed.map(String::from).into(), ..Tls::default() };
        let (modern, older): (Vec<_>, Vec<_>) =
            tls.provider().cipher_suites.into_iter().partition(|suite| suite.tls13().is_some());
        assert_eq!((modern.len(), older.len()), (3, 1));
        assert!(tls.server_config().is_ok());
    }

    #[test]
    fn curves_that_are_all_unknown_are_refused() {
        assert!(Tls { curves: vec![1], ..Tls::default() }.server_config().is_err());
    }
}
