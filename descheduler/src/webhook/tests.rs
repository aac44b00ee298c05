//! The webhook from a request's body to its answer, on a cluster in memory. The API server's part is tested
//! end to end.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use descheduler_core::framework::Registry;
use descheduler_core::model::{Kind, PLACED_ON};
use descheduler_core::placing::Placer;
use descheduler_core::policy::Policy;
use descheduler_core::record::History;
use descheduler_core::usage::Usage;
use descheduler_core::{Input, Store, launcher_from, plan};
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::review::{Choice, HOSTNAME, MIGRATION_UID, Request};
use super::server::MAX_BODY_BYTES;
use super::*;

const POLICY: &str = "
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
placement: true
profiles:
  - name: vms
    pluginConfig: [{name: LoadAwareRebalance}]
    plugins: {balance: {enabled: [LoadAwareRebalance]}}
";
const GIB: f64 = (1 << 30) as f64;

struct Fixture {
    store: Arc<Mutex<Store>>,
    usage: Arc<Usage>,
    placers: Arc<Placers>,
    server: Server,
}

fn policy(more: &str) -> Policy {
    Policy::parse(&format!("{POLICY}{more}"), &Registry::default()).unwrap()
}

fn instance(name: &str, node: Option<&str>) -> Value {
    let phase = if node.is_some() { "Running" } else { "Pending" };
    json!({
        "metadata": {"namespace": "vms", "name": name, "uid": name},
        "spec": {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": 4}}},
        "status": {"phase": phase, "nodeName": node, "conditions": [{"type": "LiveMigratable", "status": "True"}]},
    })
}

fn launcher(vm: &str) -> Value {
    let owner =
        json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": vm, "uid": vm});
    json!({
        "kind": "Pod",
        "metadata": {"namespace": "vms", "labels": {"kubevirt.io": "virt-launcher"}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "compute", "resources": {"requests": {"cpu": "400m", "memory": "8Gi"}}}]},
    })
}

fn bound(vm: &str, node: &str) -> Value {
    let mut pod = launcher(vm);
    pod["metadata"]["name"] = format!("virt-launcher-{vm}").into();
    pod["metadata"]["uid"] = format!("{vm}-pod").into();
    pod["spec"]["nodeName"] = node.into();
    pod["status"]["phase"] = "Running".into();
    pod
}

fn review(pod: &Value) -> Value {
    json!({"request": {"uid": "u", "operation": "CREATE", "namespace": "vms", "object": pod}})
}

