"""Installs the programs that tests and checks need from conda-forge: install_tools.py PREFIX"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PACKAGES = [
    "cargo-deny ==0.19.0",
    "etcd ==3.4.16",
    "kubernetes-client ==1.34.3",
    "kubernetes-helm ==4.2.0",
    "kubernetes-server ==1.34.3",
    "kustomize ==5.8.1",
    "prometheus ==2.34.0",
]


async def install(prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(install(Path(sys.argv[1]).resolve()))
    # rattler's threads may still touch the interpreter, and crash it if it is shutting down.
    os._exit(0)
