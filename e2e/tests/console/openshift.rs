//! OpenShift's login, on a mock of its OAuth server, and tokens from a proxy.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Form, Path, Query, Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use base64::prelude::*;
use e2e::machine_config::open_definition;
use e2e::pki::Authority;
use e2e::prelude::*;
use http::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::fixture::*;

const NAME: &str = "descheduler-console";
/// It is only ever a header here.
const HOST: &str = "descheduler-console.apps.invalid";
const ISSUED: &str = "sha256~issued";

type Fields = BTreeMap<String, String>;

#[derive(Clone)]
struct Mock {
    cluster: Cluster,
    /// What the API server is shown in place of [`ISSUED`].
    token: String,
    /// The request for a code that has not been redeemed yet.
    pending: Arc<Mutex<Option<Fields>>>,
    revoked: Arc<Mutex<Vec<String>>>,
}

fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

/// The user is logged in, and consents.
async fn authorize(State(mock): State<Mock>, Query(asked): Query<Fields>) -> Result<Redirect, StatusCode> {
    let client =
        mock.cluster.get("oauthclients", &asked["client_id"]).await.or(Err(StatusCode::BAD_REQUEST))?;
    let is_valid = client["redirectURIs"] == json!([asked["redirect_uri"]])
        && client["secret"].is_null()
        && [&asked["response_type"], &asked["scope"], &asked["code_challenge_method"]]
            == ["code", "user:full", "S256"];
    if !is_valid {
        return Err(StatusCode::BAD_REQUEST);
    }
    let back = format!("{}?code=granted&state={}", asked["redirect_uri"], asked["state"]);
    *mock.pending.lock().unwrap() = Some(asked);
    Ok(Redirect::to(&back))
}

