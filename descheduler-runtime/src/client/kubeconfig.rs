//! Reads kubeconfigs by kubectl's rules, where kube's own are stricter.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig, KubeconfigError};

use super::{oidc, proxy};
use crate::tls::certificates_in;

/// Merges the files in `KUBECONFIG`, or reads `~/.kube/config`. A file that does not exist is skipped.
pub fn read_usual() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> =
        std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        paths.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
    }
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| match read(path) {
        Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => Ok(merged),
        // A pod's home is often closed to it, and it has no need of one.
        Err(KubeconfigError::ReadConfig(..)) if listed.is_empty() && !path.is_file() => Ok(merged),
        next => merged.merge(next?),
    })
}

pub fn read(path: &Path) -> Result<Kubeconfig, KubeconfigError> {
    let mut file = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's own message quotes the lines around the fault, which may hold a token.
        KubeconfigError::Parse(error) => {
            let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            let message = format!("it is malformed{}", place.unwrap_or_default());
            KubeconfigError::ReadConfig(io::Error::new(ErrorKind::InvalidData, message), path.to_owned())
        }
        error => error,
    })?;
    // kubectl writes an empty one, which must not hide that of a later file.
    file.current_context.take_if(|name| name.is_empty());
    oidc::note_origin(&mut file, path);
    Ok(file)
}

/// kube's loader does the same, but fails on proxy variables that kubectl accepts.
pub fn resolve(file: &Kubeconfig, context: &str) -> Result<Config, KubeconfigError> {
    let named = file.contexts.iter().find(|it| it.name == context).and_then(|it| it.context.as_ref());
    let context = named.ok_or_else(|| KubeconfigError::LoadContext(context.to_owned()))?;
    let named = file.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
    let cluster = named.ok_or_else(|| KubeconfigError::LoadClusterOfContext(context.cluster.clone()))?;
    let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
    let server = cluster.server.as_ref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let loaded = ExecAuthCluster::try_from(cluster)?;

    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    if let Some(namespace) = context.namespace.as_ref().filter(|name| !name.is_empty()) {
        config.default_namespace.clone_from(namespace);
    }
    config.root_cert = loaded.certificate_authority_data.as_deref().map(certificates_in);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.clone().filter(|name| !name.is_empty());
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => proxy::parse(url).map(Some),
        None => proxy::proxy_for(&config.cluster_url),
    }
    .map_err(KubeconfigError::ParseProxyUrl)?;
    config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::ConfigError;

    #[test]
    fn a_malformed_file_is_named_and_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "users:\n- name: me\n  user: {token: hunter2, exec: [}\n").unwrap();
        let message = ConfigError::from(read(file.path()).unwrap_err()).to_string();
        assert!(
            message.contains(&format!("{}: it is malformed at line 3", file.path().display())),
            "{message}"
        );
        assert!(!message.contains("hunter2"), "{message}");
    }
}
