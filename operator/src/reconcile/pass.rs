//! One pass. It keeps nothing for the next, so it may be cut short at any step.

use descheduler_core::{
    resource::{self, LogLevel, Mode},
    status::Status as Report,
};
use descheduler_runtime::logging;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::{Context, Error, objects::Objects, resource::Resource};
use crate::{
    catalog,
    facts::Facts,
    finding::{Finding, listed},
    intent::{Intent, Setup},
    psi, render,
    rollout::Rollout,
    status::{self, Outcome, events::Event},
    tls_profile,
};

pub async fn run(context: &Context, object: DynamicObject) -> Result<(), Error> {
    let mut resource = Resource::new(&context.client, object);
    let facts = context.watches.snapshot();
    let now = Timestamp::now();
    if let Some(why) = misplacement(&resource, &facts) {
        return resource.set_status(status::refuse(&resource.status(), &why, now)).await;
    }
    let level = LogLevel::deserialize(&resource.spec()["operatorLogLevel"]).unwrap_or_default();
    logging::set_verbosity(level.verbosity());

    resource.note_takeover(Rollout::of(&facts).is_inherited()).await?;
    if !facts.is_complete() {
        // Half a picture could stop a healthy descheduler, so nothing is touched.
        let Some(why) = facts.failure() else { return Ok(()) };
        resource.set_status(status::refuse(&resource.status(), &why, now)).await?;
        return Err(Error::Failed(why.message));
    }
    let objects = Objects::new(context, facts);
    Pass { resource, objects, now, waiting: None, report: None, psi: None }.run().await
}

fn misplacement(resource: &Resource, facts: &Facts) -> Option<Finding> {
    let (meta, namespace, name) = (resource.meta(), &facts.namespace, resource::NAME);
    let in_place = meta.namespace.as_ref() == Some(namespace) && meta.name.as_deref() == Some(name);
    let message = format!("the operator reads only the KubeDescheduler {name} in the namespace {namespace}");
    (!in_place).then(|| Finding::new("Misplaced", format!("{message}; create this one there")))
}

struct Pass<'a> {
    resource: Resource,
    objects: Objects<'a>,
    now: Timestamp,
    waiting: Option<Finding>,
    report: Option<Report>,
    psi: Option<psi::Decision>,
}

impl Pass<'_> {
    async fn run(mut self) -> Result<(), Error> {
        let released = self.resource.drop_finalizer().await;
        self.unless_outdated(released)?;
        let is_going = self.resource.meta().deletion_timestamp.is_some()
            || self.objects.facts.home().is_some_and(|home| home.terminating);
        let intent = if is_going { Intent::Remove } else { self.prepare().await? };
        self.objects.install_guard().await;
        if !matches!(intent, Intent::LeaveAlone) {
            // Whatever becomes of this spec, a deletion must not take the history along.
            let disowned = self.objects.disown(catalog::REPORT).await;
            self.objects.note(disowned);
        }
        match &intent {
            Intent::Run(setup) => self.deploy(setup).await?,
            Intent::Stop(_) => self.objects.stop().await,
            Intent::Remove => self.waiting = self.objects.remove().await,
            Intent::LeaveAlone => {}
        }

        let failure = self.objects.failure().or_else(|| self.objects.facts.failure());
        let outcome = Outcome {
            intent: &intent,
            facts: &self.objects.facts,
            generation: self.resource.meta().generation,
            report: self.report.as_ref(),
            psi: self.psi.as_ref(),
            waiting: self.waiting.as_ref(),
            failure: failure.as_ref(),
            now: self.now,
        };
        self.resource.set_status(status::compose(&self.resource.status(), &outcome)).await?;
        failure.map_or(Ok(()), |failure| Err(Error::Failed(failure.message)))
    }

    /// Makes the operator's own changes to the resource, and reads it.
    async fn prepare(&mut self) -> Result<Intent, Error> {
        let intent = Intent::of(self.resource.spec(), &self.objects.facts);
        if matches!(intent, Intent::Remove | Intent::LeaveAlone) {
            return Ok(intent);
        }
        let Some(api_server) = self.objects.facts.object(catalog::API_SERVER) else { return Ok(intent) };
        let observed = self.resource.observe(tls_profile::serving_info(api_server)).await;
        self.unless_outdated(observed)?;
        Ok(Intent::of(self.resource.spec(), &self.objects.facts))
    }

    async fn deploy(&mut self, setup: &Setup) -> Result<(), Error> {
        if Rollout::of(&self.objects.facts).has_predecessor() {
            self.objects.stop().await;
            let pods = listed(Rollout::of(&self.objects.facts).strangers());
            let message = format!("waiting for the pods of the earlier descheduler to end: [{pods}]");
            self.waiting = Some(Finding::new("TakingOver", message));
            return Ok(());
        }
        let mut status = self.resource.status();
        if setup.spec.mode == Mode::Automatic && status.mode.take_if(|it| *it == Mode::Predictive).is_some() {
            // Status must stop promising Predictive before a pod that evicts can exist.
            self.resource.set_status(status).await?;
        }

        let forgotten = self.objects.forget_old_report().await;
        self.objects.note(forgotten);
        self.report = self.objects.facts.report().filter(|report| setup.revision.wrote(report));
        let psi_roles = self.turn_on_psi(setup).await;
        let wanted = render::objects(&render::Inputs {
            setup,
            facts: &self.objects.facts,
            image: &self.objects.context.image,
            owner: self.resource.meta().uid.as_deref().unwrap_or_default(),
            psi_roles: &psi_roles,
        });
        for object in &wanted {
            let applied = self.apply(object).await;
            self.objects.note(applied);
        }
        if Rollout::of(&self.objects.facts).revision().is_some_and(|live| live != setup.revision) {
            // The new Deployment was refused, and the old one must not go on under a spec that is gone.
            let stopped = self.objects.scale_to_zero().await;
            self.objects.note(stopped);
        }
        self.objects.prune(|id| wanted.iter().all(|object| object.id != id)).await;

        let is_down = Rollout::of(&self.objects.facts).ready() == 0;
        let abandoned = is_down && status::is_stalled(&self.resource.status(), self.now);
        self.objects.untaint(|node| setup.writes_taints() && setup.covers(node) && !abandoned).await;
        Ok(())
    }

    async fn apply(&mut self, object: &render::Object) -> Result<(), Error> {
        let needs_guard = [catalog::TAINT_BINDING, catalog::WEBHOOK_BINDING].contains(&object.id);
        if needs_guard && self.objects.facts.object(object.id).is_none() {
            self.objects.await_guard().await?;
        }
        self.objects.apply(object).await
    }

    /// Returns the roles whose MachineConfig is to be published.
    async fn turn_on_psi(&mut self, setup: &Setup) -> Vec<String> {
        let decision = psi::decide(&psi::Inputs {
            setup,
            facts: &self.objects.facts,
            report: self.report.as_ref(),
            inherited: self.resource.is_inherited(),
            now: self.now,
        });
        for role in &decision.create {
            match self.objects.create_machine_config(role).await {
                Ok(true) => {
                    let note = format!("created {}, which reboots its pools", psi::config_name(role));
                    self.resource.publish(Event::normal("MachineConfigCreated", note)).await;
                }
                other => self.objects.note(other.map(drop)),
            }
        }
        self.psi.insert(decision).publish.clone()
    }

    fn unless_outdated(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        if matches!(result, Err(Error::Outdated)) {
            return result;
        }
        self.objects.note(result);
        Ok(())
    }
}
