"""Plans on generated clusters with two binaries, and lists where the second differs from the first.

A field that only the second has is no difference. The exit status is 1 if there is any.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import cpu_count
from pathlib import Path
from typing import Any

from generated_cases import STRATEGIES, Case, case
from generated_clusters import Json

# The first of these that a list's items all have tells which item is which.
IDENTITIES = ["pod", "workload", "name", "node"]
# Fields with few values, so that each change of value is a kind of its own.
VERDICTS = {"cause", "class", "ending", "exit", "fate", "method"}
# A plan, and a drain that would not succeed.
ANSWERED = (0, 3)


@dataclass
class Difference:
    path: str
    change: str
    detail: str

    def kind(self) -> str:
        return re.sub(r"\[.*?\]", "[]", self.path).lstrip(".") + f": {self.change}"

    def __str__(self) -> str:
        return f"{self.path.lstrip('.')}: {self.detail}"


def brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 240 else f"{text[:240]}..."


def keyed(items: list[Any], identity: str | None) -> Json:
    """Items of the same identity are numbered, in their order."""
    seen: Counter[str] = Counter()
    result = {}
    for item in items:
        value = item[identity] if identity else ""
        name = "/".join(map(str, value.values())) if isinstance(value, dict) else str(value)
        seen[name] += 1
        result[name if identity and seen[name] == 1 else f"{name}#{seen[name]}"] = item
    return result


def category(item: Any) -> str:
    """What tells one sort of list item from another, such as the cause that kept a pod."""
    if not isinstance(item, dict):
        return ""
    reason = item.get("reason")
    found = reason.get("cause") if isinstance(reason, dict) else item.get("fate") or item.get("strategy")
    return f" ({found})" if found else ""


def list_differences(old: list[Any], new: list[Any], path: str) -> Iterator[Difference]:
    identity = next(
        (key for key in IDENTITIES if all(isinstance(it, dict) and key in it for it in old + new)), None
    )
    before, after = keyed(old, identity), keyed(new, identity)
    for key, item in (before | after).items():
        if key in before and key in after:
            yield from differences(before[key], item, f"{path}[{key}]")
        else:
            change = "added" if key in after else "removed"
            yield Difference(f"{path}[{key}]", change + category(item), f"{change} {brief(item)}")
    orders = [[key for key in one if key in other] for one, other in [(before, after), (after, before)]]
    if orders[0] != orders[1]:
        yield Difference(path, "reordered", " -> ".join(map(brief, orders)))


def differences(old: Any, new: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{path}.{key}")
            else:
                yield Difference(f"{path}.{key}", "FIELD LOST", f"lost {brief(value)}")
    elif isinstance(old, list) and isinstance(new, list):
        yield from list_differences(old, new, path)
    elif old != new:
        detail = f"{brief(old)} -> {brief(new)}"
        yield Difference(path, detail if path.rpartition(".")[2] in VERDICTS else "changed", detail)


def write(case: Case, folder: Path) -> list[str]:
    """Returns the arguments that plan on what was written."""
    arguments = ["plan", *case.flags]
    for flag, content in case.files.items():
        (folder / f"{flag}.json").write_text(json.dumps(content, indent=1))
        arguments += [f"--{flag}", str(folder / f"{flag}.json")]
    return arguments


def answer(*command: str) -> Json:
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode not in ANSWERED or not done.stdout:
        return {"error": f"exit status {done.returncode}: {done.stderr.strip()}"}
    return {"exit": done.returncode, **json.loads(done.stdout)}


def compare(released: str, current: str, arguments: list[str]) -> tuple[Json, list[Difference]]:
    """Returns the released answer too."""
    old, new = answer(released, *arguments), answer(current, *arguments)
    if "error" in old:
        sys.exit(f"the released binary refuses a generated case: {old['error']}")
    if "error" in new:
        return old, [Difference("answer", "FAILED", new["error"])]
    # Unlike the answer, the policy may gain nothing: its hash restarts the operator's descheduler.
    before, after = (it.get("policy", {}).get("document") for it in (old, new))
    gains = (it for it in differences(after, before, "policy.document") if it.change == "FIELD LOST")
    gained = [Difference(it.path, "added", it.detail.replace("lost", "added", 1)) for it in gains]
    return old, [*differences(old, new), *gained]


def compare_one(released: str, current: str, case: Case, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    arguments = write(case, folder)
    _, found = compare(released, current, arguments)
    print(f"Case {case.seed}, {case.subject}:\n  {shlex.join([current, *arguments])}\n")
    print("\n".join(map(str, found)) or "No differences.")
    return not found


def compare_all(released: str, current: str, cases: list[Case]) -> bool:
    def run(case: Case) -> tuple[Json, list[Difference]]:
        with tempfile.TemporaryDirectory() as folder:
            return compare(released, current, write(case, Path(folder)))

    with ThreadPoolExecutor(cpu_count()) as pool:
        results = list(pool.map(run, cases))
    # For each kind, the first difference in each case that has one.
    kinds: dict[str, dict[int, str]] = defaultdict(dict)
    moves = Counter(dict.fromkeys(STRATEGIES, 0))
    for one, (old, found) in zip(cases, results, strict=True):
        moves.update(
            move["strategy"] for plan in old.get("plans", [old]) for move in plan.get("evictions", [])
        )
        for difference in found:
            kinds[f"{one.question}: {difference.kind()}"].setdefault(
                one.seed, f"({one.subject}) {difference}"
            )

    for kind, examples in sorted(kinds.items()):
        print(kind, f"  in {len(examples)}: {' '.join(map(str, examples))}", sep="\n")
        print("  case", *next(iter(examples.items())), end="\n\n")
    print("The released binary's moves:", ", ".join(f"{name} {count}" for name, count in moves.items()))
    print(f"{sum(bool(found) for _, found in results)} of {len(cases)} cases differ, in {len(kinds)} ways.")
    return not kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", help="the released descheduler")
    parser.add_argument("current", help="the descheduler to compare with it")
    parser.add_argument("--cases", type=int, default=400, help="how many seeds to try (default: %(default)s)")
    parser.add_argument("--case", type=int, help="write out this case's inputs, and list all its differences")
    parser.add_argument("--into", type=Path, default="target/case", help="where to (default: %(default)s)")
    options = parser.parse_args()
    if options.case is None:
        same = compare_all(options.released, options.current, [case(seed) for seed in range(options.cases)])
    else:
        same = compare_one(options.released, options.current, case(options.case), options.into)
    sys.exit(not same)


if __name__ == "__main__":
    main()