impl Fixture {
    /// `cores` gives the use of a VM by its host's number and its own.
    fn new(hosts: usize, vms_each: usize, cores: impl Fn(usize, usize) -> f64, is_dry_run: bool) -> Self {
        let mut store = Store::default();
        let mut usage = json!({"stepSeconds": 300, "vms": {}, "nodes": {}});
        let history = |cores: f64| json!({"cpu": vec![cores; 12], "cpuPeaks": vec![cores; 336], "memory": vec![4.0 * GIB; 12]});
        for host in 0..hosts {
            let name = format!("n{host}");
            let node = json!({
                "metadata": {"name": name, "labels": {HOSTNAME: format!("{name}.example")}},
                "status": {
                    "allocatable": {"cpu": "64", "memory": "512Gi", "pods": "250"},
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            });
            store.apply(Kind::Node, &node.to_string()).unwrap();
            for slot in 0..vms_each {
                let vm = format!("vm-{host}-{slot}");
                store.apply(Kind::Pod, &bound(&vm, &name).to_string()).unwrap();
                store.apply(Kind::VirtualMachineInstance, &instance(&vm, Some(&name)).to_string()).unwrap();
                usage["vms"][format!("vms/{vm}")] = history(cores(host, slot));
            }
            usage["nodes"][name] =
                json!({"unexplainedCpu": vec![0.5; 12], "unexplainedMemory": vec![GIB; 12]});
        }
        let placers = Placers::start(Landings::new(Metrics::default(), None), is_dry_run).unwrap();
        Self {
            store: Arc::new(Mutex::new(store)),
            usage: Arc::new(serde_json::from_value(usage).unwrap()),
            server: Server::new(Arc::clone(&placers), Metrics::default()),
            placers,
        }
    }

    fn small(is_dry_run: bool) -> Self {
        Self::new(4, 4, |_, _| 3.0, is_dry_run)
    }

    fn basis(&self) -> Basis {
        let store = Arc::clone(&self.store);
        Basis {
            policy: policy(""),
            usage: Arc::clone(&self.usage),
            measured: Instant::now(),
            history: History::default(),
            view: Box::new(move || Some(store.lock().cluster().clone())),
            hold: None,
        }
    }

    fn apply(&self, kind: Kind, object: &Value) {
        self.store.lock().apply(kind, &object.to_string()).unwrap();
    }

    /// Creates a VM, and returns its launcher.
    fn create(&self, vm: &str) -> Value {
        self.apply(Kind::VirtualMachineInstance, &instance(vm, None));
        launcher(vm)
    }

    async fn choose(&self, pod: &Value) -> Result<Choice, Skip> {
        self.placers.choose(launcher_from("vms", pod).unwrap()).await
    }

    /// Waits until a placer answers. It knows of this VM only that it has finished, and so books nothing.
    async fn lead(&self) {
        self.placers.set_basis(Some(self.basis()));
        let mut probe = self.create("probe");
        probe["status"]["phase"] = "Succeeded".into();
        eventually(async || self.choose(&probe).await == Err(Skip::NotAVm)).await;
    }

    async fn post(&self, body: impl Into<Bytes>) -> (StatusCode, Value) {
        let response = self.server.respond(Full::new(body.into())).await;
        let status = response.status();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        (status, serde_json::from_slice::<Value>(&body).unwrap_or_default()["response"].take())
    }
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(120), "it never came to hold");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_burst_spreads_though_each_vm_meets_a_new_placer() {
    let fixture = Fixture::small(false);
    let mut hosts = BTreeSet::new();
    for number in 0..4 {
        fixture.lead().await;
        let choice = fixture.choose(&fixture.create(&format!("new-{number}"))).await.unwrap();
        assert_eq!(*choice.shortlist[0], format!("{}.example", choice.host));
        hosts.insert(choice.host);

        // A pause ends the placer.
        fixture.placers.set_basis(Some(Basis {
            policy: policy("pausedUntil: 2999-01-01T00:00:00Z"),
            ..fixture.basis()
        }));
        eventually(async || fixture.choose(&launcher(&format!("new-{number}"))).await == Err(Skip::Paused))
            .await;
    }
    assert_eq!(hosts.len(), 4, "{hosts:?}");
}

#[tokio::test]
async fn only_a_leader_with_fresh_load_and_a_fresh_view_chooses() {
    let fixture = Fixture::small(false);
    let pod = fixture.create("new");
    assert_eq!(fixture.choose(&pod).await, Err(Skip::Standby));
    let response = fixture.server.respond(Full::new(Bytes::from(review(&pod).to_string()))).await;
    assert_eq!(response.headers()["connection"], "close");

    fixture.lead().await;
    let long_ago = Instant::now().checked_sub(Duration::from_secs(301));
    let old = long_ago.map(|measured| (Basis { measured, ..fixture.basis() }, Skip::Stale));
    let others = [
        (Basis { view: Box::new(|| None), ..fixture.basis() }, Skip::Stale),
        (Basis { hold: Some(Skip::Paused), ..fixture.basis() }, Skip::Paused),
        (Basis { policy: Policy::default(), ..fixture.basis() }, Skip::Off),
    ];
    for (basis, skip) in others.into_iter().chain(old) {
        fixture.placers.set_basis(Some(basis));
        assert_eq!(fixture.choose(&pod).await, Err(skip));
    }
}

#[tokio::test]
async fn a_pod_that_is_not_ours_to_place_passes_unchanged_and_books_nothing() {
    let fixture = Fixture::small(false);
    fixture.lead().await;
    let pod = fixture.create("new");
    let mut requests = vec![review(&launcher("no-such-vm")), review(&launcher("vm-0-0"))];
    for (path, value) in [
        (&["dryRun"][..], json!(true)),
        (&["operation"], json!("UPDATE")),
        (&["object", "spec", "nodeName"], json!("n1")),
        (&["object", "spec", "nodeSelector", HOSTNAME], json!("n1.example")),
        (&["object", "spec", "schedulerName"], json!("other")),
        (&["object", "spec", "schedulingGates"], json!([{"name": "quota"}])),
        (&["object", "metadata", "annotations", "kubevirt.io/ephemeral-provisioning"], json!("true")),
        (&["object", "metadata", "annotations", PLACED_ON], json!("n1")),
    ] {
        let mut request = review(&pod);
        *path.iter().fold(&mut request["request"], |parent, key| &mut parent[key]) = value;
        requests.push(request);
    }
    let unchanged = (StatusCode::OK, json!({"uid": "u", "allowed": true}));
    for request in requests {
        assert_eq!(fixture.post(request.to_string()).await, unchanged, "{request}");
    }
    assert_eq!(fixture.post(review(&pod).to_string()).await.1["patchType"], "JSONPatch");
    // Something refused that pod, perhaps for our patch.
    assert_eq!(fixture.post(review(&pod).to_string()).await, unchanged);
}

#[tokio::test]
async fn room_is_booked_only_for_a_migration_that_is_under_way() {
    let fixture = Fixture::small(false);
    for (uid, vm, phase) in
        [("over", "vm-0-0", "Failed"), ("other", "vm-0-1", "Pending"), ("real", "vm-0-0", "Pending")]
    {
        let metadata = json!({"namespace": "vms", "name": uid, "uid": uid});
        let migration = json!({"metadata": metadata, "spec": {"vmiName": vm}, "status": {"phase": phase}});
        fixture.apply(Kind::VirtualMachineInstanceMigration, &migration);
    }
    fixture.lead().await;
    for (uid, outcome) in [
        ("made-up", Err(Skip::NotAVm)),
        ("over", Err(Skip::NotAVm)),
        ("other", Err(Skip::NotAVm)),
        ("real", Ok(())),
    ] {
        let mut target = launcher("vm-0-0");
        target["metadata"]["labels"][MIGRATION_UID] = uid.into();
        assert_eq!(fixture.choose(&target).await.map(drop), outcome, "{uid}");
    }
}

#[tokio::test]
async fn a_body_that_is_too_large_or_no_review_is_a_failure_and_no_denial() {
    let fixture = Fixture::small(false);
    assert_eq!(
        fixture.post(vec![b' '; MAX_BODY_BYTES + 1]).await,
        (StatusCode::PAYLOAD_TOO_LARGE, Value::Null)
    );
    assert_eq!(fixture.post("{}").await, (StatusCode::BAD_REQUEST, Value::Null));
}

#[tokio::test]
async fn a_dry_run_changes_no_pod_and_says_what_it_would_have_chosen() {
    let fixture = Fixture::new(2, 16, |host, _| [3.5, 0.1][host], true);
    fixture.lead().await;
    assert_eq!(fixture.choose(&fixture.create("new")).await, Err(Skip::Predictive));
    fixture.apply(Kind::Pod, &bound("new", "n0"));
    eventually(async || !fixture.placers.recent().is_empty()).await;
    let told = &fixture.placers.recent()[0];
    assert_eq!((&*told.vm.name, &*told.chosen, &*told.node), ("new", "n1", "n0"));
}

#[test]
fn every_series_is_documented() {
    let (mut registry, mut page) = (prometheus_client::registry::Registry::default(), String::new());
    Metrics::default().register(&mut registry);
    prometheus_client::encoding::prometheus_text::encode(&mut page, &registry).unwrap();
    let names: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(names.len(), 4);
    for name in names {
        assert!(include_str!("../../../docs/placement.md").contains(&format!("`{name}`")), "{name}");
    }
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    format!("median {:.2} ms, 99th percentile {:.2} ms, most {:.2} ms", at(50), at(99), at(100))
}

/// Linux brings this figure up to date when a thread yields.
fn thread_cpu_time() -> Duration {
    thread::yield_now();
    let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())
}

