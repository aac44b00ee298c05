//! Reading policies as people write them.

use descheduler_core::{framework::Registry, policy::Policy};
use serde_json::json;

use crate::build::*;

const CLEAN: &str = "\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: main
    pluginConfig:
      - name: PodLifeTime
        args:
          maxPodLifeTimeSeconds: 60
          namespaces:
            include: [shop]
    plugins:
      deschedule:
        enabled:
          - PodLifeTime
";

fn read(text: &str) -> Result<Policy, String> {
    Policy::parse(text, &Registry::default()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let refusal = read(text).err().expect("the policy was accepted");
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = read(CLEAN).unwrap();
    assert_eq!(clean.warnings(), NOTHING);
    let saved = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        format!("# ours\n---\n{CLEAN}---\n"),
        format!("kind: Namespace\n---\n{CLEAN}"),
        format!("{CLEAN}metadata: {{name: ours}}\nnodeSelector:\n"),
        serde_json::to_string_pretty(clean.document()).unwrap().replace("  ", "\t"),
    ];
    for text in saved {
        assert_eq!(read(&text).unwrap().document(), clean.document(), "{text}");
    }
}

#[test]
fn an_error_names_the_line_the_key_and_the_nearest_valid_name() {
    assert_eq!(
        read(&CLEAN.replace("maxPodLifeTime", "maxPodLifetime")).err().unwrap(),
        "line 8: profiles[0].pluginConfig[0].args.maxPodLifetimeSeconds: unknown key \"maxPodLifetimeSeconds\"; \
         the nearest valid one is \"maxPodLifeTimeSeconds\""
    );
    let misspelt =
        format!("# a\n---\n---\nkind: Other\n---\n{}", CLEAN.replace("- PodLifeTime", "- PodLifTime"));
    assert_refused(
        &misspelt,
        "line 19: profiles[0].plugins.deschedule.enabled[0]: unknown plugin \"PodLifTime\"; the nearest valid one is \"PodLifeTime\"",
    );
    assert_refused(
        &CLEAN.replace("deschedule:", "balance:"),
        "line 14: profiles[0].plugins.balance.enabled[0]: PodLifeTime is not a balance plugin; enable it under deschedule",
    );
    assert_refused(&CLEAN.replace("- PodLifeTime", "- RemoveFailedPods"), "needs an entry in pluginConfig");
    assert_refused(
        &CLEAN.replace("v1alpha2", "v1alpha1"),
        "line 1: apiVersion: expected descheduler/v1alpha2",
    );
    assert_refused(&CLEAN.replace("[shop]", "[shop"), "line 1");
    assert_refused(&format!("{CLEAN}kind: DeschedulerPolicy\n"), "line 15");
    assert_refused(&format!("{CLEAN}---\n{CLEAN}"), "line 17: there is more than one");
    assert_refused("", "there is no DeschedulerPolicy");
}

#[test]
fn a_misplaced_selector_or_namespace_list_is_an_error_and_other_stray_keys_are_warnings() {
    let widening = [
        CLEAN.replace("          namespaces:\n            include", "        namespaces:\n          include"),
        CLEAN.replace("args:", "arg:"),
        CLEAN.replace("    plugins:", "    nodeSelector: pool=a\n    plugins:"),
        format!("{CLEAN}labelSelector: {{matchLabels: {{app: web}}}}\n"),
        format!("{CLEAN}nodeselector: pool=a\n"),
        format!("{CLEAN}protectedNamespace: [shop]\n"),
    ];
    for text in widening {
        assert_refused(&text, "more would be evicted than it says");
    }
    assert_refused(
        &CLEAN.replace("namespaces:\n            include: [shop]", "labelSelector: {app: web}"),
        "unknown key \"app\"",
    );
    assert_refused(
        &CLEAN.replace("\n            include: [shop]", " [shop]"),
        "expected keys such as include, exclude",
    );
    assert_refused(&CLEAN.replace("include: [shop]", "exclude: [openshift-*]"), "is not a namespace's name");

    let policy = read(&format!("{CLEAN}gracePeriodSecond: 1\n")).unwrap();
    assert!(
        policy.warnings()[0].starts_with("line 15: ")
            && policy.warnings()[0].ends_with("\"gracePeriodSeconds\"; it is ignored")
    );
}

