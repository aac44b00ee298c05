//! Clients of the Kubernetes API that neither hang nor repeat a request unasked.

mod exec;
mod kubeconfig;
mod login;
mod oidc;
mod proxy;
mod token_store;
mod wording;

pub use proxy::proxy_for;

use std::path::Path;
use std::time::Duration;

use kube::config::{InferConfigError, KubeconfigError};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than an admission webhook may take to answer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot use the kubeconfig: {}", wording::of_kubeconfig(.0))]
    Kubeconfig(KubeconfigError),
    #[error("cannot find a cluster; pass --kubeconfig or set KUBECONFIG")]
    NoCluster(#[from] InferConfigError),
}

impl From<KubeconfigError> for ConfigError {
    fn from(error: KubeconfigError) -> Self {
        Self::Kubeconfig(error)
    }
}

/// Finds the cluster as kubectl does: the given file, else `KUBECONFIG` or `~/.kube/config`, else
/// the pod's service account. `default_namespace` in the result is the process's own namespace.
pub async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    let file = kubeconfig.map_or_else(kubeconfig::read_usual, kubeconfig::read)?;
    match context.or(file.current_context.as_deref()) {
        Some(context) => Ok(kubeconfig::resolve(&file, context)?),
        None if kubeconfig.is_some() => Err(KubeconfigError::CurrentContextNotSet.into()),
        None => Ok(Config::infer().await?),
    }
}

/// A client for anything but watches. It gives up on a server that falls silent.
pub fn for_calls(config: &Config) -> kube::Result<Client> {
    let mut config = without_retries(config);
    config.read_timeout = Some(SILENCE_TIMEOUT);
    config.reset_reader_on_write = true;
    login::client(config)
}

/// A client for watches, on which silence is normal.
pub fn for_watches(config: &Config) -> kube::Result<Client> {
    login::client(without_retries(config))
}

/// kube repeats whatever is answered 429, which is also how a disruption budget says no.
fn without_retries(config: &Config) -> Config {
    let mut config = config.clone();
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.write_timeout = Some(SILENCE_TIMEOUT);
    config
}

/// The HTTP status with which the API server answered, if it answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An error in one line for people: the server's own message, or the root cause.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.trim().to_owned(),
        error => wording::of_call(error),
    }
}
