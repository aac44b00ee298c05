//! Chooses which Prometheus to ask, and with which credentials.
//!
//! The user's own login goes to the Route of OpenShift's monitoring, which only a cluster admin can write,
//! or where a flag sends it. A URL in a policy may come from anyone, so it gets no credentials.

use std::{path::PathBuf, time::Duration};

use descheduler_core::{
    model::Cluster,
    policy::{BasicAuth, Policy, Prometheus, PrometheusClient, web_url},
    usage::Usage,
};
use descheduler_runtime::tls::certificates_in;

use super::Live;
use crate::{
    commands::settings::PLATFORM_PROMETHEUS,
    measure::{OwnToken, PrometheusAccess, Source, UsageCollector, is_platform_service},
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
    /// Log in to --prometheus-url with the token of your kubeconfig
    #[arg(long, requires = "prometheus_url")]
    #[arg(conflicts_with_all = ["prometheus_token_file", "prometheus_password_file"])]
    prometheus_send_kubeconfig_token: bool,
    /// A user of --prometheus-url, for basic authentication
    #[arg(long, value_name = "NAME", value_parser = user, requires = "prometheus_password_file")]
    prometheus_username: Option<BasicAuth>,
    /// The password of that user, or of the policy's
    #[arg(long, value_name = "FILE", requires = "prometheus_url", conflicts_with = "prometheus_token_file")]
    prometheus_password_file: Option<PathBuf>,
    /// A header for --prometheus-url beside the policy's, such as Mimir's "X-Scope-OrgID: TENANT"; repeatable
    #[arg(long, value_name = "NAME: VALUE", value_parser = header, requires = "prometheus_url")]
    prometheus_header: Vec<(String, String)>,
    /// A proxy through which to reach Prometheus [default: the policy's, or HTTPS_PROXY]
    #[arg(long, value_name = "URL", value_parser = proxy)]
    prometheus_proxy_url: Option<String>,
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

fn user(name: &str) -> Result<BasicAuth, String> {
    let user = BasicAuth { username: name.to_owned(), ..BasicAuth::default() };
    user.check().map(|()| user).map_err(|problem| problem.message)
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write a name, a colon and a value")?;
    PrometheusClient::header(name, value).map(|_| (name.to_owned(), value.to_owned()))
}

fn proxy(text: &str) -> Result<String, &'static str> {
    PrometheusClient::proxy(text).map(|_| text.to_owned())
}

pub struct PrometheusEndpoint<'a> {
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
    pub async fn find(&self, live: &Live<'_>) -> PrometheusEndpoint<'_> {
        let platform =
            if self.prometheus_url.is_some() { Platform::Absent } else { Platform::find(live).await };
        PrometheusEndpoint { flags: self, platform }
    }
}

impl Live<'_> {
    pub async fn is_openshift(&self) -> bool {
        crate::api::get::<serde::de::IgnoredAny>(&self.client, ROUTES).await.is_ok()
    }
}

impl Platform {
    /// Whether a policy names OpenShift's own monitoring, by one of its Services or Routes.
    fn is_meant_by(&self, named: Option<&Prometheus>) -> bool {
        let Some(named) = named.and_then(|named| web_url(&named.url)) else { return false };
        if is_platform_service(&named) {
            return true;
        }
        let Self::At { url, .. } = self else { return false };
        let routes = [url.clone(), url.replacen("//thanos-querier-", "//prometheus-k8s-", 1)];
        routes.iter().filter_map(|route| web_url(route)).any(|route| route.authority() == named.authority())
    }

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

        Self::At { url: format!("https://{host}"), authorities: certificates_in(pem) }
    }
}

