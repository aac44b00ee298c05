//! Files as people save them give the result of a clean one, or a message that names cause and place.

use std::fs::File;

use serde_json::{Value, json};

use crate::{
    estate::{Estate, FILES, RESOURCE, list},
    shell::{Shell, says},
};

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

/// Asserts that each of these contents of one of the [`FILES`] gives the same plan.
fn plan_alike(file: &str, forms: impl IntoIterator<Item = (&'static str, Vec<u8>)>) {
    let shell = Estate::of(4).saved();
    let decisions = || {
        let plan = shell.json(&format!("plan {FILES}"));
        json!([plan["evictions"], plan["nodes"], plan["kept"]])
    };
    let clean = decisions();
    assert!(clean[0][0].is_object());
    for (form, content) in forms {
        shell.write(file, content);
        assert_eq!(decisions(), clean, "{file} as {form}");
    }
}

fn encodings(text: &str) -> [(&'static str, Vec<u8>); 3] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-8 with a BOM and CRLF", windows.into()),
    ]
}

#[test]
fn a_dump_loads_in_any_form() {
    let Estate { objects, .. } = Estate::of(4);
    let joined = |form: &dyn Fn(&Value) -> String| objects.iter().map(form).collect::<String>();
    // As the API server sends them, but with the keys sorted, so that the kind comes last.
    let typed_list = |kind: &str| {
        let mut items: Vec<Value> = objects.iter().filter(|it| it["kind"] == kind).cloned().collect();
        let api_version = items[0]["apiVersion"].clone();
        items
            .iter_mut()
            .for_each(|it| it.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion"));
        format!(r#"{{"apiVersion":{api_version},"items":{},"kind":"{kind}List"}}"#, json!(items))
    };
    let strangers =
        [json!({"apiVersion": "v1", "kind": "Service"}), json!({"apiVersion": "x.test/v1", "kind": "Node"})];
    let forms = [
        ("a YAML List", yaml(&list(&objects))),
        ("YAML documents", joined(&|it| format!("---\n# a comment\n{}", yaml(it))) + "---\n"),
        ("JSON documents", joined(&|it| format!("{it}\n"))),
        ("a bare array", json!(objects).to_string()),
        ("typed lists", ["Node", "Pod", "VirtualMachineInstance"].map(typed_list).join("\n")),
        ("a List with other kinds", list(&[&objects[..], &strangers].concat()).to_string()),
    ];
    let encoded = [encodings(&format!("{:#}", list(&objects))), encodings(&yaml(&list(&objects)))].concat();
    plan_alike("cluster.json", forms.map(|(form, text)| (form, text.into())).into_iter().chain(encoded));
}

#[test]
fn a_policy_loads_in_any_form() {
    let policy = Estate::of(4).saved().text("policy policy.yaml");
    let resource: Value = serde_saphyr::from_str(RESOURCE).unwrap();
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "p"}, "data": {"policy.yaml": policy}});
    let forms = [
        ("JSON", resource.to_string()),
        ("a List", yaml(&list(&[resource]))),
        ("one document of several", format!("kind: Namespace\n---\n{RESOURCE}status: {{}}\n---\n")),
        ("a ConfigMap", yaml(&config_map)),
        ("a List with a ConfigMap", list(&[config_map]).to_string()),
    ];
    let latin_1 = ("Latin-1", [b"# caf\xe9\n", RESOURCE.as_bytes()].concat());
    let encoded = [encodings(RESOURCE), encodings(&policy)].concat();
    plan_alike(
        "policy.yaml",
        forms.map(|(form, text)| (form, text.into())).into_iter().chain(encoded).chain([latin_1]),
    );
}

#[test]
fn usage_loads_in_any_form() {
    let Estate { usage, .. } = Estate::of(4);
    plan_alike(
        "usage.json",
        encodings(&format!("{usage:#}")).into_iter().chain([("YAML", yaml(&usage).into())]),
    );
}

#[test]
fn a_dump_may_come_on_standard_input_and_hold_its_own_resource() {
    let shell = Estate::of(4).with(serde_saphyr::from_str(RESOURCE).unwrap()).saved();
    let mut command = shell.command("plan --cluster - --usage usage.json");
    let table = command.stdin(File::open(shell.path("cluster.json")).unwrap()).output().unwrap().stdout;
    says(
        &String::from_utf8_lossy(&table),
        &["live migration", "Cluster standard input", "Policy KubeDescheduler"],
    );
}

