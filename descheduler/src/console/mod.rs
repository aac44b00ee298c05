//! The live console: pages drawn on the server, and buttons that act with the user's own rights.
//!
//! ```text
//! request ─▶ guard ─▶ login ─▶ Viewer ─┐            ┌─▶ pages ─▶ HTML
//!                                      ├─▶ Visit ───┤      └─▶ questions, in the background
//! cache, plan, status ─▶ Feed ─▶ Scene ┘            └─▶ actions ─▶ the API server, as the viewer
//! ```
//!
//! The server keeps nothing for an open page. Its script asks for the same URL again and again, and is told
//! when nothing has changed.

mod actions;
mod feed;
mod frame;
mod guard;
mod login;
mod pages;
mod questions;
mod scene;
mod url;
mod viewer;
mod visit;
mod widgets;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{CONTENT_TYPE, IF_NONE_MATCH};
use http::{Method, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

pub use self::feed::{Feed, Findings, Home, Stored};
use self::frame::Refusal;
pub use self::login::{Local, Login, Sessions};
use self::questions::Questions;
use self::url::Fields;
pub use self::viewer::Viewer;
use self::visit::Visit;

/// Room for a long token, typed in.
const MAX_FORM_BYTES: usize = 32 << 10;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);
const STYLES: &str =
    concat!(include_str!("../../templates/report.css"), include_str!("../../templates/console/console.css"));
const SCRIPT: &str = include_str!("../../templates/console/console.js");
const ICON: &str = include_str!("../../templates/console/icon.svg");

pub struct Console {
    feed: Feed,
    login: Login,
    questions: Questions,
}

/// Gives the console a thread and a runtime of its own, so that no page holds up a watch or a cycle.
/// `start` runs there, and what it spawns lives on.
pub async fn on_own_thread<T, F>(start: impl FnOnce() -> F + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>>,
{
    let (started, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("console".to_owned()).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                let _ = started.send(start().await);
                std::future::pending().await
            }),
            Err(error) => drop(started.send(Err(error.into()))),
        }
    });
    thread.context("cannot start the console")?;
    result.await?
}

pub fn routes(feed: Feed, login: Login) -> Router {
    let console = Arc::new(Console { feed, login, questions: Questions::default() });
    tokio::spawn(tidy(Arc::clone(&console)));
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/console.css", asset("text/css; charset=utf-8", STYLES))
        .route("/console.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/icon.svg", asset("image/svg+xml", ICON))
        .fallback(answer)
        .layer(axum::middleware::from_fn_with_state(Arc::clone(&console), guard::protect))
        .with_state(console)
}

/// A console that nobody looks at holds no copy of the cluster, and works nothing out.
async fn tidy(console: Arc<Console>) {
    loop {
        sleep(Duration::from_secs(5)).await;
        console.questions.forget_unwanted();
        console.feed.forget_if_unwanted().await;
    }
}

async fn answer(State(console): State<Arc<Console>>, request: Request) -> Response {
    respond(console, request).await.unwrap_or_else(frame::bare_refusal)
}

async fn respond(console: Arc<Console>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let fields = match head.method {
        Method::GET | Method::HEAD => Fields::parse(head.uri.query().unwrap_or_default().as_bytes()),
        Method::POST => {
            let form = timeout(FORM_TIMEOUT, axum::body::to_bytes(body, MAX_FORM_BYTES)).await;
            let Ok(Ok(form)) = form else {
                return Err(Refusal::bad_request("The form is too long, or too slow."));
            };
            Fields::parse(&form)
        }
        _ => return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "The console takes GET and POST.")),
    };
    if let Some(response) = console.login.answer(&head, &fields).await? {
        return Ok(response);
    }
    let Some(viewer) = console.login.viewer(&head).await? else { return console.login.ask(&head).await };
    let visit = match Visit::begin(Arc::clone(&console), viewer, &head, fields).await {
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {
            console.login.forget(&head);
            return console.login.ask(&head).await;
        }
        visit => visit?,
    };

    if head.method == Method::POST {
        return Ok(actions::take(&visit).await.unwrap_or_else(|refusal| visit.refuse(refusal)));
    }
    if head.headers.get(IF_NONE_MATCH).is_some_and(|tag| *tag == visit.version()) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    Ok(match pages::show(&visit).await {
        Ok(screen) => visit.frame(StatusCode::OK, screen),
        Err(refusal) => visit.refuse(refusal),
    })
}
