//! Each page: what it shows of a scene to this viewer. Its template has the same name.

mod attention;
mod capacity;
mod history;
mod host;
mod hosts;
mod maintenance;
mod overview;
mod past;
mod recommendations;
pub mod rehearsal;
mod rules;
mod vm;
mod vms;

use descheduler_core::model::Key;
use descheduler_core::preview::{HostEntry, VmEntry};
use http::StatusCode;

use super::frame::{Refusal, Screen};
use super::url;
use super::visit::Visit;

type Shown = Result<Screen, Refusal>;

pub async fn show(visit: &Visit) -> Shown {
    let visibility = &visit.visibility;
    if !visibility.status && !visibility.any_vm() {
        let why = "You may see nothing here. Ask for the right to list virtualmachineinstances in a \
                   namespace that has some.";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    let segments = url::segments(&visit.path);
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    match segments[..] {
        [] if visibility.cluster => overview::show(visit).await,
        [] if visibility.any_vm() => vms::show(visit),
        [] | ["recommendations"] => recommendations::show(visit).await,
        ["pause"] => overview::ask_about_pause(visit).await,
        ["hosts"] => hosts::show(visit),
        ["hosts", name] => host::show(visit, visit.host(name)?).await,
        ["hosts", name, "maintenance"] => maintenance::show(visit, visit.host(name)?).await,
        ["vms"] => vms::show(visit),
        ["vms", namespace, name] => vm::show(visit, visit.vm(&Key::new(namespace, name))?).await,
        ["history"] => history::show(visit),
        ["rehearsal"] => rehearsal::show(visit).await,
        ["rules"] => rules::show(visit).await,
        ["capacity"] => capacity::show(visit).await,
        _ => Err(Refusal::new(StatusCode::NOT_FOUND, "There is no such page.")),
    }
}

impl Visit {
    pub fn host(&self, name: &str) -> Result<&HostEntry, Refusal> {
        self.require_cluster()?;
        let missing = || Refusal::new(StatusCode::NOT_FOUND, format_args!("There is no host {name}."));
        self.scene.inventory.host(name).ok_or_else(missing)
    }

    /// The refusal does not tell whether somebody else has such a VM.
    pub fn vm(&self, key: &Key) -> Result<&VmEntry, Refusal> {
        let vm = self.scene.inventory.vm(key).filter(|_| self.visibility.vms_of(&key.namespace));
        let why = || format!("No running VM that you may see is called {key}.");
        vm.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, why()))
    }
}
