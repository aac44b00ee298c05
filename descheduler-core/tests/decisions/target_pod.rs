//! The pod that KubeVirt would make for a migration, and the VMs for which it should make none.

use descheduler_core::{model::Kind, preview::explain, reason::Cause};
use serde_json::{Value, json};

use crate::build::*;

const MIB: u64 = 1 << 20;

/// A VM of 4 vCPUs and 1 GiB on `n1`, sized as KubeVirt does by default, and a node `n2`.
fn scene(more: impl IntoIterator<Item = Value>) -> Scene {
    let launcher = launcher("db", "n1")
        .requests(json!({"cpu": "400m", "memory": "1316Mi"}))
        .annotate("kubevirt.io/memory-overhead-bytes", &(292 * MIB).to_string());
    Scene::of(nodes(2)).and([launcher, instance(), object(Kind::KubeVirt, "kubevirt")]).and(more)
}

fn instance() -> Value {
    vmi("db", "n1").spec(json!({"domain": {"cpu": {"cores": 4}, "memory": {"guest": "1Gi"}}}))
}

fn target(allocatable: Value) -> Value {
    node("n2").status(json!({"allocatable": allocatable}))
}

fn quota(hard: Value) -> Value {
    object(Kind::ResourceQuota, "quota").status(json!({"hard": hard}))
}

fn obstacle(scene: &Scene) -> Option<Cause> {
    kept(&scene.plan(&evict_all(json!({"nodeFit": true}))), "db")
}

#[test]
fn an_unchanged_vm_needs_just_what_its_launcher_has() {
    assert_eq!(obstacle(&scene([target(json!({"cpu": "400m", "memory": "1316Mi"}))])), None);
}

#[test]
fn hot_plugged_memory_needs_room() {
    let grown = instance()
        .spec(json!({"domain": {"memory": {"guest": "4Gi"}}}))
        .status(json!({"memory": {"guestCurrent": "1Gi"}}));
    // Before 1.8, KubeVirt does not say what its overhead is.
    let untold = launcher("db", "n1").requests(json!({"memory": "1316Mi"}));
    for older in [None, Some(untold)] {
        let with =
            |memory| obstacle(&scene([grown.clone(), target(json!({"memory": memory}))]).and(older.clone()));
        assert_eq!([with("4387Mi"), with("4388Mi")], [Some(Cause::NoFit), None]);
    }
}

#[test]
fn a_new_allocation_ratio_needs_room_unless_the_vm_names_its_request() {
    let settings = json!({"configuration": {"developerConfiguration": {"cpuAllocationRatio": 1}}});
    let changed =
        || scene([object(Kind::KubeVirt, "kubevirt").spec(settings.clone()), target(json!({"cpu": "3"}))]);
    assert_eq!(obstacle(&changed()), Some(Cause::NoFit));
    let named = instance().spec(json!({"domain": {"resources": {"requests": {"cpu": "400m"}}}}));
    assert_eq!(obstacle(&changed().and([named])), None);
}

#[test]
fn a_quota_on_limits_gives_the_target_pod_limits() {
    let with = |hard| obstacle(&scene([quota(hard)]));
    assert_eq!(with(json!({"limits.memory": "2631Mi"})), Some(Cause::Quota));
    assert_eq!(with(json!({"limits.memory": "2632Mi", "limits.cpu": "4"})), None);
    assert_eq!(with(json!({"limits.cpu": "3"})), Some(Cause::Quota));
}

#[test]
fn a_hotplug_attachment_pod_needs_quota_too() {
    let attachment = pod("hp-volume-1", "n1").owned_by("Pod", "db").label("kubevirt.io", "hotplug-disk");
    let with = |pods| obstacle(&scene([attachment.clone(), quota(json!({"pods": pods}))]));
    assert_eq!([with(1), with(2)], [Some(Cause::Quota), None]);
}

#[test]
fn a_quota_binds_without_fit_and_in_an_explanation_but_for_the_limits_that_harvester_raises() {
    let (full, policy) = (quota(json!({"pods": 0})), evict_all(json!({})));
    let bound = scene([full]);
    assert_eq!(kept(&bound.plan(&policy), "db"), Some(Cause::Quota));
    let explanation = explain(&bound.input(&parse(&policy)), &"shop/db".into()).unwrap();
    assert_eq!(explanation.candidacy[0].obstacle.as_ref().unwrap().cause, Cause::Quota);

    let rancher =
        |quota: Value| quota.label("resourcequota.management.cattle.io/default-resource-quota", "true");
    for hard in [json!({"pods": 0}), json!({"requests.memory": "1Gi"}), json!({"cpu": "100m"})] {
        assert_eq!(obstacle(&scene([rancher(quota(hard))])), Some(Cause::Quota));
    }
    let managed = rancher(quota(json!({"limits.memory": 0, "limits.cpu": 0})));
    assert_eq!(obstacle(&scene([managed.clone()])), None);
    let fixed = managed.annotate("harvesterhci.io/skipResourceQuotaAutoScaling", "true");
    assert_eq!(obstacle(&scene([fixed])), Some(Cause::Quota));
}

