//! OpenShift's own login: the authorization code grant with PKCE, as `oc login --web` uses it.
//!
//! The client is an OAuthClient without a secret. A service account could stand in for one, but OpenShift
//! would then limit each token to our own namespace, and no button could reach a node or a VM.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use descheduler_runtime::client::{for_calls, proxy_for};
use descheduler_runtime::tls::certificates_in;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, SET_COOKIE};
use http::request::Parts;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::sessions::COOKIE_RULES;
use crate::api;
use crate::console::guard::{cookie, fingerprint, is_same_secret, new_secret, text};
use crate::console::url::Fields;
use crate::measure::{PrometheusAccess, roots};

pub const START: &str = "/oauth/start";
pub const CALLBACK: &str = "/oauth/callback";
/// Holds the verifier and the page that was asked for, so that a stranger's visit costs us no memory.
const COOKIE: &str = "__Host-descheduler-login";
const DISCOVERY: &str = "/.well-known/oauth-authorization-server";
/// Everybody who has logged in may read it.
const SERVING_CERTIFICATE: &str = "/api/v1/namespaces/openshift-config-managed/configmaps/oauth-serving-cert";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct OAuth {
    client_id: String,
    cluster: Config,
    /// The process's own, with which it finds the OAuth server.
    api: Client,
    endpoints: OnceCell<Endpoints>,
}

#[derive(Deserialize)]
struct Endpoints {
    authorization_endpoint: String,
    token_endpoint: String,
}

pub struct Grant {
    pub token: String,
    pub next: String,
}

impl OAuth {
    pub fn new(client_id: String, cluster: &Config) -> kube::Result<Self> {
        Ok(Self { client_id, cluster: cluster.clone(), api: for_calls(cluster)?, endpoints: OnceCell::new() })
    }

    /// Sends the browser to OpenShift.
    pub async fn start(&self, head: &Parts, next: &str) -> Result<Response> {
        let verifier = new_secret();
        let query = Fields::default()
            .with("client_id", &self.client_id)
            .with("response_type", "code")
            .with("scope", "user:full")
            .with("redirect_uri", redirect_uri(head))
            .with("state", state(&verifier))
            .with("code_challenge", digest(&verifier))
            .with("code_challenge_method", "S256");
        let address: Uri = query.url(&self.endpoints().await?.authorization_endpoint).parse()?;
        let cookie =
            format!("{COOKIE}={verifier}.{}; Max-Age=900; {COOKIE_RULES}", URL_SAFE_NO_PAD.encode(next));
        Ok(([(SET_COOKIE, cookie)], Redirect::to(&address.to_string())).into_response())
    }

    /// Trades the code with which the browser has come back for the user's token.
    pub async fn finish(&self, head: &Parts, fields: &Fields) -> Result<Grant> {
        const FOREIGN: &str = "it was not begun in this browser, or has taken too long";
        let (verifier, next) =
            cookie(&head.headers, COOKIE).and_then(|it| it.split_once('.')).context(FOREIGN)?;
        ensure!(is_same_secret(fields.get("state"), &state(verifier)), FOREIGN);
        ensure!(!fields.has("error"), "{:.200}", fields.get("error"));
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "authorization_code")
            .append_pair("code", fields.get("code"))
            .append_pair("redirect_uri", &redirect_uri(head))
            .append_pair("code_verifier", verifier)
            .finish();
        let reply = timeout(TIMEOUT, self.redeem(form)).await.context("its server does not answer")??;
        let Some(token) = reply["access_token"].as_str() else {
            bail!("its server says {:.200}", reply["error"].as_str().unwrap_or("nothing of a token"));
        };
        let next = String::from_utf8(URL_SAFE_NO_PAD.decode(next).unwrap_or_default()).unwrap_or_default();
        Ok(Grant { token: token.to_owned(), next })
    }

    async fn endpoints(&self) -> Result<&Endpoints> {
        let found = self.endpoints.get_or_try_init(|| api::get(&self.api, DISCOVERY)).await;
        found.context("the cluster names no OAuth server")
    }

    async fn redeem(&self, form: String) -> Result<Value> {
        let endpoint: Uri = self.endpoints().await?.token_endpoint.parse()?;
        let server = endpoint.authority().context("its address has no host")?;
        let mut config = Config::new(format!("https://{server}").parse()?);
        config.proxy_url = proxy_for(&endpoint).context("HTTPS_PROXY is not a URL")?;
        config.root_cert = Some(self.authorities().await?);
        let request = Request::post(endpoint.path())
            .header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(format!("{}:", self.client_id))))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .body(form.into_bytes().into())?;
        let client = for_calls(&config).map_err(api::Error::from)?;
        let reply = client.send(request).await.map_err(api::Error::from)?;
        let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(api::Error::malformed)?.to_bytes();
        serde_json::from_slice(&body).ok().context("its server's reply is not JSON")
    }

    /// The system's, the cluster's, and whatever signed the OAuth server's Route.
    async fn authorities(&self) -> Result<Vec<Vec<u8>>> {
        let mut trusted = roots(&PrometheusAccess::default(), &self.cluster)?;
        let published: Value = api::get(&self.api, SERVING_CERTIFICATE).await.unwrap_or_default();
        let pem = published["data"]["ca-bundle.crt"].as_str().unwrap_or_default().as_bytes();
        trusted.extend(certificates_in(pem));
        Ok(trusted)
    }
}

/// OpenShift refuses any but the one in the OAuthClient, so a forged `Host` leads nowhere.
fn redirect_uri(head: &Parts) -> String {
    format!("https://{}{CALLBACK}", text(&head.headers, HOST))
}

fn state(verifier: &str) -> String {
    digest(&format!("state {verifier}"))
}

fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(fingerprint(text))
}

/// The name of the object that stands for a token.
pub fn token_name(token: &str) -> Option<String> {
    token.strip_prefix("sha256~").map(|secret| format!("sha256~{}", digest(secret)))
}

pub async fn revoke(own: &Client, token_name: &str) -> Result<(), api::Error> {
    let path = format!("/apis/oauth.openshift.io/v1/useroauthaccesstokens/{token_name}");
    api::write(own, Method::DELETE, &path, &json!({})).await.map(drop)
}
