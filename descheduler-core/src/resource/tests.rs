use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::*;
use crate::{framework::Registry, policy::Policy};

const KUBEVIRT: &str = "KubeVirtRelieveAndMigrate";

fn configure(spec: Value) -> Result<Configuration, Invalid> {
    Spec::from_value(&spec)?.configuration(Some("https://localhost:9"))
}

fn customized(profile: &str, customizations: Value) -> Value {
    json!({"profiles": [profile], "profileCustomizations": customizations})
}

fn args(spec: Value, plugin: &str) -> Value {
    let mut plugins = configure(spec).unwrap().policy.profiles.into_iter().flat_map(|it| it.plugin_config);
    plugins.find(|config| config.name == plugin).unwrap().args
}

fn refusal(spec: Value) -> String {
    configure(spec).unwrap_err().to_string()
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().all(is_blank),
        other => other.is_null() || other == "",
    }
}

/// Asserts that `ours` has every setting of `recorded`, but for namespace lists.
fn assert_has(ours: &Value, recorded: &Value, path: &str) {
    match recorded {
        blank if is_blank(blank) => {}
        Value::Object(entries) => entries
            .iter()
            .filter(|(key, _)| !key.to_lowercase().ends_with("namespaces"))
            .for_each(|(key, value)| assert_has(&ours[key], value, &format!("{path}.{key}"))),
        Value::Array(items) => {
            assert_eq!(ours.as_array().map(Vec::len), Some(items.len()), "{path}");
            (0..items.len()).for_each(|at| assert_has(&ours[at], &items[at], &format!("{path}[{at}]")));
        }
        setting => assert_eq!(ours, setting, "{path}"),
    }
}

#[test]
fn renders_what_red_hats_operator_was_recorded_to_render() {
    let recordings = include_str!("recordings.jsonl");
    assert_eq!(recordings.lines().count(), 29);
    for line in recordings.lines() {
        let recorded: Value = serde_json::from_str(line).unwrap();
        let spec = recorded["spec"].to_string();
        let Configuration { policy, mut flags, .. } = configure(recorded["spec"].clone()).unwrap();
        flags.retain(|flag| ["--dry-run", "--feature-gates", "-v"].iter().any(|name| flag.starts_with(name)));
        assert_eq!(json!(flags), recorded["flags"], "{spec}");

        let mut policy = json!(policy);
        assert_has(&policy, &recorded["policy"], &spec);
        // The other way round too: a key that Go leaves out as false must not be true here.
        for key in ["protectedNamespaces", "softTainter"] {
            policy[key].take();
        }
        for profile in policy["profiles"].as_array_mut().unwrap() {
            for plugin in profile["pluginConfig"].as_array_mut().unwrap() {
                plugin["args"]["nodeFit"].take();
                plugin["args"]["balanceOneShotPods"].take();
                plugin["args"]["localStorageOnlyOfVirtualMachines"].take();
            }
        }
        assert_has(&recorded["policy"], &policy, &spec);
    }
}

#[test]
fn sixteen_pairs_of_profiles_conflict() {
    assert_eq!(Profile::conflicts().count(), 16);
    assert_eq!(
        refusal(json!({"profiles": ["CompactAndScale", "DevPreviewLongLifecycle"]})),
        "spec.profiles: cannot declare DevPreviewLongLifecycle and CompactAndScale together"
    );
    assert!(configure(json!({"profiles": ["CompactAndScale", "SoftTopologyAndDuplicates"]})).is_ok());
}

#[test]
fn a_spec_with_only_a_profile_is_managed_predictive_and_hourly() {
    let spec = Spec::from_value(&json!({"profiles": ["AffinityAndTaints"]})).unwrap();
    assert_eq!(spec.management_state.unwrap_or_default(), ManagementState::Managed);
    let flags = spec.configuration(None).unwrap().flags;
    assert_eq!(flags, ["--descheduling-interval=3600s", "--dry-run=true", "-v=2"]);
}

