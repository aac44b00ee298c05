//! The steps of the published guides to balancing VMs on OpenShift, on what `make cluster` starts.

use e2e::kubevirt::{KubeVirt, Vm, hosts};
use e2e::machine_config::{self, open_definition};
use e2e::prelude::*;
use e2e::{paths, playground};

static CLUSTER: Shared<KubeVirt> = Shared::new(|| {
    let rules = open_definition("monitoring.coreos.com", "PrometheusRule", "Namespaced");
    let kinds = machine_config::definitions().into_iter().chain([rules]);
    Box::pin(KubeVirt::launch(Cluster::builder().prometheus().nodes(hosts(2)).objects(kinds).operator()))
});

fn stressed_pool() -> Value {
    let instance = json!({"spec": {
        "domain": {"cpu": {"cores": 2}, "memory": {"guest": "2048Mi"}, "devices": {}},
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "init", "cloudInitNoCloud": {"userData": "runcmd: [stress-ng --cpu 0]"}}],
    }});
    json!({
        "apiVersion": "pool.kubevirt.io/v1alpha1", "kind": "VirtualMachinePool", "metadata": {"name": "busy"},
        "spec": {"replicas": 1, "virtualMachineTemplate": {"spec": {"runStrategy": "Always", "template": instance}}},
    })
}

#[test]
fn a_guide_for_openshift_can_be_followed() -> Result<()> {
    CLUSTER.run(async |kubevirt| {
        let cluster = kubevirt.cluster();
        kubevirt.start([Vm::new("default", "earlier").on("n1")]).await?;
        let program = playground::furnish(kubevirt).await?;
        let oc = async |line: &str| {
            let mut command = cluster.command(&program);
            command.env("PATH", paths::tool("kubectl")?.with_file_name("")).args(line.split(' '));
            let output = command.output().await?;
            ensure!(output.status.success(), "oc {line}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?)
        };
        let shows = async |line: &str, words: &str| {
            eventually(&format!("oc {line} shows {words}"), async || {
                let output = oc(line).await?.split_whitespace().collect::<Vec<_>>().join(" ");
                ensure!(output.contains(words), "{output}");
                Ok(())
            })
            .await
        };

        cluster.create(machine_config::config("99-psi", "worker", "psi=1")).await?;
        oc("adm cordon n2").await?;
        cluster.create(stressed_pool()).await?;
        oc("scale vmpool busy --replicas 4").await?;
        shows("get virtualmachinepool", "busy 4 4 4").await?;
        oc("annotate vm/earlier vm/busy-3 descheduler.alpha.kubernetes.io/evict=true").await?;
        oc("adm uncordon n2").await?;
        shows("get mcp worker", "worker True False False").await?;

        let custom = json!({"devActualUtilizationProfile": "PrometheusCPUCombined"});
        let spec = json!({
            "profiles": ["DevKubeVirtRelieveAndMigrate"], "mode": "Automatic",
            "deschedulingIntervalSeconds": 2, "profileCustomizations": custom,
        });
        cluster.configure(spec).await?;
        shows("get vmi", "Running n2").await?;
        oc(&format!("project {OPERATOR_NAMESPACE}")).await?;
        shows("logs deployment/descheduler", "Node has been classified").await?;
        assert_eq!(oc("logs deployment/descheduler --tail=2").await?.lines().count(), 2);
        eventually("the descheduler is scraped", async || {
            ensure!(!cluster.prometheus().query("descheduler_leader == 1").await?.is_empty());
            Ok(())
        })
        .await?;
        assert!(kubevirt.record().stopped.is_empty());
        Ok(())
    })
}
