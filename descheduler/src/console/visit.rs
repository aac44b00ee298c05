//! One request of somebody who has logged in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use descheduler_core::model::Key;
use http::StatusCode;
use http::request::Parts;

use super::Console;
use super::frame::Refusal;
use super::questions::{Answer, Kind, Progress, Reply};
use super::scene::Scene;
use super::url::{self, Fields};
use super::viewer::{Right, Viewer, Visibility};
use crate::report::page::Page;
use crate::report::render::html;

/// The header by which the script marks its own requests.
pub const POLL: &str = "x-console-poll";

pub struct Visit {
    pub console: Arc<Console>,
    pub viewer: Arc<Viewer>,
    pub scene: Arc<Scene>,
    pub visibility: Visibility,
    pub path: String,
    /// Those of the query, or of the form.
    pub fields: Fields,
    pub is_poll: bool,
    pub is_action: bool,
    /// Whether the page will change even if the scene does not.
    is_unsettled: AtomicBool,
}

impl Visit {
    pub async fn begin(
        console: Arc<Console>,
        viewer: Arc<Viewer>,
        head: &Parts,
        fields: Fields,
    ) -> Result<Self, Refusal> {
        let scene = console.feed.scene().await;
        let visibility = viewer.visibility(&scene).await.map_err(Refusal::of_review)?;
        Ok(Self {
            console,
            viewer,
            scene,
            visibility,
            path: head.uri.path().to_owned(),
            fields,
            is_poll: head.headers.contains_key(POLL),
            is_action: head.method == http::Method::POST,
            is_unsettled: AtomicBool::new(false),
        })
    }

    pub fn url(&self) -> String {
        self.fields.url(&self.path)
    }

    /// This page with one field changed.
    pub fn url_with(&self, name: &str, value: impl ToString) -> String {
        self.fields.clone().with("page", "").with(name, value).url(&self.path)
    }

    /// As an entity tag.
    pub fn version(&self) -> String {
        format!("\"{}\"", self.scene.version)
    }

    pub fn is_settled(&self) -> bool {
        !self.is_unsettled.load(Ordering::Relaxed)
    }

    pub fn require_cluster(&self) -> Result<(), Refusal> {
        if self.visibility.cluster {
            return Ok(());
        }
        let why = "This page shows the whole cluster. It takes the right to list nodes, pods and \
                   virtualmachineinstances in every namespace.";
        Err(Refusal::new(StatusCode::FORBIDDEN, why))
    }

    /// Why the viewer cannot do what takes this right, if they cannot.
    pub async fn lacks(&self, right: Right) -> Option<String> {
        match self.viewer.may(right.clone()).await {
            Ok(true) => None,
            Ok(false) => Some(format!("You may not {right}.")),
            Err(error) => Some(format!("Your rights cannot be checked: {error}.")),
        }
    }

    /// The latest answer to a question that takes too long for a page. Everybody who asks under the same
    /// name shares it.
    pub async fn ask(
        &self,
        kind: Kind,
        name: String,
        work: impl FnOnce(&Scene, &Progress) -> anyhow::Result<Answer> + Send + 'static,
    ) -> Reply {
        let reply = self.console.questions.ask(self, kind, name, Box::new(work)).await;
        if !reply.is_final {
            self.is_unsettled.store(true, Ordering::Relaxed);
        }
        reply
    }

    pub fn host_url(&self, name: &str) -> Option<String> {
        (self.visibility.cluster && self.scene.inventory.host(name).is_some()).then(|| url::host(name))
    }

    pub fn vm_url(&self, key: &Key) -> Option<String> {
        (self.visibility.vms_of(&key.namespace) && self.scene.inventory.vm(key).is_some())
            .then(|| url::vm(key))
    }

    /// A command's page as `-o html` draws it, less its heading, with links to hosts and VMs.
    pub fn draw(&self, page: &Page) -> Result<String, Refusal> {
        let link = |text: &str| match text.strip_prefix("vm/") {
            Some(vm) => self.vm_url(&vm.into()),
            None => self.host_url(text.trim_start_matches('~')),
        };
        // Our content security policy forbids the attribute, so the script sets these. A quote in any text
        // has been escaped by now.
        Ok(html::body(page, &link)?.replace(" style=\"", " data-style=\""))
    }
}
