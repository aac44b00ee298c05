//! Which Prometheus is asked, and who gets the user's token.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, http::HeaderMap, routing::get};
use e2e::machine_config::open_definition;

use crate::fixture::*;

/// A server that scores `n1` as hot, and notes each request's credentials.
struct Witness {
    address: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&seen);
        let answer = async move |headers: HeaderMap| {
            let credentials = headers.get("authorization").and_then(|value| value.to_str().ok());
            noted.lock().unwrap().push(credentials.unwrap_or_default().to_owned());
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
        assert_eq!(platform.take(), [format!("Bearer {}", account.token)]);

        let mut elsewhere = plain.clone();
        elsewhere["prometheus"] = json!({"url": format!("https://{}", other.address)});
        plan(&elsewhere, "").await?;
        let flag = format!(" --prometheus-url https://{}", other.address);
        plan(&plain, &flag).await?;
        cluster.write_file("token", "its-own\n")?;
        plan(&plain, &format!("{flag} --prometheus-token-file token")).await?;
        assert_eq!(other.take(), ["", "", "Bearer its-own"]);
        assert_eq!(platform.take(), [""; 0]);

        cluster.delete("customresourcedefinitions", "routes.route.openshift.io").await?;
        eventually("Routes are gone", async || {
            ensure!(cluster.find("customresourcedefinitions", "routes.route.openshift.io").await?.is_none());
            Ok(())
        })
        .await
    })
}
