//! A cluster in which the move of one tenant's VM waits for approval, and the people who look at it.

use e2e::kubevirt::{KubeVirt, Vm, hosts};
use e2e::prelude::*;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;

pub const AUTOMATION: &str = "descheduler.openshift.io/automation";
pub const PORT: u16 = 8443;

static KUBEVIRT: Shared<KubeVirt> = Shared::new(|| {
    Box::pin(KubeVirt::launch(Cluster::builder().audit().prometheus().operator().nodes(hosts(3))))
});

/// `shop/web` is Manual, and does not tolerate the taint of its host, `n1`. `bank/vault` is on `n2`.
pub fn with_tenants(test: impl AsyncFnOnce(&KubeVirt, &Cluster) -> Result<()>) -> Result<()> {
    KUBEVIRT.run(async |kubevirt| {
        let cluster = kubevirt.cluster();
        kubevirt.reset().await?;
        let vm =
            |namespace, name, host| Vm::new(namespace, name).on(host).vcpus(2).usage(Usage::new(1.0, 0.5));
        kubevirt.start_machine(vm("shop", "web", "n1"), json!({"labels": {AUTOMATION: "Manual"}})).await?;
        kubevirt.start([vm("bank", "vault", "n2")]).await?;
        let taints = json!([{"key": "retired", "effect": "NoSchedule"}]);
        cluster.patch("nodes", "n1", json!({"spec": {"taints": taints}})).await?;
        test(kubevirt, cluster).await
    })
}

/// Returns the address of the console, once it listens.
pub async fn install(cluster: &Cluster) -> Result<String> {
    let spec = json!({
        "profiles": ["AffinityAndTaints", "EvictPodsWithLocalStorage"], "mode": "Automatic",
        "prometheus": {"url": cluster.prometheus().url()}, "console": {},
    });
    cluster.configure(spec).await?;
    eventually("the console listens", async || {
        let descheduler = cluster.descheduler_process().await?;
        descheduler.get(PORT, "/login").await?;
        Ok(format!("https://{}:{PORT}", descheduler.address()))
    })
    .await
}

pub async fn admin(cluster: &Cluster) -> Result<Account> {
    cluster
        .service_account("people", "admin", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
        .await
}

pub async fn approver(cluster: &Cluster) -> Result<Account> {
    let rules = json!([
        {"apiGroups": ["descheduler.openshift.io"], "resources": ["moveapprovals"], "verbs": ["create", "delete"]},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["descheduler-status"], "verbs": ["get"]},
    ]);
    with_role(cluster, "approver", OPERATOR_NAMESPACE, rules).await
}

pub async fn tenant(cluster: &Cluster) -> Result<Account> {
    let rules = json!([{"apiGroups": ["", "kubevirt.io"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch"]}]);
    with_role(cluster, "tenant", "shop", rules).await
}

pub async fn nobody(cluster: &Cluster) -> Result<Account> {
    cluster.service_account("people", "nobody", json!([])).await
}

async fn with_role(cluster: &Cluster, name: &str, namespace: &str, rules: Value) -> Result<Account> {
    let account = cluster.service_account(namespace, name, json!([])).await?;
    let (rbac, metadata) = ("rbac.authorization.k8s.io", json!({"namespace": namespace, "name": name}));
    let api_version = format!("{rbac}/v1");
    cluster
        .apply(json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": rules}))
        .await?;
    let binding = json!({
        "apiVersion": api_version, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    });
    cluster.apply(binding).await?;
    Ok(account)
}

/// Who has written to this resource with this verb, and been let.
pub fn writers(cluster: &Cluster, verb: &str, resource: &str) -> Result<Vec<String>> {
    let entries = cluster.audit()?.into_iter();
    let mut users: Vec<_> = entries
        .filter(|it| it.verb == verb && it.resource == resource && it.succeeded())
        .map(|it| it.user)
        .collect();
    users.dedup();
    Ok(users)
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// As a browser sends it back.
    pub fn cookie(&self) -> &str {
        self.header("set-cookie").split(';').next().unwrap_or_default()
    }

    /// The text between the first `before` and the next quote.
    pub fn after(&self, before: &str) -> Result<&str> {
        let rest = self.body.split_once(before).with_context(|| format!("no {before} in {}", self.body))?.1;
        rest.split('"').next().context("no quote")
    }

    pub fn form_secret(&self) -> Result<&str> {
        self.after("name=\"secret\" value=\"")
    }
}

/// A GET, or with a form a POST as our own page would send it.
pub async fn request(base: &str, path: &str, headers: &[(&str, &str)], form: Option<&str>) -> Result<Reply> {
    let mut request = match form {
        Some(_) => Request::post(path).header("sec-fetch-site", "same-origin"),
        None => Request::get(path),
    };
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request.body(form.unwrap_or_default().as_bytes().to_vec().into())?;
    let (head, body) = e2e::web::client(base)?.send(request).await?.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    Ok(Reply { status: head.status, headers: head.headers, body })
}
