//! Four people in a real browser, with the keyboard alone. They need `chromium` on the PATH.

use e2e::kubevirt::KubeVirt;
use e2e::prelude::*;

use crate::browser::Browser;
use crate::fixture::*;

const PAGES: &[&str] = &[
    "/",
    "/hosts",
    "/hosts/n2",
    "/hosts/n2/maintenance",
    "/vms",
    "/vms/shop/web",
    "/recommendations",
    "/history",
    "/rules",
    "/capacity",
    "/rehearsal?at-once=1",
    "/pause",
];
/// Whether the page is wider than the screen, and the lowest contrast of any text on it.
const LOOKS: &str = include_str!("looks.js");

struct Desk<'a> {
    browser: Browser,
    console: String,
    cluster: &'a Cluster,
}

impl Desk<'_> {
    async fn open(&mut self, path: &str) -> Result<String> {
        self.browser.open(&format!("{}{path}", self.console)).await
    }

    async fn log_in(&mut self, account: &Account) -> Result<String> {
        self.open("/login").await?;
        self.browser.fill("token", &account.token).await?;
        self.browser.press("Log in").await
    }

    /// Posts a form that no page offers, with this login's own secret. Returns the status.
    async fn forge(&mut self, path: &str, fields: &str) -> Result<Value> {
        let body = format!("'{fields}&secret=' + document.querySelector('[name=secret]').value");
        self.browser
            .evaluate(&format!("fetch('{path}', {{method: 'POST', body: {body}}}).then(it => it.status)"))
            .await
    }

    async fn html(&mut self) -> Result<String> {
        Ok(text(&self.browser.evaluate("document.documentElement.outerHTML").await?).to_owned())
    }
}

#[test]
#[ignore = "needs chromium"]
fn browser_gives_each_person_what_their_own_rights_allow() -> Result<()> {
    with_tenants(async |kubevirt, cluster| {
        let console = install(cluster).await?;
        let mut desk = Desk { browser: Browser::start(cluster).await?, console, cluster };
        an_admin_looks_around_and_pauses(&mut desk).await.context("the admin")?;
        a_tenant_sees_only_its_own(&mut desk).await.context("the tenant")?;
        somebody_without_rights_sees_nothing(&mut desk).await.context("nobody")?;
        an_approver_approves_and_withdraws(&mut desk).await.context("the approver")?;
        an_admin_resumes_and_empties_a_host(&mut desk, kubevirt).await.context("the admin again")?;

        cluster.configure(json!({"profiles": ["AffinityAndTaints"], "managementState": "Removed"})).await?;
        desk.browser.shows("this page is stale").await?;
        ensure!(desk.browser.complaints.is_empty(), "{:#?}", desk.browser.complaints);
        Ok(())
    })
}

async fn an_admin_looks_around_and_pauses(desk: &mut Desk<'_>) -> Result<()> {
    let admin = admin(desk.cluster).await?;
    desk.log_in(&admin).await?;
    desk.browser.shows("Waiting for approval: 1 move").await?;
    desk.cluster.cordon("n3").await?;
    desk.browser.shows("Cordoned").await?;
    desk.cluster.uncordon("n3").await?;

    desk.browser.press("Pause moves…").await?;
    desk.browser.fill("reason", "<img src=x onerror=alert(1)>").await?;
    desk.browser.press("Pause").await?;
    desk.browser.shows("Moves are paused: <img src=x onerror=alert(1)>").await?;
    ensure!(writers(desk.cluster, "patch", "kubedeschedulers")?.contains(&admin.user));

    for (width, scheme) in [(360, "dark"), (1280, "light")] {
        desk.browser.resize(width).await?;
        desk.browser.prefer(scheme).await?;
        for page in PAGES {
            desk.open(page).await?;
            let looks = desk.browser.evaluate(LOOKS).await?;
            let is_readable = looks["contrast"].as_f64().is_some_and(|contrast| contrast >= 4.5);
            ensure!(looks["status"] == 200 && looks["overflows"] == false && is_readable, "{page}: {looks}");
            ensure!(looks["isDark"] == (scheme == "dark") && looks["foreign"] == 0, "{page}: {looks}");
            desk.browser.picture(&format!("{scheme}{}", page.replace('/', "-"))).await?;
        }
    }
    desk.browser.press("Log out").await.map(drop)
}

