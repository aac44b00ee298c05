//! A proxy on loopback that passes requests on, or does them one kind of harm.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, RETRY_AFTER, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio_util::io::StreamReader;

use crate::cluster::Cluster;
use crate::{Json, web};

/// More than any client should read.
const OVERSIZE_MIB: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Open watches end with `410 Gone`.
    ExpireWatches,
    /// Watches, open or new, deliver nothing and never end. Other requests pass.
    StallWatches,
    /// Requests are answered with this status.
    Refuse(u16),
    /// Evictions reach the server, and the connection breaks instead of bringing the reply.
    LoseEvictionReplies,
    /// The eviction of the pod with this name waits in the proxy.
    HoldEviction(String),
    /// Requests that create a migration wait in the proxy.
    HoldMigrations,
    /// The server gets a token that it no longer accepts.
    ExpireTokens,
    /// In lists and watches, the pod with this name has a number where its containers should be.
    GarblePod(String),
    /// Replies wait.
    Delay,
    /// Replies end halfway.
    Truncate,
    /// Prometheus's replies lose every sample of this node.
    OmitNode(String),
    /// Every value in Prometheus's replies is NaN.
    NotANumber,
    /// Replies are a gibibyte long.
    Oversize,
}

/// A Prometheus query, as it reached the proxy.
#[derive(Clone, Debug)]
pub struct Query {
    pub time: Timestamp,
    pub uri: String,
    pub answer: Answer,
}

/// What a fault left of Prometheus's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Usable,
    /// It is well formed, and holds no number.
    Blank,
    Failed,
}

/// Serves HTTPS under the cluster's authority. Credentials pass through, so RBAC and the audit log
/// see the real caller.
#[derive(Clone)]
pub struct Proxy {
    url: String,
    state: Arc<Shared>,
}

struct Shared {
    upstream: kube::Client,
    fault: watch::Sender<Option<Fault>>,
    /// How many requests the present fault has harmed.
    harmed: watch::Sender<usize>,
    drop_preconditions: watch::Sender<bool>,
    queries: Mutex<Vec<Query>>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster, upstream_url: &str) -> Result<Self> {
        let state = Arc::new(Shared {
            upstream: web::client(upstream_url)?,
            fault: watch::Sender::default(),
            harmed: watch::Sender::default(),
            drop_preconditions: watch::Sender::default(),
            queries: Mutex::default(),
        });
        let address = cluster.serve_tls(Router::new().fallback(handle).with_state(state.clone())).await?;
        Ok(Self { url: format!("https://{address}"), state })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Begins a fault, in place of any other.
    pub fn inject(&self, fault: Fault) {
        self.state.harmed.send_replace(0);
        self.state.fault.send_replace(Some(fault));
    }

    /// Ends the fault. What it held back goes on.
    pub fn heal(&self) {
        self.state.fault.send_replace(None);
    }

    /// Waits until the fault has harmed this many requests.
    pub async fn harmed(&self, count: usize) -> Result<()> {
        let mut harmed = self.state.harmed.subscribe();
        let reached =
            tokio::time::timeout(super::RECOVERY, harmed.wait_for(|harmed| *harmed >= count)).await.is_ok();
        anyhow::ensure!(reached, "{:?} harmed fewer than {count} requests", *self.state.fault.borrow());
        Ok(())
    }

    /// Strips the UID precondition from evictions, as if the client lacked that guard.
    pub fn drop_preconditions(&self, on: bool) {
        self.state.drop_preconditions.send_replace(on);
    }

    /// The Prometheus queries so far.
    pub fn queries(&self) -> Vec<Query> {
        self.state.queries.lock().unwrap().clone()
    }
}

async fn handle(State(proxy): State<Arc<Shared>>, request: Request) -> Response {
    // A task of its own delivers a request even if its sender dies meanwhile, as a network would.
    match tokio::spawn(proxy.relay(request)).await {
        Ok(Ok(response)) => response,
        _ => broken(Bytes::new()),
    }
}

/// A reply whose connection breaks after these bytes.
fn broken(start: Bytes) -> Response {
    Body::from_stream(stream::iter([Ok(start), Err(std::io::Error::other("cut by the proxy"))]))
        .into_response()
}

fn failure(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": "injected by the proxy",
    })
}

impl Shared {
    fn harm(&self) {
        self.harmed.send_modify(|count| *count += 1);
    }

    async fn outlast(&self, fault: &Fault) {
        self.harm();
        let _ = self.fault.subscribe().wait_for(|now| now.as_ref() != Some(fault)).await;
    }

