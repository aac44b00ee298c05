//! Each scheduler filter, on a pod on `n1` and a single other node.

use descheduler_core::{model::Kind, preview::explain, reason::Cause};
use serde_json::{Value, json};

use crate::build::*;

/// Why `n2` cannot take `subject`, or `fits`. The objects in `more` replace those of the same name.
pub fn fit(subject: Value, more: impl IntoIterator<Item = Value>) -> String {
    let key = format!("shop/{}", subject["metadata"]["name"].as_str().unwrap()).into();
    let scene = Scene::of([node("n1").label(ZONE, "a"), n2(), subject]).and(more);
    let policy = parse(&policy("RemoveFailedPods", json!({}), json!({})));
    let verdict = explain(&scene.input(&policy), &key).unwrap().nodes.remove(0);
    verdict.ruled_out.unwrap_or("fits".to_owned())
}

fn web() -> Value {
    pod("web", "n1")
}

fn n2() -> Value {
    node("n2").label(ZONE, "b")
}

#[test]
fn node_state_selectors_and_taints() {
    assert_eq!(fit(web(), []), "fits");
    assert_eq!(
        fit(web(), [n2().status(json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}))]),
        "not ready"
    );
    let tolerant = || web().spec(json!({"tolerations": [{"operator": "Exists"}]}));
    assert_eq!(fit(tolerant(), [n2().spec(json!({"unschedulable": true}))]), "cordoned");
    assert_eq!(fit(web(), [n2().tainted("gpu", "NoExecute")]), "has the untolerated taint gpu:NoExecute");
    assert_eq!(fit(tolerant(), [n2().tainted("gpu", "NoExecute")]), "fits");
    assert_eq!(fit(web(), [n2().tainted("gpu", "PreferNoSchedule")]), "fits");
    assert_eq!(
        fit(web().spec(json!({"nodeSelector": {"disk": "ssd"}})), []),
        "fails the node selector on label disk"
    );
    let affinity =
        |terms| web().spec(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}));
    assert_eq!(fit(affinity(json!([label_in(ZONE, "a"), {}])), []), "fails the required node affinity");
    assert_eq!(fit(affinity(json!([label_in(ZONE, "a"), label_in(ZONE, "b")])), []), "fits");
}

#[test]
fn requests_add_up_as_the_scheduler_adds_them() {
    let container = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
    let sidecar = |cpu| container(cpu).with(json!({"restartPolicy": "Always"}));
    let with_init = |init| web().spec(json!({"initContainers": init}));
    assert_eq!(fit(with_init(json!([container(10), sidecar(9)])), []), "fits");
    assert_eq!(fit(with_init(json!([sidecar(2), container(9)])), []), "insufficient cpu");
    assert_eq!(fit(with_init(json!([sidecar(10)])), []), "insufficient cpu");
    assert_eq!(
        fit(web().spec(container(10)).spec(json!({"overhead": {"cpu": "1m"}})), []),
        "insufficient cpu"
    );
    assert_eq!(fit(web().requests(json!({"example.com/gpu": 1})), []), "insufficient example.com/gpu");

    let hog = || pod("hog", "n2").requests(json!({"cpu": 11}));
    assert_eq!(fit(web().requests(json!({"memory": "1Gi"})), [hog()]), "fits");
    assert_eq!(fit(web(), [hog().status(json!({"phase": "Succeeded"}))]), "fits");
}

#[test]
fn a_nominated_pod_holds_its_room() {
    let waiting = || pod("urgent", "").requests(json!({"cpu": 10})).status(json!({"phase": "Pending"}));
    assert_eq!(fit(web(), [waiting()]), "fits");
    assert_eq!(fit(web(), [waiting().status(json!({"nominatedNodeName": "n2"}))]), "insufficient cpu");
}

#[test]
fn a_pod_stays_if_its_namespace_is_over_quota() {
    let why = |used: &str| {
        let status = json!({"hard": {"requests.cpu": "4"}, "used": {"requests.cpu": used}});
        let scene = Scene::of(nodes(2)).and([web(), object(Kind::ResourceQuota, "q").status(status)]);
        kept(&scene.plan(&evict_all(json!({"nodeFit": true}))), "web")
    };
    assert_eq!([why("4"), why("4100m")], [None, Some(Cause::Quota)]);
}

