//! The real etcd, kube-apiserver, kube-scheduler and kube-controller-manager.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use kube::Client;
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::accounts::{client_from, write_kubeconfig};
use super::{Builder, audit};
use crate::builders::merge;
use crate::pki::{Authority, Identity, random_token};
use crate::process::{Daemon, Sandbox};
use crate::web;

pub(super) const USUAL_CONTROLLERS: &[&str] = &[
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "nodelifecycle",
    "replicaset",
    "root-ca-cert-publisher",
    "serviceaccount",
    "statefulset",
];

pub struct ControlPlane {
    /// The API server's URL.
    pub url: String,
    pub etcd_url: String,
    pub etcd: Daemon,
    pub api_server: Daemon,
    pub(crate) client: Client,
    pub(super) kubeconfig: String,
    pub(super) authority: Authority,
    pub(super) identity: Identity,
    clients: Mutex<Vec<Daemon>>,
    sandbox: Arc<Sandbox>,
}

impl ControlPlane {
    pub(super) async fn start(sandbox: &Arc<Sandbox>, parts: &Builder) -> Result<Self> {
        let etcd_address = match parts.etcd_on_localhost {
            true => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
            false => sandbox.free_port()?,
        };
        let etcd_url = format!("http://{etcd_address}");
        let peer_url = format!("http://{}", sandbox.free_port()?);
        let etcd = Daemon::launch(
            sandbox,
            "etcd",
            flags(&format!(
                "--data-dir=etcd --unsafe-no-fsync --logger=zap --log-level=warn
                 --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url}
                 --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}
                 --initial-cluster=default={peer_url} --heartbeat-interval=50 --election-timeout=250"
            )),
        )?;

        let authority = Authority::new()?;
        let identity = authority.issue(&[&sandbox.address().to_string()])?;
        let signer = KeyPair::generate()?;
        let token = random_token()?;
        sandbox.write("ca.crt", authority.pem())?;
        sandbox.write("tls.crt", &identity.certificate)?;
        sandbox.write("tls.key", &identity.key)?;
        sandbox.write("accounts.key", signer.serialize_pem())?;
        sandbox.write("accounts.pub", signer.public_key_pem())?;
        sandbox.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;

        let address = sandbox.free_port()?;
        let url = format!("https://{address}");
        let kubeconfig = write_kubeconfig(sandbox, "admin", &url, "default", &token)?;
        let client = client_from(&kubeconfig).await?;

        // These two wait for controllers that do not run here, as does the third if none runs.
        let mut idle_plugins = "TaintNodesByCondition,StorageObjectInUseProtection".to_owned();
        if parts.controllers.is_empty() {
            idle_plugins += ",ServiceAccount";
        }
        let mut args = flags(&format!(
            "--etcd-servers={etcd_url} --bind-address={ip} --advertise-address={ip} --secure-port={port}
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --service-cluster-ip-range=127.78.0.0/16 --endpoint-reconciler-type=none
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement
             --disable-admission-plugins={idle_plugins}
             --allow-privileged --enable-priority-and-fairness=false --profiling=false",
            ip = address.ip(),
            port = address.port(),
        ));
        if parts.front_proxy {
            args.extend(flags(
                "--requestheader-client-ca-file=ca.crt --proxy-client-cert-file=tls.crt --proxy-client-key-file=tls.key
                 --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
                 --requestheader-extra-headers-prefix=X-Remote-Extra-",
            ));
        }
        if parts.audit {
            sandbox.write("audit-policy.json", audit::policy().to_string())?;
            args.extend(flags(&format!(
                "--audit-policy-file=audit-policy.json --audit-log-path={} --audit-log-maxsize=4096",
                audit::LOG
            )));
        }
        etcd.ready(&web::client(&etcd_url)?, "/health").await?;
        let api_server = Daemon::launch(sandbox, "kube-apiserver", args)?;
        let (clients, sandbox) = (Mutex::default(), sandbox.clone());
        let control_plane = Self {
            url,
            etcd_url,
            etcd,
            api_server,
            client,
            kubeconfig,
            authority,
            identity,
            clients,
            sandbox,
        };
        control_plane.ready().await?;
        Ok(control_plane)
    }

    /// Waits until the API server is ready, as after starting it or etcd again.
    pub async fn ready(&self) -> Result<()> {
        self.api_server.ready(&self.client, "/readyz").await?;
        self.api_server.ready(&self.client, "/api/v1/namespaces/default").await
    }

    pub(super) fn start_scheduler(&self) -> Result<()> {
        self.clients.lock().unwrap().push(self.scheduler_with(json!({}))?);
        Ok(())
    }

    /// A scheduler with these KubeSchedulerConfiguration settings, which runs until it is dropped.
    pub fn scheduler_with(&self, settings: Value) -> Result<Daemon> {
        self.scheduler_with_flags(settings, "")
    }

    pub fn scheduler_with_flags(&self, settings: Value, more_flags: &str) -> Result<Daemon> {
        let mut config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig, "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": false},
        });
        merge(&mut config, settings);
        self.sandbox.write("scheduler.json", config.to_string())?;
        Daemon::launch(
            &self.sandbox,
            "kube-scheduler",
            flags(&format!("--config=scheduler.json --secure-port=0 {more_flags}")),
        )
    }

    pub(super) fn start_controllers(&self, names: &[&str]) -> Result<()> {
        // The grace period keeps a node Ready until a test says otherwise, however long the machine stalls.
        let args = flags(&format!(
            "--controllers={} --node-monitor-grace-period=24h --root-ca-file=ca.crt
             --kubeconfig=admin/kubeconfig --kube-api-qps=500 --kube-api-burst=1000
             --leader-elect=false --secure-port=0",
            names.join(",")
        ));
        self.clients.lock().unwrap().push(Daemon::launch(&self.sandbox, "kube-controller-manager", args)?);
        Ok(())
    }
}

fn flags(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}
