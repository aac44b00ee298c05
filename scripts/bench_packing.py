"""Scores the goal Packing on the week benchmark.

Usage: bench_packing.py BENCHMARK DESCHEDULER [SEED...]
"""

import importlib
import json
import statistics
import sys
from pathlib import Path
from types import ModuleType

SCENARIOS = ["roomy", "busy", "full", "steady"]


def load(benchmark: Path) -> ModuleType:
    sys.path.insert(0, str(benchmark.parent))
    module = importlib.import_module(benchmark.stem)
    for plugin in module.POLICY["profiles"][0]["pluginConfig"]:
        if plugin["name"] == "LoadAwareRebalance":
            plugin["args"]["goal"] = "Packing"
    return module


def score(bench: ModuleType, descheduler: str, scenario: str, seed: int) -> dict[str, float]:
    week = bench.week(scenario, seed)
    moves = bench.replay(descheduler, week, week.cpu)
    empty: list[set[str]] = []

    def decide(step: int) -> list[tuple[str, str]]:
        empty.append({name for name, host in week.fleet.hosts.items() if not host.guests})
        return list(moves[step])

    result: dict[str, float] = bench.score(week, decide)
    result["hostHoursFreed"] = round(sum(map(len, empty)) * bench.STEP / 3600)
    result["hostsRefilled"] = sum(len(empty[step - 1] - empty[step]) for step in range(1, len(empty)))
    return result


def main(benchmark: str, descheduler: str, *seeds: str) -> None:
    bench = load(Path(benchmark))
    for scenario in SCENARIOS:
        runs = [score(bench, descheduler, scenario, int(seed)) for seed in seeds or ["0"]]
        means = {key: round(statistics.mean(run[key] for run in runs), 3) for key in runs[0]}
        print(scenario, json.dumps(means), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
