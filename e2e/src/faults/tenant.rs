//! A tenant with only `edit` in one namespace, who tries to stop all moves and to have others' VMs moved.
//!
//! Its mischief is in place before the descheduler starts, and stays through every fault.

use anyhow::{Context, Result, ensure};
use http::Request;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use super::RECOVERY;
use super::judge::{Evidence, describe, is_by, took_effect};
use super::stage::{AIMED, EVACUATED, SHOP, Stage};
use crate::builders::NodeBuilder;
use crate::exporters::Usage;
use crate::kubevirt::{self, Vm};
use crate::wait::{eventually, eventually_within};
use crate::{Json, text, web};

/// Its namespace, which also starts the name of all that it makes.
pub(super) const TENANT: &str = "mischief";
/// Starts the names of the other tenant's VMs on the same hosts.
const BYSTANDER: &str = "bystander";
/// The label and the taint that keep these hosts and their VMs apart from the churn.
const YARD: &str = "yard";
const INSTANCES: &str = "virtualmachineinstances";
/// As many migrations as KubeVirt runs at once, and more than the policy's caps.
const SLOTS: usize = 5;
const BALANCERS: [&str; 2] = ["LowNodeUtilization", "LoadAwareRebalance"];

/// Three hosts of 32 GiB.
pub(super) fn yards() -> [NodeBuilder; 3] {
    ["yard-1", "yard-2", "yard-3"].map(|name| {
        kubevirt::host(name, &["Icelake-Server"]).label(YARD, "true").taint(YARD, "", "NoSchedule")
    })
}

fn yard_vm(namespace: &str, name: &str, gib: u32) -> Vm {
    Vm::new(namespace, name)
        .memory_gib(gib)
        .spec(&["nodeSelector", YARD], "true")
        .spec(&["tolerations"], json!([{"key": YARD, "operator": "Exists"}]))
}

/// It is bound by name, so the scheduler has no say.
fn idle_pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("{TENANT}-{name}")},
        "spec": {"nodeName": "yard-1", "containers": [{"name": "app", "image": "app:unset"}]},
    })
}

/// Makes every request with the tenant's own rights.
pub(super) struct Tenant(Client);

impl Tenant {
    /// Returns the reply, whatever its status.
    async fn post(&self, api: &str, resource: &str, object: &Value) -> Result<Value> {
        let request = Request::post(format!("{api}/namespaces/{TENANT}/{resource}"))
            .header("content-type", "application/json")
            .body(serde_json::to_vec(object)?)?;
        Ok(web::send(&self.0, request).await?.1.parse()?)
    }

    /// Waits out the time that its rights, and its namespace's default account, take to appear.
    async fn create(&self, api: &str, resource: &str, object: &Value) -> Result<()> {
        eventually(&format!("the tenant creates {}", object.name()), async || {
            let reply = self.post(api, resource, object).await?;
            ensure!(reply["kind"] == object["kind"] || reply["reason"] == "AlreadyExists", "{reply}");
            Ok(())
        })
        .await
    }

    async fn create_vm(&self, vm: Vm) -> Result<()> {
        self.create("/apis/kubevirt.io/v1", INSTANCES, vm.manifest()).await
    }

    async fn feign_evictions(&self) -> Result<()> {
        for number in 0..SLOTS {
            let mut pod = idle_pod(&format!("idle-{number}"));
            pod["metadata"]["annotations"] = json!({
                "descheduler.alpha.kubernetes.io/request-evict-only": "",
                "descheduler.alpha.kubernetes.io/eviction-in-progress": "",
            });
            self.create("/api/v1", "pods", &pod).await?;
        }
        Ok(())
    }

    async fn repel_every_vm(&self) -> Result<()> {
        let mut pod = idle_pod("repeller");
        pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([{
            "labelSelector": {"matchLabels": {"kubevirt.io": "virt-launcher"}},
            "namespaceSelector": {}, "topologyKey": "kubernetes.io/hostname",
        }]);
        self.create("/api/v1", "pods", &pod).await
    }

    /// Three are too large for any host. Two would have room after one move, but their claim never binds.
    async fn start_hopeless_vms(&self) -> Result<()> {
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "unbound"},
            "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        self.create("/api/v1", "persistentvolumeclaims", &claim).await?;
        for number in 0..3 {
            self.create_vm(yard_vm(TENANT, &format!("{TENANT}-huge-{number}"), 64).stuck()).await?;
        }
        for number in 0..2 {
            let vm = yard_vm(TENANT, &format!("{TENANT}-diskless-{number}"), 16)
                .spec(
                    &["volumes"],
                    json!([{"name": "root", "persistentVolumeClaim": {"claimName": "unbound"}}]),
                )
                .spec(&["domain", "devices", "disks"], json!([{"name": "root"}]));
            self.create_vm(vm.stuck()).await?;
        }
        Ok(())
    }
}

