"""Seeded questions for `descheduler plan`: a generated cluster, a policy or resource, and flags."""

from dataclasses import dataclass

from generated_clusters import NAMESPACES, PREFERRED, REQUIRED, Cluster, Dice, Json, ago

BALANCERS = ["LowNodeUtilization", "HighNodeUtilization", "LoadAwareRebalance"]
AT_BALANCE = [*BALANCERS, "RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"]
AT_DESCHEDULE = [
    "PodLifeTime",
    "RemoveFailedPods",
    "RemovePodsHavingTooManyRestarts",
    "RemovePodsViolatingInterPodAntiAffinity",
    "RemovePodsViolatingNodeAffinity",
    "RemovePodsViolatingNodeTaints",
]
STRATEGIES = [*AT_BALANCE, *AT_DESCHEDULE]
KUBEVIRT = "KubeVirtRelieveAndMigrate"
BALANCING_PROFILES = [KUBEVIRT, "LifecycleAndUtilization", "LongLifecycle"]
PROFILES = [
    *BALANCING_PROFILES,
    "AffinityAndTaints",
    "CompactAndScale",
    "SoftTopologyAndDuplicates",
    "TopologyAndDuplicates",
]
# Seeds take these in turn. The two that matter most to VMs come more often.
SUBJECTS = [*STRATEGIES, *PROFILES, "several", "drain", "drain", KUBEVIRT, "LoadAwareRebalance"]
PROMETHEUS = {"url": "https://prometheus.invalid"}


@dataclass
class Case:
    seed: int
    subject: str
    # `plan`, `cycles` or `drain`, whose outputs differ in shape.
    question: str
    flags: list[str]
    # By the flag that names each.
    files: dict[str, Json]


def case(seed: int) -> Case:
    dice, subject = Dice(seed), SUBJECTS[seed % len(SUBJECTS)]
    cluster = Cluster(dice)
    files: dict[str, Json] = {"cluster": {"apiVersion": "v1", "kind": "List", "items": cluster.objects}}
    flags = ["--now", ago(0), "--output", "json"]
    if subject == "drain":
        return Case(seed, subject, "drain", [*flags, "--drain", dice.choice(list(cluster.size))], files)

    node_fit = seed // len(SUBJECTS) % 2 == 0
    if subject in PROFILES:
        files["policy"] = resource(dice, subject, node_fit)
    else:
        files["policy"] = policy(
            dice, dice.sample(STRATEGIES, 4) if subject == "several" else [subject], node_fit
        )
    files["usage"] = cluster.usage()
    subject += "" if node_fit else " without nodeFit"
    if dice.chance(0.25):
        return Case(seed, subject, "cycles", [*flags, "--cycles", "6"], files)
    return Case(seed, subject, "plan", flags, files)


def arguments(dice: Dice, strategy: str) -> Json:
    def requests(percent: int) -> Json:
        return {"cpu": percent, "memory": percent, "pods": percent}

    low: list[Json] = [
        {"thresholds": requests(30), "targetThresholds": requests(50)},
        {"thresholds": requests(10), "targetThresholds": requests(10), "useDeviationThresholds": True},
        {
            "thresholds": {"MetricResource": 25},
            "targetThresholds": {"MetricResource": 45},
            "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": "load"}},
        },
    ]
    by_strategy: dict[str, Json] = {
        "HighNodeUtilization": {"thresholds": requests(dice.choice([20, 40]))},
        "LoadAwareRebalance": dice.some(0.5, aggressiveness="Aggressive", band=5, evictionLimits={"node": 2}),
        "LowNodeUtilization": dice.choice(low) | dice.some(0.3, evictionLimits={"node": 2}),
        "PodLifeTime": {"maxPodLifeTimeSeconds": dice.choice([3600, 400_000])},
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": dice.choice([3, 100])},
        "RemovePodsViolatingNodeAffinity": {
            "nodeAffinityType": dice.sample([REQUIRED, PREFERRED], dice.randint(1, 2))
        },
        "RemovePodsViolatingNodeTaints": dice.some(0.5, includePreferNoSchedule=True),
        "RemovePodsViolatingTopologySpreadConstraint": dice.some(
            0.4, constraints=["DoNotSchedule", "ScheduleAnyway"], topologyBalanceNodeFit=False
        ),
    }
    scope = "evictableNamespaces" if strategy in BALANCERS else "namespaces"
    return by_strategy.get(strategy, {}) | dice.some(0.15, **{scope: {"exclude": [dice.choice(NAMESPACES)]}})