/// From a request's body to its answer, so without TLS.
#[tokio::test]
#[ignore = "a benchmark; `make bench-placement` runs it"]
async fn bench_placement_answers() {
    const ANSWERS: usize = 500;
    let cores = |host: usize, slot: usize| {
        ((host * 31 + slot * 17) % 40) as f64 / if host.is_multiple_of(5) { 6.0 } else { 16.0 }
    };
    let fixture = Fixture::new(1000, 20, cores, false);
    let (cluster, policy, history) = (fixture.store.lock().cluster().clone(), policy(""), History::default());
    let input = || Input::new(&policy, &cluster, &fixture.usage, &history, Timestamp::now());

    let (pods, before) = (typed_arena::Arena::new(), thread_cpu_time());
    let mut placer = Placer::new(&input(), &[]);
    println!("CPU to build a placer: {:.0?}", thread_cpu_time() - before);
    let mut times = Vec::new();
    for number in 0..ANSWERS {
        let body = review(&launcher(&format!("alone-{number}"))).to_string();
        let before = thread_cpu_time();
        let request = Request::read(body.as_bytes()).unwrap();
        let placed = placer.place(pods.alloc(launcher_from("vms", &request.pod).unwrap())).unwrap();
        let patch = request.patch(&Choice { host: placed.host, shortlist: placed.shortlist }).unwrap();
        std::hint::black_box(request.allow(Some(&patch)).to_string());
        times.push(thread_cpu_time() - before);
    }
    println!("CPU for an answer: {}", percentiles(times));

    fixture.lead().await;
    for (when, plans) in [("between cycles", false), ("during cycles", true)] {
        let goes_on = Arc::new(AtomicBool::new(plans));
        let (basis, planning) = (fixture.basis(), Arc::clone(&goes_on));
        let cycles = thread::spawn(move || {
            while planning.load(Ordering::Relaxed) {
                let cluster = (basis.view)().unwrap();
                plan(&Input::new(&basis.policy, &cluster, &basis.usage, &basis.history, Timestamp::now()));
            }
        });
        let (mut times, mut unpatched) = (Vec::new(), 0);
        for number in 0..ANSWERS {
            let vm = format!("new-{plans}-{number}");
            let body = review(&fixture.create(&vm)).to_string();
            let started = Instant::now();
            unpatched += usize::from(fixture.post(body).await.1["patch"].is_null());
            times.push(started.elapsed());
            // As fast as KubeVirt creates pods, and so across several placers.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        goes_on.store(false, Ordering::Relaxed);
        cycles.join().unwrap();
        println!("Wall time {when}: {}; {unpatched} of {ANSWERS} without a patch", percentiles(times));
    }
}

#[tokio::test]
async fn launchers_that_we_were_not_asked_about_are_a_problem() {
    let fixture = Fixture::small(false);
    let problem = || fixture.placers.silence.problem(fixture.store.lock().cluster());
    let start = |vm: &str, seconds_from_now: i64| {
        let mut pod = bound(vm, "n0");
        let created = Timestamp::now() + jiff::SignedDuration::from_secs(seconds_from_now);
        pod["metadata"]["creationTimestamp"] = created.to_string().into();
        fixture.apply(Kind::Pod, &pod);
    };
    for (vm, seconds_from_now) in [("old", -600), ("a", 600), ("b", 600)] {
        start(vm, seconds_from_now);
    }
    assert_eq!(problem(), None);
    start("c", 600);
    assert!(problem().is_some());
}
