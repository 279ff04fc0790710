"""Builds the usual cluster, which is kept between runs, and those of awkward shapes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks.scale.clusters import hardware
from benchmarks.scale.clusters.cluster import Cluster, write_status
from benchmarks.scale.clusters.hosting import Host
from benchmarks.scale.clusters.kueue import API, Kueue, parse_job, parse_load
from benchmarks.scale.clusters.teams import (
    JOBS_PER_TEAM,
    Manifests,
    Team,
    all_objects,
    busy_team,
    slim_template,
    team_with_backlog,
)
from benchmarks.scale.clusters.volcano import Volcano
from benchmarks.servers.control_plane import ControlPlane, Json

Shape = tuple[str, AbstractContextManager[Cluster]]  # With its title. It lasts for the block.

ONE_COHORT = Kueue(cohort="cohort-0")
MANY_RESOURCES = Kueue(resources_of_first_queue=49)


def with_hardware(manifests: Manifests, teams: Sequence[Team]) -> Iterator[Json]:
    """Yield the objects of a cluster that has nodes, and pods for its admitted jobs."""
    hardware.place(teams)
    return all_objects(manifests, teams, hardware.nodes_and_pods(manifests, teams))


def usual(folder: Path, workloads: int) -> Cluster:
    teams, manifests = workloads // JOBS_PER_TEAM, Kueue()
    plane = Host(folder, f"kueue-{workloads}").up(
        "kueue", lambda: with_hardware(manifests, list(map(busy_team, range(teams))))
    )
    cluster = Cluster(plane, manifests, teams, cache(partial(_read_team, plane)))
    cluster.wait_for_caches()
    _reshape(plane, manifests)  # A run may have been killed in another shape.
    return cluster


def _one_cohort(folder: Path, cluster: Cluster) -> Shape:
    return f"{cluster.teams:,} queues in one cohort", _reshaped(cluster, ONE_COHORT)


def _many_resources(folder: Path, cluster: Cluster) -> Shape:
    return "49 resources in a queue", _reshaped(cluster, MANY_RESOURCES)


def _one_long_queue(folder: Path, cluster: Cluster) -> Shape:
    pending = cluster.teams * JOBS_PER_TEAM
    shaped = _temporary_cluster(
        Host(folder, "one-line"), Kueue(slim_template), [team_with_backlog(pending)], all_objects
    )
    return f"{pending:,} pending in one queue, with slim pods", shaped


def _volcano(folder: Path, cluster: Cluster) -> Shape:
    teams = list(map(busy_team, range(cluster.teams)))
    return "Volcano", _temporary_cluster(Host(folder, "volcano"), Volcano(), teams, with_hardware)


def _topology(folder: Path, cluster: Cluster) -> Shape:
    teams, manifests = list(map(busy_team, range(cluster.teams))), Kueue(has_topology=True)
    shaped = _temporary_cluster(Host(folder, "topology"), manifests, teams, with_hardware)
    return "All nodes in one topology", shaped


# Each is at the scale of the usual cluster that it is given.
AWKWARD = {
    "one-cohort": _one_cohort,
    "resources": _many_resources,
    "one-line": _one_long_queue,
    "topology": _topology,
    "volcano": _volcano,
}


def _read_team(plane: ControlPlane, index: int) -> Team:
    team = Team(index)
    path = f"/apis/{API}/namespaces/{team.namespace}/workloads?resourceVersion=0"
    for job in sorted(
        map(parse_job, plane.call("GET", path)["items"]), key=lambda job: job.created_at
    ):
        team.add(job)
    return team


@contextmanager
def _reshaped(cluster: Cluster, manifests: Kueue) -> Iterator[Cluster]:
    try:
        _reshape(cluster.plane, manifests)
        yield replace(cluster, manifests=manifests)
    finally:
        _reshape(cluster.plane, Kueue())


def _reshape(plane: ControlPlane, manifests: Kueue) -> None:
    def correct(queue: Json) -> None:
        team = Team(int(queue["metadata"]["name"].removeprefix("cq-")))
        wanted = manifests.cluster_queue(team, parse_load(queue))
        observed = queue["status"]["conditions"][0]["observedGeneration"]
        if (queue["spec"], queue["metadata"]["generation"]) != (wanted["spec"], observed):
            plane.send("PATCH", plane.path(wanted), {"spec": wanted["spec"]})
            write_status(plane, wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(correct, plane.call("GET", f"/apis/{API}/clusterqueues")["items"]))


@contextmanager
def _temporary_cluster(
    host: Host,
    manifests: Manifests,
    teams: Sequence[Team],
    objects: Callable[[Manifests, Sequence[Team]], Iterator[Json]],
) -> Iterator[Cluster]:
    host.discard()
    try:
        plane = host.up(manifests.scheduler, lambda: objects(manifests, teams))
        cluster = Cluster(plane, manifests, len(teams), teams.__getitem__)
        cluster.wait_for_caches()
        yield cluster
    finally:
        host.discard()