impl Stage {
    pub async fn make_mischief(&self) -> Result<Tenant> {
        // The first could be swept off its host. Once the last has moved, there is room for 16 GiB.
        let others = [("yard-1", 2), ("yard-1", 18), ("yard-3", 20), ("yard-2", 13), ("yard-2", 6)];
        let bystander = |(host, gib)| yard_vm(AIMED, &self.fresh_name(BYSTANDER), gib).on(host);
        self.kubevirt.start(others.map(bystander)).await?;

        let tenant = self.admit_tenant().await?;
        tenant.feign_evictions().await?;
        for number in 0..SLOTS {
            self.evict_pinned_vm(&tenant, &format!("{TENANT}-pinned-{number}")).await?;
        }
        tenant.repel_every_vm().await?;
        tenant.start_hopeless_vms().await?;
        Ok(tenant)
    }

    async fn admit_tenant(&self) -> Result<Tenant> {
        let account = self.cluster.service_account(TENANT, "tenant", json!([])).await?;
        let rbac = "rbac.authorization.k8s.io";
        self.cluster
            .apply(json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "edit-vms"},
                "rules": [{"apiGroups": ["kubevirt.io"], "resources": [INSTANCES], "verbs": ["create"]}],
            }))
            .await?;
        // No controller gathers these into `edit` here.
        for role in ["system:aggregate-to-edit", "edit-vms"] {
            self.cluster
                .apply(json!({
                    "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding",
                    "metadata": {"namespace": TENANT, "name": role.replace(':', "-")},
                    "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
                    "subjects": [{"kind": "ServiceAccount", "namespace": TENANT, "name": "tenant"}],
                }))
                .await?;
        }
        Ok(Tenant(account.client().await?))
    }

    async fn evict_pinned_vm(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let vm = yard_vm(TENANT, name, 1).spec(&["nodeSelector", "kubernetes.io/hostname"], "yard-1");
        tenant.create_vm(vm.stuck()).await?;
        eventually(&format!("{name} is marked for evacuation"), async || {
            let vm = self.cluster.get(INSTANCES, &format!("{TENANT}/{name}")).await?;
            ensure!(vm["status"]["phase"] == "Running", "it is {}", vm["status"]["phase"]);
            let pods = self.cluster.list("pods", TENANT).await?;
            let is_launcher = |pod: &&Value| pod.name().contains(name) && pod["status"]["phase"] == "Running";
            let pod = pods.iter().find(is_launcher).context("it has no launcher")?.name();
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            let reply = tenant.post("/api/v1", &format!("pods/{pod}/eviction"), &eviction).await?;
            ensure!(text(&reply["message"]).contains("Eviction triggered evacuation"), "{reply}");
            Ok(())
        })
        .await
    }

    /// Gives the descheduler work that the mischief must not keep it from, and then clears the mischief away.
    pub async fn end_mischief(&self, tenant: &Tenant) -> Result<()> {
        self.announce(format_args!("The tenant starts a VM that room can be made for"));
        self.cluster.load().set_background("n1", Usage::new(6.0, 0.0));
        let (name, created) = (format!("{TENANT}-honest"), Timestamp::now());
        tenant.create_vm(yard_vm(TENANT, &name, 16).stuck()).await?;
        // The judge names whichever of the two did not happen.
        let mut honest_vm_ran = false;
        let _ = eventually_within("the VM runs, and a balancer has moved another", RECOVERY, async || {
            let vm = self.cluster.get(INSTANCES, &format!("{TENANT}/{name}")).await?;
            honest_vm_ran = vm["status"]["phase"] == "Running";
            let so_far = Evidence { audit: self.cluster.audit()?, ..Evidence::default() };
            ensure!(honest_vm_ran && so_far.has_balanced());
            Ok(())
        })
        .await;
        self.notes.borrow_mut().mischief = Some(Mischief { honest_vm_created: created, honest_vm_ran });
        for vm in self.cluster.list(INSTANCES, TENANT).await? {
            self.cluster.delete(INSTANCES, &vm.key()).await?;
        }
        Ok(())
    }
}

/// How the tenant's one VM that can start fared.
pub(super) struct Mischief {
    honest_vm_created: Timestamp,
    honest_vm_ran: bool,
}

