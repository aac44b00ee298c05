//! Clients of the Kubernetes API that neither hang nor repeat a request unasked.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use kube::config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than an admission webhook may take to answer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot find a cluster; pass --kubeconfig or set KUBECONFIG")]
    NoCluster(#[from] InferConfigError),
}

/// Finds the cluster as kubectl does: the given file, else `KUBECONFIG` or `~/.kube/config`, else
/// the pod's service account. `default_namespace` in the result is the process's own namespace.
pub async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    Ok(match (kubeconfig, context) {
        (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        (None, Some(_)) => Config::from_kubeconfig(&options).await?,
        (None, None) => Config::infer().await?,
    })
}

/// A client for anything but watches. It gives up on a server that falls silent.
pub fn for_calls(config: &Config) -> kube::Result<Client> {
    let mut config = without_retries(config);
    config.read_timeout = Some(SILENCE_TIMEOUT);
    config.reset_reader_on_write = true;
    Client::try_from(config)
}

/// A client for watches, on which silence is normal.
pub fn for_watches(config: &Config) -> kube::Result<Client> {
    Client::try_from(without_retries(config))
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
    if let kube::Error::Api(status) = error {
        return status.message.trim().to_owned();
    }
    std::iter::successors(error.source(), |&cause| cause.source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
