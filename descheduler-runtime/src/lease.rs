//! Leader election on a Lease, compatible with client-go's.
//!
//! Every write is a compare-and-swap, and no clock but the local monotonic one is trusted. A
//! standby takes over after seeing the Lease unchanged for its whole duration. The leader stops
//! counting itself as such a shorter time after it *sent* its last successful renewal.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::client::{describe, status_code};
use crate::health::Health;

/// The Lease of Red Hat's operator too, so that the two never run at once.
pub const OPERATOR_LEASE: &str = "openshift-cluster-kube-descheduler-operator-lock";

/// A standby looks this often at least, so that a rollout leaves no long gap.
const LONGEST_POLL: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("leader election needs 0 < retry period < renew deadline < lease duration")]
pub struct InvalidTiming;

impl Timing {
    pub fn new(
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, InvalidTiming> {
        (!retry_period.is_zero() && retry_period < renew_deadline && renew_deadline < lease_duration)
            .then_some(Self { lease_duration, renew_deadline, retry_period })
            .ok_or(InvalidTiming)
    }
}

/// OpenShift's figures, which ride out a 78-second outage of the API server.
impl Default for Timing {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(137),
            renew_deadline: Duration::from_secs(107),
            retry_period: Duration::from_secs(26),
        }
    }
}

/// One candidate for a Lease. It needs `create`, `get` and `patch`.
pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
    rival: Option<Sighting>,
    health: Health,
}

/// A Lease held by another, and since when it has looked like this.
#[derive(Debug)]
struct Sighting {
    spec: LeaseSpec,
    since: Instant,
}

enum Attempt {
    Held { until: Instant },
    Taken,
    Failed(String),
}

impl Election {
    /// Pass a client from [`crate::client::for_calls`].
    pub fn new(client: Client, namespace: &str, name: &str, timing: Timing) -> Self {
        // In a pod that is the pod's name.
        let host = std::env::var("HOSTNAME")
            .unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into_owned());
        Self {
            api: Api::namespaced(client, namespace),
            name: name.to_owned(),
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            timing,
            rival: None,
            health: Health::default(),
        }
    }

    /// Makes the process unwell for as long as it cannot reach the Lease, as leader or as standby.
    pub fn reporting_to(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Waits until this process leads, then keeps renewing in the background.
    pub async fn acquire(mut self) -> Leader {
        info!(lock = self.name, identity = self.identity, "Attempting to acquire leader lease");
        let mut last_error = None;
        let until = loop {
            match self.attempt().await {
                Attempt::Held { until } => break until,
                Attempt::Taken => last_error = None,
                Attempt::Failed(err) if last_error.as_ref() == Some(&err) => {}
                Attempt::Failed(err) => {
                    warn!(lock = self.name, err, "Cannot acquire leader lease");
                    last_error = Some(err);
                }
            }
            sleep(self.poll_period()).await;
        };
        info!(lock = self.name, "Successfully acquired lease");
        let (sender, receiver) = watch::channel(until);
        let leader = Leader { until: receiver, resign: CancellationToken::new() };
        tokio::spawn(self.lead(sender, leader.resign.clone()));
        leader
    }

    /// Dropping `until` on return is what tells the [`Leader`] that its term is over.
    async fn lead(mut self, until: watch::Sender<Instant>, resign: CancellationToken) {
        tokio::select! {
            () = self.renew(&until) => warn!(lock = self.name, "Leader lease lost"),
            () = resign.cancelled() => match timeout(RELEASE_TIMEOUT, self.release()).await {
                Ok(Ok(())) => info!(lock = self.name, "Released leader lease"),
                Ok(Err(err)) => warn!(lock = self.name, err = describe(&err), "Cannot release leader lease"),
                Err(err) => warn!(lock = self.name, %err, "Cannot release leader lease"),
            },
        }
    }

    async fn renew(&mut self, until: &watch::Sender<Instant>) {
        let mut pause = self.timing.retry_period;
        loop {
            let deadline = *until.borrow();
            let attempt = tokio::select! {
                // After a freeze both are ready, and a lapsed term must not revive.
                biased;
                () = sleep_until(deadline) => return,
                attempt = async { sleep(pause).await; self.attempt().await } => attempt,
            };
            pause = match attempt {
                Attempt::Held { until: renewed } => {
                    until.send_replace(renewed);
                    self.timing.retry_period
                }
                Attempt::Taken => return,
                Attempt::Failed(err) => {
                    warn!(lock = self.name, err, "Cannot renew leader lease");
                    self.poll_period()
                }
            };
        }
    }

    async fn attempt(&mut self) -> Attempt {
        let until = Instant::now() + self.timing.renew_deadline;
        let problem = match timeout(CALL_TIMEOUT.min(self.timing.renew_deadline / 2), self.claim()).await {
            Ok(Err(err)) if status_code(&err) != Some(409) => describe(&err),
            Err(_) => "the API server did not answer in time".to_owned(),
            Ok(answer) => {
                self.health.set_lease_problem(None);
                return match answer {
                    Ok(true) => Attempt::Held { until },
                    Ok(false) => Attempt::Taken,
                    Err(_) => Attempt::Failed("another wrote first".into()),
                };
            }
        };
        self.health.set_lease_problem(Some(format!("cannot use the Lease {}: {problem}", self.name)));
        Attempt::Failed(problem)
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let lease = self.api.get_opt(&self.name).await?;
        let spec = lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        if !is_free(&mut self.rival, spec.as_ref(), &self.identity, Instant::now()) {
            return Ok(false);
        }
        let spec = self.claimed(spec);
        match lease {
            Some(lease) => self.swap(&lease, &spec).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
                self.api.create(&PostParams::default(), &Lease { metadata, spec: Some(spec) }).await?;
            }
        }
        Ok(true)
    }

    fn claimed(&self, previous: Option<LeaseSpec>) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        let transitions =
            previous.as_ref().map_or(0, |spec| spec.lease_transitions.unwrap_or(0).saturating_add(1));
        let mut spec = previous.unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(transitions);
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.timing.lease_duration.as_secs_f64().ceil() as i32);
        spec
    }

    async fn release(&self) -> kube::Result<()> {
        let lease = self.api.get(&self.name).await?;
        if lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) != Some(&self.identity) {
            return Ok(());
        }
        let vacant = LeaseSpec {
            holder_identity: Some(String::new()),
            lease_duration_seconds: Some(1),
            ..Default::default()
        };
        self.swap(&lease, &vacant).await
    }

    /// A patch, because every installer of the Go descheduler grants that and not all grant update.
    async fn swap(&self, seen: &Lease, spec: &LeaseSpec) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": seen.metadata.resource_version}, "spec": spec});
        self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    fn poll_period(&self) -> Duration {
        self.timing.retry_period.min(LONGEST_POLL)
    }
}

