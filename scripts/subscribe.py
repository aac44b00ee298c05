"""Installs or upgrades the operator under OLM, from the file that `make olm` wrote.

usage: subscribe.py FILE KUBECTL [FLAG...]

Applying that file blindly goes wrong in ways that OLM reports late or never, so this looks first.
"""

import json
import re
import subprocess
import sys
from typing import Any

Object = dict[str, Any]

DEFINITION = "kubedeschedulers.operator.openshift.io"
OFFERED_VERSION = "descheduler.openshift.io/csv"
OFFERED_IMAGE = "descheduler.openshift.io/image"
TIMEOUT = "--timeout=5m"


class RefusedError(Exception):
    """Why nothing was changed."""


class Cluster:
    def __init__(self, kubectl: list[str]) -> None:
        self.kubectl = kubectl

    def run(self, *args: str, stdin: str = "") -> str:
        command = [*self.kubectl, *args]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout

    def read(self, file: str) -> dict[str, Object]:
        """The file's objects, by kind."""
        one_a_line = self.run("create", "--dry-run=client", "-f", file, "-o", r'jsonpath={@}{"\n"}')
        return {found["kind"]: found for found in map(json.loads, one_a_line.splitlines())}

    def everywhere(self, plural: str, *flags: str) -> list[Object]:
        answer = self.run("get", f"{plural}.operators.coreos.com", "--all-namespaces", "-o", "json", *flags)
        return list(json.loads(answer)["items"])

    def apply(self, objects: list[Object]) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        print(self.run("apply", "-f", "-", stdin=listed), end="")

    def serve_afresh(self, source: Object) -> None:
        """OLM answers from what it remembers of a catalog's name until the new catalog is ready."""
        metadata = source["metadata"]
        it = [f"catalogsources.operators.coreos.com/{metadata['name']}", "--namespace", metadata["namespace"]]
        # One that was left behind would go on saying READY, and its pod would go on answering.
        self.run("delete", *it, "--ignore-not-found", "--cascade=foreground", TIMEOUT)
        self.apply([source])
        print("Waiting until the catalog is ready", flush=True)
        self.run("wait", *it, "--for=jsonpath={.status.connectionState.lastObservedState}=READY", TIMEOUT)


def key(found: Object) -> str:
    return f"{found['metadata']['namespace']}/{found['metadata']['name']}"


def release(name: str) -> list[int]:
    """The three numbers in a name such as descheduler-rs.v0.2.0."""
    return [int(number) for number in re.findall(r"\d+", name)[:3]]


def check_installed(versions: list[Object], package: str, offer: dict[str, str]) -> None:
    for version in versions:
        owned = version["spec"].get("customresourcedefinitions", {}).get("owned", [])
        if all(definition["name"] != DEFINITION for definition in owned):
            continue
        name = version["metadata"]["name"]
        image = version["metadata"].get("annotations", {}).get("containerImage")
        if not name.startswith(f"{package}.v"):
            # OLM would replace its definition first, and refuse our operator only afterwards.
            raise RefusedError(f"{key(version)} serves KubeDescheduler already; follow docs/takeover.md")
        if release(name) > release(offer[OFFERED_VERSION]):
            raise RefusedError(
                f"{key(version)} is later, and OLM never goes back; reinstall as docs/install.md says"
            )
        if name == offer[OFFERED_VERSION] and image != offer[OFFERED_IMAGE]:
            raise RefusedError(
                f"{key(version)} is another build of this version, so OLM would ignore the new one; "
                "raise the version in Cargo.toml, or reinstall as docs/install.md says"
            )


def needs_group(groups: list[Object], namespace: str) -> bool:
    """A second OperatorGroup fails every operator in its namespace."""
    here = [group for group in groups if group["metadata"]["namespace"] == namespace]
    if len(here) > 1:
        raise RefusedError(f"a namespace may have one OperatorGroup; keep one of {', '.join(map(key, here))}")
    for group in here:
        if group.get("spec", {}).get("targetNamespaces") not in (None, [], [namespace]):
            raise RefusedError(f"the OperatorGroup {key(group)} targets other namespaces; delete it")
    return not here


def subscribe(cluster: Cluster, wanted: dict[str, Object]) -> None:
    source, subscription = wanted["CatalogSource"], wanted["Subscription"]
    package, namespace = subscription["spec"]["name"], subscription["metadata"]["namespace"]
    versions = cluster.everywhere("clusterserviceversions", "--selector=!olm.copiedFrom")
    check_installed(versions, package, source["metadata"]["annotations"])

    groups = cluster.everywhere("operatorgroups")
    for existing in cluster.everywhere("subscriptions"):
        if existing["spec"]["name"] == package:
            # An upgrade is a new image in the catalog that is in use, wherever the console put the rest.
            needs_group(groups, existing["metadata"]["namespace"])
            if existing["spec"]["source"] != source["metadata"]["name"]:
                raise RefusedError(
                    f"{key(existing)} uses the catalog {existing['spec']['source']}; update that"
                )
            source["metadata"]["namespace"] = existing["spec"]["sourceNamespace"]
            cluster.apply([source])
            return
    group = [wanted["OperatorGroup"]] if needs_group(groups, namespace) else []
    cluster.apply([wanted["Namespace"]])
    cluster.serve_afresh(source)
    cluster.apply([*group, subscription])


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    cluster = Cluster(sys.argv[2:])
    try:
        subscribe(cluster, cluster.read(sys.argv[1]))
    except RefusedError as why:
        sys.exit(f"Nothing was changed: {why}")
    except subprocess.CalledProcessError as failed:
        sys.exit(failed.returncode)


if __name__ == "__main__":
    main()