#[test]
fn compacting_within_included_namespaces_keeps_the_protected_ones() {
    let spec = customized("CompactAndScale", json!({"namespaces": {"included": ["shop"]}}));
    let protected = configure(spec.clone()).unwrap().policy.protected_namespaces;
    assert_eq!(protected, ["kube-system", "hypershift", "openshift", "openshift-*"]);
    assert_eq!(args(spec, "HighNodeUtilization")["evictableNamespaces"], json!({"include": ["shop"]}));
}

#[test]
fn every_strategy_honours_the_namespace_lists() {
    for (profile, balancer) in Profile::ALL.into_iter().flat_map(|profile| {
        ["LowNodeUtilization", "LoadAwareRebalance"].map(|balancer| (profile.to_string(), balancer))
    }) {
        for (written, rendered) in [("included", "include"), ("excluded", "exclude")] {
            let spec = customized(&profile, json!({"balancer": balancer, "namespaces": {written: ["shop"]}}));
            for profile in configure(spec).unwrap().policy.profiles {
                let is_strategy = |name| !profile.plugins.filter.enabled.contains(name);
                for plugin in profile.plugin_config.iter().filter(|plugin| is_strategy(&plugin.name)) {
                    let scope = plugin.args.get("namespaces").or(plugin.args.get("evictableNamespaces"));
                    assert_eq!(scope, Some(&json!({rendered: ["shop"]})), "{}", plugin.name);
                }
            }
        }
    }
}

#[test]
fn a_priority_class_threshold_works_with_the_soft_tainter() {
    let spec = json!({
        "profiles": [KUBEVIRT, "SoftTopologyAndDuplicates"],
        "profileCustomizations": {"thresholdPriorityClassName": "hypershift-control-plane"},
    });
    let policy = configure(spec).unwrap().policy;
    assert!(policy.soft_tainter);
    let thresholds = policy.profiles.iter().flat_map(|profile| &profile.plugin_config);
    let thresholds: Vec<_> = thresholds.filter_map(|plugin| plugin.args.get("priorityThreshold")).collect();
    assert_eq!(thresholds, [&json!({"name": "hypershift-control-plane"}); 2]);
}

#[test]
fn an_empty_threshold_is_an_unset_one() {
    let empty = json!({"devLowNodeUtilizationThresholds": "", "devDeviationThresholds": ""});
    assert_eq!(configure(customized(KUBEVIRT, empty)), configure(customized(KUBEVIRT, json!({}))));
}

#[test]
fn thresholds_may_be_in_lower_case() {
    let written = |name| configure(customized(KUBEVIRT, json!({"devLowNodeUtilizationThresholds": name})));
    assert_eq!(written("high").unwrap(), written("High").unwrap());
}

#[test]
fn settings_without_effect_are_accepted_and_reported() {
    let warnings = |spec| configure(spec).unwrap().warnings;
    let idle =
        json!({"podLifetime": "1h", "devDeviationThresholds": "Low", "namespaces": {"included": ["a*"]}});
    assert_eq!(
        warnings(customized("LongLifecycle", idle)),
        [
            "spec.profileCustomizations.podLifetime has no effect without the profile LifecycleAndUtilization",
            "spec.profileCustomizations.devDeviationThresholds has no effect without the profile \
             KubeVirtRelieveAndMigrate or the balancer LoadAwareRebalance",
            r#"spec.profileCustomizations.namespaces.included: "a*" matches nothing"#,
        ]
    );
    let overrides = json!({"profiles": ["LongLifecycle"], "unsupportedConfigOverrides": {"a": 1}});
    assert_eq!(warnings(overrides), ["spec.unsupportedConfigOverrides has no effect"]);
    assert!(warnings(json!({"profiles": ["EvictPodsWithPVC"]}))[0].contains("nothing will move"));
    assert_eq!(warnings(customized(KUBEVIRT, json!({"devEnableSoftTainter": false}))), [""; 0]);
}

