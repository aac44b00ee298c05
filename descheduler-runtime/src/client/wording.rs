//! Says in an admin's words why no connection or login came about.

use std::error::Error;
use std::io;

use kube::client::RustlsTlsError;
use kube::config::KubeconfigError;
use rustls::{AlertDescription, CertificateError};

const USABLE_KEYS: &str = "RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519";
/// kubectl has Go's TLS library, which takes more than rustls does.
const WAY_ROUND: &str = "or point a kubeconfig at `kubectl proxy`";

pub fn of_kubeconfig(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, path) => format!("{}: {cause}", path.display()),
        KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
        KubeconfigError::CurrentContextNotSet => "it has no current-context".to_owned(),
        KubeconfigError::ParseProxyUrl(cause) => {
            format!("its proxy-url, or else HTTPS_PROXY or HTTP_PROXY, is no URL: {cause}")
        }
        error => error.to_string(),
    }
}

pub fn of_call(error: &kube::Error) -> String {
    let causes = || std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| cause_of(error));
    let root = causes().last().map_or_else(String::new, ToString::to_string);
    if let kube::Error::RustlsTls(error) = error {
        return of_own_certificate(error).unwrap_or_else(|| error.to_string());
    }
    let of_server = causes().find_map(|cause| of_handshake(cause.downcast_ref()?));
    of_server.unwrap_or(root)
}

/// An I/O error's `source` skips the error that it wraps.
fn cause_of<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e (dyn Error + 'static)> {
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn of_own_certificate(error: &RustlsTlsError) -> Option<String> {
    Some(match error {
        RustlsTlsError::InvalidPrivateKey(rustls::Error::InvalidCertificate(fault)) => {
            format!("the client certificate {}, {WAY_ROUND}", of_certificate(fault)?)
        }
        RustlsTlsError::InvalidPrivateKey(rustls::Error::InconsistentKeys(_)) => {
            "the client key does not belong to the client certificate".to_owned()
        }
        RustlsTlsError::InvalidPrivateKey(_)
        | RustlsTlsError::MissingPrivateKey
        | RustlsTlsError::UnknownPrivateKeyFormat => {
            format!(
                "the client key is of a kind that is not supported; use an unencrypted one that is {USABLE_KEYS}, {WAY_ROUND}"
            )
        }
        _ => return None,
    })
}

fn of_handshake(error: &rustls::Error) -> Option<String> {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error {
        rustls::Error::InvalidCertificate(fault) => {
            Some(format!("the server's certificate {}", of_certificate(fault)?))
        }
        rustls::Error::PeerIncompatible(_)
        | rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) => {
            Some(format!(
                "the server agreed on no TLS settings ({error}); it must offer TLS 1.3, or 1.2 with ECDHE and \
                 AES-GCM or ChaCha20, and have a key that is {USABLE_KEYS}"
            ))
        }
        _ => None,
    }
}

fn of_certificate(fault: &CertificateError) -> Option<&'static str> {
    Some(match fault {
        CertificateError::UnknownIssuer => "is signed by an unknown authority (UnknownIssuer)",
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in a way that is not supported, such as SHA-1 or P-521; issue it again with SHA-256, \
             under an RSA, P-256 or P-384 key"
        }
        // rustls hands these on from its verifier without a type of its own.
        CertificateError::Other(other) => match format!("{other:?}") {
            name if name.contains("CaUsedAsEndEntity") => {
                "is an authority's own (CA:TRUE), which is not supported; issue one with CA:FALSE"
            }
            name if name.contains("UnsupportedCertVersion") => {
                "is of X.509 version 1, which is not supported; issue it again with any extension, such as \
                 extendedKeyUsage"
            }
            _ => return None,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use kube::Config;
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    use rustls::ServerConfig;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use crate::client::{describe, for_calls};

    /// What `openssl x509 -req` makes when it is given no extension.
    const VERSION_1: &str = "\
-----BEGIN CERTIFICATE-----
MIIBFjCBvQIUUzz+tHGiRufQUODTvUiriRXi85gwCgYIKoZIzj0EAwIwDTELMAkG
A1UEAwwCdjEwIBcNMjYxMjI5MDMxNzMzWhgPMjEyNjEyMDUwMzE3MzNaMA0xCzAJ
BgNVBAMMAnYxMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAExsNQKAZ3Ossr2XwY
vI8+UJO3mjd9KeopJkuW0rFV0UHpZnDHlpf9wBiEBOhmDQnL6rlPKzcHTYyZ0aMF
PKFx/zAKBggqhkjOPQQDAgNIADBFAiEAgEDbci9PXtRXh7cdPXqPS62mybRMCuu/
D0r5wkPH5aoCIBctGrfK+f4YV/o/FcjMpbFn/6RCAD0lcZP/0gf5EQQz
-----END CERTIFICATE-----";

    fn refusal(certificate: &str, key: &str) -> String {
        let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        describe(&for_calls(&config).err().unwrap())
    }

    #[tokio::test]
    async fn a_client_certificate_that_rustls_refuses_is_explained() {
        let key = KeyPair::generate().unwrap();
        let (certificate, key) =
            (CertificateParams::default().self_signed(&key).unwrap().pem(), key.serialize_pem());
        for (message, part) in [
            (refusal(VERSION_1, &key), "X.509 version 1"),
            (refusal(&certificate, &key.replace("PRIVATE", "ENCRYPTED PRIVATE")), "use an unencrypted one"),
            (refusal(&certificate, &certificate.replace("CERTIFICATE", "PRIVATE KEY")), "P-256 or P-384"),
            (refusal(&certificate, &KeyPair::generate().unwrap().serialize_pem()), "does not belong"),
        ] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[tokio::test]
    async fn a_server_that_presents_its_authority_is_explained() {
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap().der().clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Config::new(format!("https://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(vec![certificate.to_vec()]);
        #[expect(deprecated, reason = "there is only one provider")]
        let server =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key.into());
        let serve =
            async { TlsAcceptor::from(Arc::new(server.unwrap())).accept(listener.accept().await?.0).await };
        let client = for_calls(&config).unwrap();
        let message = describe(&tokio::join!(client.apiserver_version(), serve).0.unwrap_err());
        assert!(message.contains("issue one with CA:FALSE"), "{message}");
    }
}
