//! The kube-proxy stand-in. Cluster IPs are loopback addresses, so it can simply listen on one.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::Cluster;
use crate::kubelet::Kubelet;
use crate::wait::eventually;
use crate::{Json, text};

impl Cluster {
    /// Once the Service `namespace/name` exists, passes connections to its first port on to its pods in turn.
    pub async fn route_service(&self, key: &str) -> Result<()> {
        let service = eventually(&format!("{key} exists"), async || self.get("services", key).await).await?;
        self.route(service).await
    }

    pub(crate) async fn route(&self, service: Value) -> Result<()> {
        let number = |field: &str| {
            let port = service["spec"]["ports"][0][field].as_u64().context("the port is not a number")?;
            anyhow::Ok(u16::try_from(port)?)
        };
        let (port, target_port) = (number("port")?, number("targetPort")?);
        let listener = TcpListener::bind((text(&service["spec"]["clusterIP"]), port)).await?;
        let kubelet = self.kubelet().clone();
        self.spawn(async move {
            for turn in 0.. {
                let Ok((mut client, _)) = listener.accept().await else { return };
                let pods = endpoints(&kubelet, &service);
                let Some(&address) = pods.get(turn % pods.len().max(1)) else { continue };
                tokio::spawn(async move {
                    let mut server = TcpStream::connect((address, target_port)).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Ok(())
    }
}

fn endpoints(kubelet: &Kubelet, service: &Value) -> Vec<Ipv4Addr> {
    let mut addresses = Vec::new();
    for pod in kubelet.stores().pods.state() {
        let mut selector = service["spec"]["selector"].as_object().into_iter().flatten();
        let is_selected = selector.all(|(key, value)| pod.labels().get(key).is_some_and(|own| value == own));
        if is_selected && pod.namespace().as_deref() == Some(service.namespace()) {
            let process = kubelet.process(&format!("{}/{}", service.namespace(), pod.name_any()));
            addresses.extend(process.map(|process| process.address()));
        }
    }
    addresses.sort();
    addresses
}
