//! The console in a cluster. Each session holds a user's own token, which only the API server judges.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::response::Response;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use kube::Config;
use kube::config::AuthInfo;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::enter;
use super::oauth::{self, OAuth};
use crate::console::frame::{Refusal, Screen, bare};
use crate::console::guard::{Fingerprint, cookie, fingerprint, is_same_secret, new_secret, text};
use crate::console::url::{self, Fields};
use crate::console::viewer::Viewer;
use crate::console::visit::POLL;

/// With this prefix, no other host of the domain can set it.
const COOKIE: &str = "__Host-descheduler-session";
pub(super) const COOKIE_RULES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";
/// As oauth2-proxy and OpenShift's oauth-proxy pass a token on.
const FORWARDED_TOKEN: &str = "x-forwarded-access-token";
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_SESSIONS: usize = 500;
/// So that one user cannot crowd the others out.
const MAX_SESSIONS_PER_USER: usize = 25;
const IDLE_LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// Anyone can make up tokens, and each costs the API server a request.
const LOGINS_AT_ONCE: usize = 4;

pub struct Sessions {
    /// The way to the API server, without any login.
    anonymous: Config,
    oauth: Option<OAuth>,
    /// By the cookie, or by the token that a proxy sends.
    open: Mutex<HashMap<Fingerprint, Session>>,
    logins: Semaphore,
}

struct Session {
    viewer: Arc<Viewer>,
    used: Instant,
    /// The name of the token, if OpenShift issued it to us.
    issued: Option<String>,
}

#[derive(Template)]
#[template(path = "console/login.html")]
struct LoginPage<'a> {
    next: &'a str,
    oauth_url: Option<String>,
    problem: Option<String>,
}

impl Sessions {
    /// `oauth_client` names our OAuthClient, on OpenShift.
    pub fn new(own: &Config, oauth_client: Option<String>) -> kube::Result<Self> {
        let mut anonymous = own.clone();
        anonymous.auth_info = AuthInfo::default();
        anonymous.headers.clear();
        Ok(Self {
            anonymous,
            oauth: oauth_client.map(|name| OAuth::new(name, own)).transpose()?,
            open: Mutex::default(),
            logins: Semaphore::new(LOGINS_AT_ONCE),
        })
    }

    pub(super) async fn answer(&self, head: &Parts, fields: &Fields) -> Result<Option<Response>, Refusal> {
        let next = url::own(fields.get("next"));
        let response = match (head.method == Method::POST, head.uri.path(), &self.oauth) {
            (false, "/login", _) => self.page(StatusCode::OK, next, None)?,
            (true, "/login", _) => self.log_in(fields.get("token"), next, None).await?,
            (true, "/logout", _) => self.log_out(head, fields).await,
            (false, oauth::START, Some(oauth)) => self.start(oauth, head, next).await?,
            (false, oauth::CALLBACK, Some(oauth)) => match oauth.finish(head, fields).await {
                Ok(grant) => self.log_in(&grant.token, &grant.next, oauth::token_name(&grant.token)).await?,
                Err(error) => self.failed_on_openshift("/", &error)?,
            },
            _ => return Ok(None),
        };
        Ok(Some(response))
    }

    pub(super) async fn viewer(&self, head: &Parts) -> Result<Option<Arc<Viewer>>, Refusal> {
        let Some(key) = key(head) else { return Ok(None) };
        if let Some(session) = self.open.lock().get_mut(&key).filter(|it| it.used.elapsed() < IDLE_LIFETIME) {
            session.used = Instant::now();
            return Ok(Some(Arc::clone(&session.viewer)));
        }
        let Some(token) = bearer_token(head) else { return Ok(None) };
        Ok(Some(self.keep(key, self.identify(token).await?, None)))
    }

    pub(super) fn forget(&self, head: &Parts) {
        if let Some(key) = key(head) {
            self.open.lock().remove(&key);
        }
    }

    pub(super) async fn ask(&self, head: &Parts) -> Result<Response, Refusal> {
        let is_page = head.method == Method::GET && !head.headers.contains_key(POLL);
        let next = head.uri.path_and_query().filter(|_| is_page).map_or("/", |it| url::own(it.as_str()));
        match &self.oauth {
            Some(oauth) if is_page && bearer_token(head).is_none() => self.start(oauth, head, next).await,
            _ => self.page(StatusCode::UNAUTHORIZED, next, None),
        }
    }

