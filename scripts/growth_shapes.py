"""Ordinary clusters of any size, each with one trait that is easy to handle in quadratic time."""

import random
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]

NOW, LONG_AGO = "2026-06-01T12:00:00Z", "2026-01-01T00:00:00Z"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PODS_PER_NODE, VMS_PER_NODE, CPU_FEATURES, SAMPLES = 30, 20, 50, 24


def thing(api_version: str, kind: str, name: str, spec: Json, status: Json, **meta: Any) -> Json:
    metadata = {"name": name, "uid": f"{kind}-{name}", "creationTimestamp": LONG_AGO, **meta}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def node(index: int, labels: Json) -> Json:
    name, room = f"n{index}", {"cpu": "64", "memory": "256Gi", "pods": "110"}
    labels = labels | {HOST: name, ZONE: "abc"[index % 3]}
    return thing("v1", "Node", name, {}, {"capacity": room, "allocatable": room}, labels=labels)


def pod(name: str, owner: tuple[str, str], labels: Json, memory: str, spec: Json) -> Json:
    kind, owner_name = owner
    owners = [{"kind": kind, "name": owner_name, "uid": f"{kind}-{owner_name}", "controller": True}]
    containers = [{"name": "compute", "resources": {"requests": {"cpu": "400m", "memory": memory}}}]
    status = {"phase": "Running", "startTime": LONG_AGO, "conditions": [{"type": "Ready", "status": "True"}]}
    spec = spec | {"containers": containers}
    return thing("v1", "Pod", name, spec, status, namespace="prod", labels=labels, ownerReferences=owners)


def chart_labels(app: str) -> Json:
    """The first is the same for every app of a release."""
    return {"app.kubernetes.io/instance": "prod", "app.kubernetes.io/name": app}


def apps(nodes: int, spec: Callable[[str, str], Json], replicas: int = 3) -> Iterator[Json]:
    """Old pods in one namespace. `spec` is given the names of the app and the pod."""
    yield from (node(index, {}) for index in range(nodes))
    for index in range(nodes * PODS_PER_NODE):
        app = f"app{index // replicas}"
        name, home = f"{app}-{index % replicas}", {"nodeName": f"n{index % nodes}"}
        yield pod(name, ("ReplicaSet", app), chart_labels(app), "1Gi", spec(app, name) | home)


