"""Prints the licence files of all that some packages depend on: cargo metadata | notices.py PACKAGE..."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

NOTICE_NAMES = ("copying", "copyright", "licence", "license", "notice")


def dependencies(metadata: dict[str, Any], roots: list[str]) -> list[dict[str, Any]]:
    """The packages from outside the workspace that are built into the roots."""
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    members = {packages[member]["name"]: member for member in metadata["workspace_members"]}
    pending = [members[root] for root in roots]
    reached = set()
    while pending:
        if (package := pending.pop()) not in reached:
            reached.add(package)
            pending += (e["pkg"] for e in edges[package] if any(k["kind"] is None for k in e["dep_kinds"]))
    return [packages[package] for package in sorted(reached - set(members.values()))]


def main(roots: list[str]) -> None:
    holders = defaultdict(list)
    for package in dependencies(json.load(sys.stdin), roots):
        name = f"{package['name']} {package['version']}"
        print(f"{name}: {package['license']}")
        for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
            if path.is_file() and path.name.lower().startswith(NOTICE_NAMES):
                holders[path.read_text("utf-8", "replace").strip()].append(name)
    for text, names in holders.items():
        print(f"\n==== {', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])
