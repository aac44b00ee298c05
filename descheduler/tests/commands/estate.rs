//! A made-up cluster of VMs, in which one node in four is too busy.

use serde_json::{Value, json};

use crate::shell::Shell;

pub const FILES: &str =
    "--policy policy.yaml --cluster cluster.json --usage usage.json --now 2026-03-02T09:30:00Z";
pub const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
pub const RESOURCE: &str = "\
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  deschedulingIntervalSeconds: 300
  profiles:
    - KubeVirtRelieveAndMigrate
  profileCustomizations:
    balancer: LoadAwareRebalance
";

pub struct Estate {
    pub objects: Vec<Value>,
    pub usage: Value,
}

impl Estate {
    /// Nodes `worker-1` and so on. On `worker-1`, `prod/ledger-1` cannot migrate and `prod/erp-1` asks to stay.
    pub fn of(nodes: usize) -> Self {
        const VMS: [&str; 6] =
            ["prod/ledger", "prod/erp", "prod/search", "data/etl", "data/kafka", "dev/build"];
        let mut estate = Self { objects: Vec::new(), usage: json!({"stepSeconds": 300, "vms": {}}) };
        for number in 1..=nodes {
            let node = format!("worker-{number}");
            estate.objects.push(self::node(&node));
            let cores = [26.0, 12.0, 5.0, 14.5][(number - 1) % 4] + (number * 37 % 101) as f64 / 28.0;
            let vms = if cores < 10.0 { &VMS[3..] } else { &VMS[..] };
            for (index, vm) in vms.iter().enumerate() {
                let share = (0.6 + 0.8 * ((index + number) % 3) as f64 / 2.0) / vms.len() as f64;
                estate.add_vm(
                    &format!("{vm}-{number}"),
                    &node,
                    cores * share,
                    8 + 4 * ((index * number) % 4),
                );
            }
        }
        estate.edit("VirtualMachineInstance", "ledger-1")["status"]["conditions"] =
            json!([{"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"}]);
        estate.edit("VirtualMachineInstance", "erp-1")["metadata"]["annotations"] =
            json!({PREFER_NO_EVICTION: ""});
        estate
    }

    fn add_vm(&mut self, key: &str, node: &str, cores: f64, gib: usize) {
        let (namespace, name) = key.split_once('/').unwrap();
        let (launcher, memory) = (format!("virt-launcher-{name}"), format!("{gib}Gi"));
        let owner = json!({"kind": "VirtualMachineInstance", "name": name, "uid": name, "controller": true});
        self.objects.push(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "namespace": namespace, "name": launcher, "uid": launcher, "ownerReferences": [owner],
                "labels": {"kubevirt.io": "virt-launcher", "app": name}, "annotations": {"kubevirt.io/domain": name},
            },
            "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "800m", "memory": memory}}}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        self.objects.push(json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance",
            "metadata": {"namespace": namespace, "name": name, "uid": name},
            "spec": {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": 8}}},
            "status": {"phase": "Running", "nodeName": node, "conditions": [{"type": "LiveMigratable", "status": "True"}]},
        }));
        self.usage["vms"][key] = json!({"cpu": vec![cores; 12], "memory": vec![gib * (800 << 20); 12]});
    }

    pub fn edit(&mut self, kind: &str, name: &str) -> &mut Value {
        self.objects.iter_mut().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()
    }

    pub fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    /// A shell that holds the files which [`FILES`] names.
    pub fn saved(&self) -> Shell {
        let shell = Shell::new();
        shell.write("policy.yaml", RESOURCE).write("usage.json", self.usage.to_string());
        shell.write("cluster.json", list(&self.objects).to_string());
        shell
    }
}

pub fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": items, "kind": "List"})
}

pub fn node(name: &str) -> Value {
    let size = json!({"cpu": "32", "memory": "160Gi", "pods": "110"});
    let labels = json!({
        "kubernetes.io/hostname": name, "kubevirt.io/schedulable": "true",
        "host-model-cpu.node.kubevirt.io/EPYC": "true", "cpu-model-migration.node.kubevirt.io/EPYC": "true",
    });
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "status": {"capacity": size, "allocatable": size},
    })
}

/// Text that would clear a terminal, forge a line, and run in a page.
pub const HOSTILE: &str =
    "\u{1b}[2J\nforged\u{9b}\u{202e}</td><script>document.title='owned'</script><img src=x>";

/// An estate whose VM `prod/ledger-1` cannot migrate for a [`HOSTILE`] reason.
pub fn hostile(nodes: usize) -> Estate {
    let mut estate = Estate::of(nodes);
    estate.edit("VirtualMachineInstance", "ledger-1")["status"]["conditions"][0]["reason"] = HOSTILE.into();
    estate
}
