"""Runs the benchmark of rearranging, and holds the search and `capacity` to their floors.

Usage: check_room.py BENCHMARK DESCHEDULER
"""

import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MOST_EXTRA_MOVES = 0.03
LEAST_FREED = 0.99
MOST_CASE_SECONDS = 2
# On the large cluster, once it has been read.
HOSTS, VMS, EMPTIED = 1000, 20_000, 10
MOST_SECONDS = {"empty": 5, "capacity": 10}
# A VM's vCPUs and GiB, and how common that size is.
SIZES = {(2, 4): 30, (4, 8): 20, (4, 16): 15, (8, 32): 15, (16, 64): 15, (32, 128): 4, (64, 256): 1}
FULLNESS = 0.9


def missed_on_cases(benchmark: str, descheduler: str) -> list[str]:
    """The benchmark itself fails on a broken rule, and on a yes that is not true."""
    command = [sys.executable, "-B", benchmark, descheduler]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output, end="", flush=True)
    scores = {ask: json.loads(score) for ask, score in (line.split(" ", 1) for line in output.splitlines())}
    missed = []
    for ask in ["empty", "fit", "pack"]:
        score = scores[ask]
        floors = {
            "cases solved": score["solved"] == score["possible"],
            "moves": score["moves"] <= score["fewestMoves"] * (1 + MOST_EXTRA_MOVES),
            "hosts freed": ask != "pack" or score["freed"] >= score["mostFreed"] * LEAST_FREED,
            "CPU time": score["slowestCpuSeconds"] <= MOST_CASE_SECONDS,
        }
        missed += [f"{ask}: {floor}" for floor, holds in floors.items() if not holds]
    return missed


def large_cluster(tools: Any) -> Any:
    """Every host is about as full as the others, so that a large VM fits nowhere until room is made."""
    rng = random.Random(0)
    sizes = sorted(rng.choices(list(SIZES), list(SIZES.values()), k=VMS), reverse=True)
    gib = round(sum(gib for _, gib in sizes) / HOSTS / FULLNESS)
    fleet = tools.Fleet([tools.Host(f"node{index:04}", 96, gib) for index in range(HOSTS)], [])
    hosts = list(fleet.hosts.values())
    for index, (vcpus, memory) in enumerate(sizes):
        vm = tools.Vm(f"vm{index:05}", vcpus, memory, group=f"group{index // 3}" if index % 20 < 3 else "")
        fleet.vms[vm.name] = vm
        fitting: list[Any] = []
        while not fitting:
            fitting = [host for host in rng.sample(hosts, 4) if fleet.fits(vm, host)]
        fleet.put(vm, max(fitting, key=lambda host: int(fleet.free(host)[1])))
    return fleet


def timed(command: list[str], status: int = 0) -> tuple[bytes, float]:
    before = sum(os.times()[2:4])
    done = subprocess.run([*command, "-o", "json"], capture_output=True, check=False)
    if done.returncode != status:
        sys.exit(f"{command[1]} ended with {done.returncode}: {done.stderr.decode()}")
    return done.stdout, sum(os.times()[2:4]) - before


def missed_at_scale(benchmark: str, descheduler: str) -> list[str]:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(benchmark).parent))
    fleet, seconds = large_cluster(importlib.import_module("fleet")), {}
    largest = {name: max(fleet.vms[vm].gib for vm in host.guests) for name, host in fleet.hosts.items()}
    emptied = sorted(largest, key=lambda name: -largest[name])[:EMPTIED]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as dump:
        dump.write(json.dumps(fleet.dump()))
        dump.flush()
        empty = [descheduler, "plan", "--cluster", dump.name, "--empty"]
        # An unknown node is refused as soon as the file has been read.
        _, reading = timed([*empty, "unknown"], status=1)
        plan, seconds["empty"] = timed([*empty, ",".join(emptied)])
        capacity, seconds["capacity"] = timed([descheduler, "capacity", "--cluster", dump.name])
    own, moves = sum(len(fleet.hosts[name].guests) for name in emptied), json.loads(plan)["evictions"]
    for step in sorted({move["step"] for move in moves}):
        fleet.migrate([(move["workload"]["name"], move["target"]) for move in moves if move["step"] == step])
    tolerance = json.loads(capacity)["tolerance"]["hosts"]
    print(f"{HOSTS} hosts: {len(moves)} moves for the {own} VMs of {EMPTIED}; {tolerance} can be down")
    planning = {ask: round(total - reading, 1) for ask, total in seconds.items()}
    print(f"{HOSTS} hosts: {reading:.1f} CPU-seconds to read, and then {planning}")
    missed = [f"{ask} at scale: CPU time" for ask, most in MOST_SECONDS.items() if planning[ask] > most]
    return missed + [f"{name} is not empty" for name in emptied if fleet.hosts[name].guests]


def main(benchmark: str, descheduler: str) -> None:
    if missed := missed_on_cases(benchmark, descheduler) + missed_at_scale(benchmark, descheduler):
        sys.exit(f"missed the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
