//! Runs a kubeconfig's login plugin, and keeps its answer for as long as that is good.
//!
//! kube runs a plugin three times for each client, and again for each request in a token's last minute.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

pub struct Plugin {
    config: ExecConfig,
    held: Mutex<Option<Arc<Credential>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// It holds none of the plugin's arguments or output, where a token may be.
#[derive(Debug, thiserror::Error)]
#[error("the login plugin {program} {fault}")]
pub struct Error {
    program: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("is not installed; {0}")]
    Missing(String),
    #[error("cannot be started: {0}")]
    Unstartable(io::Error),
    #[error("needs a terminal, and standard input is not one")]
    NoTerminal,
    #[error("failed with {0}")]
    Failed(ExitStatus),
    #[error("printed no ExecCredential with a token, or with a certificate and its key")]
    NoCredential,
}

impl Plugin {
    pub fn new(config: ExecConfig) -> Self {
        Self { config, held: Mutex::default() }
    }

    /// Blocks while the plugin runs, which may wait for a person.
    pub fn credential(&self) -> Result<Arc<Credential>, Error> {
        let mut held = self.held.lock();
        held.take_if(|it| it.expiration_timestamp.is_some_and(|end| end <= Timestamp::now()));
        if let Some(credential) = &*held {
            return Ok(Arc::clone(credential));
        }
        let program = self.config.command.clone().unwrap_or_default();
        let credential = self.run(&program).map_err(|fault| Error { program, fault })?;
        Ok(Arc::clone(held.insert(Arc::new(credential))))
    }

    /// Has the next request ask the plugin again, unless another has already done so.
    pub fn forget(&self, refused: &Arc<Credential>) {
        self.held.lock().take_if(|held| Arc::ptr_eq(held, refused));
    }

    fn run(&self, program: &str) -> Result<Credential, Fault> {
        #[derive(Deserialize)]
        struct Answer {
            status: Credential,
        }
        let ExecConfig { api_version, args, env, install_hint, interactive_mode, cluster, .. } = &self.config;
        let is_interactive = match (interactive_mode, io::stdin().is_terminal()) {
            (Some(ExecInteractiveMode::Always), false) => return Err(Fault::NoTerminal),
            (Some(ExecInteractiveMode::Never), _) => false,
            (_, has_terminal) => has_terminal,
        };
        let mut spec = json!({"interactive": is_interactive});
        if let Some(cluster) = cluster {
            spec["cluster"] = json!(cluster);
        }
        let question = json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": spec});
        let output = Command::new(program)
            .args(args.iter().flatten())
            .envs(env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value"))))
            .env("KUBERNETES_EXEC_INFO", question.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    let hint = install_hint.as_deref().unwrap_or("install it, or correct the kubeconfig");
                    Fault::Missing(hint.split_whitespace().collect::<Vec<_>>().join(" "))
                }
                _ => Fault::Unstartable(error),
            })?;
        if !output.status.success() {
            return Err(Fault::Failed(output.status));
        }
        let answer = serde_saphyr::from_slice::<Answer>(&output.stdout).ok().map(|answer| answer.status);
        answer.filter(|it| it.token().is_some() || it.identity().is_some()).ok_or(Fault::NoCredential)
    }
}

impl Credential {
    fn token(&self) -> Option<&str> {
        filled(&self.token)
    }

    fn identity(&self) -> Option<(&str, &str)> {
        filled(&self.client_certificate_data).zip(filled(&self.client_key_data))
    }

    pub fn add_to(&self, login: &mut AuthInfo) {
        login.token = self.token().map(Into::into);
        if let Some((certificate, key)) = self.identity() {
            login.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            login.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
    }
}

fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
