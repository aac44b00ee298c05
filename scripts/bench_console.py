"""Holds the console to its floors at 1,000 hosts and 20,000 VMs. It needs Linux.

`descheduler ui` watches a stand-in for the API server, in which a node changes before each page is asked
for. So each page's time includes a fresh look at the whole cluster.

Usage: bench_console.py DESCHEDULER
"""

import http.client
import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from bench_plan import Json, host, write_fleet

PAGES = [
    "/",
    "/hosts?sort=cpu",
    "/hosts/node-5",
    "/hosts/node-5/maintenance",
    "/vms?sort=cpu",
    "/vms?q=vm-77",
    "/vms/vms/vm-5-1",
    "/recommendations",
    "/history",
    "/rules",
    "/capacity",
]
MOST_CPU_MS, MOST_DELAY_S, MOST_ADDED_MIB, BROWSERS = 300, 2.0, 32, 20
POLL_S = 0.6  # As the page's script.


class Api(BaseHTTPRequestHandler):
    """Lists the fleet, sends changes of nodes to their watch, and allows everything."""

    objects: list[Json]
    changes: "queue.Queue[Json]" = queue.Queue()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(201, {"status": {"allowed": True, "userInfo": {"username": "bench"}}})

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        plural, query = url.path.rsplit("/", 1)[1], parse_qs(url.query)
        items = [item for item in self.objects if f"{item['kind']}s".lower() == plural]
        if not items:
            self.reply(404, {"message": "not found"})
        elif "watch" in query:
            self.watch(plural, time.monotonic() + int(query["timeoutSeconds"][0]))
        else:
            items = items[:1] if query.get("limit") == ["1"] else items
            self.reply(200, {"metadata": {"resourceVersion": "1"}, "items": items})

    def watch(self, plural: str, end: float) -> None:
        self.send_response(200)
        self.end_headers()
        while time.monotonic() < end:
            if plural == "nodes" and not self.changes.empty():
                event = {"type": "MODIFIED", "object": self.changes.get()}
                self.wfile.write(json.dumps(event).encode() + b"\n")
            time.sleep(0.02)

    def reply(self, status: int, body: Json) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Console:
    def __init__(self, pid: int, address: str) -> None:
        url = urlsplit(address)
        self.process, self.host = Path("/proc", str(pid)), url.netloc
        self.cookie = f"descheduler-{url.port}={parse_qs(url.query)['token'][0]}"
        self.cordoned = 0

    def browser(self) -> Callable[[str], str]:
        connection = http.client.HTTPConnection(self.host)

        def get(path: str) -> str:
            connection.request("GET", path, headers={"Cookie": self.cookie})
            reply = connection.getresponse()
            if reply.status != 200:
                sys.exit(f"{path}: {reply.status}")
            return reply.read().decode()

        return get

    def cpu_ms(self) -> float:
        """Of the thread that draws the pages. Plans and explanations are made on others."""
        tasks = (self.process / "task").iterdir()
        own = next(task for task in tasks if (task / "comm").read_text().strip() == "console")
        return int((own / "schedstat").read_text().split()[0]) / 1e6

    def resident_mib(self) -> float:
        return int((self.process / "status").read_text().split("VmRSS:")[1].split()[0]) / 1024

    def cordon_next(self) -> str:
        self.cordoned += 1
        name = f"node-{1000 - self.cordoned}"
        node = host(name) | {"spec": {"unschedulable": True}}
        node["metadata"] = {"name": name, "resourceVersion": str(self.cordoned + 1)}
        Api.changes.put(node)
        return name


def report(what: str, value: float, most: float, unit: str) -> bool:
    print(f"{what}: {value:.1f} {unit}{'' if value <= most else f', above {most}'}", flush=True)
    return value <= most


def page_cpu(console: Console, get: Callable[[str], str], page: str) -> float:
    while any(words in get(page) for words in ("Working it out", "being worked out")):
        time.sleep(POLL_S)
    console.cordon_next()
    time.sleep(POLL_S)
    before = console.cpu_ms()
    get(page)
    return console.cpu_ms() - before


def delay(console: Console, get: Callable[[str], str]) -> float:
    get("/hosts")
    start, name = time.monotonic(), console.cordon_next()
    while True:
        time.sleep(POLL_S)
        if "Cordoned" in get(f"/hosts/{name}"):
            return time.monotonic() - start


def peak_mib(console: Console, browsers: int) -> float:
    """While that many browsers go through the pages, and the cluster changes."""

    def browse(number: int) -> float:
        get, peak = console.browser(), 0.0
        for step in range(len(PAGES)):
            if number == 0:
                console.cordon_next()
            get(PAGES[(number + step) % len(PAGES)])
            peak = max(peak, console.resident_mib())
            time.sleep(POLL_S)
        return peak

    with ThreadPoolExecutor(browsers) as pool:
        return max(pool.map(browse, range(browsers)))


def measure(console: Console) -> bool:
    get, unwatched = console.browser(), console.resident_mib()
    held = [report(f"CPU of {page}", page_cpu(console, get, page), MOST_CPU_MS, "ms") for page in PAGES]
    slowest = max(delay(console, get) for _ in range(5))
    held.append(report("Slowest of five changes to show", slowest, MOST_DELAY_S, "s"))
    one = peak_mib(console, 1)
    print(f"Resident at the start: {unwatched:.0f} MiB; with one browser on every page: {one:.0f} MiB")
    added = peak_mib(console, 1 + BROWSERS) - one
    held.append(report(f"Added by {BROWSERS} more browsers", added, MOST_ADDED_MIB, "MiB"))
    return all(held)


def main(descheduler: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        files = write_fleet(Path(folder), 5)
        Api.objects = json.loads(files["cluster"].read_text())["items"]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kubeconfig = Path(folder, "kubeconfig")
        config = {
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "bench", "user": {}}],
        }
        kubeconfig.write_text(json.dumps(config))
        flags = [f"--kubeconfig={kubeconfig}", f"--policy={files['policy']}", f"--usage={files['usage']}"]
        with subprocess.Popen([descheduler, "ui", *flags], stdout=subprocess.PIPE, text=True, env={}) as ui:
            try:
                assert ui.stdout is not None
                is_held = measure(Console(ui.pid, ui.stdout.readline().strip()))
            finally:
                ui.kill()
    sys.exit(0 if is_held else "The console is above a floor")


if __name__ == "__main__":
    main(sys.argv[1])
