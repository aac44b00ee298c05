"""Fails if ten times the cluster costs a command over 15 times the CPU, or some commands take much memory.

Usage: bench_growth.py DESCHEDULER [--only TEXT] [--compare OTHER_DESCHEDULER] [--keep FOLDER]
"""

import argparse
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import growth_shapes as shapes
from growth_shapes import Json

SMALL, LARGE, MOST_GROWTH = 60, 600, 15
LOOK_AHEAD_NODES, WEIGHED_NODES, MOST_MIB = 50, 1000, 128
MOST_CPU_SECONDS = 60


def policy(point: str, strategy: str, **args: object) -> Json:
    configs = [{"name": "DefaultEvictor", "args": {"nodeFit": True}}, {"name": strategy, "args": args}]
    profile = {"name": strategy, "pluginConfig": configs, "plugins": {point: {"enabled": [strategy]}}}
    return {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}


BY_AGE = policy("deschedule", "PodLifeTime", maxPodLifeTimeSeconds=60)
BY_RULES = policy("deschedule", "RemovePodsViolatingInterPodAntiAffinity")
BY_SPREAD = policy("balance", "RemovePodsViolatingTopologySpreadConstraint")
BY_LOAD = policy("balance", "LoadAwareRebalance", goal="Contention")
WITH_RESERVE = BY_LOAD | {"failoverHosts": 1}
PACKING = policy("balance", "LoadAwareRebalance", goal="Packing") | {"failoverHosts": 1}


class Case(NamedTuple):
    title: str
    shape: Callable[[int], Iterator[Json]]
    policy: Json
    command: str = "plan"
    usage: Callable[[int], Json] = shapes.usage


# These also have a limit on memory.
RESERVE_CASES = [
    Case("a reserve that needs the spare host", shapes.fleet_with_spare, WITH_RESERVE),
    Case("a reserve under Packing", shapes.fleet_with_empty_hosts, PACKING, usage=shapes.calm_usage),
    Case("a reserve, and every VM Manual", shapes.manual_fleet, WITH_RESERVE),
    Case("a reserve with required anti-affinity", shapes.required_anti_affinity, BY_LOAD, "capacity"),
]
CASES = [
    Case("old pods", shapes.plain, BY_AGE),
    Case("required anti-affinity", shapes.required_anti_affinity, BY_AGE),
    Case("the same chart in each namespace", shapes.tenants, BY_AGE),
    Case("preferred anti-affinity", shapes.preferred_anti_affinity, BY_AGE),
    Case("zone spread", shapes.zone_spread, BY_AGE),
    Case("required anti-affinity, to mend", shapes.required_anti_affinity, BY_RULES),
    Case("zone spread, to mend", shapes.zone_spread, BY_SPREAD),
    Case("a budget for each app", shapes.budgets, BY_AGE),
    Case("a ReadWriteOncePod claim for each pod", shapes.single_pod_claims, BY_AGE),
    Case("old VMs that fit nowhere", shapes.full_fleet, BY_AGE),
    Case("hot VMs that fit nowhere", shapes.full_fleet, BY_LOAD),
    Case("hot VMs", shapes.fleet, BY_LOAD),
    Case("hot VMs with budgets and migrations", shapes.migrated_fleet, BY_LOAD),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --cycles 5"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --drain n0"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --empty n0"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --fit-size 16c,128Gi"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --pack"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "plan --without n0"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "explain vm/prod/vm0-0"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "replay --from 2026-06-01T11:30:00Z --interval 5m"),
    Case("hot VMs", shapes.fleet, BY_LOAD, "capacity"),
    Case("hot VMs that fit nowhere", shapes.full_fleet, BY_LOAD, "plan --empty n0"),
    Case("hot VMs that fit nowhere", shapes.full_fleet, BY_LOAD, "capacity"),
    *RESERVE_CASES,
]


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mib: float
    # Of the output; empty if the command failed or ran out of time.
    digest: str


