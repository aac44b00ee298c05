//! Keeps what we send to Prometheus out of the errors that it answers with, which reach logs and status.

use descheduler_core::policy::PrometheusClient;

use crate::api;

/// Shorter values are no keys, and hiding them would garble numbers and words.
const SHORTEST_SECRET: usize = 6;

/// The login with which Prometheus is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credentials {
    /// The descheduler's own token was held back.
    Withheld,
    /// A command's kubeconfig token was held back.
    WithheldByCommand,
    /// The service account's token, or the kubeconfig's.
    Own,
    /// A token or password that was given for this Prometheus.
    Given,
}

impl Credentials {
    fn advice(self) -> &'static str {
        match self {
            Self::Withheld => {
                "no login was sent; give Prometheus one of its own (spec.prometheus.tokenSecret or basicAuth, or \
                 authToken in a policy), or to send it our service account's token, set \
                 spec.prometheus.sendServiceAccountToken (prometheusClient.sendServiceAccountToken in a policy)"
            }
            Self::WithheldByCommand => {
                "no login was sent; pass --prometheus-url with --prometheus-token-file or \
                 --prometheus-password-file, or with --prometheus-send-kubeconfig-token to send your own token"
            }
            Self::Own => {
                "the login to the cluster was refused; it must be by token, and on OpenShift have the role \
                 cluster-monitoring-view"
            }
            Self::Given => {
                "the token or password was refused; check tokenSecret, authToken, basicAuth, \
                 --prometheus-token-file or --prometheus-password-file, whichever is set"
            }
        }
    }
}

/// What each request carries.
pub(super) struct Sent {
    login: Credentials,
    header_values: Vec<String>,
}

impl Sent {
    pub fn new(login: Credentials, client: &PrometheusClient) -> Self {
        let values = client.headers.values().map(|value| value.trim().to_owned());
        Self { login, header_values: values.filter(|value| value.len() >= SHORTEST_SECRET).collect() }
    }

    pub fn reword(&self, mut error: api::Error) -> api::Error {
        use api::Error::{Busy, NoAnswer, Status, Unreachable};
        // A server that refuses a credential often quotes it.
        if let Some(code @ (401 | 403)) = error.code() {
            return Status { code, message: format!("HTTP {code}: {}", self.login.advice()) };
        }
        if let Some(code @ 300..400) = error.code() {
            let message = format!("HTTP {code}: redirects are not followed; give the URL that it leads to");
            return Status { code, message };
        }
        let (Status { message, .. } | Busy { message, .. } | Unreachable(message) | NoAnswer(message)) =
            &mut error;
        for value in &self.header_values {
            *message = message.replace(value, "[a header's value]");
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_quotes_a_header_loses_it_and_a_refusal_names_the_setting() {
        let mut client = PrometheusClient::default();
        client.headers.insert("X-Api-Key".into(), " hunter2".into());
        client.headers.insert("X-Scope-OrgID".into(), "1".into());
        let said = |login, code| {
            let error = api::Error::from_reply(code, b"bad key hunter2 at 1:10");
            Sent::new(login, &client).reword(error).to_string()
        };
        assert_eq!(said(Credentials::Given, 400), "HTTP 400 bad key [a header's value] at 1:10");
        for (login, setting) in [
            (Credentials::Withheld, "spec.prometheus.sendServiceAccountToken"),
            (Credentials::WithheldByCommand, "--prometheus-send-kubeconfig-token"),
            (Credentials::Own, "cluster-monitoring-view"),
            (Credentials::Given, "tokenSecret"),
        ] {
            for message in [said(login, 401), said(login, 403)] {
                assert!(message.contains(setting) && !message.contains("hunter2"), "{message}");
            }
        }
    }
}