#[test]
fn a_vms_hotplugged_disks_go_with_it_and_its_own_state_is_copied() {
    let local = |name: &str| {
        let claim = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"]});
        let volume = global(Kind::PersistentVolume, name).label(ZONE, "a");
        [object(Kind::PersistentVolumeClaim, name).spec(claim), volume, vmi("db", "n1")]
    };
    let state = "persistent-state-for-db-x";
    assert_eq!(fit(launcher("db", "n1").claiming(state), local(state)), "fits");
    let hotplug = pod("hp-volume-x", "n1").owned_by("Pod", "db").claiming("disk");
    let with_disk = local("disk").into_iter().chain([hotplug]);
    assert_eq!(fit(launcher("db", "n1"), with_disk), "cannot reach volume disk");
}

#[test]
fn a_vms_own_selector_overrides_kubevirts() {
    let settings = json!({"configuration": {"developerConfiguration": {"nodeSelectors": {ZONE: "a"}}}});
    let with =
        |vmi| fit(launcher("db", "n1"), [vmi, object(Kind::KubeVirt, "kubevirt").spec(settings.clone())]);
    assert_eq!(with(vmi("db", "n1")), format!("fails the node selector on label {ZONE}"));
    assert_eq!(with(vmi("db", "n1").spec(json!({"nodeSelector": {ZONE: "b"}}))), "fits");
}

#[test]
fn host_ports() {
    let listening = |pod: Value, port: Value| {
        pod.spec(json!({"containers": [{"ports": [port.with(json!({"hostPort": 80}))]}]}))
    };
    let beside =
        |port| fit(listening(web(), json!({"hostIP": "127.0.0.2"})), [listening(pod("other", "n2"), port)]);
    assert_eq!(beside(json!({})), "host port 80 is taken");
    assert_eq!(beside(json!({"hostIP": "127.0.0.3"})), "fits");
    assert_eq!(beside(json!({"protocol": "UDP"})), "fits");
}

#[test]
fn pod_affinity_spans_domains_and_works_both_ways() {
    let n3 = || node("n3").label(ZONE, "b");
    let avoiding = |pod: Value, app| pod.spec(pod_term("podAntiAffinity", app, ZONE));
    assert_eq!(fit(avoiding(web(), "db"), [n3(), pod("db", "n3")]), "anti-affinity to shop/db");
    assert_eq!(fit(web(), [n3(), avoiding(pod("db", "n3"), "web")]), "anti-affinity of shop/db");
    assert_eq!(
        fit(avoiding(web(), "db"), [n3(), pod("db", "n3").meta(json!({"namespace": "other"}))]),
        "fits"
    );
    assert_eq!(fit(avoiding(web(), "web"), [node("n2").label(ZONE, "a")]), "fits");

    let seeking = |app| web().spec(pod_term("podAffinity", app, ZONE));
    assert_eq!(fit(seeking("db"), [pod("db", "n1")]), format!("fails the pod affinity on {ZONE}"));
    assert_eq!(fit(seeking("db"), [n3(), pod("db", "n3")]), "fits");
    assert_eq!(fit(seeking("web"), []), "fits");
}

#[test]
fn topology_spread_counts_without_the_departing_pod() {
    let spreading = |more| {
        web().spec(json!({"topologySpreadConstraints": [spread("web", ZONE, "DoNotSchedule").with(more)]}))
    };
    let broken = format!("would break the topology spread on {ZONE}");
    assert_eq!(fit(spreading(json!({})), [pod("web-2", "n2")]), broken);
    assert_eq!(fit(spreading(json!({})), [pod("web-2", "n2"), pod("web-3", "n1")]), "fits");
    assert_eq!(fit(spreading(json!({"minDomains": 3})), [pod("web-2", "n2"), pod("web-3", "n1")]), broken);
    assert_eq!(
        fit(spreading(json!({"matchLabelKeys": ["rev"]})).label("rev", "2"), [pod("web-2", "n2")]),
        "fits"
    );
}

