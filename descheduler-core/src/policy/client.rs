//! How requests to Prometheus are sent, beyond its URL and a bearer token.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue, Uri};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::SecretReference;
use crate::strict::{Path, Problem};

/// A policy is no secret, so these must not be written in it.
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "cookie", "proxy-authorization"];
/// These frame the request, and are the HTTP client's to set.
const OWN_HEADERS: [&str; 6] =
    ["accept", "accept-encoding", "connection", "content-length", "content-type", "transfer-encoding"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PrometheusClient {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuth>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "read_headers")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// Logs in with the descheduler's own token, which otherwise only OpenShift's monitoring gets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub send_service_account_token: bool,
}

/// serde's own message would quote a value of the wrong type, which may be an API key.
fn read_headers<'de, D: Deserializer<'de>>(reader: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut written = Value::deserialize(reader)?;
    if let Some(headers) = written.as_object_mut() {
        headers.retain(|_, value| !value.is_null());
    }
    serde_json::from_value(written)
        .map_err(|_| de::Error::custom("write a map of names to values, with each value in quotes"))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BasicAuth {
    pub username: String,
    /// Holds the password under the key `password`. Without it, a flag must name a file that does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_reference: Option<SecretReference>,
}

impl BasicAuth {
    pub fn check(&self) -> Result<(), Problem> {
        if self.username.is_empty() || self.username.contains(|it: char| it == ':' || it.is_control()) {
            return Err(Problem::new("basicAuth.username", "write one line of text with no colon in it"));
        }
        if self.secret_reference.as_ref().is_some_and(|it| it.name.is_empty() || it.namespace.is_empty()) {
            return Err(Problem::new("basicAuth.secretReference", "both name and namespace are required"));
        }
        Ok(())
    }
}

impl PrometheusClient {
    /// No message repeats a value, as it may hold a password.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        self.basic_auth.iter().try_for_each(BasicAuth::check)?;
        if self.send_service_account_token && self.basic_auth.is_some() {
            return Err(Problem::new("sendServiceAccountToken", "set it or basicAuth, not both"));
        }
        for (name, value) in &self.headers {
            let path = || Path::default().key("headers").key(name);
            Self::header(name, value).map_err(|message| Problem::at(path(), message))?;
        }
        let proxy = self.proxy_url.as_deref().map(Self::proxy).transpose();
        proxy.map(drop).map_err(|message| Problem::new("proxyUrl", message))
    }

    pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
        let name = HeaderName::try_from(name).map_err(|_| "that is not a header's name")?;
        if CREDENTIAL_HEADERS.contains(&name.as_str()) {
            return Err(
                "a credential does not belong here; give a bearer token, or use basic authentication",
            );
        }
        if OWN_HEADERS.contains(&name.as_str()) {
            return Err("the descheduler sets that header itself");
        }
        let mut value =
            HeaderValue::try_from(value.trim()).map_err(|_| "a header's value is one line of text")?;
        value.set_sensitive(true);
        Ok((name, value))
    }

    pub fn proxy(text: &str) -> Result<Uri, &'static str> {
        if text.contains('@') {
            return Err("a password does not belong here; set HTTPS_PROXY for a proxy that wants one");
        }
        let is_proxy = |url: &Uri| match url.scheme_str() {
            Some("http" | "https") => true,
            Some("socks5" | "socks5h") => url.port().is_some(),
            _ => false,
        };
        let has_host = |url: &Uri| url.host().is_some_and(|host| !host.is_empty());
        let url = text.parse().ok().filter(is_proxy).filter(has_host);
        url.ok_or("write a URL such as http://proxy.example.com:3128 or socks5://proxy.example.com:1080")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(written: Value) -> Result<(), String> {
        let client = crate::strict::from_value::<PrometheusClient>(&written);
        client.and_then(|client| client.check()).map_err(|problem| problem.to_string())
    }

    #[test]
    fn what_could_change_a_request_or_hold_a_secret_is_refused_and_not_repeated() {
        let login = json!({"username": "me@example.com"});
        let good =
            json!({"basicAuth": login, "headers": {"X-Scope-OrgID": "a|b"}, "proxyUrl": "socks5://p:1"});
        assert_eq!(check(good), Ok(()));
        for (written, place) in [
            (json!({"basicAuth": {"username": "me:hush"}}), "basicAuth.username"),
            (json!({"headers": {"X-Scope-OrgID": "a\r\nX-Other: hush"}}), "X-Scope-OrgID"),
            (json!({"headers": {"two words": "hush"}}), "header's name"),
            (json!({"headers": {"AUTHORIZATION": "Bearer hush"}}), "credential"),
            (json!({"headers": {"Content-Length": "7"}}), "itself"),
            (json!({"proxyUrl": "http://me:hush@proxy"}), "HTTPS_PROXY"),
            (json!({"headers": "X-Api-Key: hush"}), "a map of names"),
            (json!({"basicAuth": login, "sendServiceAccountToken": true}), "not both"),
            (json!({"proxyUrl": "ftp://hush"}), "proxyUrl"),
            (json!({"proxyUrl": "hush:3128"}), "proxyUrl"),
        ] {
            let message = check(written).unwrap_err();
            assert!(message.contains(place) && !message.contains("hush"), "{message}");
        }
    }
}
