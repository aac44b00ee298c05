//! `/healthz`, `/readyz` and `/metrics` over HTTPS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use crate::health::{Condition, Health};
use crate::scrapers::Scrapers;
use crate::tls::{self, Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Outlasts the usual scrape intervals, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error(transparent)]
    Tls(#[from] tls::Error),
}

/// What `/metrics` shows to whom.
pub struct Series {
    /// For anyone.
    pub open: Registry,
    pub restricted: Option<Restricted>,
}

/// Series that only a scraper which logs in may see. Any other still gets the open ones.
pub struct Restricted {
    pub registry: Registry,
    pub scrapers: Scrapers,
}

/// Serves in the background for the rest of the process's life, and returns the bound address.
/// Without series there is no `/metrics`.
pub async fn serve(
    address: SocketAddr,
    tls: &Tls,
    health: Health,
    metrics: Option<Series>,
) -> Result<SocketAddr, Error> {
    serve_routes(address, tls, routes(health, metrics), Semaphore::MAX_PERMITS).await
}

/// The same for any routes. Connections beyond `max_connections` wait.
pub async fn serve_routes(
    address: SocketAddr,
    tls: &Tls,
    routes: Router,
    max_connections: usize,
) -> Result<SocketAddr, Error> {
    let acceptor = TlsAcceptor::from(Arc::new(tls.server_config()?));
    let cannot_listen = |source| Error::Listen { address, source };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    info!(%address, "Serving securely");

    let places = Arc::new(Semaphore::new(max_connections));
    tokio::spawn(async move {
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = answer(stream, acceptor.clone(), routes.clone());
                    tokio::spawn(async move {
                        connection.await;
                        drop(place);
                    });
                }
                Err(err) => {
                    warn!(%err, "Cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(address)
}

async fn answer(stream: TcpStream, acceptor: TlsAcceptor, routes: Router) {
    let stream = match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(err)) => return debug!(%err, "TLS handshake failed"),
        Err(_) => return,
    };
    // A client that goes away is no concern of ours.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}

fn routes(health: Health, metrics: Option<Series>) -> Router {
    let probe = |when_unwell| {
        let health = health.clone();
        get(move || async move { report(health.condition(), when_unwell) })
    };
    let routes = Router::new()
        .route("/healthz", probe(StatusCode::OK))
        .route("/readyz", probe(StatusCode::SERVICE_UNAVAILABLE));
    match metrics.map(Arc::new) {
        Some(series) => {
            routes.route("/metrics", get(async move |headers: HeaderMap| expose(&series, &headers).await))
        }
        None => routes,
    }
}

fn report(condition: Condition, when_unwell: StatusCode) -> (StatusCode, String) {
    match condition {
        Condition::Well => (StatusCode::OK, "ok".into()),
        Condition::Unwell(problem) => (when_unwell, format!("unwell: {problem}")),
        Condition::Stuck => (StatusCode::INTERNAL_SERVER_ERROR, "stuck: no progress in time".into()),
    }
}

async fn expose(series: &Series, headers: &HeaderMap) -> Response {
    let mut shown = vec![&series.open];
    if let Some(restricted) = &series.restricted
        && let Some(token) = bearer_token(headers)
        && restricted.scrapers.allows(token).await
    {
        shown.push(&restricted.registry);
    }
    let mut text = String::new();
    match shown.into_iter().try_for_each(|registry| prometheus_text::encode(&mut text, registry)) {
        Ok(()) => ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
