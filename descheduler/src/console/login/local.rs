//! `descheduler ui`: one viewer, behind a random token.

use std::sync::Arc;

use axum::response::Response;
use http::request::Parts;

use super::enter;
use crate::console::guard::{cookie, is_same_secret, new_secret};
use crate::console::url::Fields;
use crate::console::viewer::Viewer;

pub struct Local {
    port: u16,
    token: String,
    viewer: Arc<Viewer>,
}

impl Local {
    pub fn new(port: u16, viewer: Viewer) -> Self {
        Self { port, token: new_secret(), viewer: Arc::new(viewer) }
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// Another site can have its own name resolve to loopback. The port may be that of a tunnel.
    pub(super) fn answers_to(&self, host: &str) -> bool {
        let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
        ["127.0.0.1", "localhost"].contains(&name)
    }

    /// Moves the token into a cookie, so that no address that is shared holds it.
    pub(super) fn answer(&self, head: &Parts, fields: &Fields) -> Option<Response> {
        is_same_secret(fields.get("token"), &self.token).then(|| {
            let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Lax", self.cookie_name(), self.token);
            enter(&fields.clone().with("token", "").url(head.uri.path()), cookie)
        })
    }

    pub(super) fn viewer(&self, head: &Parts) -> Option<Arc<Viewer>> {
        let token = cookie(&head.headers, &self.cookie_name())?;
        is_same_secret(token, &self.token).then(|| Arc::clone(&self.viewer))
    }

    /// A browser keeps one set of cookies for all ports.
    fn cookie_name(&self) -> String {
        format!("descheduler-{}", self.port)
    }
}
