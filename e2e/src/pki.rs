//! Throwaway certificates.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A serving certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "local cluster authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate for host names and IP addresses.
    pub fn issue(&self, hosts: &[&str]) -> Result<Identity> {
        let key = KeyPair::generate()?;
        let params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        Ok(Identity { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

impl Identity {
    pub fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())?;
        let builder =
            ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?))
    }
}

pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("no source of randomness"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube links")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}
