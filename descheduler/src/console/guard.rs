//! What keeps other sites from reading a page, framing it or pressing its buttons.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Console;
use super::frame::{Refusal, bare_refusal};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const HEADERS: [(HeaderName, &str); 6] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // Under `no-referrer` a browser would not name the origin of our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

pub async fn protect(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_reading = matches!(*request.method(), Method::GET | Method::HEAD);
    let mut response = if !console.login.answers_to(text(headers, header::HOST)) {
        bare_refusal(Refusal::new(StatusCode::FORBIDDEN, "The console does not answer to this host name."))
    } else if (!is_reading || headers.contains_key(header::ORIGIN)) && !is_from_our_page(headers) {
        bare_refusal(Refusal::new(StatusCode::FORBIDDEN, "The request came from another site."))
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A proxy may rewrite `Host`, so the browser's own word counts where it gives one.
fn is_from_our_page(headers: &HeaderMap) -> bool {
    match text(headers, "sec-fetch-site") {
        "" => text(headers, header::ORIGIN)
            .split_once("://")
            .is_some_and(|(_, host)| host.eq_ignore_ascii_case(text(headers, header::HOST))),
        site => site == "same-origin",
    }
}

/// Empty if the header is absent.
pub fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn cookie<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// 244 bits from the system's generator, in hexadecimal.
pub fn new_secret() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

pub type Fingerprint = [u8; 32];

pub fn fingerprint(secret: &str) -> Fingerprint {
    Sha256::digest(secret).into()
}

/// The time that this takes tells nothing of the secret.
pub fn is_same_secret(given: &str, secret: &str) -> bool {
    fingerprint(given) == fingerprint(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_page_may_post() {
        let is_ours = |origin: &'static str, site: &'static str| {
            let mut headers = HeaderMap::new();
            for (name, value) in [("host", "a.example:8443"), ("origin", origin), ("sec-fetch-site", site)] {
                headers.insert(name, HeaderValue::from_static(value));
            }
            is_from_our_page(&headers)
        };
        assert!(is_ours("https://a.example:8443", "") && is_ours("https://proxy.example", "same-origin"));
        assert!(!is_ours("https://a.example:1", "") && !is_ours("null", "") && !is_ours("", ""));
        assert!(!is_ours("https://a.example:8443", "same-site"));
    }
}
