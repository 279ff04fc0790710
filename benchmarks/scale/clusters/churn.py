"""Changes a cluster as its scheduler and users would, and keeps its number of workloads."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event

from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.clusters.teams import Job, Team, new_job
from benchmarks.servers.control_plane import ControlPlane, Json

CHANGES_PER_TURN = 4


class Churn:
    """In a team's turn one job finishes, one is submitted, one starts and one is deleted."""

    def __init__(self, cluster: Cluster) -> None:
        self.changes = 0
        self.states: dict[str, str] = {}  # Of each job that it has changed, by UID; or "gone".
        self._cluster, self._plane = cluster, cluster.plane
        self._chance = random.Random()  # Unseeded, as a kept server has the names of earlier runs.

    def make(self, changes: int) -> None:
        """Spread over as many teams as there are turns."""
        turns = -(-changes // CHANGES_PER_TURN)
        teams = self._chance.sample(range(self._cluster.teams), min(turns, self._cluster.teams))
        shares = Counter(teams[turn % len(teams)] for turn in range(turns))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._play, shares.keys(), shares.values()))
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

    def _play(self, index: int, turns: int) -> None:
        team = self._cluster.team(index)
        if not team.admitted:  # A run was killed in the middle of a turn.
            self._admit(team)
        for _ in range(turns):
            # With one like it in the line, something fits and the mix of sizes stays as it is.
            self._submit(team, self._finish(team).size)
            self._admit(team)
            self._delete(team)
        for queue in self._cluster.manifests.of_team(team):
            write_status(self._plane, queue)

    def _finish(self, team: Team) -> Job:
        job = team.admitted.pop(0)
        job.finished_at = datetime.now(UTC)
        self._update(team, job)
        return job

    def _submit(self, team: Team, size: str) -> None:
        job = new_job(self._chance, size, datetime.now(UTC))
        (made,) = self._cluster.manifests.of_job(team, job)
        created = self._plane.call("POST", self._plane.path(made, named=False), made)
        job.uid = created["metadata"]["uid"]
        self._note(team, job)

    def _admit(self, team: Team) -> None:
        room = team.room
        job = next(job for job in team.pending if job.pods <= room)
        team.pending.remove(job)
        job.admitted_at = datetime.now(UTC)
        self._update(team, job)

    def _delete(self, team: Team) -> None:
        job = team.finished.pop(0)
        for each in self._cluster.manifests.of_job(team, job):
            self._plane.send("DELETE", self._plane.path(each))
        self.states[job.uid] = "gone"

    def _update(self, team: Team, job: Job) -> None:
        for each in self._cluster.manifests.of_job(team, job):
            # A patch merges, and Kueue drops these requests on admission.
            patch = {"status": {"resourceRequests": None} | each["status"]}
            self._plane.send("PATCH", f"{self._plane.path(each)}/status", patch)
        self._note(team, job)

    def _note(self, team: Team, job: Job) -> None:
        team.add(job)
        self.states[job.uid] = job.state


def write_status(plane: ControlPlane, queue: Json) -> None:
    path, status = plane.path(queue), queue["status"]
    for condition in status.get("conditions", ()):
        condition["observedGeneration"] = plane.call("GET", path)["metadata"]["generation"]
    plane.send("PATCH", f"{path}/status", {"status": status})
