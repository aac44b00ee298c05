//! Kubeconfigs, proxies and logins that kubectl accepts. The proxies, plugins and issuer are our own.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Form, Json, Router,
    routing::{get, post},
};
use e2e::{paths, pki, web};
use http::StatusCode;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

/// It makes two clients, one for calls and one for watches.
const ONE_CYCLE: &str = "--policy-config-file=taints.json --dry-run --secure-port=0";
const PLAN: &str = "plan --policy taints.json";

/// Writes `login.json`, for this user and with these changes to the cluster's entry.
fn write_kubeconfig(cluster: &Cluster, changes: Value, user: Value) -> Result<()> {
    let mut entry = json!({"server": cluster.kubelet().api_url(), "certificate-authority": "ca.crt"});
    e2e::builders::merge(&mut entry, changes);
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "clusters": [{"name": "c", "cluster": entry}],
        "users": [{"name": "c", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    });
    cluster.write_file("taints.json", leave_tainted().to_string())?;
    cluster.write_file("login.json", kubeconfig.to_string()).map(drop)
}

fn logged_in(cluster: &Cluster, line: &str) -> Result<Run> {
    Ok(descheduler(cluster, line)?.with("KUBECONFIG", &path(cluster, "login.json")))
}

fn path(cluster: &Cluster, file: &str) -> String {
    cluster.sandbox().folder().join(file).display().to_string()
}

async fn token(cluster: &Cluster) -> Result<String> {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    Ok(cluster.service_account("default", "logins", rules).await?.token)
}

async fn listen(cluster: &Cluster) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((cluster.sandbox().address(), 0)).await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Speaks HTTP and SOCKS5, and leads to the API server whatever it is asked for.
async fn tunnel(client: TcpStream, api_server: String) -> Result<()> {
    let mut client = BufReader::new(client);
    if client.fill_buf().await?.first() == Some(&5) {
        let [_, methods] = client.read_u16().await?.to_be_bytes();
        client.read_exact(&mut vec![0; methods.into()]).await?;
        client.write_all(&[5, 0]).await?;
        ensure!(client.read_u32().await?.to_be_bytes() == [5, 1, 0, 3], "not a request for a name");
        let name_and_port = usize::from(client.read_u8().await?) + 2;
        client.read_exact(&mut vec![0; name_and_port]).await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        while client.read_line(&mut String::new()).await? > "\r\n".len() {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(api_server).await?).await?;
    Ok(())
}

#[test]
fn the_files_and_proxies_that_kubectl_accepts_work() -> Result<()> {
    on_cluster(async |_, cluster| {
        let (listener, proxy) = listen(cluster).await?;
        let api_server = cluster.kubelet().api_url().replace("https://", "");
        cluster.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, api_server.clone()));
            }
        });
        // No proxy is used for a loopback address, and nothing but a proxy leads from this name to the server.
        let (_reserved, nowhere) = listen(cluster).await?;
        let hidden = json!({"server": format!("https://api.localhost:{}", nowhere.port()), "tls-server-name": proxy.ip()});
        let mut by_socks = hidden.clone();
        by_socks["proxy-url"] = json!(format!("socks5://{proxy}"));
        let blank =
            cluster.write_file("blank.yaml", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n")?;
        let files = [path(cluster, "missing"), blank, String::new(), path(cluster, "login.json")].join(":");
        let (user, bare, socks) =
            (json!({"token": token(cluster).await?}), proxy.to_string(), format!("socks5://{proxy}"));
        for (entry, variables) in [
            (&hidden, [("HTTPS_PROXY", &*bare), ("NO_PROXY", "other.localhost,")]),
            (&hidden, [("https_proxy", &socks), ("no_proxy", "")]),
            (&by_socks, [("HTTPS_PROXY", ""), ("NO_PROXY", "*")]),
            (&json!({}), [("HTTPS_PROXY", &nowhere.to_string()), ("NO_PROXY", ",")]),
        ] {
            write_kubeconfig(cluster, entry.clone(), user.clone())?;
            let mut kubectl = cluster.command(&paths::tool("kubectl")?);
            let peer = kubectl
                .args(["get", "--raw", "/api"])
                .env("KUBECONFIG", &files)
                .envs(variables)
                .output()
                .await?;
            ensure!(peer.status.success(), "{variables:?}: {peer:?}");
            let run = descheduler(cluster, PLAN)?.with("KUBECONFIG", &files);
            variables.iter().fold(run, |run, (name, value)| run.with(name, value)).exits(0).await?;
        }
        Ok(())
    })
}

/// A plugin that notes each run in `runs`, and answers with the first status, then the next, and then the last again.
fn plugin(cluster: &Cluster, statuses: &[Value]) -> Result<Value> {
    let answer = |status| format!("{}\n", json!({"kind": "ExecCredential", "status": status}));
    cluster.write_file("answers", statuses.iter().map(answer).collect::<String>())?;
    cluster.write_file("runs", "")?;
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >> runs; head -n "$(wc -l < runs)" answers | tail -n 1"#;
    Ok(json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script],
        "env": [{"name": "PATH", "value": "/usr/bin:/bin"}], "provideClusterInfo": true,
    }}))
}

fn runs(cluster: &Cluster) -> Result<Vec<Value>> {
    std::fs::read_to_string(path(cluster, "runs"))?.lines().map(|line| Ok(line.parse()?)).collect()
}

