"""Runs the balance benchmark and holds LoadAwareRebalance to its targets.

Usage: check_balance.py BENCHMARK DESCHEDULER [SEED...]
"""

import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

SETTLING = ["uncordon-planetlab", "uncordon-bitbrains", "uncordon-uniform"]
# The most migrations, and percent of hot node-time, for the mean of three seeds or more.
DAYS = {"day-planetlab": (35, 1.4), "day-bitbrains": (20, 0.85)}
# A single seed strays further from the mean.
FEW_SEEDS_ALLOWANCE = 1.25

Score = dict[str, float]


def score(benchmark: str, descheduler: str, scenario: str, seed: str) -> Score:
    command = [sys.executable, benchmark, descheduler, "--seed", seed, scenario]
    line = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(f"seed {seed}: {line}", end="", flush=True)
    result: Score = json.loads(line.removeprefix(scenario))
    return result


def meets_target(scenario: str, scores: list[Score]) -> bool:
    if scenario in SETTLING:
        return all(run["settled"] and run["migrations"] <= run["lowerBound"] + 1 for run in scores)
    allowance = 1 if len(scores) >= 3 else FEW_SEEDS_ALLOWANCE
    migrations, hot = (statistics.mean(run[key] for run in scores) for key in ("migrations", "hotPercent"))
    print(f"{scenario}: a mean of {migrations:.1f} migrations and {hot:.2f}% hot")
    return migrations <= DAYS[scenario][0] * allowance and hot <= DAYS[scenario][1] * allowance


def main(benchmark: str, descheduler: str, *seeds: str) -> None:
    with ThreadPoolExecutor(cpu_count()) as pool:
        runs = {
            scenario: [pool.submit(score, benchmark, descheduler, scenario, seed) for seed in seeds or ["0"]]
            for scenario in [*DAYS, *SETTLING]
        }
    missed = [name for name, jobs in runs.items() if not meets_target(name, [job.result() for job in jobs])]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
