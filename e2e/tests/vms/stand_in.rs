//! The stand-in keeps KubeVirt's contract. The other tests prove little unless it does, and
//! `make test-kubevirt` shows with these same tests that the contract is the real one.

use e2e::cluster::status_code;
use e2e::kubevirt::hosts;
use http::Method;

use crate::fixture::*;

const TRIGGERED: &str = "denied the request: Eviction triggered evacuation of VMI";
const MIGRATIONS: &str = "virtualmachineinstancemigrations";

/// The status code and message of an answer.
fn answer(result: Result<Value>) -> (u16, String) {
    match result {
        Ok(_) => (200, String::new()),
        Err(error) => (status_code(&error).unwrap_or(0), format!("{error:#}")),
    }
}

fn expect((code, message): (u16, String), expected_code: u16, part: &str) -> Result<()> {
    ensure!(
        code == expected_code && message.contains(part),
        "wanted {expected_code} {part:?}, got {code} {message}"
    );
    Ok(())
}

async fn evict(cluster: &Cluster, pod: &Value, options: Value) -> (u16, String) {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name(), "annotations": {"requested-by": "sigs.k8s.io/descheduler"}},
        "deleteOptions": options,
    });
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}/eviction", pod.name());
    answer(cluster.call(Method::POST, &path, "application/json", &eviction).await)
}

async fn evict_vm(kubevirt: &KubeVirt, vm: &str) -> Result<(u16, String)> {
    Ok(evict(kubevirt.cluster(), &kubevirt.launcher(vm).await?, json!({})).await)
}

async fn reaches(cluster: &Cluster, migration: &str, phase: &str) -> Result<Value> {
    eventually(&format!("{migration} is {phase}"), async || {
        let migration = cluster.get(MIGRATIONS, migration).await?;
        ensure!(migration["status"]["phase"] == phase, "{migration:#}");
        Ok(migration)
    })
    .await
}

async fn answers_evictions(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    let if_possible = Some("LiveMigrateIfPossible");
    kubevirt
        .start([
            vm("doomed-none").strategy(Some("None")),
            vm("doomed-if-possible").strategy(if_possible).not_migratable(),
            vm("pinned").not_migratable().hotplug(),
            vm("external").strategy(Some("External")),
            vm("mobile").strategy(if_possible),
        ])
        .await?;
    expect(evict_vm(kubevirt, "doomed-none").await?, 200, "")?;
    expect(evict_vm(kubevirt, "doomed-if-possible").await?, 200, "")?;
    expect(evict_vm(kubevirt, "pinned").await?, 429, "is not live-migratable")?;
    let pods = cluster.list("pods", NAMESPACE).await?;
    let attachment =
        pods.iter().find(|pod| pod.name().starts_with("hp-volume-")).context("no hotplug pod")?;
    expect(evict(cluster, attachment, json!({})).await, 429, "cannot evict hotplug pod")?;

    let external = kubevirt.launcher("external").await?;
    expect(evict(cluster, &external, json!({"dryRun": ["All"]})).await, 429, TRIGGERED)?;
    expect(evict(cluster, &external, json!({})).await, 429, TRIGGERED)?;
    expect(evict(cluster, &external, json!({})).await, 429, "Evacuation in progress: Eviction triggered")?;

    let source = kubevirt.launcher("mobile").await?;
    expect(evict(cluster, &source, json!({"preconditions": {"uid": "wrong"}})).await, 429, TRIGGERED)?;
    let record = landed(kubevirt, 1).await?;
    ensure!(record.migrations.len() == 1 && record.migrations[0].evacuation, "{record:#?}");
    let migration = cluster.get(MIGRATIONS, &format!("{NAMESPACE}/{}", record.migrations[0].name)).await?;
    ensure!(migration["spec"]["priority"] == "system-maintenance", "{migration:#}");
    ensure!(cluster.get("pods", &source.key()).await?["status"]["phase"] == "Succeeded");

    let cancel =
        "/apis/subresources.kubevirt.io/v1/namespaces/vms/virtualmachineinstances/external/evacuate/cancel";
    let rule =
        json!({"apiGroups": ["*"], "resources": ["virtualmachineinstances/evacuate"], "verbs": ["update"]});
    let half_entitled = cluster.service_account(NAMESPACE, "half-entitled", json!([rule])).await?;
    for (client, accept, code) in [
        (cluster.client(), "application/json", 406),
        (half_entitled.client().await?, "*/*", 401),
        (cluster.client(), "application/json, */*", 200),
    ] {
        eventually(&format!("Accept: {accept} is answered with {code}"), async || {
            let request = http::Request::put(cancel)
                .header("accept", accept)
                .header("content-type", "application/json");
            let options = json!({"evacuationNodeName": "n1"}).to_string().into_bytes();
            let (status, body) = e2e::web::send(&client, request.body(options)?).await?;
            ensure!(status == code, "{status} {body}");
            Ok(())
        })
        .await?;
    }
    let mut stopped = kubevirt.settled().await?.stopped;
    stopped.sort();
    ensure!(stopped == ["doomed-if-possible", "doomed-none"], "{stopped:?}");
    Ok(())
}

