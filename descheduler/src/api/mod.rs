//! Plain JSON over HTTP, with a deadline on every call and a bound on every reply.
//!
//! kube's typed calls hold a whole page in memory and fail it for one bad object, so we use its
//! client for the connection and read the replies ourselves.

pub mod review;
mod split;
mod throttle;

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use descheduler_core::model::{Key, Kind};
use descheduler_runtime::client::describe;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy;
use jiff::SignedDuration;
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::timeout;

pub use self::split::{SplitError, Splitter, without_managed_fields};
pub use self::throttle::Throttle;

/// Longer than an admission webhook may take.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(35);
/// The API server gives up on a list after a minute.
const PAGE_TIMEOUT: Duration = Duration::from_secs(65);
/// As client-go sends it. A route that declares no reply, such as KubeVirt's `evacuate/cancel`, answers 406
/// to anything without the wildcard.
const ACCEPTED: &str = "application/json, */*";
const PAGE_SIZE: &str = "2000";
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server said no.
    #[error("{message}")]
    Status { code: u16, message: String },
    /// The server is too busy or not ready, and says when to come back.
    #[error("{message}")]
    Busy { code: u16, message: String, retry_after: SignedDuration },
    /// No connection was made, so nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// No usable answer came, so a write may or may not have happened.
    #[error("{0}")]
    NoAnswer(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } | Self::Busy { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::NoAnswer(_) => None,
        }
    }

    pub fn malformed(what: impl std::fmt::Display) -> Self {
        Self::NoAnswer(format!("the reply is malformed: {}", shorten(&what.to_string())))
    }

    /// Reads the failure that Kubernetes or Prometheus put in a reply.
    pub fn from_reply(code: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Failure {
            #[serde(alias = "error")]
            message: String,
        }
        let message = match serde_json::from_slice::<Failure>(body) {
            Ok(failure) => failure.message,
            Err(_) => format!("HTTP {code} {}", String::from_utf8_lossy(body)),
        };
        Self::Status { code, message: shorten(&message) }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let is_connect = causes.any(|cause| cause.downcast_ref().is_some_and(legacy::Error::is_connect));
        if is_connect { Self::Unreachable(describe(&error)) } else { Self::NoAnswer(describe(&error)) }
    }
}

impl From<SplitError> for Error {
    fn from(error: SplitError) -> Self {
        Self::NoAnswer(error.to_string())
    }
}

fn shorten(text: &str) -> String {
    text.trim().chars().take(MAX_MESSAGE_CHARS).collect()
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Error::NoAnswer(format!("no answer within {:.0} s", limit.as_secs_f64()));
    timeout(limit, call).await.map_err(late)?
}

/// `path` with these query parameters, less the empty ones.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}

/// The path of a named object. Names are escaped, since a saved plan may hold anything.
pub fn object_path(api: &str, namespace: &str, resource: &str, name: &str) -> String {
    format!("{}/{}", collection_path(api, namespace, resource), escape(name))
}

pub fn collection_path(api: &str, namespace: &str, resource: &str) -> String {
    match namespace {
        "" => format!("{api}/{resource}"),
        namespace => format!("{api}/namespaces/{}/{resource}", escape(namespace)),
    }
}

/// Where a namespace's objects of a kind are listed. An empty namespace stands for all.
pub fn kind_path(kind: Kind, namespace: &str) -> String {
    let root = if kind.group().is_empty() { "api" } else { "apis" };
    collection_path(&format!("/{root}/{}", kind.api_version()), namespace, kind.plural())
}

pub fn key_path(kind: Kind, key: &Key) -> String {
    format!("{}/{}", kind_path(kind, &key.namespace), escape(&key.name))
}

pub fn escape(segment: &str) -> String {
    form_urlencoded::byte_serialize(segment.as_bytes()).collect()
}

/// Sends a request once, and returns the body of a successful reply unread.
async fn open(client: &Client, method: Method, path: &str, body: Option<&Value>) -> Result<Body, Error> {
    let content_type =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(ACCEPT, ACCEPTED)
        .header(CONTENT_TYPE, content_type)
        .body(body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))
        .map_err(|err| Error::Status { code: 400, message: err.to_string() })?;
    let (head, body) = client.send(request).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    // Kubernetes gives seconds, never a date.
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    Err(match (Error::from_reply(head.status.as_u16(), &read(body).await?), seconds) {
        (Error::Status { code: code @ (429 | 503 | 504), message }, Some(seconds)) => {
            Error::Busy { code, message, retry_after: SignedDuration::from_secs(seconds.into()) }
        }
        (error, _) => error,
    })
}

async fn read(body: Body) -> Result<Bytes, Error> {
    let collected = Limited::new(body, MAX_REPLY_BYTES).collect().await;
    Ok(collected.map_err(|err| Error::NoAnswer(err.to_string()))?.to_bytes())
}

/// Writes once. A `PATCH` is a merge patch.
pub async fn write(client: &Client, method: Method, path: &str, body: &Value) -> Result<Bytes, Error> {
    within(CALL_TIMEOUT, async { read(open(client, method, path, Some(body)).await?).await }).await
}

