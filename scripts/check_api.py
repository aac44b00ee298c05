"""Fails if code written against the released crates would not compile today. `make check-api` runs it.

Usage: check_api.py CARGO_SEMVER_CHECKS RELEASED_TREE TARGET_DIR CRATE...

Both trees must hold their crates' rustdoc JSON.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PLUGIN = "examples/custom-plugin/src/main.rs"
PLUGIN_DEPENDENCIES = ["descheduler", "serde", "serde_json"]


def is_compatible(semver_checks: str, released: Path, current: Path) -> bool:
    files = ["--baseline-rustdoc", str(released), "--current-rustdoc", str(current)]
    return subprocess.run([semver_checks, "semver-checks", "--release-type", "minor", *files]).returncode == 0


def public_paths(docs: dict[str, Json], doc: Json, module: int, prefix: str) -> Iterator[str]:
    """Every name in a module and below. cargo-semver-checks skips those re-exported from another crate."""
    for child in doc["index"][str(module)]["inner"]["module"]["items"]:
        item = doc["index"][str(child)]
        if item["visibility"] != "public" or any("doc(hidden)" in str(it) for it in item["attrs"]):
            continue
        use = item["inner"].get("use")
        if use and use["is_glob"]:
            path = doc["paths"][str(use["id"])]["path"]
            source = docs[path[0]]
            modules = (
                key for key, it in source["paths"].items() if (it["path"], it["kind"]) == (path, "module")
            )
            yield from public_paths(docs, source, int(next(modules)), prefix)
        elif "module" in item["inner"]:
            yield from public_paths(docs, doc, child, f"{prefix}::{item['name']}")
        else:
            yield f"{prefix}::{(use or item)['name']}"


def checked_crates() -> dict[str, str]:
    """The metadata file of each library that the workspace links."""
    cargo = os.environ.get("CARGO", "cargo")
    command = [cargo, "check", "--quiet", "--workspace", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    artifacts = (it for it in map(json.loads, lines) if it["reason"] == "compiler-artifact")
    # What macros and build scripts use is compiled in full, and so has a second file.
    libraries = (it for it in artifacts if "lib" in it["target"]["kind"] and len(it["filenames"]) == 1)
    return {it["target"]["name"]: it["filenames"][0] for it in libraries}


def compiles(source: Path, crate_type: str, externs: dict[str, str], output: Path) -> bool:
    """Calls rustc itself: in a workspace of its own, cargo would pick other features and start afresh."""
    command = ["rustc", str(source), f"--crate-type={crate_type}", f"--out-dir={output}"]
    command += ["--edition=2024", "--emit=metadata", "--cap-lints=allow"]
    for name, file in externs.items():
        command += ["--extern", f"{name}={file}", "-L", f"dependency={Path(file).parent}"]
    return subprocess.run(command).returncode == 0


def main(semver_checks: str, released: Path, target: Path, crates: list[str]) -> None:
    output = released / "target"
    baselines = {crate: output / f"doc/{crate}.json" for crate in crates}
    docs = {crate: json.loads(file.read_text()) for crate, file in baselines.items()}
    paths = [path for crate, doc in docs.items() for path in public_paths(docs, doc, doc["root"], crate)]
    imports = output / "released_paths.rs"
    imports.write_text("".join(f"use {path} as _;\n" for path in paths))

    checked = checked_crates()
    externs = {name: checked[name] for name in [*crates, *PLUGIN_DEPENDENCIES]}
    results = {
        f"the API of {crate}": is_compatible(semver_checks, baseline, target / f"doc/{crate}.json")
        for crate, baseline in baselines.items()
    }
    results[f"the {len(paths)} released paths"] = compiles(imports, "lib", externs, output)
    results["the released example plugin"] = compiles(released / PLUGIN, "bin", externs, output)
    for check, holds in results.items():
        print(f"{'ok' if holds else 'BROKEN':6} {check}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), [it.replace("-", "_") for it in sys.argv[4:]])
