//! Who may come in: on loopback whoever has the printed token, in a cluster whoever the API server knows.

mod local;
mod oauth;
mod sessions;

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use http::header::SET_COOKIE;
use http::request::Parts;

pub use self::local::Local;
pub use self::sessions::Sessions;
use super::frame::Refusal;
use super::url::{self, Fields};
use super::viewer::Viewer;

pub enum Login {
    Local(Local),
    Cluster(Box<Sessions>),
}

impl Login {
    /// In a cluster any name may lead here, and a cookie goes only to the name for which it was set.
    pub(super) fn answers_to(&self, host: &str) -> bool {
        match self {
            Self::Local(local) => local.answers_to(host),
            Self::Cluster(_) => true,
        }
    }

    pub(super) fn has_sessions(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    /// `None` unless the request is a step of logging in or out.
    pub(super) async fn answer(&self, head: &Parts, fields: &Fields) -> Result<Option<Response>, Refusal> {
        match self {
            Self::Local(local) => Ok(local.answer(head, fields)),
            Self::Cluster(sessions) => sessions.answer(head, fields).await,
        }
    }

    pub(super) async fn viewer(&self, head: &Parts) -> Result<Option<Arc<Viewer>>, Refusal> {
        match self {
            Self::Local(local) => Ok(local.viewer(head)),
            Self::Cluster(sessions) => sessions.viewer(head).await,
        }
    }

    /// The API server no longer accepts this request's login.
    pub(super) fn forget(&self, head: &Parts) {
        if let Self::Cluster(sessions) = self {
            sessions.forget(head);
        }
    }

    /// The answer to somebody who has not logged in.
    pub(super) async fn ask(&self, head: &Parts) -> Result<Response, Refusal> {
        match self {
            Self::Local(local) if local.viewer(head).is_some() => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "The cluster no longer accepts your kubeconfig. Log in, and start `descheduler ui` again.",
            )),
            Self::Local(_) => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "Open the address that `descheduler ui` printed, with its token.",
            )),
            Self::Cluster(sessions) => sessions.ask(head).await,
        }
    }
}

fn enter(next: &str, cookie: String) -> Response {
    ([(SET_COOKIE, cookie)], Redirect::to(url::own(next))).into_response()
}
