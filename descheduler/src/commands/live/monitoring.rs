//! Chooses which Prometheus to ask, and with which credentials.
//!
//! The user's own login goes to one place only: the Route of OpenShift's monitoring, which only a
//! cluster admin can write. A URL in a policy may come from anyone, so it gets no credentials.

use std::{path::PathBuf, time::Duration};

use descheduler_core::{
    model::Cluster,
    policy::{Policy, Prometheus, web_url},
    usage::Usage,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Live;
use crate::{
    commands::settings::PLATFORM_PROMETHEUS,
    measure::{PrometheusAccess, Source, UsageCollector},
};

const ROUTES: &str = "/apis/route.openshift.io/v1";
const PLATFORM_NAMESPACE: &str = "openshift-monitoring";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub struct Monitoring {
    /// Where to read load [default: OpenShift's monitoring with your login, or the policy's URL with none]
    #[arg(long, value_name = "URL", value_parser = url)]
    prometheus_url: Option<String>,
    /// A bearer token for --prometheus-url
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    prometheus_token_file: Option<PathBuf>,
    /// More certificates to trust
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// The time between the samples of a workload's history, as the descheduler's flag of this name
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::flags::duration_from::<1>)]
    usage_step: Duration,
}

fn url(text: &str) -> Result<String, &'static str> {
    web_url(text).map(|_| text.to_owned()).ok_or("write a URL such as http://localhost:9090")
}

pub struct Reach<'a> {
    flags: &'a Monitoring,
    platform: Platform,
}

enum Platform {
    Absent,
    /// The user may not read its Route, if there is one.
    Hidden,
    At {
        url: String,
        authorities: Vec<Vec<u8>>,
    },
}

impl Monitoring {
    pub async fn find(&self, live: &Live<'_>) -> Reach<'_> {
        let platform =
            if self.prometheus_url.is_some() { Platform::Absent } else { Platform::find(live).await };
        Reach { flags: self, platform }
    }
}

impl Live<'_> {
    pub async fn is_openshift(&self) -> bool {
        crate::api::get::<serde::de::IgnoredAny>(&self.client, ROUTES).await.is_ok()
    }
}

impl Platform {
    async fn find(live: &Live<'_>) -> Self {
        if !live.is_openshift().await {
            return Self::Absent;
        }
        let route =
            live.get(ROUTES, PLATFORM_NAMESPACE, "routes", "thanos-querier").await.unwrap_or_default();
        let Some(host) = route["spec"]["host"].as_str() else { return Self::Hidden };
        // The router's certificate is signed by the cluster itself, unless an admin has replaced it.
        let bundle =
            live.get("/api/v1", "openshift-config-managed", "configmaps", "default-ingress-cert").await;
        let bundle = bundle.unwrap_or_default();
        let pem = bundle["data"]["ca-bundle.crt"].as_str().unwrap_or_default().as_bytes();
        let authorities = CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect();
        Self::At { url: format!("https://{host}"), authorities }
    }
}

impl Reach<'_> {
    /// The URL for a KubeDescheduler that names none.
    pub fn url(&self) -> Option<&str> {
        match self.platform {
            Platform::Absent => self.flags.prometheus_url.as_deref(),
            _ => Some(PLATFORM_PROMETHEUS),
        }
    }

    pub async fn measure(&self, live: &Live<'_>, policy: &Policy, cluster: &Cluster) -> Usage {
        let Source { access, cluster: config, api, .. } = self.source(live, policy.prometheus());
        let mut collector = UsageCollector::new(api, config, access, self.flags.usage_step);
        // The week comes first, as the present would not stay fresh for as long as that can take.
        collector.fetch_week(policy, cluster, live.console.progress("Reading the last week's peaks")).await;
        live.console.working("Measuring usage");
        let mut usage = collector.measure(policy, cluster).await.clone();
        usage.problems.extend(collector.failure().and(self.advice(policy.prometheus())).map(String::from));
        usage
    }

    /// The Prometheus that a policy names, or else the one that was found.
    pub fn choose(&self, policy: &Policy) -> Option<Prometheus> {
        let found = || self.url().map(|url| Prometheus { url: url.to_owned(), auth_token: None });
        policy.prometheus().cloned().or_else(found)
    }

    pub fn source(&self, live: &Live<'_>, named: Option<&Prometheus>) -> Source {
        let mut config = live.config.clone();
        let mut access = PrometheusAccess {
            url: self.flags.prometheus_url.clone(),
            ca_file: self.flags.prometheus_ca_file.clone(),
            token_file: self.flags.prometheus_token_file.clone(),
            anonymous: true,
        };
        if let (Platform::At { url, authorities }, true) = (&self.platform, means_platform(named)) {
            (access.url, access.anonymous) = (Some(url.clone()), false);
            config.root_cert.get_or_insert_default().extend_from_slice(authorities);
        }
        Source { provider: named.cloned(), access, cluster: config, api: live.client.clone() }
    }

    /// Adds what may help, if it was Prometheus that failed.
    pub fn advising(&self, error: anyhow::Error, named: &Prometheus) -> anyhow::Error {
        match self.advice(Some(named)).filter(|_| error.is::<crate::api::Error>()) {
            Some(advice) => anyhow::anyhow!("{error:#}. {advice}"),
            None => error,
        }
    }

    fn advice(&self, named: Option<&Prometheus>) -> Option<&'static str> {
        let means_platform = means_platform(named);
        let advice = match self.platform {
            Platform::At { .. } if means_platform => {
                "OpenShift's monitoring takes a login by token (oc login) with the role cluster-monitoring-view"
            }
            Platform::Hidden if means_platform => {
                "Cannot read the Route openshift-monitoring/thanos-querier; get that right, or pass --prometheus-url"
            }
            _ => {
                "The policy's Prometheus was asked without credentials; pass --prometheus-url with an address \
                 that works from here, and --prometheus-token-file if it wants a token"
            }
        };
        (named.is_some() && self.flags.prometheus_url.is_none()).then_some(advice)
    }
}

fn means_platform(named: Option<&Prometheus>) -> bool {
    named.is_some_and(|named| is_platform(&named.url))
}

/// Whether a URL stands for OpenShift's own monitoring, by its Service or by a Route.
fn is_platform(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| url.host().is_some_and(|host| host.contains(PLATFORM_NAMESPACE)))
}
