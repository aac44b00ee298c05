//! The process: flags, probes, the Lease and the controller.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context as _, bail};
use clap::{ArgAction, Parser};
use descheduler_core::resource::{DEFAULT_NAMESPACE, LogLevel};
use descheduler_runtime::{
    client,
    health::Health,
    lease::OPERATOR_LEASE,
    lease::{Election, Timing},
    logging, server, shutdown,
    tls::Tls,
};
use prometheus_client::registry::Registry;
use tracing::info;

use crate::{
    facts::{SILENCE_LIMIT, Watches},
    metrics::Metrics,
    reconcile::Context,
};

/// Runs the descheduler that the KubeDescheduler resource describes.
///
/// In a pod it uses its service account. Elsewhere it uses KUBECONFIG.
#[derive(Debug, Parser)]
#[command(name = crate::NAME, version)]
pub struct Options {
    /// The namespace of the KubeDescheduler and of the descheduler
    #[arg(long, env = "POD_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The descheduler's image
    #[arg(long, env = "RELATED_IMAGE_OPERAND_IMAGE")]
    operand_image: String,
    /// The address on which to serve probes and metrics
    #[arg(long, default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The HTTPS port for probes and metrics; 0 serves nothing
    #[arg(long, default_value_t = crate::PORT)]
    secure_port: u16,
    /// Act only while holding the Lease
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    leader_elect: bool,
}

/// Runs until a signal arrives or the Lease is lost.
pub async fn run(options: Options) -> anyhow::Result<()> {
    logging::init(logging::Output::default(), LogLevel::default().verbosity());
    info!(version = env!("CARGO_PKG_VERSION"), namespace = options.namespace, "Starting the operator");
    let stop = shutdown::on_signal().context("cannot listen for signals")?;
    let mut config = client::config(None, None).await?;
    let calls = client::for_calls(&config)?;
    (config.read_timeout, config.reset_reader_on_write) = (Some(SILENCE_LIMIT), true);
    let watching = client::for_watches(&config)?;

    let health = Health::default();
    let mut registry = Registry::with_prefix("descheduler_operator");
    let metrics = Metrics::register(&mut registry);
    if options.secure_port != 0 {
        let address = SocketAddr::new(options.bind_address, options.secure_port);
        let series = server::Series { open: registry, restricted: None };
        server::serve(address, &Tls::default(), health.clone(), Some(series)).await?;
    }

    let control = async {
        let (watches, changes) = Watches::start(&watching, &options.namespace, health.clone());
        let context = Context::new(calls.clone(), watches, options.operand_image.clone(), metrics);
        context.control(watching.clone(), changes).await;
    };
    if !options.leader_elect {
        stop.run_until_cancelled(control).await;
        return Ok(());
    }

    let [lease, renew, retry] = [15, 10, 2].map(Duration::from_secs);
    let election =
        Election::new(calls.clone(), &options.namespace, OPERATOR_LEASE, Timing::new(lease, renew, retry)?);
    let Some(leader) = stop.run_until_cancelled(election.reporting_to(health.clone()).acquire()).await else {
        return Ok(());
    };
    // Each step of a pass can be repeated, so a pass may be dropped anywhere.
    tokio::select! {
        biased;
        () = leader.lost() => bail!("lost the Lease {OPERATOR_LEASE}"),
        _ = stop.run_until_cancelled(control) => {}
    }
    leader.release().await;
    Ok(())
}
