//! Keeps the ID token of a kubeconfig's `oidc` login fresh.
//!
//! Many issuers take each refresh token only once. kube forgets the new one, which logs the user out, so we
//! refresh by ourselves, and only when the kubeconfig can take the answer.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::uri::Scheme;
use http::{Request, Uri, request};
use jiff::Timestamp;
use kube::Config;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::token_store::TokenStore;
use super::{describe, for_calls, proxy_for};
use crate::tls::certificates_in;

pub const PROVIDER: &str = "oidc";
/// Our own entries among a login's settings, as nothing else of a [`Config`] says where it came from.
const FILE: &str = "descheduler-kubeconfig-file";
const USER: &str = "descheduler-kubeconfig-user";
const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token must outlast its way to the server.
const MARGIN_SECONDS: f64 = 10.0;

/// It holds nothing of the issuer's reply, where a token may be.
#[derive(Debug, thiserror::Error)]
#[error(
    "the OIDC token cannot be used or refreshed ({0}); log in again, or refresh it with any kubectl command"
)]
pub struct Error(String);

/// Notes in each OIDC login where its new tokens belong.
pub fn note_origin(file: &mut Kubeconfig, path: &Path) {
    for user in &mut file.auth_infos {
        let provider = user.auth_info.as_mut().and_then(|login| login.auth_provider.as_mut());
        if let Some(provider) = provider.filter(|provider| provider.name == PROVIDER) {
            provider.config.insert(FILE.to_owned(), path.display().to_string());
            provider.config.insert(USER.to_owned(), user.name.clone());
        }
    }
}

pub struct Issuer {
    settings: HashMap<String, String>,
    id_token: Mutex<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: Option<String>,
    refresh_token: Option<String>,
}

impl Issuer {
    pub fn new(settings: HashMap<String, String>) -> Self {
        let id_token = Mutex::new(settings.get(ID_TOKEN).cloned().unwrap_or_default());
        Self { settings, id_token }
    }

    pub async fn id_token(self: Arc<Self>) -> Result<String, Error> {
        // In a task of its own, so that a request that gives up cannot leave new tokens unstored.
        let task = tokio::spawn(async move {
            let mut held = self.id_token.lock().await;
            if !is_fresh(&held) {
                *held = self.refresh().await?;
            }
            Ok(held.clone())
        });
        task.await.unwrap_or_else(|error| Err(error.to_string())).map_err(Error)
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn required(&self, key: &str) -> Result<&str, String> {
        self.setting(key).ok_or_else(|| format!("the kubeconfig has no {key}"))
    }

    async fn refresh(&self) -> Result<String, String> {
        let (path, user) = (self.required(FILE)?.to_owned(), self.required(USER)?.to_owned());
        let unwritable = |error| format!("new tokens cannot be stored in {path}: {error}");
        let file = path.clone();
        let opened = spawn_blocking(move || TokenStore::lock(file.as_ref(), user)).await;
        let store = opened.map_err(|error| error.to_string())?.map_err(unwritable)?;

        // Another process may have refreshed them since the file was read.
        let stored = store.read().map_err(unwritable)?;
        if let Some(token) = stored[ID_TOKEN].as_str().filter(|token| is_fresh(token)) {
            return Ok(token.to_owned());
        }
        let refresh_token = stored[REFRESH_TOKEN].as_str().filter(|token| !token.is_empty());
        let tokens = self.exchange(refresh_token.ok_or("the kubeconfig has no refresh-token")?).await?;
        let mut changes = Vec::new();
        for (key, token) in [(ID_TOKEN, &tokens.id_token), (REFRESH_TOKEN, &tokens.refresh_token)] {
            if let Some(token) = token.as_deref().filter(|token| !token.is_empty()) {
                changes.push((key, token));
            }
        }
        store.write(&changes).map_err(unwritable)?;
        tokens.id_token.ok_or_else(|| "the issuer gave no ID token".to_owned())
    }

    async fn exchange(&self, refresh_token: &str) -> Result<Tokens, String> {
        #[derive(Deserialize)]
        struct Discovery {
            token_endpoint: String,
        }
        let issuer = self.required("idp-issuer-url")?.trim_end_matches('/');
        let (id, secret) = (self.required("client-id")?, self.setting("client-secret").unwrap_or_default());
        let url = format!("{issuer}/.well-known/openid-configuration");
        let Discovery { token_endpoint } = self.ask(&url, Request::builder(), String::new()).await??;

        let post =
            || Request::builder().method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        // An issuer wants the client's name either in a header or in the form, and does not say which.
        let basic = BASE64_STANDARD.encode(format!("{}:{}", escape(id), escape(secret)));
        let with_header = post().header(AUTHORIZATION, format!("Basic {basic}"));
        if let Ok(tokens) = self.ask(&token_endpoint, with_header, encode(&form)).await? {
            return Ok(tokens);
        }
        form.push(("client_id", id));
        form.extend(self.setting("client-secret").map(|secret| ("client_secret", secret)));
        self.ask(&token_endpoint, post(), encode(&form)).await?
    }

    /// The inner error is the issuer's refusal, after which the request is known to have had no effect.
    async fn ask<T: DeserializeOwned>(
        &self,
        url: &str,
        request: request::Builder,
        body: String,
    ) -> Result<Result<T, String>, String> {
        let url: Uri = url.parse().map_err(|_| "the issuer's URL is invalid")?;
        let (Some(host), true) = (url.authority(), url.scheme() == Some(&Scheme::HTTPS)) else {
            return Err("the issuer's URL must begin with https://".to_owned());
        };
        let mut config = Config::new(format!("https://{host}").parse().map_err(|_| "its host is invalid")?);
        config.proxy_url = proxy_for(&url).map_err(|_| "HTTPS_PROXY is not a URL")?;
        config.root_cert = self.authorities()?;
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let request = request.uri(path).body(body.into_bytes().into()).map_err(|error| error.to_string())?;
        let client = for_calls(&config).map_err(|error| describe(&error))?;
        let reply = client.send(request).await.map_err(|error| describe(&error))?;
        if !reply.status().is_success() {
            return Ok(Err(format!("the issuer answered {}", reply.status())));
        }
        let body = reply.into_body().collect_bytes().await.map_err(|error| describe(&error))?;
        serde_json::from_slice(&body).map(Ok).map_err(|_| "the issuer's reply is malformed".to_owned())
    }

    /// `None` stands for the system's.
    fn authorities(&self) -> Result<Option<Vec<Vec<u8>>>, String> {
        let pem = if let Some(data) = self.setting("idp-certificate-authority-data") {
            BASE64_STANDARD.decode(data).map_err(|_| "idp-certificate-authority-data is not base64")?
        } else if let Some(file) = self.setting("idp-certificate-authority") {
            std::fs::read(file).map_err(|error| format!("{file}: {error}"))?
        } else {
            return Ok(None);
        };
        Ok(Some(certificates_in(&pem)))
    }
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn encode(form: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish()
}

fn is_fresh(token: &str) -> bool {
    expiry(token).is_some_and(|end| Timestamp::now().as_second() as f64 + MARGIN_SECONDS < end)
}

/// A JWT's end, in Unix seconds.
fn expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()
}
