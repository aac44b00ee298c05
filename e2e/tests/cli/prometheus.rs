//! Which Prometheus is asked, by which way, and who gets which login.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, http::HeaderMap, response::Redirect, routing::get};
use e2e::machine_config::open_definition;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

/// A server that scores `n1` as hot, and notes each request's credentials and tenant.
struct Witness {
    address: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&seen);
        let answer = async move |headers: HeaderMap| {
            let values = ["authorization", "x-scope-orgid"].iter().flat_map(|name| headers.get_all(*name));
            let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
            noted.lock().unwrap().push(values.join(" for "));
            let scores = [("n1", "0.9"), ("n2", "0.1"), ("n3", "0.1")];
            let result =
                scores.map(|(node, score)| json!({"metric": {"instance": node}, "value": [0, score]}));
            Json(json!({"status": "success", "data": {"resultType": "vector", "result": result}}))
        };
        let address = cluster.serve_tls(Router::new().route("/api/v1/query", get(answer))).await?;
        Ok(Self { address: address.to_string(), seen })
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

/// An HTTP proxy that leads to one server only. Returns its URL, and the requests that it has had.
async fn proxy_to(cluster: &Cluster, server: &str) -> Result<(String, Arc<Mutex<Vec<String>>>)> {
    let listener = TcpListener::bind((cluster.sandbox().address(), 0)).await?;
    let (url, requests) =
        (format!("http://{}", listener.local_addr()?), Arc::<Mutex<Vec<String>>>::default());
    let (noted, server) = (Arc::clone(&requests), server.to_owned());
    cluster.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (noted, server) = (Arc::clone(&noted), server.clone());
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while client.read_line(&mut head).await? > "\r\n".len() {}
                noted.lock().unwrap().push(head);
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
            });
        }
    });
    Ok((url, requests))
}

#[test]
fn a_password_a_tenant_and_a_proxy_come_from_the_resource_or_from_flags() -> Result<()> {
    on_cluster(async |_, cluster| {
        let mimir = Witness::start(cluster).await?;
        let (proxy, tunnels) = proxy_to(cluster, &mimir.address).await?;
        let url = format!("https://{}", mimir.address);
        let spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "prometheus": {
            "url": url, "proxyUrl": proxy, "headers": {"X-Scope-OrgID": "vms", "X-Api-Key": "hush-key"},
            "basicAuth": {"username": "me", "passwordSecret": {"name": "mimir"}},
        }});
        cluster.write_file("mimir.json", resource(&spec).to_string())?;
        cluster.write_file("password", "hush\r\n")?;
        let as_you = format!(
            " --prometheus-url {url} --prometheus-password-file password --prometheus-username you \
             --prometheus-header x-scope-orgid:other"
        );
        for (flags, sent, is_proxied) in [
            (String::new(), "vms", true),
            (
                format!(" --prometheus-url {url} --prometheus-password-file password"),
                "Basic bWU6aHVzaA== for vms",
                false,
            ),
            (format!("{as_you} --prometheus-proxy-url {proxy}"), "Basic eW91Omh1c2g= for other", true),
        ] {
            descheduler(cluster, &format!("plan --policy mimir.json{flags}"))?.exits(0).await?;
            assert_eq!(mimir.take(), [sent]);
            let tunnels = std::mem::take(&mut *tunnels.lock().unwrap());
            assert_eq!(
                tunnels.concat().starts_with(&format!("CONNECT {}", mimir.address)),
                is_proxied,
                "{flags}"
            );
        }

        let metadata = json!({"namespace": OPERATOR_NAMESPACE, "name": "mimir"});
        let data = json!({"password": "hush"});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await?;
        cluster.configure(spec).await?;
        eventually("the operator's descheduler logs in", async || {
            let sent = mimir.take();
            ensure!(!sent.is_empty() && sent.iter().all(|it| it == "Basic bWU6aHVzaA== for vms"), "{sent:?}");
            Ok(())
        })
        .await?;
        assert!(
            !tunnels.lock().unwrap().is_empty()
                && !cluster.descheduler_process().await?.logs().contains("hush")
        );
        for line in ["snapshot", "plan -o json", "plan -o html"] {
            let saved = descheduler(cluster, line)?.exits(0).await?;
            assert!(
                saved.stdout.contains("n1") && !(saved.stdout + &saved.stderr).contains("hush"),
                "{line}"
            );
        }
        Ok(())
    })
}