def app_names(nodes: int) -> Iterator[str]:
    return (f"app{index}" for index in range(nodes * PODS_PER_NODE // 3))


def plain(nodes: int) -> Iterator[Json]:
    return apps(nodes, lambda app, name: {})


def apart(app: str) -> Json:
    return {"labelSelector": {"matchLabels": chart_labels(app)}, "topologyKey": HOST}


def required_anti_affinity(nodes: int) -> Iterator[Json]:
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    return apps(nodes, lambda app, name: {"affinity": {"podAntiAffinity": {key: [apart(app)]}}})


def tenants(nodes: int) -> Iterator[Json]:
    """Every namespace has the same chart, so all the rules select the same labels."""
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    for found in apps(nodes, lambda app, name: {"affinity": {"podAntiAffinity": {key: [apart("web")]}}}):
        if found["kind"] == "Pod":
            metadata = found["metadata"]
            metadata |= {"namespace": metadata["ownerReferences"][0]["name"], "labels": chart_labels("web")}
        yield found


def preferred_anti_affinity(nodes: int) -> Iterator[Json]:
    def spec(app: str, name: str) -> Json:
        terms = [{"weight": 1, "podAffinityTerm": apart(app)}]
        return {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}

    return apps(nodes, spec)


def zone_spread(nodes: int) -> Iterator[Json]:
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return apps(nodes, lambda app, name: {"topologySpreadConstraints": [apart(app) | rule]})


def budgets(nodes: int) -> Iterator[Json]:
    yield from plain(nodes)
    for app in app_names(nodes):
        spec, status = {"selector": {"matchLabels": chart_labels(app)}}, {"disruptionsAllowed": 1}
        yield thing("policy/v1", "PodDisruptionBudget", app, spec, status, namespace="prod")


def single_pod_claims(nodes: int) -> Iterator[Json]:
    for found in apps(nodes, lambda app, name: {"volumes": [{"persistentVolumeClaim": {"claimName": name}}]}):
        yield found
        if found["kind"] == "Pod":
            name, spec = found["metadata"]["name"], {"accessModes": ["ReadWriteOncePod"]}
            yield thing("v1", "PersistentVolumeClaim", name, spec, {"phase": "Bound"}, namespace="prod")


def cpu_labels() -> Json:
    labels = {"kubevirt.io/schedulable": "true"}
    for prefix in ("cpu-vendor", "host-model-cpu", "cpu-model-migration"):
        labels[f"{prefix}.node.kubevirt.io/x"] = "true"
    for index in range(CPU_FEATURES):
        labels[f"host-model-required-features.node.kubevirt.io/f{index}"] = "true"
    return labels | {f"cpu-feature.node.kubevirt.io/f{index}": "true" for index in range(2 * CPU_FEATURES)}


def vm_names(nodes: int) -> Iterator[tuple[int, str]]:
    return ((index, f"vm{index}-{slot}") for index in range(nodes) for slot in range(VMS_PER_NODE))


def vm(name: str, index: int, memory: str) -> Iterator[Json]:
    home, owner = {"nodeName": f"n{index}"}, ("VirtualMachineInstance", name)
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": "-".join(owner)}
    yield pod(f"virt-launcher-{name}", owner, labels, memory, home)
    spec = {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": 4}}}
    status = home | {"phase": "Running", "conditions": [{"type": "LiveMigratable", "status": "True"}]}
    yield thing("kubevirt.io/v1", "VirtualMachineInstance", name, spec, status, namespace="prod")


def fleet(nodes: int, memory: str = "8Gi") -> Iterator[Json]:
    yield from (node(index, cpu_labels()) for index in range(nodes))
    for index, name in vm_names(nodes):
        yield from vm(name, index, memory)


def fleet_with_spare(nodes: int) -> Iterator[Json]:
    """The one empty host is the best target for every move, and the only refuge of a very large VM."""
    yield from fleet(nodes)
    yield from (node(index, cpu_labels()) for index in (nodes, nodes + 1))
    yield from vm("giant", nodes, "250Gi")


def fleet_with_empty_hosts(nodes: int) -> Iterator[Json]:
    yield from fleet(nodes * 7 // 10)
    yield from (node(index, cpu_labels()) for index in range(nodes * 7 // 10, nodes))


def manual_fleet(nodes: int) -> Iterator[Json]:
    level = {"descheduler.openshift.io/automation": "Manual"}
    yield thing("v1", "Namespace", "prod", {}, {}, labels=level)
    yield from fleet(nodes)


def full_fleet(nodes: int) -> Iterator[Json]:
    return fleet(nodes, "12500Mi")


def migrated_fleet(nodes: int) -> Iterator[Json]:
    """Each VM has a budget, as KubeVirt made up to 1.5, and a migration behind it."""
    yield from fleet(nodes)
    for _, name in vm_names(nodes):
        kind, status = "VirtualMachineInstanceMigration", {"phase": "Succeeded"}
        yield thing("kubevirt.io/v1", kind, name, {"vmiName": name}, status, namespace="prod")
        spec = {"selector": {"matchLabels": {"kubevirt.io/created-by": f"VirtualMachineInstance-{name}"}}}
        meta = {"namespace": "prod", "ownerReferences": [{"kind": "VirtualMachineInstance", "name": name}]}
        yield thing("policy/v1", "PodDisruptionBudget", name, spec, {}, **meta)


def calm_usage(nodes: int) -> Json:
    """Over a day in which nobody waits, as packing needs."""
    history = {"cpu": [0.5] * 50, "memory": [4 << 30] * 50}
    return {"stepSeconds": 1800, "vms": {f"prod/{name}": history for _, name in vm_names(nodes * 7 // 10)}}


def usage(nodes: int) -> Json:
    """One host in five is hot."""
    dice, history = random.Random(1), {}
    for index, name in vm_names(nodes):
        level = dice.uniform(2.5, 3.7) if index % 5 == 0 else dice.uniform(0, 2)
        cpu = [round(level * dice.uniform(0.95, 1.05), 2) for _ in range(SAMPLES)]
        history[f"prod/{name}"] = {"cpu": cpu, "memory": [4 << 30] * SAMPLES}
    history["prod/giant"] = {"cpu": [1] * SAMPLES, "memory": [4 << 30] * SAMPLES}
    return {"stepSeconds": 300, "vms": history}
