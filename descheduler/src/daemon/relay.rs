//! A Service sends browsers to standbys too, which know neither the cluster nor the sessions. So a standby
//! passes each connection to the console on to the leader, unread.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::console::MAX_CONNECTIONS;
use crate::api;
use crate::flags::{ElectionFlags, Flags};

/// However many connect, the API server is asked who leads no more often than this.
const LEADER_TRUSTED_FOR: Duration = Duration::from_secs(2);

/// Dropping it frees the port and ends every connection.
pub async fn relay_to_leader(flags: &Flags, api: &Client) -> Result<Infallible> {
    let Some(address) = flags.serving.console_address() else { return std::future::pending().await };
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut connections = JoinSet::new();
    let (mut leader, mut ask_again) = (None, Instant::now());
    loop {
        let Ok((mut browser, _)) = listener.accept().await else {
            sleep(LEADER_TRUSTED_FOR).await;
            continue;
        };
        if ask_again <= Instant::now() {
            let found = find_leader(&flags.election, api).await;
            leader = found.inspect_err(|err| debug!(%err, "Cannot find the leader's console")).ok();
            ask_again = Instant::now() + LEADER_TRUSTED_FOR;
        }
        while connections.try_join_next().is_some() {}
        // The Lease may still name the process that ran in this pod before.
        let other =
            leader.filter(|leader| browser.local_addr().is_ok_and(|own| own.ip().to_canonical() != *leader));
        if let Some(leader) = other.filter(|_| connections.len() < MAX_CONNECTIONS) {
            connections.spawn(async move {
                let mut console = TcpStream::connect(SocketAddr::new(leader, address.port())).await?;
                copy_bidirectional(&mut browser, &mut console).await
            });
        }
    }
}

async fn find_leader(election: &ElectionFlags, api: &Client) -> Result<IpAddr> {
    let path =
        api::object_path("/apis/coordination.k8s.io/v1", &election.namespace, "leases", &election.name);
    let lease: Value = api::get(api, &path).await?;
    let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
    let (name, _) = holder.context("no pod holds the Lease")?;
    let pod: Value =
        api::get(api, &api::object_path("/api/v1", api.default_namespace(), "pods", name)).await?;
    Ok(pod["status"]["podIP"].as_str().context("the leader's pod has no address")?.parse()?)
}
