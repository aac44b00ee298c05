//! The admission webhook that suggests a host for each launcher.
//!
//! ```text
//! API server ─▶ server ─▶ placers ─▶ ledger ─▶ landings ─▶ events, metrics, status
//!                            ▲
//!             the engine ─▶ Basis
//! ```
//!
//! It runs on threads of its own and never waits for the engine, so no cycle can delay an answer.

mod landings;
mod ledger;
mod metrics;
mod placers;
mod registration;
mod review;
mod server;
mod silence;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use descheduler_core::model::{Cluster, Key};
use descheduler_core::status::PlacedVm;
use descheduler_runtime::authority::Presented;
use descheduler_runtime::tls::Tls;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tracing::info;

use self::landings::Landings;
use self::metrics::Metrics;
pub use self::placers::Basis;
use self::placers::Placers;
use self::registration::Registration;
pub use self::review::Skip;
use self::server::Server;
use crate::tell::Events;

pub struct WebhookSettings {
    /// Of its Service, its Secret and its MutatingWebhookConfiguration.
    pub name: Key,
    pub address: SocketAddr,
    pub tls: Tls,
    /// Hosts are chosen and reported, but no pod is changed.
    pub is_dry_run: bool,
}

pub struct Webhook {
    placers: Arc<Placers>,
    metrics: Metrics,
}

impl Webhook {
    /// Serves for the rest of the process's life. It changes no pod until it has a [`Basis`].
    pub fn start(settings: WebhookSettings, client: Client, events: Option<Events>) -> Result<Self> {
        let WebhookSettings { name, address, tls, is_dry_run } = settings;
        let (metrics, presented) = (Metrics::default(), Arc::new(Presented::default()));
        let placers = Placers::start(Landings::new(metrics.clone(), events), is_dry_run)?;
        let acceptor = TlsAcceptor::from(Arc::new(tls.presenting(presented.clone())?));

        let cannot_listen = || format!("cannot listen on {address}");
        let listener = std::net::TcpListener::bind(address).with_context(cannot_listen)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let server = Server::new(Arc::clone(&placers), metrics.clone());
        thread::Builder::new()
            .name("webhook".to_owned())
            .spawn(move || runtime.block_on(server.serve(listener, acceptor)))?;
        info!(%address, "Serving the placement webhook");

        tokio::spawn(Registration { client, name, presented, metrics: metrics.clone() }.keep());
        Ok(Self { placers, metrics })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    /// `None` makes this replica a standby.
    pub fn set_basis(&self, basis: Option<Basis>) {
        self.placers.set_basis(basis);
    }

    pub fn problem(&self, cluster: &Cluster) -> Option<&'static str> {
        self.placers.silence.problem(cluster)
    }

    /// The newest first.
    pub fn recent(&self) -> Vec<PlacedVm> {
        self.placers.recent()
    }
}
