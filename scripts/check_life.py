"""Runs the life benchmark and holds placement to its floors.

Usage: check_life.py BENCHMARK DESCHEDULER [SEED...]
"""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

from check_balance import FEW_SEEDS_ALLOWANCE, score

SCENARIOS = ["office", "import", "upgrade", "failure"]
# For the four scenarios of one seed, as a mean of three seeds or more.
FLOORS = {"migrations": 100, "drained": 535, "overloadedPercent": 0.14}


def main(benchmark: str, descheduler: str, *given: str) -> None:
    seeds = given or ("0",)
    with ThreadPoolExecutor(cpu_count()) as pool:
        jobs = [
            pool.submit(score, benchmark, descheduler, name, seed) for name in SCENARIOS for seed in seeds
        ]
    runs = [job.result() for job in jobs]
    figures = {
        "migrations": sum(run["migrations"] for run in runs) / len(seeds),
        "drained": sum(run["drained"] for run in runs) / len(seeds),
        "overloadedPercent": statistics.mean(run["overloadedPercent"] for run in runs),
    }
    print(", ".join(f"{name} {figure:.3f}" for name, figure in figures.items()))
    # How many VMs are drained hardly depends on luck.
    lucky = set() if len(seeds) >= 3 else {"migrations", "overloadedPercent"}
    limits = {name: floor * (FEW_SEEDS_ALLOWANCE if name in lucky else 1) for name, floor in FLOORS.items()}
    missed = [name for name, figure in figures.items() if figure > limits[name]]
    if missed:
        sys.exit(f"missed the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
