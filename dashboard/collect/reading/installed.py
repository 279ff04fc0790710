"""Which of a cluster's schedulers a poll reads."""

from collections.abc import Mapping, Sequence

from msgspec import Raw

from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError
from dashboard.kube.kinds import Kind
from dashboard.models import Cluster, Installation
from dashboard.schedulers.protocol import Scheduler
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.sources import Source, Table


def discover(client: Client, cluster: Cluster) -> dict[Kind, str]:
    kinds = {source.kind for scheduler in cluster.wanted for source in scheduler.sources}
    try:
        return served_versions(client, kinds)
    except Forbidden as error:
        # Every signed-in user may discover, so the cluster takes us for anonymous.
        raise KubeError(
            f"{error} Check the kubeconfig's credentials with `kubectl auth whoami`."
        ) from error


def installed(cluster: Cluster, versions: Mapping[Kind, str]) -> list[Scheduler]:
    if found := [
        scheduler
        for scheduler in cluster.wanted
        if all(source.kind in versions for source in _required(scheduler))
    ]:
        return found
    titles = " nor ".join(scheduler.title for scheduler in cluster.wanted)
    where = f"installed on {cluster.name} in a version that Queuedeck reads"
    raise KubeError(
        f"Neither {titles} is {where}. Install one, or choose another cluster with --context."
        if len(cluster.wanted) == len(SCHEDULERS)
        else f"{titles} is not {where}, and QUEUEDECK_SCHEDULER names no other."
    )


def left_out(
    client: Client, cluster: Cluster, served: Sequence[Scheduler], versions: Mapping[Kind, str]
) -> dict[Scheduler, dict[Source, Forbidden]]:
    """Those whose queues we could never read, beside one whose queues we can, with the refusals.

    Whoever set the rights may want only that other one."""
    refused = {
        scheduler: refusals
        for scheduler in served
        if len(served) > 1
        and not Installation(cluster, scheduler).was_read
        and (
            refusals := _refusals_of_all_queues(client, Installation(cluster, scheduler), versions)
        )
    }
    return refused if len(refused) < len(served) else {}


def _refusals_of_all_queues(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> dict[Source, Forbidden]:
    """In one namespace, its work counts too."""
    refusals, namespace = {}, installation.cluster.namespace
    for source in installation.sources:
        if source.required and (namespace or source.table == Table.QUEUES):
            path = source.kind.collection_path(versions[source.kind], namespace)
            try:
                client.get(Raw, path, {"limit": 1})
            except Forbidden as error:
                refusals[source] = error
                continue
            except KubeError:
                pass  # The poll itself meets this fault.
            return {}
    return refusals


def _required(scheduler: Scheduler) -> list[Source]:
    return [source for source in scheduler.sources if source.required]