async fn admits_and_aims_migrations(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    kubevirt.start([vm("aimed"), vm("fixed").not_migratable()]).await?;
    let create = async |spec: Value| {
        let metadata = json!({"namespace": NAMESPACE, "generateName": "test-"});
        let kind = "VirtualMachineInstanceMigration";
        answer(
            cluster
                .create(
                    json!({"apiVersion": "kubevirt.io/v1", "kind": kind, "metadata": metadata, "spec": spec}),
                )
                .await,
        )
    };
    expect(create(json!({"vmiName": "absent"})).await, 400, "does not exist")?;
    expect(create(json!({"vmiName": "fixed"})).await, 400, "Cannot migrate VMI, Reason:")?;
    expect(create(json!({"vmiName": "aimed", "priority": "user-triggered"})).await, 422, "virt-controller")?;

    kubevirt.set_fault("aimed", Some(Fault::NeverConverges));
    let key = kubevirt.migrate(NAMESPACE, "aimed", Some("n3")).await?;
    let running = reaches(cluster, &key, "Running").await?;
    ensure!(running["metadata"]["labels"]["kubevirt.io/vmi-name"] == "aimed", "{running:#}");
    expect(create(json!({"vmiName": "aimed"})).await, 400, "in-flight migration detected")?;
    expect(
        answer(cluster.patch(MIGRATIONS, &key, json!({"spec": {"vmiName": "fixed"}})).await),
        422,
        "restricted",
    )?;
    let pods = cluster.list("pods", NAMESPACE).await?;
    let target =
        pods.iter().find(|pod| pod["metadata"]["labels"]["kubevirt.io/migrationJobUID"] == running.uid());
    expect(evict(cluster, target.context("no target pod")?, json!({})).await, 429, "for target Pod")?;

    kubevirt.set_fault("aimed", None);
    reaches(cluster, &key, "Succeeded").await?;
    let spec = kubevirt.launcher("aimed").await?["spec"].take();
    ensure!(spec["nodeName"] == "n3" && spec["nodeSelector"]["kubernetes.io/hostname"] == "n3", "{spec:#}");
    ensure!(
        spec["nodeSelector"]["cpu-model-migration.node.kubevirt.io/Icelake-Server"] == "true",
        "{spec:#}"
    );

    kubevirt.set_fault("aimed", Some(Fault::FailsMidCopy));
    let failed = reaches(cluster, &kubevirt.migrate(NAMESPACE, "aimed", None).await?, "Failed").await?;
    let state = &failed["status"]["migrationState"];
    ensure!(state["completed"] == true && state["failed"] == true, "{state:#}");
    Ok(())
}

#[test]
fn the_webhook_answers_each_kind_of_eviction() -> Result<()> {
    with_kubevirt(answers_evictions)
}

#[test]
fn migrations_are_admitted_aimed_and_leave_their_selector() -> Result<()> {
    with_kubevirt(admits_and_aims_migrations)
}

#[test]
fn a_vm_gets_its_defaults_and_its_launcher_the_overhead() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.configure(json!({"evictionStrategy": "LiveMigrateIfPossible"})).await?;
        let long = "x".repeat(64);
        kubevirt.start([vm("plain").vcpus(4).strategy(None), vm(&long)]).await?;
        let spec = cluster.get("virtualmachineinstances", "vms/plain").await?["spec"].take();
        for (field, default) in [
            ("/architecture", "amd64"),
            ("/evictionStrategy", "LiveMigrateIfPossible"),
            ("/domain/cpu/model", "host-model"),
            ("/domain/machine/type", "q35"),
            ("/domain/memory/guest", "1Gi"),
        ] {
            ensure!(spec.pointer(field).is_some_and(|value| value == default), "{field} in {spec:#}");
        }
        let launcher = kubevirt.launcher("plain").await?;
        let requests = &launcher["spec"]["containers"][0]["resources"]["requests"];
        let mib = e2e::exporters::quantity(text(&requests["memory"])).context("no memory")? / 1024.0 / 1024.0;
        ensure!(requests["cpu"] == "400m" && mib.round() == 1024.0 + 294.0, "{requests}");

        let refusal = answer(kubevirt.migrate(NAMESPACE, &long, None).await.map(Value::from));
        expect(refusal, 422, "must be no more than 63")
    })
}

#[test]
fn a_handed_off_migration_is_aborted_only_once_it_copies() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("slow"), vm("control")]).await?;
        kubevirt.set_fault("slow", Some(Fault::TargetNeverReady));
        let key = kubevirt.migrate(NAMESPACE, "slow", None).await?;
        reaches(cluster, &key, "PreparingTarget").await?;
        cluster.delete(MIGRATIONS, &key).await?;
        kubevirt.migrate(NAMESPACE, "control", None).await?;
        ensure!(landed(kubevirt, 1).await?.migrations[0].outcome.is_none(), "{:#?}", kubevirt.record());

        kubevirt.set_fault("slow", Some(Fault::NeverConverges));
        let record = kubevirt.settled().await?;
        ensure!(record.migrations[0].outcome == Some(Outcome::Aborted), "{record:#?}");
        Ok(())
    })
}