async fn redeem(State(mock): State<Mock>, headers: HeaderMap, Form(given): Form<Fields>) -> Response {
    let is_valid = mock.pending.lock().unwrap().take().is_some_and(|asked| {
        headers["authorization"]
            == format!("Basic {}", BASE64_STANDARD.encode(format!("{}:", asked["client_id"])))
            && [&given["grant_type"], &given["code"]] == ["authorization_code", "granted"]
            && given["redirect_uri"] == asked["redirect_uri"]
            && digest(&given["code_verifier"]) == asked["code_challenge"]
    });
    if is_valid {
        Json(json!({"access_token": ISSUED, "token_type": "Bearer", "expires_in": 86400})).into_response()
    } else {
        (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response()
    }
}

async fn revoke(State(mock): State<Mock>, Path(name): Path<String>) {
    mock.revoked.lock().unwrap().push(name);
}

async fn pass_on(State(mock): State<Mock>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    if head.headers.get("authorization").is_some_and(|given| *given == format!("Bearer {ISSUED}")) {
        head.headers.insert("authorization", format!("Bearer {}", mock.token).parse().unwrap());
    }
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let api = e2e::web::client(&mock.cluster.control_plane().url).unwrap();
    match api.send(Request::from_parts(head, body.into())).await {
        Ok(reply) => reply.map(axum::body::Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

impl Mock {
    /// Returns the address of an API server that names the OAuth server, as OpenShift's does.
    async fn serve(&self) -> Result<String> {
        let (cluster, authority) = (&self.cluster, Authority::new()?);
        let listener = TcpListener::bind((cluster.sandbox().address(), 0)).await?;
        let address = listener.local_addr()?;
        let tls = authority.issue(&[&address.ip().to_string()])?.server_config()?;
        let oauth =
            Router::new().route("/oauth/authorize", get(authorize)).route("/oauth/token", post(redeem));
        cluster.spawn(e2e::web::serve_tls(listener, tls.into(), oauth.with_state(self.clone())));

        let discovery = json!({
            "issuer": format!("https://{address}"),
            "authorization_endpoint": format!("https://{address}/oauth/authorize"),
            "token_endpoint": format!("https://{address}/oauth/token"),
        });
        let certificate = json!({"data": {"ca-bundle.crt": authority.pem()}});
        let api = Router::new()
            .route("/.well-known/oauth-authorization-server", get(async move || Json(discovery)))
            .route(
                "/api/v1/namespaces/openshift-config-managed/configmaps/oauth-serving-cert",
                get(async move || Json(certificate)),
            )
            .route("/apis/oauth.openshift.io/v1/useroauthaccesstokens/{name}", delete(revoke))
            .fallback(pass_on);
        Ok(format!("https://{}", cluster.serve_tls(api.with_state(self.clone())).await?))
    }
}

/// Plays the router's part, and returns the console's address.
async fn install_with_a_route(cluster: &Cluster) -> Result<String> {
    cluster.apply(open_definition("route.openshift.io", "Route", "Namespaced")).await?;
    cluster.apply(open_definition("oauth.openshift.io", "OAuthClient", "Cluster")).await?;
    cluster.apply(open_definition("console.openshift.io", "ConsoleLink", "Cluster")).await?;
    install(cluster).await?;
    let route = format!("{OPERATOR_NAMESPACE}/{NAME}");
    let host = json!({"spec": {"host": HOST}});
    eventually("there is a Route", async || cluster.patch("routes", &route, host.clone()).await).await?;
    eventually("the Route's host is registered and linked", async || {
        cluster.get("oauthclients", NAME).await?;
        ensure!(cluster.get("consolelinks", NAME).await?["spec"]["href"] == format!("https://{HOST}/"));
        let descheduler = cluster.descheduler_process().await?;
        ensure!(descheduler.get(PORT, "/login").await?.contains("Log in with OpenShift"));
        Ok(format!("https://{}:{PORT}", descheduler.address()))
    })
    .await
}

/// Follows a redirect to the mock, and returns the path and query with which that sends the browser back.
async fn consent(redirect: &Reply) -> Result<String> {
    let (server, query) = redirect.header("location").split_once("/oauth/").context(redirect.body.clone())?;
    let back = request(server, &format!("/oauth/{query}"), &[], None).await?;
    let path = back.header("location").strip_prefix(&format!("https://{HOST}"));
    Ok(path.with_context(|| format!("the OAuth server says {}", back.status))?.to_owned())
}

#[test]
fn on_openshift_the_clusters_own_login_lets_a_user_in_as_themselves() -> Result<()> {
    with_tenants(async |_, cluster| {
        let tenant = tenant(cluster).await?;
        let token = tenant.token.clone();
        let mock = Mock { cluster: cluster.clone(), token, pending: Arc::default(), revoked: Arc::default() };
        cluster.kubelet().set_api_url(&mock.serve().await?);
        let console = install_with_a_route(cluster).await;
        cluster.kubelet().set_api_url(&cluster.control_plane().url);
        let console = console?;
        let visit = async |path: &str, cookie: &str, form: Option<&str>| {
            request(&console, path, &[("host", HOST), ("cookie", cookie)], form).await
        };

        let sent_away = visit("/vms?q=web", "", None).await?;
        let callback = consent(&sent_away).await?;
        let elsewhere = visit("/", "", None).await?;
        ensure!(visit(&callback, elsewhere.cookie(), None).await?.status == 401, "another browser got in");
        let entered = visit(&callback, sent_away.cookie(), None).await?;
        ensure!(entered.header("location") == "/vms?q=web", "{}", entered.body);
        ensure!(visit(&callback, sent_away.cookie(), None).await?.body.contains("invalid_grant"));

        let page = visit("/vms", entered.cookie(), None).await?;
        ensure!(page.body.contains(&tenant.user) && page.body.contains("/vms/shop/web"), "{}", page.body);
        ensure!(!page.body.contains("vault") && !entered.cookie().contains(ISSUED));
        visit("/logout", entered.cookie(), Some(&format!("secret={}", page.form_secret()?))).await?;
        ensure!(*mock.revoked.lock().unwrap() == [format!("sha256~{}", digest("issued"))]);
        ensure!(visit("/vms", entered.cookie(), None).await?.header("location").contains("/oauth/authorize"));

        let bearer = format!("Bearer {}", tenant.token);
        for (header, value, status) in [
            ("authorization", &*bearer, 200),
            ("x-forwarded-access-token", &tenant.token, 200),
            ("authorization", "Bearer made-up", 401),
            ("x-console-poll", "1", 401),
        ] {
            let reply = request(&console, "/vms", &[(header, value)], None).await?;
            ensure!(
                reply.status == status && reply.body.contains("shop") == (status == 200),
                "{}",
                reply.body
            );
        }
        ensure!(!cluster.descheduler_process().await?.logs().contains(&tenant.token));

        cluster.configure(json!({"profiles": ["AffinityAndTaints"]})).await?;
        eventually("nothing of the console is left", async || {
            for resource in ["routes", "oauthclients", "consolelinks"] {
                ensure!(cluster.list(resource, "").await?.is_empty(), "{resource} are");
            }
            Ok(())
        })
        .await
    })
}