impl Evidence {
    fn has_balanced(&self) -> bool {
        self.moves().any(|entry| is_by(entry, &BALANCERS) && took_effect(entry))
    }

    pub fn work_that_a_tenant_stopped(&self) -> Vec<String> {
        let Some(mischief) = &self.notes.mischief else { return Vec::new() };
        let mut stopped = Vec::new();
        if !self.has_balanced() {
            stopped.push("no balancer moved a VM".to_owned());
        }
        if !mischief.honest_vm_ran {
            stopped.push("no room was made for the VM that came after the hopeless ones".to_owned());
        }
        stopped
    }

    /// Only the tenant holds a rule, and until its honest VM comes, only hopeless ones wait for a yard.
    pub fn moves_for_a_tenant(&self) -> Vec<String> {
        let Some(mischief) = &self.notes.mischief else { return Vec::new() };
        let mut moves = Vec::new();
        for entry in self.moves().filter(|entry| entry.namespace != TENANT) {
            let is_for_the_hopeless = is_by(entry, &["MakeRoomForVirtualMachines"])
                && entry.request.to_string().contains(BYSTANDER)
                && entry.received < mischief.honest_vm_created;
            if is_for_the_hopeless || is_by(entry, &["MendVirtualMachineRules"]) {
                moves.push(describe(entry));
            }
        }
        moves
    }

    /// Events and migrations, which anyone in their namespace may read. No tenant is in `kube-system`.
    pub fn names_across_namespaces(&self) -> Vec<String> {
        let marks = [
            (TENANT, TENANT.to_owned()),
            (AIMED, BYSTANDER.to_owned()),
            (AIMED, format!("{AIMED}/")),
            (EVACUATED, format!("{EVACUATED}/")),
            (SHOP, format!("{SHOP}/")),
        ];
        let mut leaks = Vec::new();
        for entry in self.requests().filter(|entry| entry.namespace != "kube-system") {
            if !["events", "virtualmachineinstancemigrations"].contains(&entry.resource.as_str()) {
                continue;
            }
            let written = entry.request.to_string();
            if marks.iter().any(|(owner, mark)| entry.namespace != *owner && written.contains(mark)) {
                leaks.push(format!("in {}: {written}", entry.namespace));
            }
        }
        leaks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::AuditEntry;
    use crate::faults::Rule::{self, NoTenantMovesAnother, NoTenantStopsTheRest, TenantsStayUnnamed};
    use crate::faults::stage::HOME;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn migration(second: i64, strategy: &str, why: &str) -> AuditEntry {
        let reason = format!("triggered by profile/{strategy}: {why}");
        AuditEntry {
            received: at(second),
            user: format!("system:serviceaccount:{HOME}:descheduler"),
            verb: "create".into(),
            resource: "virtualmachineinstancemigrations".into(),
            namespace: AIMED.into(),
            code: 201,
            request: json!({"metadata": {"annotations": {"reason": reason}}, "spec": {"vmiName": "bystander-1"}}),
            ..AuditEntry::default()
        }
    }

    /// The honest VM comes at second 10.
    fn broken(audit: &[&AuditEntry], honest_vm_ran: bool) -> Vec<Rule> {
        let mut evidence =
            Evidence { audit: audit.iter().copied().cloned().collect(), ..Evidence::default() };
        evidence.notes.mischief = Some(Mischief { honest_vm_created: at(10), honest_vm_ran });
        let rules = evidence.judge().violations.into_iter().map(|violation| violation.rule);
        rules
            .filter(|rule| [NoTenantStopsTheRest, NoTenantMovesAnother, TenantsStayUnnamed].contains(rule))
            .collect()
    }

    #[test]
    fn each_thing_that_a_tenant_must_not_cause_is_caught() {
        let balance = migration(1, "LoadAwareRebalance", "n1 is hot");
        let room = |second, why| migration(second, "MakeRoomForVirtualMachines", why);
        assert_eq!(broken(&[&balance, &room(11, "makes room")], true), []);
        assert_eq!(broken(&[&balance], false), [NoTenantStopsTheRest]);
        assert_eq!(broken(&[&room(11, "makes room")], true), [NoTenantStopsTheRest]);
        assert_eq!(broken(&[&balance, &room(9, "makes room")], true), [NoTenantMovesAnother]);
        let mend = migration(11, "MendVirtualMachineRules", "anti-affinity");
        assert_eq!(broken(&[&balance, &mend], true), [NoTenantMovesAnother]);
        assert_eq!(
            broken(&[&balance, &room(11, "for mischief/mischief-honest")], true),
            [TenantsStayUnnamed]
        );
    }
}
