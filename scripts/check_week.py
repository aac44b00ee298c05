"""Runs the week benchmark and holds the goal Contention to its targets.

Usage: check_week.py BENCHMARK DESCHEDULER [SEED...]
"""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

from check_balance import FEW_SEEDS_ALLOWANCE, Score, score

# The most migrations, and percent of VM time on an overloaded host, for the mean of three seeds or more.
TARGETS = {"roomy": (8, 0.03), "busy": (65, 0.30), "full": (70, 0.40), "steady": (8, 0.10)}


def meets_target(scenario: str, scores: list[Score]) -> bool:
    allowance = 1 if len(scores) >= 3 else FEW_SEEDS_ALLOWANCE
    migrations = statistics.mean(run["migrations"] for run in scores)
    overloaded = statistics.mean(run["overloadedPercent"] for run in scores)
    print(f"{scenario}: a mean of {migrations:.1f} migrations and {overloaded:.3f}% overloaded")
    return migrations <= TARGETS[scenario][0] * allowance and overloaded <= TARGETS[scenario][1] * allowance


def main(benchmark: str, descheduler: str, *seeds: str) -> None:
    with ThreadPoolExecutor(cpu_count()) as pool:
        runs = {
            scenario: [pool.submit(score, benchmark, descheduler, scenario, seed) for seed in seeds or ["0"]]
            for scenario in TARGETS
        }
    missed = [name for name, jobs in runs.items() if not meets_target(name, [job.result() for job in jobs])]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
