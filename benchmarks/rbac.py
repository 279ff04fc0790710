"""Times the pages of users whose rights come from RBAC, with 1,000 namespaces.

    python -m benchmarks.rbac

It starts a kube-apiserver on loopback, in a temporary folder, and takes about three minutes.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import urllib3

from benchmarks import builders as b
from benchmarks.running import command_line, seconds
from benchmarks.scale.installation import Installation, Sqlite
from benchmarks.scale.processes import Failure, running
from benchmarks.servers.access import PROXY_SETTINGS, Binding, proxy_headers, rule
from benchmarks.servers.control_plane import ControlPlane
from benchmarks.servers.programs import free_port, until

NAMESPACES = [f"team-{number}" for number in range(1000)]
USERS = [f"user-{number}" for number in range(20)]


def fill(plane: ControlPlane) -> list[Binding]:
    """Give each namespace a queue and a workload, and each user one namespace."""
    plane.install("kueue")
    plane.create(b.flavor(), b.cluster_queue("shared", b.quota(1)))
    for name in NAMESPACES:
        plane.create(b.namespace(name), b.local_queue(name, "main", "shared"))
        plane.create(b.workload("job", name))
    listing = rule("list", "workloads.kueue.x-k8s.io")
    return [
        Binding(plane, f"User {user}", listing, namespace=namespace)
        for user, namespace in zip(USERS, NAMESPACES, strict=False)
    ]


def workloads_seen(url: str, user: str) -> int:
    answer = urllib3.request("GET", f"{url}/api/v1/workloads/", headers=proxy_headers(user))
    return len(json.loads(answer.data)["results"])


def ask(url: str, user: str) -> None:
    if workloads_seen(url, user) != 1:
        raise Failure(f"{user} does not see the one workload of their namespace.")


def report(what: str, times: list[float]) -> None:
    print(f"{what}: median {1000 * median(times):.0f} ms, slowest {1000 * max(times):.0f} ms")


def measure(url: str, bindings: list[Binding]) -> None:
    with ThreadPoolExecutor(len(USERS)) as pool:
        first = pool.map(seconds, (partial(ask, url, user) for user in USERS))
        report(f"The first requests of {len(USERS)} users at once", list(first))
    times, end = [], time.monotonic() + 60
    while time.monotonic() < end:
        times += [seconds(partial(ask, url, user)) for user in USERS]
        time.sleep(1)
    report(f"Later ones, of {len(USERS)} users for a minute", times)
    bindings[0].remove()
    took = seconds(lambda: until(lambda: not workloads_seen(url, USERS[0])))
    print(f"A removed RoleBinding took effect after {took:.0f} s")
    time.sleep(50)
    report("The first after a pause", [seconds(partial(ask, url, user)) for user in USERS[1:]])


def main(folder: Path) -> None:
    plane = ControlPlane(folder, free_port())
    etcd, apiserver = plane.launches(free_port())
    with running(etcd, folder / "etcd.log"), running(apiserver, folder / "apiserver.log"):
        until(plane.is_ready)
        bindings = fill(plane)
        settings = PROXY_SETTINGS | {
            "KUBECONFIG": str(plane.kubeconfig()),
            "QUEUEDECK_RBAC": "true",
            "QUEUEDECK_ALLOW_ACTIONS": "false",
        }
        installation = Installation(folder, Sqlite(folder / "queuedeck.sqlite3"), settings)
        installation.run("poll")
        with installation.serving() as server:
            measure(f"http://127.0.0.1:{server.port}", bindings)


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
