//! A running cluster, and how to start one.

mod accounts;
mod audit;
mod control_plane;
mod diagnosis;
mod objects;
mod operator;
mod programs;
mod services;
mod serving;
mod workloads;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use kube::Client;
use serde_json::Value;
use tokio::task::JoinSet;

pub use self::accounts::Account;
pub(crate) use self::accounts::{request_token, write_kubeconfig};
pub use self::audit::AuditEntry;
pub use self::control_plane::ControlPlane;
pub(crate) use self::objects::read_list;
pub use self::objects::status_code;
pub use self::operator::OPERATOR_NAMESPACE;
use crate::builders::NodeBuilder;
use crate::exporters::{self, Load};
use crate::kubelet::Kubelet;
use crate::pki::Authority;
use crate::process::{Process, Sandbox};
use crate::prometheus::Prometheus;

/// A handle to the cluster, with an admin's rights. The cluster goes when the last clone does.
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

struct Parts {
    tasks: Mutex<JoinSet<()>>,
    control_plane: ControlPlane,
    kubelet: Kubelet,
    load: Load,
    prometheus: Option<Prometheus>,
    first_nodes: Vec<NodeBuilder>,
    resources: Mutex<Vec<objects::Resource>>,
    /// The offset in the audit log from which [`Cluster::audit`] reads.
    audit_start: AtomicUsize,
    /// What [`Cluster::start_as`] started.
    programs: Mutex<Vec<Process>>,
    sandbox: Arc<Sandbox>,
}

/// The parts to start beside etcd and the API server.
#[derive(Default)]
pub struct Builder {
    scheduler: bool,
    controllers: Vec<&'static str>,
    kubelet: bool,
    audit: bool,
    etcd_on_localhost: bool,
    front_proxy: bool,
    prometheus: bool,
    metrics_api: bool,
    operator: bool,
    nodes: Vec<NodeBuilder>,
    objects: Vec<Value>,
}

impl Cluster {
    /// The usual cluster: scheduler, workload controllers, kubelet stand-in and audit log.
    pub fn builder() -> Builder {
        Self::bare().scheduler().controllers(control_plane::USUAL_CONTROLLERS).kubelet().audit()
    }

    /// Only etcd and the API server.
    pub fn bare() -> Builder {
        Builder::default()
    }

    /// A client that does not retry.
    pub fn client(&self) -> Client {
        self.0.control_plane.client.clone()
    }

    /// The path of the admin's kubeconfig.
    pub fn kubeconfig(&self) -> &str {
        &self.0.control_plane.kubeconfig
    }

    /// The authority behind the API server's certificate and [`Self::serve_tls`].
    pub fn authority(&self) -> &Authority {
        &self.0.control_plane.authority
    }

    pub fn control_plane(&self) -> &ControlPlane {
        &self.0.control_plane
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.0.kubelet
    }

    /// The load that Prometheus and `metrics.k8s.io` report.
    pub fn load(&self) -> &Load {
        &self.0.load
    }

    /// # Panics
    /// Without [`Builder::prometheus`].
    pub fn prometheus(&self) -> &Prometheus {
        self.0.prometheus.as_ref().expect("the cluster was built without Prometheus")
    }

    /// Writes or atomically replaces a temporary file, and returns its path.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        self.0.sandbox.write(name, content)
    }

    /// Runs a task for as long as the cluster lasts.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.lock().unwrap().spawn(task);
    }
}

impl AsRef<Cluster> for Cluster {
    fn as_ref(&self) -> &Cluster {
        self
    }
}

impl Builder {
    pub fn scheduler(self) -> Self {
        Self { scheduler: true, ..self }
    }

    /// More of kube-controller-manager's controllers, such as `resourcequota`.
    pub fn controllers(mut self, names: &[&'static str]) -> Self {
        self.controllers.extend(names);
        self
    }

    pub fn kubelet(self) -> Self {
        Self { kubelet: true, ..self }
    }

    /// Keeps the log that [`Cluster::audit`] reads.
    pub fn audit(self) -> Self {
        Self { audit: true, ..self }
    }

    /// Serves etcd on 127.0.0.1, the only address that the benchmark's generator writes to.
    pub fn etcd_on_localhost(self) -> Self {
        Self { etcd_on_localhost: true, ..self }
    }

    /// Gives the API server a client certificate for aggregated APIs, which a real one insists on.
    pub fn front_proxy(self) -> Self {
        Self { front_proxy: true, ..self }
    }

    /// Prometheus, fed by the exporter stand-ins.
    pub fn prometheus(self) -> Self {
        Self { prometheus: true, ..self }
    }

    /// `metrics.k8s.io`, behind the API server's aggregation layer.
    pub fn metrics_api(self) -> Self {
        Self { metrics_api: true, ..self }
    }

    /// Runs [`Cluster::install_operator`].
    pub fn operator(self) -> Self {
        Self { operator: true, ..self }
    }

    /// The nodes to start with, which [`Cluster::reset`] restores.
    pub fn nodes(mut self, nodes: impl IntoIterator<Item = NodeBuilder>) -> Self {
        self.nodes.extend(nodes);
        self
    }

    /// Objects to create before the controllers start. The garbage collector takes up to 30 s to
    /// notice a CustomResourceDefinition that comes later.
    pub fn objects(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    pub async fn start(self) -> Result<Cluster> {
        let sandbox = Arc::new(Sandbox::new()?);
        let control_plane = ControlPlane::start(&sandbox, &self).await?;
        let (kubelet, kubelet_task) = Kubelet::new(&sandbox, &control_plane);
        let load = Load::new(kubelet.stores());
        let prometheus = match self.prometheus {
            true => Some(Prometheus::start(&sandbox, load.clone()).await?),
            false => None,
        };
        let cluster = Cluster(Arc::new(Parts {
            tasks: Mutex::default(),
            control_plane,
            kubelet,
            load,
            prometheus,
            first_nodes: self.nodes,
            resources: Mutex::default(),
            audit_start: AtomicUsize::new(0),
            programs: Mutex::default(),
            sandbox,
        }));

        if self.scheduler {
            cluster.control_plane().start_scheduler()?;
        }
        if self.kubelet {
            cluster.spawn(kubelet_task);
        }
        if let Some(prometheus) = &cluster.0.prometheus {
            cluster.spawn(prometheus.clone().feed());
        }
        cluster.add_nodes(cluster.0.first_nodes.clone()).await?;
        for object in self.objects {
            cluster.create(object).await?;
        }
        if self.operator {
            cluster.apply_operator_manifests().await?;
        }
        if !self.controllers.is_empty() {
            cluster.control_plane().start_controllers(&self.controllers)?;
        }
        if self.metrics_api {
            exporters::serve_metrics_api(&cluster).await?;
        }
        if self.operator {
            cluster.operator().await?;
        }
        Ok(cluster)
    }
}