#[test]
fn contradictory_or_incomplete_arguments_are_refused() {
    let low = |more| json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}).with(more);
    let strategies = [
        ("PodLifeTime", json!({}), "at least one of"),
        ("PodLifeTime", json!({"states": ["Runing"]}), "nearest valid one is \"Running\""),
        ("PodLifeTime", json!({"conditions": [{}]}), "at least one field"),
        ("RemoveFailedPods", json!({"namespaces": {"include": ["a"], "exclude": ["b"]}}), "not both"),
        (
            "RemoveFailedPods",
            json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            "not a valid selector",
        ),
        ("RemoveDuplicates", json!({"labelSelector": {}}), "unknown key"),
        ("RemovePodsHavingTooManyRestarts", json!({}), "at least 1"),
        ("RemovePodsViolatingNodeAffinity", json!({}), "is required"),
        (
            "RemovePodsViolatingNodeTaints",
            json!({"includedTaints": ["a"], "excludedTaints": ["b"]}),
            "not both",
        ),
        ("HighNodeUtilization", json!({"thresholds": {"CPU": 20}}), "nearest valid one is \"cpu\""),
        ("LowNodeUtilization", low(json!({"targetThresholds": {"cpu": 10}})), "below its threshold"),
        ("LowNodeUtilization", low(json!({"targetThresholds": {"cpu": 101}})), "between 0 and 100"),
        ("LowNodeUtilization", low(json!({"thresholds": {"pods": 1}})), "same resources"),
        (
            "LowNodeUtilization",
            low(json!({"metricsUtilization": {"source": "KubernetesMetrics"}})),
            "metricsProviders has no",
        ),
        ("LoadAwareRebalance", json!({"aggressiveness": "Agressive"}), "nearest valid one is \"Aggressive\""),
        ("KubevirtMigrationAware", json!({"migrationCooldown": "7h"}), "shorter than migrationCooldown"),
    ];
    for (strategy, args, words) in strategies {
        assert_refused(&policy(strategy, args, json!({})).to_string(), words);
    }
    let evictors = [
        (json!({"priorityThreshold": {"value": 1, "name": "a"}}), "not both"),
        (json!({"minPodAge": "1 month"}), "not a duration"),
        (
            json!({"ignorePvcPods": true, "podProtections": {"defaultDisabled": ["DaemonSetPods"]}}),
            "cannot be mixed",
        ),
        (json!({"podProtections": {"extraEnabled": ["PodsWithPVC", "PodsWithPVC"]}}), "listed twice"),
        (json!({"podProtections": {"extraEnabled": ["DaemonSetPods"]}}), "unknown value"),
    ];
    for (evictor, words) in evictors {
        assert_refused(&evict_all(evictor).to_string(), words);
    }
    let tops = [
        (json!({"nodeSelector": "a: b"}), "not a valid selector"),
        (json!({"maxNoOfPodsToEvictTotal": -1}), "maxNoOfPodsToEvictTotal: invalid value"),
        (json!({"protectedNamespaces": ["*-system"]}), "ending in *"),
        (
            json!({"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": "prometheus:9090"}}]}),
            "expected a URL",
        ),
        (
            json!({"metricsProviders": [{"source": "KubernetesMetrics"}], "metricsCollector": {"enabled": true}}),
            "given twice",
        ),
    ];
    for (top, words) in tops {
        assert_refused(&evict_all(json!({})).with(top).to_string(), words);
    }
}

#[test]
fn input_past_the_limits_is_refused() {
    assert_refused(&format!("{CLEAN}#{}", "x".repeat(1 << 20)), "limit of 1 MiB");
    assert!(read(&format!("{CLEAN}deep: {}{}", "[".repeat(5000), "]".repeat(5000))).is_err());
    let doubling: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert!(read(&format!("{CLEAN}a0: &a0 x\n{doubling}")).is_err());
}

#[test]
fn a_misspelt_or_misplaced_cap_is_an_error() {
    let stray = [
        "maxNoOfPodsToEvictTotl: 1",
        "maxPodsPerNode: 1",
        "mxNoOfPodsToEvictPerNod: 1",
        "max_no_of_pods_to_evict_per_namespace: 1",
        "evictionLimits: {total: 1}",
        "failoverHost: 1",
        "spec: {maxNoOfPodsToEvictTotal: 1}",
        "metadata: {name: ours, maxNoOfPodsToEvictTotal: 1}",
        "    maxNoOfPodsToEvictPerNode: 1",
    ];
    for line in stray {
        assert_refused(&format!("{CLEAN}{line}\n"), "more would be evicted than it says");
    }
    read(&format!("{CLEAN}metadata: {{namespace: ours, labels: {{limit: low}}}}\n")).unwrap();

    let cap = json!({"evictionLimits": {"total": 1}});
    let resource = global(descheduler_core::model::Kind::KubeDescheduler, "cluster")
        .spec(json!({"profiles": ["AffinityAndTaints"]}));
    let read = descheduler_core::resource::KubeDescheduler::from_value;
    read(resource.clone().spec(cap.clone())).unwrap();
    for patch in [
        cap.clone(),
        json!({"metadata": cap}),
        json!({"spec": {"evictionLimits": {"totl": 1}}}),
        json!({"spec": {"profileCustomizations": cap}}),
        json!({"spec": {"unsupportedConfigOverrides": cap}}),
    ] {
        assert!(read(resource.clone().with(patch.clone())).is_err(), "{patch}");
    }
}
