//! How to reach a Prometheus: its address, whom to trust, what to log in with, and through which proxy.

use std::collections::BTreeMap;
use std::net::IpAddr;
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
use super::secrecy::{Credentials, Sent};
use crate::api;

const TOKEN_KEY: &str = "prometheusAuthToken";
/// As in a Secret of the type `kubernetes.io/basic-auth`.
const PASSWORD_KEY: &str = "password";
/// The Services of OpenShift's monitoring that answer queries. Only the cluster signs for such names.
const PLATFORM_SERVICES: [&str; 2] =
    ["thanos-querier.openshift-monitoring.svc", "prometheus-k8s.openshift-monitoring.svc"];

/// Who gets the token with which this process logs in to the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OwnToken {
    /// OpenShift's monitoring, or a Prometheus for which the policy asks. The policy's Secrets come first.
    #[default]
    AsThePolicySays,
    /// Nobody, and no Secret is read. A policy has no say over a user's login.
    Withheld,
    /// The URL of this [`PrometheusAccess`].
    Sent,
}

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
    pub own_token: OwnToken,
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
        let (login, credentials) = self.login(&url).await?;
        let stays_here = is_loopback(&url) && config.proxy_url.is_none();
        ensure!(
            login != Credentials::Own || is_https(&url) || stays_here,
            "the login to the cluster is never sent in clear text; use an https URL"
        );
        config.auth_info = credentials;
        for (name, value) in &self.client.headers {
            config.headers.push(PrometheusClient::header(name, value).map_err(anyhow::Error::msg)?);
        }
        let client = descheduler_runtime::client::for_calls(&config).map_err(api::Error::from)?;
        Ok(Prometheus::new(client, Sent::new(login, &self.client)))
    }

    fn proxy(&self, url: &Uri) -> anyhow::Result<Option<Uri>> {
        match (&self.client.proxy_url, &self.access.proxy) {
            (Some(named), _) => PrometheusClient::proxy(named).map(Some).map_err(anyhow::Error::msg),
            (None, Some(proxy)) => Ok(Some(proxy.clone())),
            (None, None) if is_outside(url) => proxy_for(url).context("HTTPS_PROXY is not a URL"),
            (None, None) => Ok(None),
        }
    }

    async fn login(&self, url: &Uri) -> anyhow::Result<(Credentials, AuthInfo)> {
        if let Some(given) = self.login_from_files()? {
            return Ok((Credentials::Given, given));
        }
        let own = (Credentials::Own, own_login(&self.cluster.auth_info));
        match self.access.own_token {
            OwnToken::Sent => return Ok(own),
            OwnToken::Withheld => return Ok((Credentials::WithheldByCommand, AuthInfo::default())),
            OwnToken::AsThePolicySays => {}
        }
        if let Some(given) = self.login_from_secrets().await? {
            return Ok((Credentials::Given, given));
        }
        if self.client.send_service_account_token || is_platform_service(url) {
            return Ok(own);
        }
        Ok((Credentials::Withheld, AuthInfo::default()))
    }

    fn login_from_files(&self) -> anyhow::Result<Option<AuthInfo>> {
        let read = |file| std::fs::read(file).with_context(|| cannot_read(file));
        if let Some(file) = &self.access.token_file {
            return bearer(&read(file)?).map(Some);
        }
        let Some(file) = &self.access.password_file else { return Ok(None) };
        let user =
            self.client.basic_auth.as_ref().context("it has a password, but no user name to go with it")?;
        basic(&user.username, &read(file)?).map(Some)
    }

    async fn login_from_secrets(&self) -> anyhow::Result<Option<AuthInfo>> {
        if let Some(user) = &self.client.basic_auth {
            let secret = user.secret_reference.as_ref().context(
                "prometheusClient.basicAuth has no password; set its secretReference, or --prometheus-password-file",
            )?;
            return basic(&user.username, &read_secret(&self.api, secret, PASSWORD_KEY).await?).map(Some);
        }
        let Some(token) = self.provider.as_ref().and_then(|it| it.auth_token.as_ref()) else {
            return Ok(None);
        };
        bearer(&read_secret(&self.api, &token.secret_reference, TOKEN_KEY).await?).map(Some)
    }
}

/// Whether a URL leads to OpenShift's own monitoring from inside the cluster, with TLS to prove it.
pub fn is_platform_service(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().to_ascii_lowercase();
    is_https(url) && PLATFORM_SERVICES.contains(&host.strip_suffix(".cluster.local").unwrap_or(&host))
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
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

/// Whom to trust outside the API server.
pub fn roots(access: &PrometheusAccess, cluster: &Config) -> anyhow::Result<Vec<Vec<u8>>> {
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
    fn only_openshifts_own_services_over_https_are_the_platform() {
        let is_platform = |url: &str| is_platform_service(&url.parse().unwrap());
        assert!(is_platform(descheduler_core::resource::PLATFORM_PROMETHEUS));
        assert!(is_platform("https://Prometheus-K8s.openshift-monitoring.svc.cluster.local:9091/"));
        for url in [
            "http://thanos-querier.openshift-monitoring.svc:9091",
            "https://thanos-querier.openshift-monitoring.svc.example.com",
            "https://thanos-querier.openshift-monitoring.svc@example.com",
            "https://example.com/thanos-querier.openshift-monitoring.svc",
            "https://thanos-querier.openshift-monitoring-2.svc",
            "https://my-thanos-querier.openshift-monitoring.svc",
            "https://thanos-querier-openshift-monitoring.apps.example.com",
        ] {
            assert!(!is_platform(url), "{url}");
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
