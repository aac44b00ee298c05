"""Small random clusters, in which every rule that the planner knows is now and then in play."""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

Json = dict[str, Any]

NOW = datetime(2026, 6, 1, 12, tzinfo=timezone.utc)
NAMESPACES = ["shop", "batch", "vms"]
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SAMPLES = 12
MIB = 1 << 20


def ago(minutes: float) -> str:
    return (NOW - timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")


def owner(api_version: str, kind: str, name: str) -> list[Json]:
    return [
        {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"{kind}-{name}", "controller": True}
    ]


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, probability: float, **options: Any) -> Json:
        """Each of the options, or not."""
        return {key: value for key, value in options.items() if self.chance(probability)}


class Cluster:
    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        self.objects: list[Json] = []
        self.pod_usage: Json = {}
        # Millicores and MiB, by node.
        self.size: dict[str, tuple[int, int]] = {}
        self.free: dict[str, tuple[int, int]] = {}
        self.cores_in_use: dict[str, float] = {}

        for name in NAMESPACES:
            self.add("v1", "Namespace", name, labels={"kubernetes.io/metadata.name": name})
        for index in range(dice.randint(3, 8)):
            self.add_node(f"n{index}")
        # Uneven, so that there is something to balance.
        self.pull = {node: dice.choice([0.1, 1, 1, 6]) for node in self.size}
        for index in range(dice.choice([0, 3, 6, 10])):
            self.add_app(f"app{index}")
        vms = dice.choice([0, 6, 16]) if self.pod_usage else 14
        for index in range(vms):
            self.add_vm(f"vm{index}")
        if vms:
            self.add_kubevirt()
        for name in NAMESPACES:
            if dice.chance(0.2):
                self.add_quota(name)

    def usage(self) -> Json:
        scores = {
            node: min(1, round(self.cores_in_use[node] * 1000 / it[0], 3)) for node, it in self.size.items()
        }
        return {"nodeScore": scores, "stepSeconds": 300, "pods": self.pod_usage}

    def add(
        self,
        api_version: str,
        kind: str,
        name: str,
        spec: Json | None = None,
        status: Json | None = None,
        **meta: Any,
    ) -> Json:
        metadata = {"name": name, "uid": f"{kind}-{name}", "creationTimestamp": ago(20_000), **meta}
        added = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
        self.objects.append(added | {"spec": spec or {}, "status": status or {}})
        return self.objects[-1]

    def add_node(self, name: str) -> None:
        dice = self.dice
        cores = dice.choice([8, 16, 16, 32])
        self.size[name] = self.free[name] = (cores * 1000, cores * 4096)
        self.cores_in_use[name] = 0
        labels = {HOST: name, ZONE: dice.choice("abc"), "disk": dice.choice(["ssd", "hdd"])}
        labels["kubevirt.io/schedulable"] = "false" if dice.chance(0.05) else "true"
        taint = {"key": "dedicated", "value": "db", "effect": dice.choice(["NoSchedule", "PreferNoSchedule"])}
        room = {"cpu": str(cores), "memory": f"{cores * 4}Gi", "pods": "30"}
        ready = {"type": "Ready", "status": "False" if dice.chance(0.04) else "True"}
        spec = dice.some(0.2, taints=[taint]) | dice.some(0.07, unschedulable=True)
        self.add(
            "v1",
            "Node",
            name,
            spec,
            {"capacity": room, "allocatable": room, "conditions": [ready]},
            labels=labels,
        )

    def place(self, request: tuple[int, int], but: str = "") -> str | None:
        """Books room on a node. Other rules are left to be broken."""
        cpu, memory = request
        nodes = [
            node for node, free in self.free.items() if free[0] >= cpu and free[1] >= memory and node != but
        ]
        if not nodes:
            return None
        [node] = self.dice.choices(nodes, [self.pull[node] for node in nodes])
        self.free[node] = (self.free[node][0] - cpu, self.free[node][1] - memory)
        return node

    def rules(self, app: str, probability: float) -> Json:
        """The placement fields that pods and VMs share."""
        dice, selector = self.dice, {"matchLabels": {"app": app}}
        on_ssd = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
        affinities = [
            {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [on_ssd]}}},
            {"nodeAffinity": {PREFERRED: [{"weight": 10, "preference": on_ssd}]}},
            {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": HOST}]}},
            {"podAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": ZONE}]}},
        ]
        spread = {"maxSkew": 1, "labelSelector": selector, "topologyKey": dice.choice([HOST, ZONE])}
        spread["whenUnsatisfiable"] = dice.choice(["DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"])
        return {
            **dice.some(probability * 2, affinity=dice.choices(affinities, [3, 2, 3, 1])[0]),
            **dice.some(probability, tolerations=[{"key": "dedicated", "operator": "Exists"}]),
            **dice.some(probability, topologySpreadConstraints=[spread]),
            **dice.some(probability / 2, nodeSelector={ZONE: dice.choice("abc")}),
        }

    def add_pod(self, name: str, node: str, request: tuple[int, int], spec: Json, **meta: Any) -> Json:
        dice, started = self.dice, ago(self.dice.choice([3, 90, 3000, 9000]))
        requests = {"cpu": f"{request[0]}m", "memory": f"{request[1]}Mi"}
        container = {"name": "main", "image": "app:1", "resources": {"requests": requests}}
        state = {
            "name": "main",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": started}},
        }
        status = {
            "phase": "Running",
            "qosClass": "Burstable",
            "startTime": started,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": started}],
            "containerStatuses": [state],
        }
        cores = request[0] / 1000 * dice.choice([0.1, 0.6, 1, 1.5])
        self.cores_in_use[node] += cores
        self.pod_usage[f"{meta['namespace']}/{name}"] = {
            "cpu": [round(cores * dice.uniform(0.9, 1.1), 3) for _ in range(SAMPLES)],
            "memory": [int(request[1] * MIB * dice.uniform(0.5, 0.9))] * SAMPLES,
        }
        spec = {"nodeName": node, "priority": 0, "containers": [container], **spec}
        return self.add("v1", "Pod", name, spec, status, creationTimestamp=started, **meta)

    def add_app(self, app: str) -> None:
        dice = self.dice
        namespace = dice.choice(NAMESPACES[:2])
        request = (dice.choice([100, 500, 1000, 2000]), dice.choice([256, 1024, 4096]))
        spec = self.rules(app, 0.25) | dice.some(0.2, priority=dice.choice([100, 10_000, 2_000_000_000]))
        spec |= dice.some(0.1, volumes=[{"name": "scratch", "emptyDir": {}}])
        [kind] = dice.choices(["ReplicaSet", "StatefulSet", "DaemonSet", None], [12, 3, 1, 1])
        annotation = "descheduler.alpha.kubernetes.io/" + dice.choice(["evict", "prefer-no-eviction"])
        meta = {
            "namespace": namespace,
            "labels": {"app": app},
            **dice.some(0.1, annotations={annotation: "true"}),
        }
        meta |= {"ownerReferences": owner("apps/v1", kind, app)} if kind else {}
        nodes = [node for _ in range(dice.randint(1, 7)) if (node := self.place(request))]
        for index, node in enumerate(nodes):
            status = self.add_pod(f"{app}-{index}", node, request, spec, **meta)["status"]
            status["containerStatuses"][0]["restartCount"] = dice.choice([0, 0, 0, 0, 5, 150])
            if dice.chance(0.06):
                status.update(phase="Failed", reason="Evicted", conditions=[])
        if dice.chance(0.3):
            allowed, pods = min(dice.randint(0, 2), len(nodes)), len(nodes)
            budget = {"selector": {"matchLabels": {"app": app}}, "minAvailable": pods - allowed}
            status = {"disruptionsAllowed": allowed, "currentHealthy": pods, "expectedPods": pods}
            status |= {"desiredHealthy": pods - allowed, "observedGeneration": 1}
            self.add(
                "policy/v1", "PodDisruptionBudget", app, budget, status, namespace=namespace, generation=1
            )

    def add_vm(self, name: str) -> None:
        dice = self.dice
        cores, guest = dice.choice([1, 2, 4]), dice.choice([1024, 4096, 8192])
        # A launcher asks for more memory than its guest has.
        request = (cores * 1000, guest + 256)
        node = self.place(request)
        if not node:
            return
        group = dice.choice(["db", "web", name])
        rules, memory = self.rules(group, 0.12), f"{guest}Mi"
        resources = {"requests": {"cpu": str(cores), "memory": memory}}
        domain = {"cpu": {"cores": cores}, "memory": {"guest": memory}, "resources": resources, "devices": {}}
        [strategy] = dice.choices(["LiveMigrate", "LiveMigrateIfPossible", "External", "None"], [30, 4, 1, 1])
        migratable = {"type": "LiveMigratable", "status": "False" if dice.chance(0.06) else "True"}
        status: Json = {"phase": "Running", "nodeName": node, "conditions": [migratable]}
        spec = {"evictionStrategy": strategy, "domain": domain, **rules}
        self.add(
            "kubevirt.io/v1",
            "VirtualMachineInstance",
            name,
            spec,
            status,
            namespace="vms",
            labels={"app": group},
        )

        selector = {"kubevirt.io/schedulable": "true", **rules.get("nodeSelector", {})}
        launcher = {**rules, "nodeSelector": selector, "volumes": [{"name": "private", "emptyDir": {}}]}
        meta: Json = {
            "namespace": "vms",
            "labels": {"kubevirt.io": "virt-launcher", "app": group},
            "annotations": {"kubevirt.io/domain": name},
            "ownerReferences": owner("kubevirt.io/v1", "VirtualMachineInstance", name),
        }
        self.add_pod(f"virt-launcher-{name}", node, request, launcher, **meta)

        migration = f"VirtualMachineInstanceMigration-move-{name}"
        if dice.chance(0.04) and (target := self.place(request, but=node)):
            meta["labels"] = {**meta["labels"], "kubevirt.io/migrationJobUID": migration}
            self.add_pod(f"virt-launcher-{name}-target", target, request, launcher, **meta)
            self.add_migration(name, status, "Running", 1, [node, target])
        elif dice.chance(0.15):
            source = dice.choice([other for other in self.size if other != node])
            self.add_migration(name, status, "Succeeded", dice.choice([5, 40, 600]), [source, node])

    def add_migration(self, vm: str, vm_status: Json, phase: str, age: int, nodes: Sequence[str]) -> None:
        state: Json = {"sourceNode": nodes[0], "targetNode": nodes[1], "startTimestamp": ago(age)}
        if phase == "Succeeded":
            state |= {"completed": True, "endTimestamp": ago(age - 1)}
        kind, status = "VirtualMachineInstanceMigration", {"phase": phase, "migrationState": state}
        added = self.add("kubevirt.io/v1", kind, f"move-{vm}", {"vmiName": vm}, status, namespace="vms")
        added["metadata"]["creationTimestamp"] = ago(age)
        vm_status["migrationState"] = state | {"migrationUid": added["metadata"]["uid"]}

    def add_kubevirt(self) -> None:
        limits = self.dice.some(0.3, parallelMigrationsPerCluster=2, parallelOutboundMigrationsPerNode=1)
        spec = {"configuration": {"migrations": limits}}
        self.add("kubevirt.io/v1", "KubeVirt", "kubevirt", spec, namespace="kubevirt")

    def add_quota(self, namespace: str) -> None:
        pods = [it for it in self.objects if it["kind"] == "Pod" and it["metadata"]["namespace"] == namespace]
        requests = (pod["spec"]["containers"][0]["resources"]["requests"] for pod in pods)
        used = sum(int(request["memory"].removesuffix("Mi")) for request in requests)
        hard = {"requests.memory": f"{max(0, used + self.dice.choice([-512, 0, 2048, 10_000]))}Mi"}
        status = {"hard": hard, "used": {"requests.memory": f"{used}Mi"}}
        self.add("v1", "ResourceQuota", f"{namespace}-memory", {"hard": hard}, status, namespace=namespace)