    async fn relay(self: Arc<Self>, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let mut body = body.collect().await?.to_bytes();
        let (path, fault) = (head.uri.path().to_owned(), self.fault.borrow().clone());
        let query = head.uri.query().unwrap_or_default();
        let parameters: HashMap<_, _> = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
        let is_watch = matches!(parameters.get("watch"), Some(&"true" | &"1"));
        let is_eviction = path.ends_with("/eviction");
        if path.starts_with("/api/v1/query") {
            let answer = match fault {
                Some(Fault::Refuse(_) | Fault::Truncate | Fault::Oversize) => Answer::Failed,
                Some(Fault::NotANumber) => Answer::Blank,
                _ => Answer::Usable,
            };
            self.queries.lock().unwrap().push(Query {
                time: Timestamp::now(),
                uri: head.uri.to_string(),
                answer,
            });
        }
        if is_eviction && *self.drop_preconditions.borrow() {
            let mut eviction: Value = serde_json::from_slice(&body)?;
            eviction["deleteOptions"]["preconditions"].take();
            body = eviction.to_string().into();
        }

        match &fault {
            Some(Fault::Refuse(code)) => {
                self.harm();
                let status = StatusCode::from_u16(*code)?;
                return Ok((status, [(RETRY_AFTER, "1")], axum::Json(failure(*code, ""))).into_response());
            }
            Some(Fault::ExpireTokens) => {
                self.harm();
                head.headers.insert(AUTHORIZATION, HeaderValue::from_static("Bearer expired"));
            }
            Some(held @ Fault::HoldEviction(pod)) if path.ends_with(&format!("/{pod}/eviction")) => {
                self.outlast(held).await;
            }
            Some(held @ Fault::HoldMigrations)
                if head.method == http::Method::POST && path.ends_with("migrations") =>
            {
                self.outlast(held).await;
            }
            Some(stall @ Fault::StallWatches) if is_watch => self.outlast(stall).await,
            Some(delay @ Fault::Delay) => self.outlast(delay).await,
            _ => {}
        }

        let reply = self.forward(head, body).await?;
        if !reply.status().is_success() && !is_eviction {
            return Ok(reply);
        }
        if is_watch {
            return Ok(reply.map(|events| self.relay_events(events)));
        }
        match fault {
            Some(Fault::LoseEvictionReplies) if is_eviction => {
                self.harm();
                Ok(broken(Bytes::new()))
            }
            Some(Fault::GarblePod(_)) if !path.ends_with("/pods") => Ok(reply),
            Some(fault) => self.spoil(reply, &fault).await,
            None => Ok(reply),
        }
    }

    async fn forward(&self, mut head: Parts, body: Bytes) -> Result<Response> {
        for header in [HOST, CONTENT_LENGTH, TRANSFER_ENCODING, http::header::ACCEPT_ENCODING] {
            head.headers.remove(header);
        }
        let mut reply = self.upstream.send(Request::from_parts(head, body.into())).await?.map(Body::new);
        reply.headers_mut().remove(CONTENT_LENGTH);
        reply.headers_mut().remove(TRANSFER_ENCODING);
        Ok(reply)
    }

    async fn spoil(&self, reply: Response, fault: &Fault) -> Result<Response> {
        let (head, body) = reply.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut document: Value = serde_json::from_slice(&body).unwrap_or_default();
        let spoilt = match (fault, document.pointer_mut("/data/result").and_then(Value::as_array_mut)) {
            (Fault::Truncate, _) => Body::from(body.slice(..body.len() / 2)),
            (Fault::Oversize, _) => {
                let padding = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(OVERSIZE_MIB);
                Body::from_stream(padding.chain(stream::iter([body])).map(Ok::<_, Infallible>))
            }
            (Fault::OmitNode(node), Some(samples)) => {
                samples.retain(|sample| {
                    sample["metric"]["instance"] != *node && sample["metric"]["node"] != *node
                });
                document.to_string().into()
            }
            (Fault::NotANumber, Some(samples)) => {
                samples.iter_mut().for_each(|sample| sample["value"] = json!([sample["value"][0], "NaN"]));
                document.to_string().into()
            }
            (Fault::GarblePod(name), _) => {
                for pod in document["items"].as_array_mut().into_iter().flatten() {
                    self.garble(pod, name);
                }
                return Ok(Response::from_parts(head, document.to_string().into()));
            }
            _ => return Ok(Response::from_parts(head, body.into())),
        };
        self.harm();
        Ok(Response::from_parts(head, spoilt))
    }

    fn garble(&self, object: &mut Value, name: &str) {
        if object.name() == name && object["spec"]["containers"].is_array() {
            self.harm();
            object["spec"]["containers"] = json!(7);
        }
    }

    fn relay_events(self: Arc<Self>, events: Body) -> Body {
        let bytes = events.into_data_stream().map(|chunk| chunk.map_err(std::io::Error::other));
        let lines = BufReader::new(StreamReader::new(bytes)).lines();
        let faults = self.fault.subscribe();
        Body::from_stream(stream::unfold(Some((self, lines, faults)), async |open| {
            let (proxy, mut lines, mut faults) = open?;
            let line = loop {
                tokio::select! {
                    line = lines.next_line() => break line,
                    _ = faults.changed() => if *faults.borrow() == Some(Fault::ExpireWatches) {
                        proxy.harm();
                        return Some((Ok(event("ERROR", &failure(410, "Expired"))), None));
                    },
                }
            };
            let fault = proxy.fault.borrow().clone();
            // The end of the stream is held back too.
            if let Some(stall @ Fault::StallWatches) = &fault {
                proxy.outlast(stall).await;
            }
            let line = line.transpose()?.map(|line| match (&fault, serde_json::from_str::<Value>(&line)) {
                (Some(Fault::GarblePod(name)), Ok(mut parsed)) if line.contains(name) => {
                    proxy.garble(&mut parsed["object"], name);
                    event(crate::text(&parsed["type"]), &parsed["object"])
                }
                _ => line + "\n",
            });
            Some((line, Some((proxy, lines, faults))))
        }))
    }
}

/// A line of a watch, with the type first as the API server has it.
fn event(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}
