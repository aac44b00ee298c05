"""Measures `descheduler plan` on large files: a 5,000-node dump, and 20,000 VMs with their history.

Usage: bench_plan.py DATA DESCHEDULER
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

NODES, VMS_PER_NODE, SAMPLES, GIB = 1000, 20, 12, 2**30

Json = dict[str, object]


def plan(title: str, descheduler: str, **files: Path) -> None:
    flags = [f"--{flag}={path}" for flag, path in files.items()]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([descheduler, "plan", "-o", "json", *flags], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{title}: plan failed")
        output.seek(0)
        moves = len(json.load(output)["evictions"])
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{title}: {cpu:.2f} CPU-s with reading the files, peak {peak:.0f} MiB, {moves} moves", flush=True)


def host(name: str) -> Json:
    labels = {f"cpu-feature.node.kubevirt.io/f{index}": "true" for index in range(100)}
    for label in ("cpu-vendor", "host-model-cpu", "cpu-model-migration"):
        labels[f"{label}.node.kubevirt.io/x"] = "true"
    labels |= {"kubernetes.io/hostname": name, "kubevirt.io/schedulable": "true"}
    status = {"allocatable": {"cpu": "64", "memory": "512Gi", "pods": "250"}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": status,
    }


def vm(name: str, node: str) -> Iterator[Json]:
    metadata = {"namespace": "vms", "name": name, "uid": name}
    owner = {"kind": "VirtualMachineInstance", "name": name, "uid": name, "controller": True}
    requests = {"cpu": "400m", "memory": "8Gi"}
    yield {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**metadata, "ownerReferences": [owner], "labels": {"kubevirt.io/created-by": name}},
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": requests}}]},
        "status": {"phase": "Running"},
    }
    conditions = [{"type": "LiveMigratable", "status": "True"}]
    yield {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": metadata,
        "spec": {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": 4}}},
        "status": {"phase": "Running", "nodeName": node, "conditions": conditions},
    }


def write_fleet(folder: Path, migrations: int) -> dict[str, Path]:
    """One node in five is hot, and KubeVirt allows this many migrations at once."""
    rng = random.Random(1)
    limits = {"parallelMigrationsPerCluster": migrations}
    kubevirt: Json = {"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}}
    objects, history = [kubevirt | {"spec": {"configuration": {"migrations": limits}}}], {}
    for index in range(NODES):
        objects.append(host(f"node-{index}"))
        for name in (f"vm-{index}-{slot}" for slot in range(VMS_PER_NODE)):
            objects.extend(vm(name, f"node-{index}"))
            level = rng.uniform(0, 4 if index % 5 == 0 else 2)
            cpu = [round(level * rng.uniform(0.7, 1.3), 3) for _ in range(SAMPLES)]
            history[f"vms/{name}"] = {"cpu": cpu, "memory": [6 * GIB] * SAMPLES}
    balancer = "LoadAwareRebalance"
    profile = {"pluginConfig": [{"name": balancer}], "plugins": {"balance": {"enabled": [balancer]}}}
    contents = {
        "policy": {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]},
        "cluster": {"apiVersion": "v1", "kind": "List", "items": objects},
        "usage": {"stepSeconds": 300, "vms": history},
    }
    for name, content in contents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return {name: folder / f"{name}.json" for name in contents}


def plan_fleet(folder: Path, descheduler: str) -> None:
    for migrations in (5, 1000):
        files = write_fleet(folder, migrations)
        plan(f"20,000 VMs, at most {migrations} migrations", descheduler, **files)
    files["policy"].write_text(
        json.dumps({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"})
    )
    plan("20,000 VMs, no strategy", descheduler, **files)


def main(data: Path, descheduler: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # First, as a child's peak starts from the size of this process.
        dump = Path(folder, "dump.json")
        with dump.open("w") as file:
            subprocess.run(
                [sys.executable, data / "tools/big-cluster", "5000", "--json"], stdout=file, check=True
            )
        plan("5,000-node dump", descheduler, policy=data / "scale-policy.yaml", cluster=dump)
        plan_fleet(Path(folder), descheduler)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
