//! HTTP on loopback, for stand-ins and probes.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use kube::{Client, Config};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A client for one of our own servers. Like a kubelet's probes, it accepts any certificate.
pub fn client(base_url: &str) -> Result<Client> {
    let mut config = Config::new(base_url.parse()?);
    config.root_cert = Some(Vec::new());
    config.accept_invalid_certs = true;
    config.disable_compression = true;
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// Sends a request and reads the whole reply, whatever its status.
pub async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<(StatusCode, String)> {
    let exchange = async {
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        Ok((head.status, String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned()))
    };
    tokio::time::timeout(REPLY_TIMEOUT, exchange).await?
}

/// The body of a successful GET.
pub async fn get(client: &Client, path: &str) -> Result<String> {
    let (status, body) = send(client, Request::get(path).body(Vec::new())?).await?;
    ensure!(status.is_success(), "GET {path}: {status}: {body}");
    Ok(body)
}

/// Serves HTTPS. Dropping the future closes the listener and every connection.
pub async fn serve_tls(listener: TcpListener, tls: TlsAcceptor, router: Router) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (tls, service) = (tls.clone(), TowerToHyperService::new(router.clone()));
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(socket).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}