    async fn start(&self, oauth: &OAuth, head: &Parts, next: &str) -> Result<Response, Refusal> {
        oauth.start(head, next).await.or_else(|error| self.failed_on_openshift(next, &error))
    }

    fn failed_on_openshift(&self, next: &str, error: &anyhow::Error) -> Result<Response, Refusal> {
        let problem = format!("OpenShift's login did not work: {error:#}.");
        self.page(StatusCode::UNAUTHORIZED, next, Some(problem))
    }

    fn page(&self, status: StatusCode, next: &str, problem: Option<String>) -> Result<Response, Refusal> {
        let oauth_url = self.oauth.as_ref().map(|_| Fields::default().with("next", next).url(oauth::START));
        Ok(bare(status, Screen::new("Log in", &LoginPage { next, oauth_url, problem })?))
    }

    async fn log_in(&self, token: &str, next: &str, issued: Option<String>) -> Result<Response, Refusal> {
        let viewer = match self.identify(token).await {
            Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {
                return self.page(
                    refusal.status,
                    next,
                    Some("The cluster does not accept this token.".into()),
                );
            }
            viewer => viewer?,
        };
        let id = new_secret();
        self.keep(fingerprint(&id), viewer, issued);
        Ok(enter(next, format!("{COOKIE}={id}; {COOKIE_RULES}")))
    }

    async fn log_out(&self, head: &Parts, fields: &Fields) -> Response {
        let ended = key(head).and_then(|key| {
            let mut open = self.open.lock();
            is_same_secret(fields.get("secret"), &open.get(&key)?.viewer.form_secret)
                .then(|| open.remove(&key))?
        });
        if let Some(Session { viewer, issued: Some(name), .. }) = &ended
            && let Some(client) = &viewer.client
            && let Err(err) = oauth::revoke(client, name).await
        {
            warn!(user = viewer.name, %err, "Cannot revoke the token of a session that has ended");
        }
        enter("/login", format!("{COOKIE}=; Max-Age=0; {COOKIE_RULES}"))
    }

    async fn identify(&self, token: &str) -> Result<Viewer, Refusal> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES || !token.bytes().all(|it| it.is_ascii_graphic())
        {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "That is not a token."));
        }
        let _turn = self.logins.acquire().await;
        let mut config = self.anonymous.clone();
        config.auth_info.token = Some(token.into());
        let client = descheduler_runtime::client::for_calls(&config);
        let client = client.map_err(|error| Refusal::of_review(error.into()))?;
        let viewer = Viewer::identify(client).await.map_err(Refusal::of_review)?;
        info!(v = 1, user = viewer.name, "Logged in to the console");
        Ok(viewer)
    }

    fn keep(&self, key: Fingerprint, viewer: Viewer, issued: Option<String>) -> Arc<Viewer> {
        let mut open = self.open.lock();
        open.retain(|_, session| session.used.elapsed() < IDLE_LIFETIME);
        let is_theirs = |session: &Session| session.viewer.name == viewer.name;
        let has_many = open.values().filter(|session| is_theirs(session)).count() >= MAX_SESSIONS_PER_USER;
        if has_many || open.len() >= MAX_SESSIONS {
            let candidates = open.iter().filter(|(_, session)| !has_many || is_theirs(session));
            if let Some(idlest) = candidates.min_by_key(|(_, session)| session.used).map(|(key, _)| *key) {
                open.remove(&idlest);
            }
        }
        // Of two first requests through a proxy, both must get the same secret for their forms.
        let session =
            open.entry(key).or_insert(Session { viewer: viewer.into(), used: Instant::now(), issued });
        Arc::clone(&session.viewer)
    }
}

fn key(head: &Parts) -> Option<Fingerprint> {
    bearer_token(head).or_else(|| cookie(&head.headers, COOKIE)).map(fingerprint)
}

fn bearer_token(head: &Parts) -> Option<&str> {
    let token = match text(&head.headers, AUTHORIZATION).split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token,
        _ => text(&head.headers, FORWARDED_TOKEN),
    };
    Some(token.trim()).filter(|token| !token.is_empty())
}
