"""Reads a filled API server, and changes it as its scheduler and its users would."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event
from urllib.parse import urlencode

from benchmarks.scale.clusters import hardware
from benchmarks.scale.clusters.teams import Job, Manifests, Team, new_job
from benchmarks.scale.processes import Cost, Failure, bare_environment, metered
from benchmarks.servers.control_plane import KINDS, ControlPlane, Json
from benchmarks.servers.programs import program, until
from dashboard.demo.store import timestamp
from dashboard.kube.kinds import NODE, POD, Kind
from dashboard.schedulers.registry import SCHEDULERS

PAGE_SIZE = 500
_CONTINUE = re.compile(rb'"continue":"([^"]+)"')
_FROM_ETCD = re.compile(r"^apiserver_storage_list_fetched_objects_total\S* (\S+)$", re.MULTILINE)
CHANGES_PER_TURN = 4


@dataclass
class Cluster:
    plane: ControlPlane
    manifests: Manifests
    teams: int
    team: Callable[[int], Team]  # The same object each time, which a churn keeps up to date.

    @property
    def kinds(self) -> list[Kind]:
        """Return the kinds that a poll lists."""
        sources = SCHEDULERS[self.manifests.scheduler].sources
        return [source.kind for source in sources if not (source.named_by or source.kind.is_add_on)]

    def count(self, kind: str) -> int:
        page = self.plane.call("GET", f"{_path(KINDS[kind])}?limit=1")
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def wait_for_caches(self) -> None:
        for kind in self.kinds:
            until(partial(self._cached_version, kind), 600)

    def touch(self) -> None:
        """Change an object of each kind, as the server pages only those kinds from its cache."""
        patch = {"metadata": {"annotations": {"example.com/touched": str(time.time())}}}
        for kind in self.kinds:
            page = self.plane.call("GET", f"{_path(kind)}?limit=1")
            for item in page["items"]:
                typed = {"apiVersion": page["apiVersion"], "kind": kind.name} | item
                self.plane.send("PATCH", self.plane.path(typed), patch)

    def objects_read_from_etcd(self) -> int:
        """Return how many objects all lists have read from etcd since the server started."""
        counts = _FROM_ETCD.findall(self.plane.send("GET", "/metrics").decode())
        if not counts:
            raise Failure("This API server's metrics do not tell what it reads from etcd.")
        return round(sum(map(float, counts)))

    def raw_pages(self, kind: Kind) -> Iterator[bytes]:
        """Yield the pages of a list from the server's cache, with no gzip and no parsing."""
        version = self._cached_version(kind)
        query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        while True:
            path = f"{_path(kind)}?limit={PAGE_SIZE}&{urlencode(query)}"
            yield (page := self.plane.send("GET", path))
            # A list's own metadata comes first for a built-in kind, and last for a custom one.
            if not (token := _CONTINUE.search(page[:1000] + page[-1000:])):
                return
            query = {"continue": token[1].decode()}

    def kubectl(self, kinds: str, output: Path | None = None) -> Cost:
        command = [program("kubectl"), "get", kinds, "-A", "-o", "json"]
        settings = {"KUBECONFIG": str(self.plane.kubeconfig())}
        return metered(command, bare_environment(self.plane.folder) | settings, output)

    def _cached_version(self, kind: Kind) -> str:
        path = _path(kind, "default" if kind.namespaced else "")
        page = self.plane.call("GET", f"{path}?resourceVersion=0&fieldSelector=metadata.name=none")
        return str(page["metadata"]["resourceVersion"])


def _path(kind: Kind, namespace: str = "") -> str:
    return kind.collection_path(kind.versions[0], namespace)


