//! How to reach a Prometheus: its address, whom to trust, what to log in with, and through which proxy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use descheduler_core::policy::{self, Policy, PrometheusClient, SecretReference};
use descheduler_runtime::client::proxy_for;
use http::Uri;
use k8s_openapi::ByteString;
use kube::config::AuthInfo;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use super::prometheus::Prometheus;
use crate::api;

const TOKEN_KEY: &str = "prometheusAuthToken";
/// As in a Secret of the type `kubernetes.io/basic-auth`.
const PASSWORD_KEY: &str = "password";

/// How to reach a policy's Prometheus, beyond what the policy says.
#[derive(Clone, Debug, Default)]
pub struct PrometheusAccess {
    /// Replaces the policy's URL.
    pub url: Option<String>,
    /// Replaces the policy's `prometheusClient`.
    pub client: Option<PrometheusClient>,
    /// The kubeconfig's proxy, for a Prometheus that stands beside the API server. `proxyUrl` wins over it.
    pub proxy: Option<Uri>,
    pub ca_file: Option<PathBuf>,
    /// Wins over every other login.
    pub token_file: Option<PathBuf>,
    /// Wins over a Secret's password.
    pub password_file: Option<PathBuf>,
    /// Sends nothing but what those two files hold: neither our own login nor a Secret's.
    pub anonymous: bool,
}

impl PrometheusAccess {
    pub fn client(&self, policy: &Policy) -> PrometheusClient {
        self.client.as_ref().unwrap_or(&policy.document().prometheus_client).clone()
    }
}

/// All that it takes to connect to a policy's Prometheus.
#[derive(Clone)]
pub struct Source {
    pub provider: Option<policy::Prometheus>,
    pub client: PrometheusClient,
    pub access: PrometheusAccess,
    pub cluster: Config,
    pub api: Client,
}

impl Source {
    pub(super) async fn connect(&self) -> anyhow::Result<Prometheus> {
        let named = self.provider.as_ref().map(|provider| &provider.url);
        let url = self.access.url.as_ref().or(named).context("the policy names none")?;
        let url: Uri = url.parse().context("its URL is invalid")?;
        let mut config = Config::new(url.clone());
        config.proxy_url = self.proxy(&url)?;
        let uses_tls = config.proxy_url.iter().chain([&url]).any(is_https);
        config.root_cert = Some(if uses_tls { roots(&self.access, &self.cluster)? } else { Vec::new() });
        config.auth_info = self.login().await?;
        for (name, value) in &self.client.headers {
            config.headers.push(PrometheusClient::header(name, value).map_err(anyhow::Error::msg)?);
        }
        Ok(Prometheus::new(descheduler_runtime::client::for_calls(&config).map_err(api::Error::from)?))
    }

    fn proxy(&self, url: &Uri) -> anyhow::Result<Option<Uri>> {
        match (&self.client.proxy_url, &self.access.proxy) {
            (Some(named), _) => PrometheusClient::proxy(named).map(Some).map_err(anyhow::Error::msg),
            (None, Some(proxy)) => Ok(Some(proxy.clone())),
            (None, None) if is_outside(url) => proxy_for(url).context("HTTPS_PROXY is not a URL"),
            (None, None) => Ok(None),
        }
    }

    async fn login(&self) -> anyhow::Result<AuthInfo> {
        let Self { provider, client, access, cluster, api } = self;
        let read = |file| std::fs::read(file).with_context(|| cannot_read(file));
        if let Some(file) = &access.token_file {
            return bearer(&read(file)?);
        }
        if let Some(file) = &access.password_file {
            let user =
                client.basic_auth.as_ref().context("it has a password, but no user name to go with it")?;
            return basic(&user.username, &read(file)?);
        }
        match (&client.basic_auth, provider.as_ref().and_then(|provider| provider.auth_token.as_ref())) {
            _ if access.anonymous => Ok(AuthInfo::default()),
            // A Secret is for the policy's own URL.
            _ if access.url.is_some() => Ok(own_login(&cluster.auth_info)),
            (Some(user), _) => {
                let secret = user.secret_reference.as_ref().context(
                    "prometheusClient.basicAuth has no password; set its secretReference, or --prometheus-password-file",
                )?;
                basic(&user.username, &read_secret(api, secret, PASSWORD_KEY).await?)
            }
            (None, Some(token)) => bearer(&read_secret(api, &token.secret_reference, TOKEN_KEY).await?),
            (None, None) => Ok(own_login(&cluster.auth_info)),
        }
    }
}

