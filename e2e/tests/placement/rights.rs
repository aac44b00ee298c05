//! The right to write the webhook's configuration gives no more than that.

use e2e::kubevirt::monday::WEBHOOK;
use e2e::prelude::*;

const CONFIGURATION: &str = "mutatingwebhookconfigurations";

/// Changes that would widen the webhook, or let it refuse pods.
fn widenings() -> Vec<Value> {
    let add = |path: &str, value: Value| json!([{"op": "add", "path": format!("/webhooks/{path}"), "value": value}]);
    vec![
        add("0/failurePolicy", json!("Fail")),
        add("0/timeoutSeconds", json!(30)),
        add("0/objectSelector", json!({})),
        add("0/rules/0/resources", json!(["secrets"])),
        add("0/rules/0/operations", json!(["*"])),
        add("0/clientConfig/service/namespace", json!("default")),
        json!([
            {"op": "copy", "from": "/webhooks/0", "path": "/webhooks/1"},
            {"op": "add", "path": "/webhooks/1/name", "value": "second.example.com"},
        ]),
    ]
}

async fn try_patch(cluster: &Cluster, account: &str, name: &str, patch: &Value) -> Result<String> {
    let (user, patch) = (format!("--as=system:serviceaccount:{account}"), patch.to_string());
    cluster
        .kubectl(&["patch", CONFIGURATION, name, "--type=json", "-p", &patch, "--dry-run=server", &user])
        .await
}

async fn is_refused(message: &str, attempt: impl AsyncFn() -> Result<String>) -> Result<()> {
    eventually(&format!("it is refused with {message:?}"), async || {
        let answer = attempt().await;
        ensure!(answer.as_ref().is_err_and(|error| error.to_string().contains(message)), "{answer:?}");
        Ok(())
    })
    .await
}

/// `account` is `namespace:name`.
pub async fn of_the_descheduler(cluster: &Cluster, account: &str) -> Result<()> {
    let bundle = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "YQ=="}]);
    let finalizer = json!([{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/stay"]}]);
    for patch in widenings().into_iter().chain([finalizer]) {
        is_refused(" may ", async || try_patch(cluster, account, WEBHOOK, &patch).await).await?;
    }
    try_patch(cluster, account, WEBHOOK, &bundle).await?;
    is_refused("forbidden: User", async || try_patch(cluster, account, "virt-api-mutator", &bundle).await)
        .await
}

pub async fn of_the_operator(cluster: &Cluster) -> Result<()> {
    let (account, refusal) =
        (format!("{OPERATOR_NAMESPACE}:openshift-descheduler"), "may register only the webhook");
    for patch in widenings() {
        is_refused(refusal, async || try_patch(cluster, &account, WEBHOOK, &patch).await).await?;
    }
    Ok(())
}

/// While there is no Secret, as its type cannot change.
pub async fn to_make_the_secret(cluster: &Cluster) -> Result<()> {
    let user = format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:openshift-descheduler");
    let token = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {
            "namespace": OPERATOR_NAMESPACE, "name": WEBHOOK,
            "annotations": {"kubernetes.io/service-account.name": "default"},
        },
    });
    let file = cluster.write_file("secret.json", token.to_string())?;
    let args = ["apply", "--server-side", "-f", &file, "--dry-run=server", &user];
    is_refused("make only its Secret", async || cluster.kubectl(&args).await).await
}
