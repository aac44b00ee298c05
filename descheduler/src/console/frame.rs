//! What surrounds every page: the masthead, the navigation and what is to be said of the data.

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::header::ETAG;
use http::{HeaderValue, StatusCode};

use super::visit::Visit;
use super::widgets::{Remark, clock, moment, sentence};
use crate::api;
use crate::report::page::Tone;

const OLD_USAGE: jiff::SignedDuration = jiff::SignedDuration::from_mins(15);

/// A page without its frame.
pub struct Screen {
    pub title: String,
    pub body: String,
}

impl Screen {
    pub fn new(title: impl ToString, body: &impl Template) -> Result<Self, Refusal> {
        Ok(Self { title: title.to_string(), body: body.render()? })
    }
}

/// Why a request gets no page, or an action was not taken.
#[derive(Debug, Template)]
#[template(path = "console/refusal.html")]
pub struct Refusal {
    pub status: StatusCode,
    why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { status, why: why.to_string() }
    }

    pub fn bad_request(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn of_review(error: api::Error) -> Self {
        match error.code() {
            Some(401) => Self::new(StatusCode::UNAUTHORIZED, "The cluster does not accept this login."),
            _ => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("The API server cannot say what you may see, so nothing is shown: {error}."),
            ),
        }
    }

    fn title(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED => "Not logged in",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Not available now",
            _ => "That did not work",
        }
    }

    fn screen(&self) -> Screen {
        Screen { title: self.title().to_owned(), body: self.to_string() }
    }
}

impl From<askama::Error> for Refusal {
    fn from(error: askama::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

/// A failed call, in the API server's own words.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let code = error.downcast_ref::<api::Error>().and_then(api::Error::code);
        let status =
            code.and_then(|code| StatusCode::from_u16(code).ok()).filter(StatusCode::is_client_error);
        Self::new(status.unwrap_or(StatusCode::BAD_GATEWAY), sentence(&format!("{error:#}")))
    }
}

#[derive(Default, Template)]
#[template(path = "console/frame.html")]
struct Frame<'a> {
    title: String,
    body: String,
    origin: &'a str,
    user: &'a str,
    /// Set if there is a session to end.
    logout_secret: Option<&'a str>,
    tabs: Vec<Tab>,
    may_search: bool,
    message: Option<String>,
    remarks: Vec<Remark>,
    /// What the data is as of.
    time: String,
    is_saved: bool,
    /// Whether the script keeps it up to date.
    is_polled: bool,
    version: String,
}

struct Tab {
    label: &'static str,
    path: &'static str,
    is_current: bool,
    count: usize,
}

/// For somebody of whom nothing is known.
pub fn bare(status: StatusCode, screen: Screen) -> Response {
    let frame = Frame { title: screen.title, body: screen.body, ..Frame::default() };
    (status, Html(frame.to_string())).into_response()
}

pub fn bare_refusal(refusal: Refusal) -> Response {
    bare(refusal.status, refusal.screen())
}

impl Visit {
    pub fn refuse(&self, refusal: Refusal) -> Response {
        self.frame(refusal.status, refusal.screen())
    }

    pub fn frame(&self, status: StatusCode, screen: Screen) -> Response {
        let (scene, viewer) = (&self.scene, &self.viewer);
        let now = scene.situation.now;
        let frame = Frame {
            title: screen.title,
            body: screen.body,
            origin: if self.visibility.every_name() { &scene.situation.origin } else { "" },
            user: &viewer.name,
            logout_secret: self.console.login.has_sessions().then_some(&*viewer.form_secret),
            tabs: self.tabs(),
            may_search: self.visibility.any_vm(),
            message: if self.is_poll { None } else { viewer.take_message() },
            remarks: self.remarks(),
            time: if scene.is_saved { moment(now) } else { clock(now) },
            is_saved: scene.is_saved,
            is_polled: !self.is_action,
            version: if self.is_settled() { self.version() } else { String::new() },
        };
        let mut response = (status, Html(frame.to_string())).into_response();
        if let Ok(version) = HeaderValue::try_from(frame.version)
            && !version.is_empty()
        {
            response.headers_mut().insert(ETAG, version);
        }
        response
    }

    fn tabs(&self) -> Vec<Tab> {
        let (scene, visibility) = (&self.scene, &self.visibility);
        let sees_moves = visibility.status || visibility.any_vm();
        let waiting = scene.recommendations().filter(|it| visibility.moves_of(&it.planned));
        let waiting = waiting.filter(|it| scene.waits_for_approval(it)).count();
        let tabs = [
            ("Overview", "/", visibility.cluster),
            ("Hosts", "/hosts", visibility.cluster),
            ("Virtual machines", "/vms", visibility.any_vm()),
            ("Recommendations", "/recommendations", sees_moves),
            ("History", "/history", sees_moves),
            ("Rules", "/rules", visibility.cluster),
            ("Capacity", "/capacity", visibility.cluster),
            ("Patch round", "/rehearsal", visibility.cluster),
        ];
        let section = self.path.split('/').nth(1).unwrap_or_default();
        let mut shown = Vec::new();
        for (label, path, is_shown) in tabs {
            if is_shown {
                let count = if path == "/recommendations" { waiting } else { 0 };
                shown.push(Tab { label, path, is_current: path[1..] == *section, count });
            }
        }
        shown
    }

    /// What casts doubt on every page. The details may name anybody's workloads.
    fn remarks(&self) -> Vec<Remark> {
        let scene = &self.scene;
        let mut remarks = Vec::new();
        let mut remark = |tone, what: &str, why: Option<&String>| match why {
            Some(why) if self.visibility.every_name() || scene.is_one_namespace => {
                remarks.push(Remark::new(tone, format_args!("{what}: {}.", why.trim_end_matches('.'))));
            }
            Some(_) => remarks.push(Remark::new(tone, format_args!("{what}."))),
            None => {}
        };
        remark(Tone::Bad, "This data is stale", scene.doubt.as_ref());
        if self.visibility.every_name() {
            remark(Tone::Warn, "The descheduler's settings are in doubt", scene.problem.as_ref());
            remark(Tone::Warn, "Recommendations and history may be stale", scene.stored.problem.as_ref());
        }
        if !self.visibility.cluster {
            return remarks;
        }
        let old =
            scene.situation.usage.end.filter(|end| scene.situation.now.duration_since(*end) > OLD_USAGE);
        let old =
            old.filter(|_| scene.is_measured()).map(|end| format!("it was last measured at {}", moment(end)));
        remark(Tone::Warn, "The load is stale", old.as_ref());
        let problem = scene.situation.usage.problems.first();
        if scene.is_measured() {
            remark(Tone::Warn, "Some usage is missing", problem);
        } else {
            let usual = "the policy reads no workload's usage from Prometheus".to_owned();
            remark(
                Tone::Warn,
                "No usage is measured, so hosts show what is requested",
                problem.or(Some(&usual)),
            );
        }
        remarks
    }
}
