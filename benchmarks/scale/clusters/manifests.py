"""What a scheduler has to provide for teams to become a cluster's objects."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import ClassVar, Protocol

from benchmarks.scale.clusters.teams import Job, Team
from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import namespace
from dashboard.demo.store import timestamp


class Manifests(Protocol):
    scheduler: ClassVar[str]
    tables: ClassVar[dict[str, list[str]]]  # Each of ours has a row for each object of these kinds.

    def shared(self, teams: Sequence[Team]) -> Iterator[Json]: ...

    def of_team(self, team: Team) -> list[Json]: ...

    def of_job(self, team: Team, job: Job) -> list[Json]:
        """The first has the job's UID."""


def all_objects(manifests: Manifests, teams: Sequence[Team]) -> Iterator[Json]:
    """As an API server would have stored them."""
    for each in _as_written(manifests, teams):
        metadata = each["metadata"]
        metadata.setdefault("uid", str(uuid.uuid4()))
        metadata.setdefault("creationTimestamp", timestamp(datetime.now(UTC)))
        metadata["generation"] = 1
        yield each


def _as_written(manifests: Manifests, teams: Sequence[Team]) -> Iterator[Json]:
    yield from manifests.shared(teams)
    for team in teams:
        yield namespace(team.namespace, team=team.namespace)
        yield from manifests.of_team(team)
        for job in team.jobs:
            yield from manifests.of_job(team, job)


def identity(job: Job) -> Json:
    return {"uid": job.uid, "creationTimestamp": timestamp(job.created_at)}


def owned_by(api_version: str, kind: str, name: str, uid: str) -> Json:
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}