#[test]
fn a_profile_and_its_older_name_run_once() {
    let both = configure(json!({"profiles": ["LongLifecycle", "DevPreviewLongLifecycle"]})).unwrap();
    assert_eq!(both.policy.profiles.len(), 1);
    assert!(both.warnings[0].contains("runs once"));
}

#[test]
fn only_soft_tainter_turns_the_tainter_off() {
    let taints = |custom| configure(customized(KUBEVIRT, custom)).unwrap().policy.soft_tainter;
    assert!(taints(json!({"devEnableSoftTainter": false})));
    assert!(!taints(json!({"softTainter": false})));
}

#[test]
fn values_that_the_schema_admits_are_checked_before_they_run() {
    let lifecycle = |custom| customized("LifecycleAndUtilization", custom);
    let kubevirt = |custom| customized(KUBEVIRT, custom);
    for (spec, expected) in [
        (json!({}), "spec.profiles: name at least one"),
        (json!({"profiles": [KUBEVIRT, KUBEVIRT]}), "listed twice"),
        (json!({"profiles": [KUBEVIRT], "evictionLimits": {"total": -1}}), "total: must be 0 or more"),
        (json!({"profiles": [KUBEVIRT], "deschedulingIntervalSeconds": 0}), "must be 1 or more"),
        (json!({"profiles": [KUBEVIRT], "prometheus": {"url": "https://a:b@c"}}), "spec.prometheus.url"),
        (lifecycle(json!({"podLifetime": "500ms"})), "podLifetime: must be 1s or more"),
        (lifecycle(json!({"podLifetime": "-1h"})), "must not be negative"),
        (lifecycle(json!({"namespaces": {"included": ["openshift-x"]}})), "is a protected namespace"),
        (lifecycle(json!({"namespaces": {"included": ["a"], "excluded": ["b"]}})), "not both"),
        (lifecycle(json!({"thresholdPriority": 1, "thresholdPriorityClassName": "a"})), "not both"),
        (lifecycle(json!({"namespaces": {"excluded": ["team-*"]}})), "is not a namespace's name"),
        (lifecycle(json!({"thresholdPriority": 2_000_000_001})), "at most 2000000000"),
        (kubevirt(json!({"devMigrationCooldown": "7h"})), "7h0m0s is longer than devMaxMigrationCooldown"),
        (
            kubevirt(json!({"devDeviationThresholds": "Low", "devLowNodeUtilizationThresholds": "Low"})),
            "not both",
        ),
        (
            kubevirt(json!({"devActualUtilizationProfile": "PrometheusCPUCombine"})),
            r#""PrometheusCPUCombined""#,
        ),
    ] {
        let refusal = refusal(spec);
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert_eq!(args(lifecycle(json!({"podLifetime": "1d"})), "PodLifeTime")["maxPodLifeTimeSeconds"], 86_400);
}

#[test]
fn the_load_aware_balancer_replaces_low_node_utilization_and_needs_no_prometheus() {
    let custom = json!({
        "balancer": "LoadAwareRebalance",
        "aggressiveness": "Aggressive",
        "devDeviationThresholds": "AsymmetricMedium",
    });
    let spec = customized(KUBEVIRT, custom);
    let expected = json!({"aggressiveness": "Aggressive", "band": 20, "evictionLimits": {"node": 2}});
    assert_eq!(args(spec.clone(), "LoadAwareRebalance"), expected);
    assert_eq!(configure(spec.clone()).unwrap().policy.metrics_providers.len(), 1);

    let alone = Spec::from_value(&spec).unwrap().configuration(None).unwrap();
    assert_eq!(alone.policy.profiles[0].plugins.balance.enabled, ["LoadAwareRebalance"]);
    assert_eq!((alone.policy.metrics_providers, alone.query), (vec![], None));
}

#[test]
fn a_query_needs_a_prometheus_and_the_specs_own_wins() {
    let spec = Spec::from_value(&json!({"profiles": [KUBEVIRT]})).unwrap();
    assert_eq!(spec.configuration(None), Err(Invalid::NoPrometheus));
    let policy =
        configure(json!({"profiles": [KUBEVIRT], "prometheus": {"url": "http://own"}})).unwrap().policy;
    assert_eq!(json!(policy.metrics_providers)[0]["prometheus"]["url"], "http://own");
}

#[test]
fn pressure_is_needed_only_by_queries_that_read_it() {
    for (name, reads) in [
        ("PrometheusCPUUsage", false),
        ("PrometheusIOPSIPressure", true),
        ("PrometheusCPUCombined", true),
        ("PrometheusCPUMemoryCombinedProfile", true),
        ("query:descheduler:node:actuation_priority:p66_5m", true),
        ("query:descheduler:nodeutilization:cpu:avg1m", false),
        ("query:queue_backpressure", false),
    ] {
        assert_eq!(Query::named(name).unwrap().reads_pressure(), reads, "{name}");
    }
}

#[test]
fn a_misspelt_field_or_profile_is_refused_with_the_nearest_valid_one() {
    let read = |spec: Value| {
        let manifest = json!({
            "apiVersion": "operator.openshift.io/v1",
            "kind": "KubeDescheduler",
            "metadata": {"name": "cluster", "uid": "1"},
            "spec": spec,
            "status": {"conditions": []},
        });
        KubeDescheduler::from_value(manifest).map(|resource| resource.spec.mode).map_err(|it| it.to_string())
    };
    assert_eq!(read(json!({"mode": "Automatic", "profileCustomizations": null})), Ok(Mode::Automatic));
    assert_eq!(
        read(json!({"profiles": ["LongLifecyle"]})).unwrap_err(),
        r#"spec.profiles[0]: unknown value "LongLifecyle"; the nearest valid one is "LongLifecycle""#
    );
    let refusal = read(json!({"profileCustomizations": {"namespaces": {"exclude": []}}})).unwrap_err();
    assert!(refusal.ends_with(r#"the nearest valid one is "excluded""#), "{refusal}");
}

fn any_spec() -> impl Strategy<Value = Value> {
    let customizations = vec![
        ("balancer", json!("LoadAwareRebalance")),
        ("aggressiveness", json!("Conservative")),
        ("nodeFit", json!(false)),
        ("softTainter", json!(false)),
        ("podLifetime", json!("2 weeks")),
        ("thresholdPriority", json!(-5)),
        ("thresholdPriorityClassName", json!("high")),
        ("namespaces", json!({"included": ["shop"]})),
        ("devDeviationThresholds", json!("High")),
        ("devLowNodeUtilizationThresholds", json!("low")),
        ("devActualUtilizationProfile", json!("query:up")),
        ("devMigrationCooldown", json!("0s")),
        ("devMaxMigrationCooldown", json!("1d")),
    ];
    let limit = select(vec![None, Some(0), Some(3)]);
    (subsequence(Profile::ALL.to_vec(), 1..4), subsequence(customizations, 0..6), limit).prop_map(
        |(profiles, customizations, limit)| {
            json!({
                "profiles": profiles,
                "profileCustomizations": Value::from_iter(customizations),
                "evictionLimits": {"node": limit},
            })
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn an_accepted_spec_gives_a_policy_that_the_workload_accepts(spec in any_spec()) {
        if let Ok(Configuration { policy, .. }) = configure(spec) {
            let text = serde_saphyr::to_string(&policy).unwrap();
            let parsed = Policy::parse(&text, &Registry::default()).unwrap();
            prop_assert_eq!(parsed.document(), &policy);
            // Only a policy with nothing to run draws a warning.
            prop_assert_eq!(parsed.warnings().is_empty(), !policy.profiles.is_empty());
        }
    }
}