#[test]
fn a_plugin_runs_once_for_each_token_and_is_named_when_it_fails() -> Result<()> {
    on_cluster(async |_, cluster| {
        let token = token(cluster).await?;
        let lasting = |seconds| json!({"token": token, "expirationTimestamp": jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)});
        for (line, statuses) in [
            (PLAN, vec![lasting(55)]),
            (ONE_CYCLE, vec![json!({"token": token})]),
            (PLAN, vec![lasting(-1), lasting(3600)]),
            (ONE_CYCLE, vec![json!({"token": "revoked"}), lasting(3600)]),
        ] {
            write_kubeconfig(cluster, json!({}), plugin(cluster, &statuses)?)?;
            logged_in(cluster, line)?.exits(0).await?;
            let runs = runs(cluster)?;
            assert_eq!(runs.len(), statuses.len(), "{line}");
            assert_eq!(runs[0]["spec"]["cluster"]["server"], cluster.kubelet().api_url());
        }

        let missing = path(cluster, "no-such-plugin");
        let shell = |script: &str| json!({"command": "/bin/sh", "args": ["-c", script]});
        for (exec, expected) in [
            (
                json!({"command": missing, "installHint": "Ask\nIT."}),
                format!("{missing} is not installed; Ask IT."),
            ),
            (shell("echo hunter2; exit 7"), "/bin/sh failed with exit status: 7".to_owned()),
            (shell("echo hunter2"), "/bin/sh printed no ExecCredential".to_owned()),
        ] {
            write_kubeconfig(cluster, json!({}), json!({"exec": exec}))?;
            for line in [PLAN, ONE_CYCLE] {
                let said = logged_in(cluster, line)?.exits(1).await?.stderr;
                says(&said, &expected);
                assert!(!said.contains("hunter2"), "{said}");
            }
        }
        Ok(())
    })
}

#[test]
fn a_plugin_may_give_a_certificate() -> Result<()> {
    on_cluster(async |_, cluster| {
        let (listener, address) = listen(cluster).await?;
        let identity = cluster.authority().issue(&[&address.ip().to_string()])?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(cluster.authority().pem().as_bytes())?)?;
        let provider = Arc::new(pki::provider());
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
            )?;
        cluster.spawn(web::serve_tls(listener, Arc::new(tls).into(), Router::new()));
        let status = json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key});
        write_kubeconfig(
            cluster,
            json!({"server": format!("https://{address}")}),
            plugin(cluster, &[status])?,
        )?;
        says(&logged_in(cluster, "policy")?.exits(1).await?.stderr, "found no KubeDescheduler");
        assert_eq!(runs(cluster)?.len(), 1);
        Ok(())
    })
}

#[test]
fn an_oidc_refresh_token_is_spent_only_if_its_successor_is_stored() -> Result<()> {
    on_cluster(async |_, cluster| {
        let (listener, address) = listen(cluster).await?;
        let (issuer, token, refreshes) =
            (format!("https://{address}"), token(cluster).await?, Arc::new(AtomicUsize::new(0)));
        let discovery = Json(json!({"token_endpoint": format!("{issuer}/token")}));
        let counted = Arc::clone(&refreshes);
        // A service account's token is a JWT too, and one that the API server accepts.
        let refresh = async move |Form(form): Form<HashMap<String, String>>| {
            let serial = counted.load(SeqCst);
            if form["refresh_token"] != format!("once-{serial}") || !form.contains_key("client_id") {
                return Err(StatusCode::BAD_REQUEST);
            }
            counted.store(serial + 1, SeqCst);
            Ok(Json(
                json!({"access_token": "unused", "id_token": token, "refresh_token": format!("once-{}", serial + 1)}),
            ))
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/token", post(refresh));
        let tls = cluster.authority().issue(&[&address.ip().to_string()])?.server_config()?;
        cluster.spawn(web::serve_tls(listener, tls.into(), router));

        let log_in = |refresh_token: &str, id_token: &str| {
            let config = json!({
                "idp-issuer-url": issuer, "idp-certificate-authority": path(cluster, "ca.crt"), "client-id": "k",
                "id-token": id_token, "refresh-token": refresh_token,
            });
            write_kubeconfig(cluster, json!({}), json!({"auth-provider": {"name": "oidc", "config": config}}))
        };
        let (expired, file) = ("e30.eyJleHAiOjF9.c2ln", path(cluster, "login.json"));
        log_in("once-0", expired)?;
        tokio::try_join!(logged_in(cluster, PLAN)?.exits(0), logged_in(cluster, ONE_CYCLE)?.exits(0))?;
        assert_eq!(refreshes.load(SeqCst), 1);

        // kubectl goes on with what was stored, once that has expired too.
        let kubectl = async |arguments: &[&str]| {
            let done = cluster
                .command(&paths::tool("kubectl")?)
                .args(arguments)
                .env("KUBECONFIG", &file)
                .output()
                .await?;
            ensure!(done.status.success(), "{done:?}");
            Ok(())
        };
        kubectl(&["config", "set-credentials", "c", "--auth-provider-arg=id-token-"]).await?;
        kubectl(&["get", "--raw", "/api"]).await?;
        assert_eq!(refreshes.load(SeqCst), 2);

        // A pipe cannot take new tokens.
        log_in("once-2", "")?;
        let text =
            std::fs::read_to_string(&file)?.replace("\"ca.crt", &format!("\"{}", path(cluster, "ca.crt")));
        let pipe = path(cluster, "login.pipe");
        ensure!(std::process::Command::new("mkfifo").arg(&pipe).status()?.success());
        let run = descheduler(cluster, PLAN)?.with("KUBECONFIG", &pipe);
        std::thread::spawn(move || std::fs::write(pipe, text));
        says(&run.exits(1).await?.stderr, "new tokens cannot be stored");
        assert_eq!(refreshes.load(SeqCst), 2);

        log_in("hunter2", expired)?;
        let said = logged_in(cluster, PLAN)?.exits(1).await?.stderr;
        says(&said, "the OIDC token cannot be used or refreshed");
        assert!(!said.contains("hunter2"), "{said}");
        Ok(())
    })
}