#[test]
fn of_the_launchers_selector_only_what_kubevirt_derives_binds() {
    let selecting =
        |key: &str| obstacle(&scene([launcher("db", "n1").spec(json!({"nodeSelector": {key: "true"}}))]));
    assert_eq!([selecting("kubevirt.io/ksm-enabled"), selecting("pool")], [None; 2]);
    assert_eq!(selecting("machine-type.node.kubevirt.io/q35"), Some(Cause::NoFit));
}

#[test]
fn a_namespaces_selector_replaces_the_default_one() {
    let scheduler = global(Kind::Scheduler, "cluster").spec(json!({"defaultNodeSelector": "pool=apps"}));
    assert_eq!(obstacle(&scene([scheduler.clone()])), Some(Cause::NoFit));
    let open = global(Kind::Namespace, "shop").annotate("openshift.io/node-selector", "");
    assert_eq!(obstacle(&scene([scheduler, open])), None);
}

#[test]
fn strategies_read_the_instances_rules() {
    let taints = policy("RemovePodsViolatingNodeTaints", json!({}), json!({}));
    let tainted = || scene([node("n1").tainted("db", "NoSchedule")]);
    assert_eq!(moves(&tainted().plan(&taints)), ["db"]);
    let tolerant = instance().spec(json!({"tolerations": [{"key": "db", "operator": "Exists"}]}));
    assert_eq!(moves(&tainted().and([tolerant]).plan(&taints)), NOTHING);
}

#[test]
fn a_vm_stays_while_other_work_on_it_is_under_way() {
    let backup = |completed| json!({"changedBlockTracking": {"backupStatus": {"backupName": "b", "completed": completed}}});
    let conditions = ["LiveMigratable", "VolumesChange"].map(|kind| json!({"type": kind, "status": "True"}));
    for (instance, cause) in [
        (instance().status(json!({"fsFreezeStatus": "frozen"})), Some(Cause::VmFrozen)),
        (instance().status(backup(false)), Some(Cause::VmBackup)),
        (instance().status(backup(true)), None),
        (instance().spec(json!({"utilityVolumes": [{"name": "dump"}]})), Some(Cause::VmUtilityVolume)),
        (
            instance().status(json!({"volumeStatus": [{"phase": "MemoryDumpInProgress"}]})),
            Some(Cause::VmUtilityVolume),
        ),
        (instance().status(json!({"conditions": conditions})), Some(Cause::VmVolumeMigration)),
        (instance().annotate("kubevirt.io/create-migration-target", "true"), Some(Cause::VmRemoteMigration)),
    ] {
        assert_eq!(obstacle(&scene([instance])), cause);
    }
}

#[test]
fn a_vm_whose_name_is_too_long_for_a_label_stays() {
    for (length, cause) in [(63, None), (64, Some(Cause::VmNameTooLong))] {
        let name = "x".repeat(length);
        assert_eq!(kept(&Scene::of(nodes(2)).and(vm(&name, "n1")).plan(&evict_all(json!({}))), &name), cause);
    }
}

#[test]
fn a_migration_policy_that_allows_post_copy_draws_a_warning() {
    let scene = scene([global(Kind::MigrationPolicy, "fast").spec(json!({"allowPostCopy": true}))]);
    assert!(
        notes(&scene.plan(&evict_all(json!({})))).starts_with("MigrationPolicy fast's allowPostCopy is on")
    );
}