/// An object that is gone already is no error.
pub async fn delete(client: &Client, path: &str, options: &Value) -> Result<(), Error> {
    match write(client, Method::DELETE, path, options).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, Error> {
    let body =
        within(CALL_TIMEOUT, async { read(open(client, Method::GET, path, None).await?).await }).await?;
    // serde's own message may quote a value, and the object may be a Secret.
    serde_json::from_slice(&body).map_err(|err| Error::malformed(format_args!("at column {}", err.column())))
}

/// Hands over each object of a reply as it arrives, and returns what was around them.
pub async fn stream(
    client: &Client,
    path: &str,
    mut splitter: Splitter,
    max_bytes: usize,
    mut on_object: impl FnMut(&[u8]),
) -> Result<Vec<u8>, Error> {
    let mut body = open(client, Method::GET, path, None).await?;
    let mut left = max_bytes;
    while let Some(frame) = body.frame().await {
        if let Some(chunk) = frame?.data_ref() {
            left = left.checked_sub(chunk.len()).ok_or(SplitError::TooLarge(max_bytes))?;
            splitter.feed(chunk, &mut on_object)?;
        }
    }
    Ok(splitter.finish()?)
}

/// Hands over each object of a collection, less its managed fields, and returns the version from which to watch it.
pub async fn list(client: &Client, path: &str, mut on_object: impl FnMut(&[u8])) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Page {
        #[serde(default)]
        metadata: kube::core::ListMeta,
        /// Must be there, or any JSON object would pass for an empty list.
        #[serde(rename = "items", deserialize_with = "Option::deserialize")]
        strays: Option<Vec<IgnoredAny>>,
    }
    let mut token = String::new();
    loop {
        let path = with_query(path, &[("limit", PAGE_SIZE), ("continue", &token)]);
        let page = stream(client, &path, Splitter::array("items", 1), usize::MAX, |object| {
            on_object(&without_managed_fields(object));
        });
        let page: Page =
            serde_json::from_slice(&within(PAGE_TIMEOUT, page).await?).map_err(Error::malformed)?;
        if page.strays.is_some_and(|strays| !strays.is_empty()) {
            return Err(Error::malformed("an item is not an object"));
        }
        token = page.metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    async fn server() -> (TcpListener, Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config =
            kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(Vec::new());
        (listener, descheduler_runtime::client::for_calls(&config).unwrap())
    }

    /// Writes to a server that makes its reply from the head of the request.
    async fn write_to(reply: impl Fn(&str) -> &'static str) -> Result<Bytes, Error> {
        let (listener, client) = server().await;
        let serve = async {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            let reply = format!("HTTP/1.1 {}\r\ncontent-length: 0\r\n\r\n", reply(&head));
            stream.write_all(reply.as_bytes()).await.unwrap();
            stream
        };
        tokio::join!(write(&client, Method::PUT, "/", &Value::Null), serve).0
    }

    #[tokio::test]
    async fn a_route_that_declares_no_reply_can_be_called() {
        let route = |head: &str| match head.lines().find(|line| line.starts_with("accept:")) {
            Some(accepted) if !accepted.contains("*/*") => "406 Not Acceptable",
            _ => "200 OK",
        };
        assert_eq!(write_to(route).await, Ok(Bytes::new()));
    }

    #[tokio::test]
    async fn a_busy_server_says_when_to_come_back() {
        let reply = write_to(|_| "429 Too Many Requests\r\nretry-after: 7").await;
        assert!(
            matches!(reply, Err(Error::Busy { retry_after, .. }) if retry_after.as_secs() == 7),
            "{reply:?}"
        );
    }

    #[tokio::test]
    async fn a_request_that_found_no_server_is_told_from_one_whose_answer_was_lost() {
        let (listener, client) = server().await;
        let hang_up = async move { listener.accept().await.unwrap().0.readable().await.unwrap() };
        let (lost, ()) = tokio::join!(write(&client, Method::POST, "/", &Value::Null), hang_up);
        assert!(matches!(lost, Err(Error::NoAnswer(_))), "{lost:?}");
        let refused = write(&client, Method::POST, "/", &Value::Null).await;
        assert!(matches!(refused, Err(Error::Unreachable(_))), "{refused:?}");
    }

    #[test]
    fn names_and_queries_stay_text() {
        assert_eq!(object_path("/api/v1", "a/b", "pods", "c?d#e"), "/api/v1/namespaces/a%2Fb/pods/c%3Fd%23e");
        assert_eq!(with_query("/q", &[("query", "a&b=c"), ("time", "")]), "/q?query=a%26b%3Dc");
    }

    #[test]
    fn a_failure_is_told_in_the_servers_words_and_briefly() {
        let message = |body: &[u8]| Error::from_reply(503, body).to_string();
        assert_eq!(message(br#"{"kind":"Status","message":"busy"}"#), "busy");
        assert_eq!(message(br#"{"status":"error","error":"bad query"}"#), "bad query");
        assert_eq!(message(b"no backend\n"), "HTTP 503 no backend");
        assert_eq!(message(&[b'x'; 9000]).len(), MAX_MESSAGE_CHARS);
    }
}