#[test]
fn the_users_token_goes_to_openshifts_route_and_nowhere_else() -> Result<()> {
    on_cluster(async |_, cluster| {
        let (platform, other) = (Witness::start(cluster).await?, Witness::start(cluster).await?);
        let account = reader(cluster, "reader", &["*"]).await?;
        let plan = async |spec: &Value, flags: &str| {
            cluster.write_file("query.json", resource(spec).to_string())?;
            let plan = descheduler(cluster, &format!("plan --policy query.json{flags}"))?
                .by(&account)
                .json(0)
                .await?;
            ensure!(plan["nodes"][0]["before"]["score"] == 90.0, "{plan:#}");
            Ok(())
        };
        let plain = json!({"profiles": ["KubeVirtRelieveAndMigrate"]});
        cluster.write_file("query.json", resource(&plain).to_string())?;
        says(
            &descheduler(cluster, "plan --policy query.json")?.exits(1).await?.stderr,
            "pass --prometheus-url",
        );

        cluster.apply(open_definition("route.openshift.io", "Route", "Namespaced")).await?;
        cluster.namespace("openshift-monitoring").await?;
        let route = json!({
            "apiVersion": "route.openshift.io/v1", "kind": "Route", "spec": {"host": platform.address},
            "metadata": {"namespace": "openshift-monitoring", "name": "thanos-querier"},
        });
        eventually("the Route is served", async || cluster.apply(&route).await).await?;
        plan(&plain, "").await?;
        // No header of a policy's goes with it.
        let mut with_header = plain.clone();
        with_header["prometheus"] = json!({"url": "https://thanos-querier.openshift-monitoring.svc", "headers": {"X-Scope-OrgID": "vms"}});
        plan(&with_header, "").await?;
        assert_eq!(platform.take(), vec![format!("Bearer {}", account.token); 2]);

        let mut elsewhere = plain.clone();
        elsewhere["prometheus"] = json!({"url": format!("https://{}", other.address)});
        plan(&elsewhere, "").await?;
        // That field is about the descheduler's token, and has no say over the user's.
        elsewhere["prometheus"]["sendServiceAccountToken"] = json!(true);
        plan(&elsewhere, "").await?;
        let flag = format!(" --prometheus-url https://{}", other.address);
        plan(&plain, &flag).await?;
        cluster.write_file("token", "its-own\n")?;
        plan(&plain, &format!("{flag} --prometheus-token-file token")).await?;
        plan(&plain, &format!("{flag} --prometheus-send-kubeconfig-token")).await?;
        assert_eq!(other.take(), ["", "", "", "Bearer its-own", &format!("Bearer {}", account.token)]);

        // The token follows no redirect, and crosses no proxy in clear text.
        let onward = Redirect::temporary(&format!("https://{}/api/v1/query", other.address));
        let redirecting = cluster.serve_tls(Router::new().fallback(async move || onward)).await?;
        let (proxy, tunnels) = proxy_to(cluster, &other.address).await?;
        for (way, refusal) in [
            (format!("https://{redirecting}"), "redirects are not followed"),
            (format!("http://{} --prometheus-proxy-url {proxy}", other.address), "never sent in clear text"),
        ] {
            let line = format!(
                "snapshot --policy query.json --prometheus-send-kubeconfig-token --prometheus-url {way}"
            );
            says(&descheduler(cluster, &line)?.by(&account).exits(0).await?.stderr, refusal);
        }
        assert!(other.take().is_empty() && tunnels.lock().unwrap().is_empty());
        assert_eq!(platform.take(), [""; 0]);

        cluster.delete("customresourcedefinitions", "routes.route.openshift.io").await?;
        eventually("Routes are gone", async || {
            ensure!(cluster.find("customresourcedefinitions", "routes.route.openshift.io").await?.is_none());
            Ok(())
        })
        .await
    })
}
