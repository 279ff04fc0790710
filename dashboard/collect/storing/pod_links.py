"""Finds the workload of each pod, by the keys of `schedulers/pod_owners.py`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet
from msgspec.structs import replace

from dashboard.collect.bulk import BATCH_SIZE, batched
from dashboard.domain.history.series import micros
from dashboard.domain.nodes import PodRecord
from dashboard.domain.workloads import ENDED_STATES, HOLDING_STATES
from dashboard.models import Cluster, Pod, Workload
from dashboard.models.nodes import LINK_ORDER, pods_of_workloads
from dashboard.schedulers.pod_owners import keys_of_workload, names_in

_Key = tuple[str, str]  # A namespace, and a key within it.
_NAME_COLUMNS = "namespace", "scheduler", "uid", "name", "job_group", "job_kind", "job_name"
_MAX_CANDIDATES = 20  # For one key.
_MAX_NAMES = 20 * BATCH_SIZE  # In one query. With more, all workloads of the namespaces are read.
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class _Candidate(NamedTuple):
    """Describes a workload that shares a key with a pod."""

    scheduler: str
    uid: str
    state: str
    created_at: datetime | None
    deleted_at: datetime | None

    def could_have(self, pod: PodRecord) -> bool:
        """Tell whether the pod can be its own. Once deleted, it has only pods that are stopping."""
        if not self.deleted_at:
            return True
        return pod.is_terminating and (pod.created_at or _LONG_AGO) <= self.deleted_at

    def rank(self, pod: PodRecord, key_index: int) -> tuple[bool, bool, int, bool, float]:
        """Return a sort key that is lowest for the pod's most likely workload."""
        created_at = self.created_at or _LONG_AGO
        # When a job is deleted and made again, its old pods are still stopping for a while.
        is_too_new = pod.is_terminating and created_at > (pod.created_at or created_at)
        # An elastic job's pods outlive the workload that they name, and pass to its successor.
        has_ended, is_waiting = self.state in ENDED_STATES, self.state not in HOLDING_STATES
        return is_too_new, has_ended, key_index, is_waiting, -created_at.timestamp()


class WorkloadFinder:
    """Links pods to workloads. It reads the workloads of each namespace once at most."""

    def __init__(self, cluster: Cluster, pods: Iterable[PodRecord]) -> None:
        keys = {(pod.namespace, key) for pod in pods for key in pod.owners.split()}
        self._candidates = _workloads_with(cluster, keys)

    def linked(self, pod: PodRecord) -> PodRecord:
        """Return one of those pods with its workload, and with any under a second scheduler."""
        ranked = [
            (candidate.rank(pod, index), candidate)
            for index, key in enumerate(pod.owners.split())
            for candidate in self._candidates.get((pod.namespace, key), ())
            if candidate.could_have(pod)
        ]
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        best = {candidate.scheduler: candidate.uid for _, candidate in ranked}
        first, second, *_ = *(best[name] for name in LINK_ORDER if name in best), "", ""
        return replace(pod, workload_uid=first, second_workload_uid=second)


def _workloads_with(cluster: Cluster, keys: Collection[_Key]) -> dict[_Key, list[_Candidate]]:
    """Return the workloads that have each key."""
    rows = Workload.objects.filter(cluster=cluster)
    names = {name for _, key in keys for name in names_in(key)}
    if len(names) <= _MAX_NAMES:
        rows = rows.filter(Q(name__in=names) | Q(job_name__in=names))
    columns = *_NAME_COLUMNS, "state", "created_at", "deleted_at"
    candidates = defaultdict(list)
    for namespaces in batched({namespace for namespace, _ in keys}):
        for row in rows.filter(namespace__in=namespaces).values_list(*columns).iterator():
            namespace, scheduler, uid = row[:3]
            for key in keys_of_workload(*row[1 : len(_NAME_COLUMNS)]):
                if (namespace, key) in keys:
                    facts = row[len(_NAME_COLUMNS) :]
                    candidates[namespace, key].append(_Candidate(scheduler, uid, *facts))
    return {key: _without_the_oldest(found) for key, found in candidates.items()}


def _without_the_oldest(candidates: list[_Candidate]) -> list[_Candidate]:
    """Keep a job that is made again every minute from costing more with each run."""
    candidates.sort(key=lambda row: (row.state not in ENDED_STATES, row.created_at or _LONG_AGO))
    return candidates[-_MAX_CANDIDATES:]


def pods_to_link_again(cluster: Cluster, at: datetime) -> Iterator[QuerySet[Pod]]:
    """Select, in batches, the pods that may belong to a workload that this poll has written."""
    workloads, keys = Workload.objects.filter(cluster=cluster), set[_Key]()
    written = workloads.filter(deleted_at=None, unchanged_since=micros(at))
    for rows in (written, workloads.filter(deleted_at=at)):
        for namespace, *names in rows.values_list(*_NAME_COLUMNS).iterator():
            keys.update((namespace, key) for key in keys_of_workload(*names))
    pods, pks = Pod.objects.filter(cluster=cluster), set[int]()
    # Where both schedulers are installed, a pod may still lack its workload under the second.
    has_both = len(cluster.schedulers) > 1
    lacks_a_workload = Q(second_workload_uid="") if has_both else Q(workload_uid="")
    namesakes = _workloads_with(cluster, keys).values()
    for uids in batched({candidate.uid for found in namesakes for candidate in found}):
        pks.update(pods_of_workloads([cluster.pk], uids).values_list("pk", flat=True))
    for namespaces in batched({namespace for namespace, _ in keys}):
        strays = pods.filter(lacks_a_workload, namespace__in=namespaces).exclude(owners="")
        for pk, namespace, owners in strays.values_list("pk", "namespace", "owners"):
            if any((namespace, key) in keys for key in owners.split()):
                pks.add(pk)
    return (Pod.objects.filter(pk__in=batch) for batch in batched(pks))