def write_inputs(folder: Path, case: Case, nodes: int) -> list[str]:
    cluster = folder / f"{case.shape.__name__}-{nodes}.json"
    if not cluster.exists():
        with cluster.open("w") as file:
            file.writelines(json.dumps(found) + "\n" for found in case.shape(nodes))
    rules = folder / f"{case.policy['profiles'][0]['name']}.json"
    rules.write_text(json.dumps(case.policy))
    flags = [f"--cluster={cluster}", f"--policy={rules}", f"--now={shapes.NOW}"]
    if case.policy in (BY_LOAD, WITH_RESERVE, PACKING):
        usage = folder / f"{case.usage.__name__}-{nodes}.json"
        usage.write_text(json.dumps(case.usage(nodes)))
        flags.append(f"--usage={usage}")
    return [*case.command.split(), *flags]


def run(program: str, arguments: list[str]) -> Cost:
    process = subprocess.Popen([program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    digest = hashlib.sha256()
    while process.stdout and (chunk := process.stdout.read(1 << 20)):
        digest.update(chunk)
    _, status, usage = os.wait4(process.pid, 0)
    # Status 3 is an answer too.
    has_answered = os.waitstatus_to_exitcode(status) in (0, 3)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(cpu_seconds, usage.ru_maxrss / 1024, digest.hexdigest() if has_answered else "")


def check_growth(folder: Path, case: Case, program: str, other: str | None) -> bool:
    arguments = [[*write_inputs(folder, case, nodes), "-ojson"] for nodes in (SMALL, LARGE)]
    small = sorted(run(program, arguments[0]) for _ in range(3))[1]
    large = run(program, arguments[1])
    growth = large.cpu_seconds / small.cpu_seconds
    faults = {
        "no answer": not (small.digest and large.digest),
        "too steep": growth > MOST_GROWTH,
        "another answer": other is not None and run(other, arguments[0]).digest != small.digest,
    }
    found = ", ".join(fault for fault, holds in faults.items() if holds)
    costs = f"{small.cpu_seconds:.2f} | {large.cpu_seconds:.2f} | {growth:.0f}"
    print(f"| `{case.command}` | {case.title} | {costs} | {found or 'ok'} |", flush=True)
    return not found


def check_look_ahead(folder: Path, program: str) -> bool:
    """Every pod is due again in every cycle, which makes the longest answer that there can be."""
    arguments = write_inputs(folder, Case("", shapes.plain, BY_AGE, "plan --cycles 1000"), LOOK_AHEAD_NODES)
    costs = {form: run(program, [*arguments, f"-o{form}"]) for form in ("table", "json")}
    for form, cost in costs.items():
        pods = LOOK_AHEAD_NODES * shapes.PODS_PER_NODE
        print(f"1,000 cycles of {pods} pods as {form}: {cost.peak_mib:.0f} MiB, {cost.cpu_seconds:.1f} CPU-s")
    return all(cost.digest and cost.peak_mib <= MOST_MIB for cost in costs.values())


def check_memory(folder: Path, case: Case, program: str) -> bool:
    # In a process of its own, as a child's peak starts from the size of this one.
    with ProcessPoolExecutor(1) as writer:
        arguments = writer.submit(write_inputs, folder, case, WEIGHED_NODES).result()
    cost = run(program, [*arguments, "-ojson"])
    costs = f"{cost.peak_mib:.0f} MiB, {cost.cpu_seconds:.1f} CPU-s"
    print(f"`{case.command}`, {case.title}, {WEIGHED_NODES} nodes: {costs}", flush=True)
    return bool(cost.digest) and cost.peak_mib <= MOST_MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--only", default="", help="run the cases whose command or title holds this text")
    parser.add_argument("--compare", help="also require the same answers as this program gives")
    parser.add_argument("--keep", type=Path, help="write the inputs to this folder, to profile with")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        # First, as a child's peak starts from the size of this process.
        passed = [check_look_ahead(folder, args.program)] if args.only in "plan --cycles 1000" else []
        chosen = [case for case in CASES if args.only in f"{case.command} {case.title}"]
        passed += [check_memory(folder, case, args.program) for case in chosen if case in RESERVE_CASES]
        print(f"| Command | Cluster | {SMALL} nodes | {LARGE} nodes | Growth | |\n|---|---|---|---|---|---|")
        passed += [check_growth(folder, case, args.program, args.compare) for case in chosen]
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