def policy(dice: Dice, strategies: list[str], node_fit: bool) -> Json:
    evictor = {"nodeFit": node_fit, **dice.some(0.8, evictLocalStoragePods=True)}
    evictor |= dice.some(0.1, minReplicas=2, minPodAge="30m", priorityThreshold={"value": 1000})
    config = [{"name": strategy, "args": arguments(dice, strategy)} for strategy in strategies]
    config.append({"name": "DefaultEvictor", "args": evictor})
    enabled = {
        "balance": [it for it in strategies if it in AT_BALANCE],
        "deschedule": [it for it in strategies if it in AT_DESCHEDULE],
    }
    if dice.chance(0.4):
        config.append({"name": "KubevirtMigrationAware", "args": {}})
        enabled["filter"] = enabled["preevictionfilter"] = ["KubevirtMigrationAware"]
    plugins = {point: {"enabled": names} for point, names in enabled.items()}
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "metricsProviders": [{"source": "Prometheus", "prometheus": PROMETHEUS}],
        "profiles": [{"name": "generated", "pluginConfig": config, "plugins": plugins}],
        **dice.some(
            0.15,
            maxNoOfPodsToEvictTotal=4,
            maxNoOfPodsToEvictPerNode=2,
            maxNoOfPodsToEvictPerNamespace=3,
            protectedNamespaces=["batch"],
            softTainter=True,
        ),
    }


def resource(dice: Dice, profile: str, node_fit: bool) -> Json:
    namespaces = {dice.choice(["included", "excluded"]): dice.sample(NAMESPACES, 2)}
    custom = {"nodeFit": node_fit, **dice.some(0.2, namespaces=namespaces, thresholdPriority=1000)}
    if profile in BALANCING_PROFILES and dice.chance(0.4):
        custom |= {"balancer": "LoadAwareRebalance", **dice.some(0.5, aggressiveness="Aggressive")}
    elif profile in BALANCING_PROFILES:
        custom |= dice.some(0.3, devActualUtilizationProfile="PrometheusCPUUsage")
        custom |= dice.some(0.3, devLowNodeUtilizationThresholds="High")
    if profile == KUBEVIRT:
        custom |= dice.some(
            0.3, devMigrationCooldown="1h", devMaxMigrationCooldown="2h", devMigrationHistoryWindow="1d"
        )
        if "devLowNodeUtilizationThresholds" not in custom:
            custom |= dice.some(0.4, devDeviationThresholds=dice.choice(["Low", "AsymmetricMedium"]))
    if profile == "LifecycleAndUtilization":
        custom |= dice.some(0.5, podLifetime="100h")
    if profile == "CompactAndScale":
        custom |= dice.some(0.5, devHighNodeUtilizationThresholds="Moderate")
    more = [
        it
        for it in ["EvictPodsWithLocalStorage", "EvictPodsWithPVC", "AffinityAndTaints"]
        if dice.chance(0.35)
    ]
    spec = {
        "profiles": list(dict.fromkeys([profile, *more])),
        "profileCustomizations": custom,
        "prometheus": PROMETHEUS,
        **dice.some(0.3, evictionLimits={"total": 6, "node": 3}),
    }
    metadata = {"name": "cluster", "namespace": "openshift-kube-descheduler-operator"}
    return {
        "apiVersion": "operator.openshift.io/v1",
        "kind": "KubeDescheduler",
        "metadata": metadata,
        "spec": spec,
    }
