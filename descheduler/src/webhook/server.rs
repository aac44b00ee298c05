//! The HTTPS endpoint. Whatever is past a limit is turned away at once, which the API server ignores.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::metrics::Metrics;
use super::placers::Placers;
use super::review::{Patch, Request, Skip};

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUESTS: usize = 64;
/// A launcher takes about a thirtieth of this.
pub(super) const MAX_BODY_BYTES: usize = 512 * 1024;
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// Half of what the API server waits.
const DEADLINE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The API server drops an idle connection after 90 seconds, and must be the first to do so.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

type Response = http::Response<Full<Bytes>>;

pub struct Server {
    placers: Arc<Placers>,
    metrics: Metrics,
    requests: Semaphore,
}

impl Server {
    pub fn new(placers: Arc<Placers>, metrics: Metrics) -> Self {
        Self { placers, metrics, requests: Semaphore::new(MAX_REQUESTS) }
    }

    pub async fn serve(self, listener: TcpListener, acceptor: TlsAcceptor) {
        let (server, connections) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(err) => {
                    warn!(%err, "Cannot accept a connection");
                    tokio::time::sleep(DEADLINE).await;
                    continue;
                }
            };
            let Ok(permit) = Arc::clone(&connections).try_acquire_owned() else { continue };
            let (server, acceptor) = (Arc::clone(&server), acceptor.clone());
            tokio::spawn(async move {
                server.converse(stream, acceptor).await;
                drop(permit);
            });
        }
    }

    async fn converse(&self, stream: TcpStream, acceptor: TlsAcceptor) {
        // Without it an answer is only slower.
        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(err)) => return debug!(%err, "TLS handshake failed"),
            Err(_) => return,
        };
        let service = service_fn(|request: http::Request<_>| async move {
            Ok::<_, Infallible>(self.respond(request.into_body()).await)
        });
        // A client that goes away is no concern of ours.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    pub(super) async fn respond<B>(&self, body: B) -> Response
    where
        B: Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        let started = Instant::now();
        self.placers.silence.end();
        let (response, outcome) = self.review(body, started + DEADLINE).await;
        self.metrics.count_answer(outcome, started.elapsed());
        response
    }

    async fn review<B>(&self, body: B, deadline: Instant) -> (Response, Result<(), Skip>)
    where
        B: Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        let Ok(_permit) = self.requests.try_acquire() else {
            return (failure(StatusCode::SERVICE_UNAVAILABLE, "too many requests at once"), Err(Skip::Busy));
        };
        let Ok(Ok(body)) = timeout_at(deadline, Limited::new(body, MAX_BODY_BYTES).collect()).await else {
            let why = "the body must be at most 512 KiB, and arrive within a second";
            return (failure(StatusCode::PAYLOAD_TOO_LARGE, why), Err(Skip::Doubt));
        };
        let Some(request) = Request::read(&body.to_bytes()) else {
            return (failure(StatusCode::BAD_REQUEST, "expected an AdmissionReview"), Err(Skip::Doubt));
        };
        let patch = timeout_at(deadline, self.patch(&request)).await.unwrap_or(Err(Skip::Busy));
        let mut response = Response::new(request.allow(patch.as_ref().ok()).to_string().into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if matches!(patch, Err(Skip::Standby)) {
            // The API server then connects anew, until it finds the leader and stays with it.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        (response, patch.map(drop))
    }

    async fn patch(&self, request: &Request) -> Result<Patch, Skip> {
        request.check()?;
        let pod = descheduler_core::launcher_from(&request.namespace, &request.pod).ok_or(Skip::NotAVm)?;
        let choice = self.placers.choose(pod).await?;
        request.patch(&choice).ok_or(Skip::Doubt)
    }
}

fn failure(status: StatusCode, why: &'static str) -> Response {
    let mut response = Response::new(why.into());
    *response.status_mut() = status;
    response
}
