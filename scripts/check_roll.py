"""Runs the benchmark of a round of maintenance, and holds `plan --roll` to its floors.

Usage: check_roll.py BENCHMARK DESCHEDULER [SEED...]
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from check_room import large_cluster, timed

MOST_MIGRATIONS_PER_VM = 1.04
# CPU-seconds, reading the cluster included.
MOST_SECONDS_SMALL, MOST_SECONDS_LARGE = 2, 60


class Planner:
    """Plans rounds, and remembers how long the slowest took."""

    def __init__(self, descheduler: str) -> None:
        self.descheduler = descheduler
        self.slowest = 0.0

    def __call__(self, fleet: Any) -> list[tuple[str, list[list[tuple[str, str]]]]]:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as dump:
            dump.write(json.dumps(fleet.dump()))
            dump.flush()
            output, seconds = timed([self.descheduler, "plan", "--roll", "--cluster", dump.name])
        self.slowest = max(self.slowest, seconds)
        turns = []
        for turn in json.loads(output)["turns"]:
            steps: dict[int, list[tuple[str, str]]] = {}
            for move in turn["evictions"]:
                steps.setdefault(move["step"], []).append((move["workload"]["name"], move["target"]))
            [host] = turn["nodes"]
            turns.append((host, [steps[step] for step in sorted(steps)]))
        return turns


def main(benchmark: str, descheduler: str, *seeds: str) -> None:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(benchmark).parent))
    # The benchmark itself fails on a broken rule or limit, and on a host that is not emptied.
    bench = importlib.import_module(Path(benchmark).stem)
    small, large = Planner(descheduler), Planner(descheduler)
    score = bench.score(small, [int(seed) for seed in seeds] or [0, 1, 2])
    print(json.dumps({**score, "slowestCpuSeconds": round(small.slowest, 2)}), flush=True)
    fleet = large_cluster(importlib.import_module("fleet"))
    per_vm = bench.judge(fleet, large(fleet)) / len(fleet.vms)
    print(
        f"{len(fleet.hosts)} hosts: {per_vm:.3f} migrations for each VM, in {large.slowest:.1f} CPU-seconds"
    )
    floors = {
        "migrations": score["perVm"] <= MOST_MIGRATIONS_PER_VM,
        "CPU time": small.slowest <= MOST_SECONDS_SMALL,
        "migrations at scale": per_vm <= MOST_MIGRATIONS_PER_VM,
        "CPU time at scale": large.slowest <= MOST_SECONDS_LARGE,
    }
    if missed := [floor for floor, holds in floors.items() if not holds]:
        sys.exit(f"missed the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