async fn a_tenant_sees_only_its_own(desk: &mut Desk<'_>) -> Result<()> {
    let tenant = tenant(desk.cluster).await?;
    let first = desk.log_in(&tenant).await?;
    ensure!(first.contains("web") && first.contains("waits for approval"), "{first}");
    for page in PAGES {
        desk.open(page).await?;
        let html = desk.html().await?;
        ensure!(!html.contains("vault") && !html.contains("bank"), "{page}: {html}");
    }
    ensure!(desk.open("/hosts").await?.contains("Not allowed"));
    let (foreign, absent) = (desk.open("/vms/bank/vault").await?, desk.open("/vms/bank/other").await?);
    ensure!(foreign.contains("Not found") && absent.contains("Not found"), "{foreign}");

    let own = desk.open("/vms/shop/web").await?;
    ensure!(own.contains("You may not create moveapprovals"), "{own}");
    desk.browser.picture("tenant").await?;
    let id = &desk.cluster.descheduler_status().await?["lastCycle"]["recommendations"][0]["id"];
    ensure!(desk.forge(&format!("/recommendations/{}/approve", text(id)), "for=1h").await? == 403);
    ensure!(desk.forge("/resume", "").await? == 403);
    ensure!(desk.forge("/vms/bank/vault/level", "level=Disabled").await? == 404);

    for (level, fate) in [("Disabled", "its level is Disabled"), ("Manual", "waits for approval")] {
        desk.browser.fill("level", level).await?;
        desk.browser.press("Set level").await?;
        desk.browser.shows(fate).await?;
        let machine = desk.cluster.get("virtualmachines", "shop/web").await?;
        ensure!(machine["metadata"]["labels"][AUTOMATION] == level, "{machine:#}");
    }
    ensure!(writers(desk.cluster, "patch", "virtualmachines")? == [tenant.user]);
    desk.browser.press("Log out").await.map(drop)
}

async fn somebody_without_rights_sees_nothing(desk: &mut Desk<'_>) -> Result<()> {
    desk.log_in(&nobody(desk.cluster).await?).await?;
    for page in PAGES {
        let shown = desk.open(page).await?;
        ensure!(shown.contains("You may see nothing here") && !shown.contains("web"), "{page}: {shown}");
    }
    ensure!(desk.forge("/resume", "").await? == 403);
    desk.browser.press("Log out").await.map(drop)
}

async fn an_approver_approves_and_withdraws(desk: &mut Desk<'_>) -> Result<()> {
    let approver = approver(desk.cluster).await?;
    desk.log_in(&approver).await?;
    let shown = desk.browser.shows("shop/web").await?;
    ensure!(shown.contains("You may not patch kubedeschedulers") && !shown.contains("Hosts"), "{shown}");
    for button in ["Approve", "Withdraw", "Approve"] {
        desk.browser.press(button).await?;
    }
    desk.browser.shows("Approved until").await?;
    ensure!(desk.cluster.list("moveapprovals", OPERATOR_NAMESPACE).await?.len() == 1);
    for verb in ["create", "delete"] {
        ensure!(writers(desk.cluster, verb, "moveapprovals")? == [approver.user.as_str()]);
    }
    desk.browser.press("Log out").await.map(drop)
}

async fn an_admin_resumes_and_empties_a_host(desk: &mut Desk<'_>, kubevirt: &KubeVirt) -> Result<()> {
    let admin = admin(desk.cluster).await?;
    desk.log_in(&admin).await?;
    desk.browser.press("Resume moves").await?;
    desk.open("/history").await?;
    let history = desk.browser.shows("1 landed").await?;
    ensure!(history.contains("vm/shop/web") && history.contains("approved"), "{history}");

    desk.open("/hosts/n2").await?;
    desk.browser.press("Start maintenance…").await?;
    desk.browser.shows("vm/bank/vault").await?;
    desk.browser.press("Cordon and empty").await?;
    desk.browser.shows("In maintenance").await?;
    desk.browser.picture("emptied").await?;
    ensure!(kubevirt.placement().await?.values().all(|host| host == "n3"), "{:#?}", kubevirt.record());

    desk.browser.press("End maintenance").await?;
    desk.browser.shows("Ready").await?;
    let node = desk.cluster.get("nodes", "n2").await?;
    ensure!(
        node["spec"]["unschedulable"].is_null()
            && !node["metadata"]["annotations"].to_string().contains("evacuate")
    );
    ensure!(writers(desk.cluster, "patch", "nodes")? == [admin.user]);
    Ok(())
}