#[test]
fn only_the_most_specific_migration_policy_applies() {
    let policy = |name, allows: Option<bool>, namespace: Value, instance: Value| {
        let selectors = json!({"namespaceSelector": namespace, "virtualMachineInstanceSelector": instance});
        global(Kind::MigrationPolicy, name).spec(json!({"allowPostCopy": allows, "selectors": selectors}))
    };
    let allows = |more: &[&Value]| {
        let labelled = [instance().label("tier", "db"), global(Kind::Namespace, "shop").label("env", "prod")];
        let scene = scene(labelled).and(more.iter().copied().cloned());
        scene.store.cluster().allows_post_copy(scene.store.cluster().vms().next().unwrap())
    };
    let (prod, db, any) = (|| json!({"env": "prod"}), || json!({"tier": "db"}), || json!({}));
    let wide = policy("a", Some(true), prod(), any());
    assert!(!allows(&[]) && allows(&[&wide]));
    assert!(!allows(&[&wide, &policy("b", None, prod(), db())]), "more labels win, and inherit nothing");
    assert!(!allows(&[&wide, &policy("b", None, any(), db())]), "then the VM's labels");
    assert!(allows(&[&wide, &policy("b", None, prod(), any())]), "then the first name");
    assert!(!allows(&[&wide.clone().spec(json!({"selectors": null}))]));

    let settings = json!({"configuration": {"migrations": {"allowPostCopy": true}}});
    let kubevirt = object(Kind::KubeVirt, "kubevirt").spec(settings);
    assert!(allows(&[&kubevirt, &policy("b", None, any(), db())]));
    assert!(!allows(&[&kubevirt, &policy("b", Some(false), any(), db())]));
}

#[test]
fn a_cluster_resource_quota_is_shared_by_its_namespaces() {
    let shared = |pods: u32, members: Value| {
        global(Kind::ClusterResourceQuota, "tenant")
            .status(json!({"total": {"hard": {"pods": pods}}, "namespaces": members}))
    };
    let both = || json!([{"namespace": "shop"}, {"namespace": "lab"}]);
    assert_eq!(obstacle(&scene([shared(0, both())])), Some(Cause::Quota));
    assert_eq!(obstacle(&scene([shared(0, json!([{"namespace": "lab"}]))])), None);
    let unlisted = shared(0, Value::Null).spec(json!({"selector": {"labels": app_selector("a")}}));
    let labelled = global(Kind::Namespace, "shop").label("app", "a");
    assert_eq!(obstacle(&scene([unlisted, labelled])), Some(Cause::Quota));

    let other = vm("web", "n1").map(|object| object.meta(json!({"namespace": "lab"})));
    let moved =
        |pods| scene([shared(pods, both())]).and(other.clone()).plan(&evict_all(json!({}))).evictions.len();
    assert_eq!([moved(1), moved(2)], [1, 2]);
}

#[test]
fn a_grown_overhead_needs_room() {
    let ratio = json!({"configuration": {"additionalGuestMemoryOverheadRatio": "2.0"}});
    let raised = object(Kind::KubeVirt, "kubevirt").spec(ratio);
    let more_vcpus = instance().spec(json!({"domain": {"cpu": {"sockets": 2}}}));
    for (change, needed) in [(raised, 1024 + 2 * 292), (more_vcpus, 1316 + 4 * 8)] {
        let with =
            |mib: u32| obstacle(&scene([change.clone(), target(json!({"memory": format!("{mib}Mi")}))]));
        assert_eq!([with(needed - 1), with(needed)], [Some(Cause::NoFit), None]);
    }
}

#[test]
fn a_namespaces_default_tolerations_go_to_target_pods_and_replacements() {
    let taints = policy("RemovePodsViolatingNodeTaints", json!({}), json!({}));
    let with = |tolerations: &str| {
        let namespace = global(Kind::Namespace, "shop")
            .annotate("scheduler.alpha.kubernetes.io/defaultTolerations", tolerations);
        moves(&scene([node("n1").tainted("db", "NoSchedule"), pod("web", "n1"), namespace]).plan(&taints))
            .len()
    };
    let tolerant = r#"[{"key": "db", "operator": "Exists"}]"#;
    assert_eq!([tolerant, r#"[{"key": "other"}]"#, "", "not JSON"].map(with), [0, 2, 2, 2]);
}

#[test]
fn a_pod_that_is_being_resized_holds_the_most_that_it_asks_for_or_has() {
    let with = |asked: &str, has: &str, pending: &str| {
        let status = json!({
            "containerStatuses": [{"name": "main", "resources": {"requests": {"memory": has}}}],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}],
        });
        let containers = json!([{"name": "main", "resources": {"requests": {"memory": asked}}}]);
        let resized = pod("big", "n2").spec(json!({"containers": containers})).status(status);
        obstacle(&scene([resized.annotate(EVICT, "false")]))
    };
    assert_eq!([with("1Gi", "99Gi", ""), with("99Gi", "1Gi", "Deferred")], [Some(Cause::NoFit); 2]);
    assert_eq!([with("1Gi", "1Gi", ""), with("99Gi", "1Gi", "Infeasible")], [None; 2]);
}
