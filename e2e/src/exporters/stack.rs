//! How each monitoring stack labels the exporters' series, how often it scrapes them, and what it drops.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stack {
    /// OpenShift's labels, and a sample every second, so that a test need not wait.
    #[default]
    Quick,
    OpenShift,
    /// Under the `minimal` collection profile.
    MinimalOpenShift,
    /// As its chart installs it, which leaves KubeVirt's ServiceMonitor unselected.
    KubePrometheusStack,
    /// The add-on rancher-monitoring.
    Harvester,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    KubeState,
    NodeExporter,
    Kubelet,
    VirtHandler,
}

impl Stack {
    /// Which scrape of a target a time belongs to. Targets take turns, as in Prometheus.
    pub(super) fn scrape(self, target: Target, seconds: f64) -> Option<i64> {
        let interval = match (self, target) {
            (Self::Quick, _) => return None,
            (Self::OpenShift | Self::MinimalOpenShift, Target::NodeExporter) => 15.0,
            (Self::OpenShift | Self::MinimalOpenShift, Target::KubeState) | (Self::Harvester, _) => 60.0,
            (Self::KubePrometheusStack, Target::Kubelet) => 10.0,
            _ => 30.0,
        };
        Some(((seconds + 20.0 * f64::from(target as u8)) / interval).floor() as i64)
    }

    /// node_exporter's `instance`. It listens on the host's network.
    pub(super) fn instance(self, node: &Node) -> String {
        let port = match self {
            Self::KubePrometheusStack => 9100,
            Self::Harvester => 9796,
            _ => return node.name_any(),
        };
        address(node).parse().map_or_else(|_| node.name_any(), |ip| SocketAddr::new(ip, port).to_string())
    }

    pub(super) fn keeps(self, series: &str) -> bool {
        match self {
            Self::MinimalOpenShift => series != "node_uname_info" && !series.starts_with("node_pressure_"),
            Self::KubePrometheusStack => !series.starts_with("kubevirt_"),
            _ => true,
        }
    }

    pub(super) fn collection_profile(self) -> Option<&'static str> {
        match self {
            Self::OpenShift => Some("full"),
            Self::MinimalOpenShift => Some("minimal"),
            _ => None,
        }
    }
}

/// Empty if the node has none.
pub(super) fn address(node: &Node) -> &str {
    let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    addresses.find(|it| it.type_ == "InternalIP").map_or("", |it| &it.address)
}