#[test]
fn a_slip_in_a_resource_is_refused_with_its_line_and_the_nearest_name() {
    let shell = Shell::new();
    let refusal = |text: String| shell.write("kd.yaml", text).refusal("policy kd.yaml");
    let misspelt = |right, wrong| refusal(RESOURCE.replace(right, wrong));
    says(&misspelt("balancer", "balancr"), &["kd.yaml: line 11:", r#"the nearest valid one is "balancer""#]);
    says(&misspelt("Migrate", "Migrat"), &["line 9:", r#""KubeVirtRelieveAndMigrate""#]);
    says(
        &misspelt("kind: KubeDescheduler", "kind: KubeDeschedular"),
        &["line 2:", r#"must be "KubeDescheduler""#],
    );
    says(&refusal(format!("{RESOURCE}---\n{RESOURCE}")), &["there are 2", "keep one"]);
    says(&refusal("kind: Namespace".to_owned()), &["there is no DeschedulerPolicy"]);
    says(&refusal(String::new()), &["kd.yaml: it is empty"]);
}

#[test]
fn a_dump_cut_anywhere_is_refused_by_name() {
    let estate = Estate::of(2);
    let shell = estate.saved();
    for whole in [format!("{:#}", list(&estate.objects)), yaml(&list(&estate.objects))] {
        for end in (0..whole.len() - 2).step_by(whole.len() / 12).chain([whole.len() - 2]) {
            says(
                &shell.write("cluster.json", &whole[..end]).refusal(&format!("plan {FILES}")),
                &["error: cluster.json: "],
            );
        }
    }
}

#[test]
fn an_answer_says_what_it_assumes_of_a_dump() {
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "x", "name": "b"}});
    let estate = Estate::of(4).with(budget);
    let (shell, drain) = (estate.saved(), "plan --drain worker-3 --cluster cluster.json");
    let caveats = ["assumed to have no ResourceQuota, KubeVirt", "Nothing is known of the Namespace data"];
    says(&shell.text(drain), &caveats);
    says(&shell.run(0, &format!("{drain} -o json")).1, &caveats);

    let documents: String = estate.objects.iter().map(|it| format!("---\n{}", yaml(it))).collect();
    let whole = yaml(&list(&estate.objects));
    let kind_first = format!("kind: List\n{}", whole.replace("kind: List\n", ""));
    for (text, is_in_doubt) in [(whole, false), (documents, true), (kind_first, true)] {
        let answer = shell.write("cluster.json", text).text(drain);
        assert_eq!(answer.contains("assumed to be whole"), is_in_doubt, "{answer}");
    }
}

#[test]
fn no_answer_is_yes_while_a_dump_lacks_the_storage_of_what_would_move() {
    let mut estate = Estate::of(4);
    estate.edit("VirtualMachineInstance", "ledger-1")["status"]["conditions"][0]["status"] = json!("True");
    estate.edit("Pod", "virt-launcher-etl-3")["spec"]["volumes"] =
        json!([{"name": "root", "persistentVolumeClaim": {"claimName": "disk"}}]);
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "data", "name": "disk"},
        "spec": {"accessModes": ["ReadWriteMany"], "volumeName": "pv-1"}, "status": {"phase": "Bound"},
    });
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv-1"}});
    let questions = ["--drain worker-3", "--empty worker-3", "--roll"];
    let questions = questions.map(|question| format!("plan {question} --cluster cluster.json"));
    let tolerance = |shell: &Shell| shell.json("capacity --cluster cluster.json")["tolerance"].take();
    for (lacking, object) in [("PersistentVolumeClaim data/disk", claim), ("PersistentVolume pv-1", volume)] {
        let shell = estate.saved();
        for question in &questions {
            says(&shell.run(3, question).0, &["storage is not in view", lacking]);
        }
        assert_eq!(tolerance(&shell)["isExhaustive"], false);
        estate = estate.with(object);
    }
    let shell = estate.saved();
    questions.iter().for_each(|question| drop(shell.text(question)));
    assert_eq!(tolerance(&shell)["hosts"], 2, "240 GiB of VMs need two hosts of 160");
}

#[test]
fn an_object_that_cannot_be_read_is_named_and_left_alone() {
    let mut estate = Estate::of(4);
    estate.edit("Pod", "virt-launcher-etl-2")["spec"]["containers"] = json!("none");
    let (table, warnings) = estate.saved().run(0, &format!("plan {FILES}"));
    says(&warnings, &["warning: cluster.json: cannot read Pod data/virt-launcher-etl-2"]);
    says(&table, &["Cannot read Pod data/virt-launcher-etl-2"]);
}

#[test]
fn an_object_does_not_vanish_through_a_slip() {
    let plan = format!("plan {FILES}");
    for (kind, message) in [("NODE", "write Node"), ("Node.", "is not a kind")] {
        let mut estate = Estate::of(2);
        estate.edit("Node", "worker-2")["kind"] = json!(kind);
        says(&estate.saved().refusal(&plan), &[message]);
    }
    let mut estate = Estate::of(2);
    estate.edit("Node", "worker-2")["metadata"]["name"] = json!("Worker-2");
    says(&estate.saved().run(0, &plan).1, &["pods on a node that it lacks, worker-2"]);
}