#[test]
fn volumes_and_devices() {
    let claim = |name: &str| object(Kind::PersistentVolumeClaim, name).spec(json!({"volumeName": name}));
    let volume = |name: &str| {
        global(Kind::PersistentVolume, name).spec(json!({"csi": {"driver": "disk", "volumeHandle": name}}))
    };
    let web = || web().claiming("data");
    assert_eq!(fit(web(), [claim("data"), volume("data").label(ZONE, "a")]), "cannot reach volume data");
    assert_eq!(fit(web(), [claim("data"), volume("data").label(ZONE, "a__b")]), "fits");
    let exclusive = || claim("data").spec(json!({"accessModes": ["ReadWriteOncePod"]}));
    assert_eq!(fit(web(), [exclusive()]), "fits");
    assert_eq!(
        fit(web(), [exclusive(), pod("twin", "n1").claiming("data")]),
        "volume data is in exclusive use"
    );

    let single_node = || claim("data").spec(json!({"accessModes": ["ReadWriteOnce"]}));
    assert_eq!(fit(web(), [single_node()]), "fits");
    assert_eq!(
        fit(web(), [single_node(), pod("twin", "n1").claiming("data")]),
        "volume data is in exclusive use"
    );
    let leaving = pod("twin", "n1").claiming("data").meta(json!({"deletionTimestamp": minute(0)}));
    assert_eq!(fit(web(), [single_node(), leaving]), "fits");
    assert_eq!(fit(web(), [claim("data"), pod("twin", "n1").claiming("data")]), "fits");

    let limit =
        global(Kind::CsiNode, "n2").spec(json!({"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}));
    let beside = |other| {
        fit(
            web(),
            [
                limit.clone(),
                claim("data"),
                volume("data"),
                claim("logs"),
                volume("logs"),
                pod("db", "n2").claiming(other),
            ],
        )
    };
    assert_eq!(beside("logs"), "cannot attach more volumes of disk");
    assert_eq!(beside("data"), "fits");

    let reach = json!({"allocation": {"nodeSelector": {"nodeSelectorTerms": [label_in(HOST, "n1")]}}});
    let user = web().spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
    assert_eq!(
        fit(user, [object(Kind::ResourceClaim, "gpu").status(reach)]),
        "cannot reach the devices of claim gpu"
    );
}

#[test]
fn targets_are_the_emptiest_after_the_move_and_are_booked() {
    let large = node("n3").status(json!({"allocatable": {"cpu": "20"}}));
    let web = |name| pod(name, "n1").requests(json!({"cpu": 8}));
    let scene = Scene::of(nodes(2)).and([large, web("a"), web("b"), web("c"), web("d")]);
    let plan = scene.plan(&evict_all(json!({"nodeFit": true})));
    assert_eq!(moves(&plan), ["a>n3", "b>n2", "c>n3"]);
    assert_eq!(plan.kept[0].reason.detail.as_deref(), Some("2 nodes: insufficient cpu"));
}

#[test]
fn a_pod_fits_where_its_like_did_not_once_another_has_left() {
    let large = |name, node| pod(name, node).requests(json!({"cpu": "3"}));
    let tolerant =
        pod("c", "n2").requests(json!({"cpu": "8"})).spec(json!({"tolerations": [{"operator": "Exists"}]}));
    let scene = Scene::of(nodes(2)).and([node("n3").tainted("special", "NoSchedule"), tolerant]);
    let plan =
        scene.and(["a", "b", "d"].map(|name| large(name, "n1"))).plan(&evict_all(json!({"nodeFit": true})));
    assert_eq!(moves(&plan), ["c>n3", "d>n2"]);
    assert_eq!((plan.kept.len(), &plan.kept[0].reason), (2, &plan.kept[1].reason));
}

#[test]
fn from_1_36_the_scheduler_scores_the_change_in_balance() {
    let landing = |version: &str| {
        let nodes =
            nodes(3).into_iter().map(|it| it.status(json!({"nodeInfo": {"kubeletVersion": version}})));
        let fixed = |name, node, cpu: &str, memory: &str| {
            pod(name, node).requests(json!({"cpu": cpu, "memory": memory})).annotate(EVICT, "false")
        };
        let scene = Scene::of(nodes).and([
            pod("web", "n1").requests(json!({"cpu": "1", "memory": "10Gi"})),
            fixed("full", "n1", "8", "80Gi"),
            fixed("lopsided", "n2", "4", "1Gi"),
            fixed("even", "n3", "3", "30Gi"),
        ]);
        let args = json!({"thresholds": {"cpu": 45}, "targetThresholds": {"cpu": 70}});
        moves(&scene.plan(&policy("LowNodeUtilization", args, json!({"nodeFit": true}))))
    };
    assert_eq!(["v1.35.2", "v1.36.0+k3s1"].map(landing), [["web>n3"], ["web>n2"]]);
}