impl PrometheusEndpoint<'_> {
    /// The URL for a KubeDescheduler that names none.
    pub fn url(&self) -> Option<&str> {
        match self.platform {
            Platform::Absent => self.flags.prometheus_url.as_deref(),
            _ => Some(PLATFORM_PROMETHEUS),
        }
    }

    pub fn collector(&self, live: &Live<'_>, policy: &Policy) -> UsageCollector {
        let Source { access, cluster: config, api, .. } = self.source(live, policy, policy.prometheus());
        UsageCollector::new(api, config, access, self.flags.usage_step)
    }

    pub async fn measure(&self, live: &Live<'_>, policy: &Policy, cluster: &Cluster) -> Usage {
        let mut collector = self.collector(live, policy);
        // The week comes first, as the present would not stay fresh for as long as that can take.
        collector.fetch_week(policy, cluster, live.terminal.progress("Reading the last week's peaks")).await;
        live.terminal.working("Measuring usage");
        let mut usage = collector.measure(policy, cluster).await.clone();
        usage.problems.extend(collector.failure().and(self.advice(policy.prometheus())).map(String::from));
        usage
    }

    /// The Prometheus that a policy names, or else the one that was found.
    pub fn choose(&self, policy: &Policy) -> Option<Prometheus> {
        let found = || self.url().map(|url| Prometheus { url: url.to_owned(), auth_token: None });
        policy.prometheus().cloned().or_else(found)
    }

    /// `named` is the policy's own Prometheus, or what [`Self::choose`] gave.
    pub fn source(&self, live: &Live<'_>, policy: &Policy, named: Option<&Prometheus>) -> Source {
        let (mut config, mut client) = (live.config.clone(), self.client(policy));
        let mut access = PrometheusAccess {
            url: self.flags.prometheus_url.clone(),
            ca_file: self.flags.prometheus_ca_file.clone(),
            token_file: self.flags.prometheus_token_file.clone(),
            password_file: self.flags.prometheus_password_file.clone(),
            client: None,
            proxy: None,
            own_token: if self.flags.prometheus_send_kubeconfig_token {
                OwnToken::Sent
            } else {
                OwnToken::Withheld
            },
        };
        if let (Platform::At { url, authorities }, true) = (&self.platform, self.platform.is_meant_by(named))
        {
            access.url = Some(url.clone());
            access.own_token = OwnToken::Sent;
            config.root_cert.get_or_insert_default().extend_from_slice(authorities);
            // Nothing from a policy may travel with the user's login, or steer it.
            client = PrometheusClient::default();
            client.proxy_url = self.flags.prometheus_proxy_url.clone();
            access.proxy = config.proxy_url.clone();
        }
        access.client = Some(client.clone());
        Source { provider: named.cloned(), client, access, cluster: config, api: live.client.clone() }
    }

    /// The policy's settings under those of the flags.
    fn client(&self, policy: &Policy) -> PrometheusClient {
        let (flags, mut client) = (self.flags, policy.document().prometheus_client.clone());
        client.basic_auth = flags.prometheus_username.clone().or(client.basic_auth);
        // The policy's proxy is the way to the policy's URL.
        let to_own_url = client.proxy_url.filter(|_| flags.prometheus_url.is_none());
        client.proxy_url = flags.prometheus_proxy_url.clone().or(to_own_url);
        for (name, value) in &flags.prometheus_header {
            client.headers.retain(|other, _| !other.eq_ignore_ascii_case(name));
            client.headers.insert(name.clone(), value.clone());
        }
        client
    }

    /// Adds what may help, if it was Prometheus that failed.
    pub fn advising(&self, error: anyhow::Error, named: &Prometheus) -> anyhow::Error {
        match self.advice(Some(named)).filter(|_| error.is::<crate::api::Error>()) {
            Some(advice) => anyhow::anyhow!("{error:#}. {advice}"),
            None => error,
        }
    }

    fn advice(&self, named: Option<&Prometheus>) -> Option<&'static str> {
        let means_platform = self.platform.is_meant_by(named);
        let advice = match self.platform {
            Platform::At { .. } if means_platform => {
                "OpenShift's monitoring takes a login by token (oc login) with the role cluster-monitoring-view"
            }
            Platform::Hidden if means_platform => {
                "Cannot read the Route openshift-monitoring/thanos-querier; get that right, or pass --prometheus-url"
            }
            _ => {
                "The policy's Prometheus was asked without credentials; pass --prometheus-url with an address \
                 that works from here, and --prometheus-token-file or --prometheus-password-file if it wants a login"
            }
        };
        (named.is_some() && self.flags.prometheus_url.is_none()).then_some(advice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_looks_like_openshifts_monitoring_is_not_taken_for_it() {
        let url = "https://thanos-querier-openshift-monitoring.apps.example.com".to_owned();
        let platform = Platform::At { url, authorities: Vec::new() };
        let is_meant =
            |url: &str| platform.is_meant_by(Some(&Prometheus { url: url.into(), auth_token: None }));
        assert!(is_meant(PLATFORM_PROMETHEUS));
        assert!(is_meant("https://prometheus-k8s-openshift-monitoring.apps.example.com"));
        assert!(!is_meant("https://thanos-querier-openshift-monitoring.apps.example.org"));
        assert!(!is_meant("https://prometheus.not-openshift-monitoring.svc"));
    }
}