#[test]
fn input_past_a_limit_is_refused() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let laughs: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (file, limit) in [("cluster.json", 16 << 10), ("usage.json", 256), ("policy.yaml", 4)] {
        let shell = Estate::of(2).saved();
        let refusal = || shell.refusal(&format!("plan {FILES}"));
        File::create(shell.path(file)).unwrap().set_len((limit << 20) + 1).unwrap();
        says(&refusal(), &[&format!("{file}: it is larger than the limit of {limit} MiB")]);
        for text in
            [format!(r#"{{"items":[{{"a":{deep}}}]}}"#), format!("a: {deep}"), format!("a0: &a0 x\n{laughs}")]
        {
            shell.write(file, text);
            says(&refusal(), &[&format!("error: {file}: ")]);
        }
    }
}

#[test]
fn another_letter_case_means_the_same_and_is_said_to_be_refused_by_the_api_server() {
    let (shell, right) = (Shell::new(), format!("{RESOURCE}  mode: Automatic\n"));
    let (policy, warnings) = shell.write("kd.yaml", &right).run(0, "policy kd.yaml");
    assert!(!warnings.contains("refuses"), "{warnings}");
    let wrong = right.replace("KubeVirtRelieve", "KubevirtRelieve").replace("Automatic", "automatic");
    let (same_policy, warnings) = shell.write("kd.yaml", wrong).run(0, "policy kd.yaml");
    assert_eq!(same_policy, policy);
    let refused = [
        r#"line 9: spec.profiles[0]: the API server refuses "KubevirtRelieveAndMigrate"; write "KubeVirtRelieve"#,
        r#"line 12: spec.mode: the API server refuses "automatic"; write "Automatic""#,
    ];
    says(&warnings, &refused);
}

#[test]
fn any_number_of_aliases_is_read_while_they_stand_for_little() {
    let shell = Shell::new();
    let node = |index| format!("- {{<<: *kind, metadata: {{name: n{index}}}, status: *status}}\n");
    let first = "- {<<: &kind {apiVersion: v1, kind: Node}, metadata: {name: n0}, \
                 status: &status {allocatable: {cpu: '8', memory: 8Gi, pods: '9'}}}\n";
    let nodes: String = (1..300).map(node).collect();
    shell.write("cluster.yaml", format!("apiVersion: v1\nitems:\n{first}{nodes}kind: List\n"));
    let labels: String = (0..299).map(|index| format!("    l{index}: *name\n")).collect();
    shell.write(
        "kd.yaml",
        RESOURCE.replace("  name: cluster\n", &format!("  name: &name cluster\n  labels:\n{labels}")),
    );
    shell.write("policy.yaml", shell.text("policy kd.yaml").replace("nodeSelector", "#"));
    let plan = shell.json("plan --cluster cluster.yaml --policy policy.yaml");
    assert_eq!(plan["nodes"].as_array().unwrap().len(), 300);
}

#[test]
fn aliases_that_stand_for_gigabytes_are_refused_within_a_gibibyte() {
    // An anchor for every tenth alias gets past a limit on their ratio.
    let anchors: String = (0..500).map(|index| format!("&a{index} x,")).collect();
    let head = format!("apiVersion: v1\nkind: Other\nanchors: [{anchors}]\n");
    let repeating = |value: String, times| format!("{head}a: &big {value}\nb: [{}]\n", "*big,".repeat(times));
    let long_text = repeating("x".repeat(600_000), 4000);
    let many_mappings = repeating(format!("[{}]", "{a: {a: {a: 1}}},".repeat(5000)), 4000);
    let many_documents = format!("---\n{}", repeating("x".repeat(10_000), 2000)).repeat(20);
    let shell = Estate::of(2).saved();
    for (flag, text) in [
        ("--cluster", &long_text),
        ("--cluster", &many_mappings),
        ("--cluster", &many_documents),
        ("--policy", &long_text),
        ("--policy", &many_mappings),
    ] {
        shell.write("big.yaml", text);
        let other = if flag == "--policy" { "--cluster cluster.json" } else { "--policy policy.yaml" };
        let script = format!(r#"ulimit -v 1048576 && exec "$0" plan {flag} big.yaml {other}"#);
        let mut capped = std::process::Command::new("sh");
        capped.args(["-c", &script, env!("CARGO_BIN_EXE_descheduler")]).current_dir(shell.path(""));
        let output = capped.env("KUBECONFIG", shell.path("absent")).output().unwrap();
        says(&String::from_utf8_lossy(&output.stderr), &["big.yaml: ", "aliases expand to too much"]);
        assert_eq!(output.status.code(), Some(1));
    }
}
