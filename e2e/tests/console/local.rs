//! `descheduler ui` on a cluster that has no descheduler.

use e2e::playground::{Console, serve_console};
use e2e::prelude::*;

use crate::fixture::*;

struct Ui {
    _console: Console,
    base: String,
    cookie: String,
}

impl Ui {
    async fn start(cluster: &Cluster, account: &Account) -> Result<Self> {
        let console = serve_console(cluster, &account.kubeconfig).await?;
        let (base, token) = console.address.split_once("/?").context("no address")?;
        let cookie = request(base, &format!("/?{token}"), &[], None).await?.cookie().to_owned();
        Ok(Self { base: base.to_owned(), cookie, _console: console })
    }

    async fn shows(&self, path: &str, wanted: &str) -> Result<Reply> {
        eventually(&format!("{path} shows {wanted}"), async || {
            let reply = request(&self.base, path, &[("cookie", &self.cookie)], None).await?;
            ensure!(reply.body.contains(wanted), "{}", reply.body);
            Ok(reply)
        })
        .await
    }
}

#[test]
fn the_command_works_with_nothing_installed_for_an_admin_and_for_a_tenant() -> Result<()> {
    with_tenants(async |_, cluster| {
        let ui = Ui::start(cluster, &admin(cluster).await?).await?;
        ui.shows("/", "No descheduler was found").await?;
        ui.shows("/", "cores in use").await?;
        ui.shows("/vms/shop/web", "vCPU wait over time").await?;
        cluster.cordon("n3").await?;
        ui.shows("/hosts", "Cordoned").await?;
        ui.shows("/hosts/n2/maintenance", "Only a descheduler in Automatic mode empties a host").await?;

        let tenant = tenant(cluster).await?;
        let ui = Ui::start(cluster, &tenant).await?;
        let list = ui.shows("/", "/vms/shop/web").await?.body;
        ensure!(!list.contains("vault") && !list.contains("stale"), "{list}");
        let form =
            format!("level=Disabled&secret={}", ui.shows("/vms/shop/web", "Set level").await?.form_secret()?);
        let reply = request(&ui.base, "/vms/shop/web/level", &[("cookie", &ui.cookie)], Some(&form)).await?;
        ensure!(reply.status == 303, "{}", reply.body);
        ui.shows("/vms", "its level is Disabled").await?;
        ensure!(writers(cluster, "patch", "virtualmachines")? == [tenant.user]);
        Ok(())
    })
}