/// Whether `identity` may write itself into a Lease that now looks like `spec`.
fn is_free(rival: &mut Option<Sighting>, spec: Option<&LeaseSpec>, identity: &str, now: Instant) -> bool {
    match spec {
        Some(spec)
            if spec.holder_identity.as_deref().is_none_or(|holder| ["", identity].contains(&holder)) =>
        {
            *rival = None;
        }
        Some(spec) if rival.as_ref().is_none_or(|seen| seen.spec != *spec) => {
            *rival = Some(Sighting { spec: spec.clone(), since: now });
        }
        // A Lease that someone deleted still binds: its holder does not know yet.
        _ => {}
    }
    rival.as_ref().is_none_or(|seen| {
        let seconds = seen.spec.lease_duration_seconds.unwrap_or(0).unsigned_abs();
        now.duration_since(seen.since) >= Duration::from_secs(seconds.into())
    })
}

/// A term of leadership. Once it has ended it never resumes.
#[derive(Clone, Debug)]
pub struct Leader {
    until: watch::Receiver<Instant>,
    resign: CancellationToken,
}

impl Leader {
    /// Asks only the local clock, so it suits the instant before an action that needs the Lease.
    pub fn is_held(&self) -> bool {
        !self.resign.is_cancelled()
            && self.until.has_changed().is_ok()
            && Instant::now() < *self.until.borrow()
    }

    /// Completes when the term is over.
    pub async fn lost(&self) {
        let mut until = self.until.clone();
        while until.changed().await.is_ok() {}
    }

    /// Ends the term and vacates the Lease, so that a standby need not wait it out.
    pub async fn release(self) {
        self.resign.cancel();
        self.lost().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(holder: &str, renewed: i64) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(10),
            renew_time: Some(MicroTime(Timestamp::from_second(renewed).unwrap())),
            ..Default::default()
        }
    }

    fn verdicts(sightings: &[(u64, Option<LeaseSpec>)]) -> Vec<bool> {
        let (start, mut rival) = (Instant::now(), None);
        let at = |second| start + Duration::from_secs(second);
        sightings.iter().map(|(second, spec)| is_free(&mut rival, spec.as_ref(), "me", at(*second))).collect()
    }

    #[test]
    fn a_rival_is_waited_out_on_the_local_clock_however_old_its_timestamp() {
        let seen = [(0, 1), (9, 2), (18, 2), (19, 2)].map(|(at, renewed)| (at, Some(held("other", renewed))));
        assert_eq!(verdicts(&seen), [false, false, false, true]);
    }

    #[test]
    fn an_absent_vacant_or_own_lease_is_free_at_once() {
        let seen = [(0, None), (1, Some(held("other", 1))), (2, Some(held("", 1))), (3, Some(held("me", 1)))];
        assert_eq!(verdicts(&seen), [true, false, true, true]);
    }

    #[test]
    fn deleting_the_lease_does_not_cut_the_rivals_term_short() {
        assert_eq!(verdicts(&[(0, Some(held("other", 1))), (1, None), (10, None)]), [false, false, true]);
    }

    #[test]
    fn a_term_lapses_without_the_renewing_task_noticing() {
        let (sender, until) = watch::channel(Instant::now() + Duration::from_secs(3600));
        let leader = Leader { until, resign: CancellationToken::new() };
        assert!(leader.is_held());
        sender.send_replace(Instant::now());
        assert!(!leader.is_held());
    }
}
