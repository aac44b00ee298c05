//! Makes clients that share one login, so that a process asks a plugin or an OIDC issuer only once.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode};
use kube::client::Body;
use kube::config::AuthProviderConfig;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::spawn_blocking;
use tower::{BoxError, service_fn};

use super::exec::{Credential, Plugin};
use super::oidc::{self, Issuer};
use super::proxy;

static PLUGINS: Shared<Plugin> = Shared::new();
static ISSUERS: Shared<Issuer> = Shared::new();

/// Logins, by what the kubeconfig says of each.
struct Shared<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T> Shared<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, key: String, make: impl FnOnce() -> kube::Result<T>) -> kube::Result<Arc<T>> {
        let mut logins = self.0.lock();
        let login = logins.get(&key).cloned().map_or_else(|| make().map(Arc::new), Ok)?;
        logins.insert(key, Arc::clone(&login));
        Ok(login)
    }
}

pub fn client(mut config: Config) -> kube::Result<Client> {
    config.proxy_url.iter().try_for_each(proxy::check).map_err(|why| kube::Error::Service(why.into()))?;
    let login = &mut config.auth_info;
    if let Some(provider) = login.auth_provider.take_if(|provider| provider.name == oidc::PROVIDER) {
        login.exec = None;
        return with_issuer(config, provider);
    }
    let has_other = login.token.is_some()
        || login.token_file.is_some()
        || login.password.is_some()
        || login.auth_provider.is_some();
    match login.exec.take().filter(|_| !has_other) {
        Some(exec) => {
            let key = json!([exec, exec.cluster]).to_string();
            with_plugin(config, PLUGINS.get(key, || Ok(Plugin::new(exec)))?)
        }
        None => Client::try_from(config),
    }
}

fn with_issuer(config: Config, provider: AuthProviderConfig) -> kube::Result<Client> {
    let key = json!(BTreeMap::from_iter(&provider.config)).to_string();
    let issuer = ISSUERS.get(key, || Ok(Issuer::new(provider.config)))?;
    let namespace = config.default_namespace.clone();
    let client = Client::try_from(config)?;
    let send = move |mut request: Request<Body>| {
        let (client, issuer) = (client.clone(), Arc::clone(&issuer));
        async move {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", issuer.id_token().await?))?;
            bearer.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, bearer);
            Ok::<_, BoxError>(client.send(request).await?)
        }
    };
    Ok(Client::new(service_fn(send), namespace))
}

fn with_plugin(config: Config, plugin: Arc<Plugin>) -> kube::Result<Client> {
    let namespace = config.default_namespace.clone();
    let session = Arc::new(Session { config, plugin, last: Mutex::default() });
    // Now, so that no deadline of a request runs while a person logs in.
    session.current()?;
    let send = move |request: Request<Body>| {
        let session = Arc::clone(&session);
        async move {
            let plugin = Arc::clone(&session.plugin);
            let (credential, client) = spawn_blocking(move || session.current()).await??;
            let response = client.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                spawn_blocking(move || plugin.forget(&credential)).await?;
            }
            Ok::<_, BoxError>(response)
        }
    };
    Ok(Client::new(service_fn(send), namespace))
}

/// A certificate is part of a connection, so each new credential gets a client of its own.
struct Session {
    config: Config,
    plugin: Arc<Plugin>,
    last: Mutex<Option<(Arc<Credential>, Client)>>,
}

impl Session {
    fn current(&self) -> kube::Result<(Arc<Credential>, Client)> {
        let credential = self.plugin.credential().map_err(|error| kube::Error::Service(error.into()))?;
        let mut last = self.last.lock();
        if let Some(same) = last.as_ref().filter(|(used, _)| Arc::ptr_eq(used, &credential)) {
            return Ok(same.clone());
        }
        let mut config = self.config.clone();
        credential.add_to(&mut config.auth_info);
        Ok(last.insert((credential, Client::try_from(config)?)).clone())
    }
}