fn is_https(url: &Uri) -> bool {
    url.scheme() == Some(&http::uri::Scheme::HTTPS)
}

/// A proxy that a cluster sets for all its pods leads out of it, where no Service is known. Nor do proxies
/// usually tunnel plain HTTP, which is the only way in which kube can use one.
fn is_outside(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    is_https(url) && host.contains(['.', ':']) && !host.split('.').any(|label| label == "svc")
}

fn roots(access: &PrometheusAccess, cluster: &Config) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    // One odd certificate in the system's store must not fail the rest.
    roots.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    for file in access.ca_file.iter().chain(&cluster.root_cert_file) {
        for root in CertificateDer::pem_file_iter(file).with_context(|| cannot_read(file))? {
            roots.push(root.with_context(|| cannot_read(file))?);
        }
    }
    Ok(roots.iter().map(|root| root.to_vec()).chain(cluster.root_cert.clone().unwrap_or_default()).collect())
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", file.display())
}

fn bearer(token: &[u8]) -> anyhow::Result<AuthInfo> {
    let token = String::from_utf8_lossy(token);
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "its token is not one word"
    );
    Ok(AuthInfo { token: Some(token.into()), ..AuthInfo::default() })
}

/// A password may hold spaces, so only the end of the line is taken off.
fn basic(username: &str, password: &[u8]) -> anyhow::Result<AuthInfo> {
    let password = str::from_utf8(password).context("its password is not UTF-8")?;
    let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty() && !password.contains(char::is_control), "its password is not one line");
    Ok(AuthInfo {
        username: Some(username.to_owned()),
        password: Some(password.into()),
        ..AuthInfo::default()
    })
}

/// Only what yields a bearer token: no client certificate, password or impersonation.
fn own_login(login: &AuthInfo) -> AuthInfo {
    let AuthInfo { token, token_file, exec, auth_provider, .. } = login.clone();
    AuthInfo { token, token_file, exec, auth_provider, ..AuthInfo::default() }
}

async fn read_secret(
    api: &Client,
    SecretReference { namespace, name }: &SecretReference,
    key: &str,
) -> anyhow::Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Secret {
        #[serde(default)]
        data: BTreeMap<String, ByteString>,
    }
    let path = api::object_path("/api/v1", namespace, "secrets", name);
    let mut secret: Secret =
        api::get(api, &path).await.with_context(|| format!("cannot read Secret {namespace}/{name}"))?;
    let value = secret.data.remove(key);
    value.map(|value| value.0).ok_or_else(|| anyhow!("Secret {namespace}/{name} has no key {key}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_only_for_https_outside_the_cluster() {
        let is_outside = |url: &str| is_outside(&url.parse().unwrap());
        assert!(is_outside("https://mimir.example.com/prometheus") && is_outside("https://[fd00::1]"));
        for url in [
            "https://thanos.ns.svc:9091",
            "https://p.ns.svc.cluster.local",
            "https://p",
            "http://p.example.com",
        ] {
            assert!(!is_outside(url), "{url}");
        }
    }

    #[test]
    fn a_token_is_trimmed_and_cannot_add_a_header() {
        assert!(bearer("\u{feff}abc\r\n".as_bytes()).is_ok());
        assert!(!bearer(b"abc\r\nX-Other: y").unwrap_err().to_string().contains("abc"));
    }

    #[test]
    fn a_password_is_one_line_and_is_not_repeated() {
        assert!(basic("me", "\u{feff}two words\r\n".as_bytes()).is_ok());
        for password in [&b"hush\nmore"[..], b"\n", b"hush\xff"] {
            assert!(!format!("{:#}", basic("me", password).unwrap_err()).contains("hush"));
        }
    }
}