class Churn:
    """In a team's turn one job finishes, one is submitted, one starts and one is deleted."""

    def __init__(self, cluster: Cluster) -> None:
        self.changes = 0
        self.states: dict[str, str] = {}  # The state of each changed job by UID, or "gone".
        self._cluster, self._plane = cluster, cluster.plane
        self._rng = random.Random()  # It has no seed, as a kept server has earlier runs' names.

    def make(self, changes: int) -> None:
        """Make the changes, spread over as many teams as there are turns."""
        turns = -(-changes // CHANGES_PER_TURN)
        teams = self._rng.sample(range(self._cluster.teams), min(turns, self._cluster.teams))
        shares = Counter(teams[turn % len(teams)] for turn in range(turns))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._take_turns, shares.keys(), shares.values()))
        self.changes += turns * CHANGES_PER_TURN

    @contextmanager
    def steadily(self, per_second: float) -> Iterator[None]:
        stop = Event()

        def repeat() -> None:
            due = time.monotonic()
            while not stop.wait(max(0, due - time.monotonic())):
                self.make(CHANGES_PER_TURN)
                due += CHANGES_PER_TURN / per_second

        with ThreadPoolExecutor(1) as pool:
            repeating = pool.submit(repeat)
            try:
                yield
            finally:
                stop.set()
            repeating.result()

    def _take_turns(self, index: int, turns: int) -> None:
        team = self._cluster.team(index)
        if not team.admitted:  # A run was killed in the middle of a turn.
            self._admit(team)
        for _ in range(turns):
            # With one like it pending, something fits and the mix of sizes stays as it is.
            self._submit(team, self._finish(team).size)
            self._admit(team)
            self._delete(team)
        for queue in self._cluster.manifests.queues(team):
            write_status(self._plane, queue)

    def _finish(self, team: Team) -> Job:
        job = team.admitted.pop(0)
        job.finished_at = datetime.now(UTC)
        self._update(team, job)
        return job

    def _submit(self, team: Team, size: str) -> None:
        job = new_job(self._rng, size, datetime.now(UTC))
        (document,) = self._cluster.manifests.job_objects(team, job)
        created = self._plane.call("POST", self._plane.path(document, named=False), document)
        job.uid = created["metadata"]["uid"]
        self._record(team, job)

    def _admit(self, team: Team) -> None:
        free_pods = team.free_pods
        job = next(job for job in team.pending if job.pods <= free_pods)
        team.pending.remove(job)
        job.admitted_at = datetime.now(UTC)
        self._update(team, job)

    def _delete(self, team: Team) -> None:
        job = team.finished.pop(0)
        for document in self._cluster.manifests.job_objects(team, job):
            self._plane.send("DELETE", self._plane.path(document))
        self.states[job.uid] = "gone"

    def _update(self, team: Team, job: Job) -> None:
        for document in self._cluster.manifests.job_objects(team, job):
            # A patch merges, and Kueue drops these requests on admission.
            patch = {"status": {"resourceRequests": None} | document["status"]}
            self._plane.send("PATCH", f"{self._plane.path(document)}/status", patch)
        self._record(team, job)

    def _record(self, team: Team, job: Job) -> None:
        team.add(job)
        self.states[job.uid] = job.state


class HardwareChurn:
    """Changes nodes and pods. What it changes within a block is put back at the block's end."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._plane, self._rng = cluster, cluster.plane, random.Random()
        self.nodes = cluster.count(NODE.name)

    def send_heartbeats(self, count: int) -> None:
        now = timestamp(datetime.now(UTC))
        for number in self._rng.sample(range(self.nodes), count):
            status = {"conditions": hardware.node_conditions(hardware.is_ready(number), now)}
            self._plane.send("PATCH", f"{self._node_path(number)}/status", {"status": status})

    @contextmanager
    def cordoned_node(self) -> Iterator[None]:
        self._plane.send("PATCH", self._node_path(0), {"spec": {"unschedulable": True}})
        try:
            yield
        finally:
            self._plane.send("PATCH", self._node_path(0), {"spec": {"unschedulable": False}})

    @contextmanager
    def ended_pods(self, count: int) -> Iterator[None]:
        """End the pods of jobs, one in each of as many teams."""
        query = urlencode({"limit": 1, "fieldSelector": "status.phase=Running"})
        paths = []
        for index in self._rng.sample(range(self._cluster.teams), count):
            pods = _path(POD, Team(index).namespace)
            (pod,) = self._plane.call("GET", f"{pods}?{query}")["items"]
            paths.append(f"{pods}/{pod['metadata']['name']}/status")
        try:
            self._set_phase(paths, "Failed")
            yield
        finally:
            self._set_phase(paths, "Running")

    def _set_phase(self, paths: list[str], phase: str) -> None:
        for path in paths:
            self._plane.send("PATCH", path, {"status": {"phase": phase}})

    def _node_path(self, number: int) -> str:
        return f"{_path(NODE)}/{hardware.node_name(number)}"


def write_status(plane: ControlPlane, queue: Json) -> None:
    path, status = plane.path(queue), queue["status"]
    for condition in status.get("conditions", ()):
        condition["observedGeneration"] = plane.call("GET", path)["metadata"]["generation"]
    plane.send("PATCH", f"{path}/status", {"status": status})