#[test]
fn only_a_precondition_saves_a_vm_when_the_webhook_lets_go() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("doomed")]).await?;
        let pod = kubevirt.launcher("doomed").await?;
        kubevirt.set_webhook(Webhook::Down).await?;
        expect(evict(cluster, &pod, json!({})).await, 500, "failed calling webhook")?;
        for state in [Webhook::DownFailingOpen, Webhook::Blind, Webhook::Absent] {
            kubevirt.set_webhook(state).await?;
            expect(evict(cluster, &pod, json!({"preconditions": {"uid": "wrong"}})).await, 409, "")?;
        }
        expect(evict(cluster, &pod, json!({})).await, 200, "")?;
        ensure!(kubevirt.settled().await?.stopped == ["doomed"]);
        Ok(())
    })
}

#[test]
fn a_stuck_target_holds_its_slot_until_it_is_aborted_or_times_out() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 2, 1).await?;
        kubevirt
            .start([vm("a"), vm("a-next"), vm("b").on("n2"), vm("c").on("n3"), vm("gone").on("n3")])
            .await?;
        kubevirt.set_fault("a", Some(Fault::Unschedulable));
        kubevirt.set_fault("b", Some(Fault::TargetNeverStarts));
        kubevirt.set_fault("gone", Some(Fault::StaysPending));
        let migrate =
            async |vm, phase| reaches(cluster, &kubevirt.migrate(NAMESPACE, vm, None).await?, phase).await;
        migrate("a", "Scheduling").await?;
        let (behind_a, b) = (migrate("a-next", "Pending").await?, migrate("b", "Scheduling").await?);
        migrate("c", "Pending").await?;
        migrate("gone", "Pending").await?;

        cluster.delete(MIGRATIONS, &b.key()).await?;
        ensure!(moved(&landed(kubevirt, 1).await?) == ["c"].into());
        reaches(cluster, &behind_a.key(), "Pending").await?;
        kubevirt.set_unschedulable_timeout(Duration::ZERO);
        cluster.delete("virtualmachineinstances", "vms/gone").await?;
        let record = kubevirt.settled().await?;
        let outcomes: Vec<_> = record.migrations.iter().map(|migration| migration.outcome.clone()).collect();
        use Outcome::{Aborted, Failed, Landed};
        let expected = matches!(
            outcomes[..],
            [Some(Failed), Some(Landed(_)), Some(Aborted), Some(Landed(_)), Some(Failed)]
        );
        ensure!(expected, "{record:#?}");
        Ok(())
    })
}

#[test]
fn a_failed_evacuation_is_retried_and_five_migrations_are_kept() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("unlucky")]).await?;
        kubevirt.set_retry_backoff(Duration::ZERO);
        kubevirt.set_unschedulable_timeout(Duration::ZERO);
        kubevirt.set_fault("unlucky", Some(Fault::Unschedulable));
        expect(evict_vm(kubevirt, "unlucky").await?, 429, TRIGGERED)?;
        recorded(kubevirt, "it is on its sixth try", |record| record.migrations.len() >= 6).await?;
        let annotations = &kubevirt.launcher("unlucky").await?["metadata"]["annotations"];
        ensure!(annotations["descheduler.alpha.kubernetes.io/eviction-in-progress"] == "true");
        kubevirt.set_fault("unlucky", None);
        landed(kubevirt, 1).await?;
        eventually("five are left", async || {
            let left = cluster.list(MIGRATIONS, NAMESPACE).await?.len();
            ensure!(left == 5, "{left} are");
            Ok(())
        })
        .await
    })
}

#[test]
#[ignore = "needs REAL_SCHEMAS"]
fn real_schemas_accept_the_stand_in_and_our_migrations() -> Result<()> {
    static REAL: Shared<KubeVirt> = Shared::new(|| {
        Box::pin(async {
            // The real schemas do not include that of a VirtualMachine.
            let machine = e2e::kubevirt::definitions()
                .into_iter()
                .filter(|it| it["spec"]["names"]["kind"] == "VirtualMachine");
            let cluster = Cluster::builder().objects(machine).prometheus().nodes(hosts(3)).start().await?;
            cluster.install_real_schemas("kubevirt").await?;
            KubeVirt::install(&cluster).await
        })
    });
    REAL.run(async |kubevirt| {
        answers_evictions(kubevirt, kubevirt.cluster()).await?;
        kubevirt.reset().await?;
        admits_and_aims_migrations(kubevirt, kubevirt.cluster()).await?;
        kubevirt.reset().await?;
        crate::load_aware::lands_where_planned(kubevirt, kubevirt.cluster()).await
    })
}
