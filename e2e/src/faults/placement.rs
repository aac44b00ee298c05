//! The soak of the placement webhook: VMs start while the descheduler is dead, frozen or not trusted.
//! How long each waited for it is taken from the API server's own metrics.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::json;

use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::kubevirt::KubeVirt;
use crate::kubevirt::monday::{self, NAMESPACE, WEBHOOK};
use crate::pki::Authority;
use crate::process::Signal;
use crate::wait::eventually;
use crate::{Json, web};

const VMS_AT_ONCE: usize = 2;
/// The API server's first bucket above the webhook's timeout of two seconds.
const IN_TIME: &str = r#"le="2.5""#;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Killed,
    Frozen,
    /// Its Secret is damaged, and the API server is told to trust someone else.
    BadCertificate,
}

#[derive(Default)]
pub struct Report {
    troubles: usize,
    started: usize,
    calls: f64,
    failed_calls: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { troubles, started, calls, failed_calls } = self;
        write!(
            f,
            "{started} VMs started through {troubles} faults. Of {calls} calls {failed_calls} failed, and none was late"
        )
    }
}

/// Rounds begin until `duration` has passed. There is always one.
pub async fn soak(seed: u64, duration: Duration) -> Result<Report> {
    let kubevirt = monday::office(6).await?;
    let cluster = kubevirt.cluster();
    cluster.configure(monday::spec(cluster, "Automatic")).await?;
    cluster.route_service(&format!("{OPERATOR_NAMESPACE}/{WEBHOOK}")).await?;
    monday::is_placing(cluster).await?;

    let (mut rng, start, mut report) = (Rng::with_seed(seed), Instant::now(), Report::default());
    while report.troubles == 0 || start.elapsed() < duration {
        let mut round = [Trouble::Killed, Trouble::Frozen, Trouble::BadCertificate];
        rng.shuffle(&mut round);
        for trouble in round {
            if let Err(error) = survive(&kubevirt, trouble, &mut report).await {
                eprintln!("{}", cluster.diagnosis().await);
                return Err(error.context(format!("{trouble:?}")));
            }
        }
    }
    report.calls = calls(cluster, "admission_duration_seconds_count", "").await?;
    report.failed_calls = calls(cluster, "fail_open_count", "").await?;
    let late = report.calls - calls(cluster, "admission_duration_seconds_bucket", IN_TIME).await?;
    let refused = calls(cluster, "rejection_count", "").await?;
    ensure!(late == 0.0 && refused == 0.0, "{late} calls were late, and {refused} pods were refused");
    Ok(report)
}

async fn survive(kubevirt: &KubeVirt, trouble: Trouble, report: &mut Report) -> Result<()> {
    let (cluster, descheduler) = (kubevirt.cluster(), kubevirt.cluster().descheduler_process().await?);
    report.troubles += 1;
    let mut start = async || {
        report.started += VMS_AT_ONCE;
        monday::burst(kubevirt, &format!("soak{}", report.started), VMS_AT_ONCE).await
    };
    // The descheduler may mend the fault before a VM has met it. A VM that fails to start ends the soak.
    let failures = calls(cluster, "fail_open_count", "").await?;
    for attempt in 0.. {
        ensure!(attempt < 10, "no VM has met the fault");
        match trouble {
            Trouble::Killed => drop(cluster.descheduler_process().await?.stop(Signal::KILL).await?),
            Trouble::Frozen => descheduler.signal(Signal::STOP)?,
            Trouble::BadCertificate => spoil_certificate(cluster).await?,
        }
        if start().await?.placed < VMS_AT_ONCE && calls(cluster, "fail_open_count", "").await? > failures {
            break;
        }
    }
    if let Trouble::Frozen = trouble {
        descheduler.signal(Signal::CONT)?;
    }
    for attempt in 0.. {
        ensure!(attempt < 10, "no host is chosen any more");
        monday::is_placing(cluster).await?;
        if start().await?.placed == VMS_AT_ONCE {
            break;
        }
    }
    remove_started(cluster).await
}

async fn spoil_certificate(cluster: &Cluster) -> Result<()> {
    let junk = json!({"data": {"tls.crt": BASE64_STANDARD.encode("junk")}});
    cluster.patch("secrets", &format!("{OPERATOR_NAMESPACE}/{WEBHOOK}"), junk).await?;
    let mut webhooks = cluster.get("mutatingwebhookconfigurations", WEBHOOK).await?["webhooks"].take();
    webhooks[0]["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(Authority::new()?.pem()).into();
    cluster.patch("mutatingwebhookconfigurations", WEBHOOK, json!({"webhooks": webhooks})).await.map(drop)
}

async fn remove_started(cluster: &Cluster) -> Result<()> {
    eventually("the VMs are gone", async || {
        let mut vms = cluster.list("virtualmachineinstances", NAMESPACE).await?;
        vms.retain(|vm| vm.name().starts_with("soak"));
        for vm in &vms {
            cluster.delete("virtualmachineinstances", &vm.key()).await?;
        }
        ensure!(vms.is_empty(), "{} are left", vms.len());
        Ok(())
    })
    .await
}

/// The sum of one of the API server's series about our webhook.
async fn calls(cluster: &Cluster, series: &str, label: &str) -> Result<f64> {
    let page = web::get(&cluster.client(), "/metrics").await?;
    let name = format!("apiserver_admission_webhook_{series}{{");
    let mut sum = 0.0;
    for line in page.lines().filter(|line| line.starts_with(&name) && line.contains(label)) {
        if line.contains("placement.descheduler.openshift.io") {
            sum += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
        }
    }
    Ok(sum)
}
