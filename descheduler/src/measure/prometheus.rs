//! Queries to Prometheus or Thanos.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use descheduler_core::policy::{self, SecretReference};
use descheduler_core::usage::Samples;
use k8s_openapi::ByteString;
use kube::config::AuthInfo;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use super::reply::{self, Labels};
use crate::api;

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Three times what one series for each of 150,000 pods comes to.
const MAX_REPLY_BYTES: usize = 64 << 20;
const SECRET_KEY: &str = "prometheusAuthToken";

/// How to reach a policy's Prometheus, beyond what the policy says.
#[derive(Clone, Debug, Default)]
pub struct PrometheusAccess {
    /// Replaces the policy's URL.
    pub url: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// Wins over every other token.
    pub token_file: Option<PathBuf>,
    /// Sends no token but that of `token_file`: neither our own login nor a Secret's.
    pub anonymous: bool,
}

/// All that it takes to connect to a policy's Prometheus.
#[derive(Clone)]
pub struct Source {
    pub provider: Option<policy::Prometheus>,
    pub access: PrometheusAccess,
    pub cluster: Config,
    pub api: Client,
}

/// Lasts one cycle or fetch, so that tokens and certificates are read afresh each time.
pub struct Prometheus {
    /// Ends each instant query.
    comment: String,
    client: Client,
}

impl Source {
    pub(super) async fn connect(&self) -> anyhow::Result<Prometheus> {
        let Self { provider, access, cluster, api } = self;
        let provider = provider.as_ref();
        let url = access
            .url
            .as_ref()
            .or(provider.map(|provider| &provider.url))
            .context("the policy names none")?;
        let url: http::Uri = url.parse().context("its URL is invalid")?;
        let is_https = url.scheme() == Some(&http::uri::Scheme::HTTPS);
        let mut config = Config::new(url);
        config.root_cert = Some(if is_https { roots(access, cluster)? } else { Vec::new() });
        config.auth_info =
            match (&access.token_file, provider.and_then(|provider| provider.auth_token.as_ref())) {
                (Some(file), _) => bearer(&std::fs::read(file).with_context(|| cannot_read(file))?)?,
                (None, _) if access.anonymous => AuthInfo::default(),
                (None, Some(token)) if access.url.is_none() => {
                    bearer(&read_secret(api, &token.secret_reference).await?)?
                }
                (None, _) => own_login(&cluster.auth_info),
            };
        let client = descheduler_runtime::client::for_calls(&config).map_err(api::Error::from)?;
        Ok(Prometheus { comment: String::new(), client })
    }
}

impl Prometheus {
    /// Tells whoever reads Prometheus's query log what the instant queries are for.
    pub fn commenting(self, purpose: &str) -> Self {
        Self { comment: format!(" # {purpose}"), ..self }
    }

    /// Hands over each finite sample as it arrives. After an error, those handed over are void.
    /// `time` is in Unix seconds; without it the server's own clock counts.
    pub async fn query(
        &self,
        query: &str,
        time: Option<i64>,
        mut on_sample: impl FnMut(Labels<'_>, f64),
    ) -> Result<(), api::Error> {
        let time = time.map(|time| time.to_string()).unwrap_or_default();
        let on_object = |object: &[u8]| {
            if let Some((labels, value)) = reply::read_sample(object) {
                on_sample(labels, value);
            }
        };
        let query = format!("{query}{}", self.comment);
        self.ask("query", &[("query", &query), ("time", &time)], "vector", on_object).await
    }

    /// Hands over each series, as `count` samples that are `step` seconds apart and begin at `first`.
    pub async fn query_range(
        &self,
        query: &str,
        first: i64,
        step: i64,
        count: usize,
        mut on_series: impl FnMut(Labels<'_>, Samples),
    ) -> Result<(), api::Error> {
        let on_object = |object: &[u8]| {
            if let Some((labels, samples)) = reply::read_series(object, first, step, count) {
                on_series(labels, samples);
            }
        };
        let [start, end, step] = [first, first + (count as i64 - 1) * step, step].map(|it| it.to_string());
        let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        self.ask("query_range", &parameters, "matrix", on_object).await
    }

    async fn ask(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
        result_type: &str,
        on_object: impl FnMut(&[u8]),
    ) -> Result<(), api::Error> {
        let timeout = QUERY_TIMEOUT.as_secs().to_string();
        // Thanos would otherwise answer with whatever stores it can reach.
        let parameters = [parameters, &[("timeout", &timeout), ("partial_response", "false")]].concat();
        let path = api::with_query(&format!("/api/v1/{endpoint}"), &parameters);
        let answer = api::stream(&self.client, &path, reply::splitter(), MAX_REPLY_BYTES, on_object);
        reply::check_envelope(&api::within(QUERY_TIMEOUT, answer).await?, result_type)
            .map_err(api::Error::malformed)
    }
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

/// Only what yields a bearer token: no client certificate, password or impersonation.
fn own_login(login: &AuthInfo) -> AuthInfo {
    let AuthInfo { token, token_file, exec, auth_provider, .. } = login.clone();
    AuthInfo { token, token_file, exec, auth_provider, ..AuthInfo::default() }
}

async fn read_secret(
    api: &Client,
    SecretReference { namespace, name }: &SecretReference,
) -> anyhow::Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Secret {
        #[serde(default)]
        data: BTreeMap<String, ByteString>,
    }
    let path = api::object_path("/api/v1", namespace, "secrets", name);
    let mut secret: Secret =
        api::get(api, &path).await.with_context(|| format!("cannot read Secret {namespace}/{name}"))?;
    let token = secret.data.remove(SECRET_KEY);
    token.map(|token| token.0).ok_or_else(|| anyhow!("Secret {namespace}/{name} has no key {SECRET_KEY}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_cannot_add_a_header() {
        assert!(bearer("\u{feff}abc\r\n".as_bytes()).is_ok());
        assert!(!bearer(b"abc\r\nX-Other: y").unwrap_err().to_string().contains("abc"));
    }
}
