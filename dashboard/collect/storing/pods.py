"""Stores the pods that have not ended, each with its workload."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain

from django.db.models import QuerySet
from msgspec import json
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import Writer, batched, larger_page_cache
from dashboard.collect.readings import ChangeSet, Parsed
from dashboard.collect.storing.pod_links import WorkloadFinder, pods_to_link_again
from dashboard.collect.storing.submitters import note_pod_submitter
from dashboard.domain.history.run_pods import PodSpan
from dashboard.domain.history.series import to_epoch
from dashboard.domain.nodes import PodRecord
from dashboard.domain.records import UnparsedObject
from dashboard.kube.packed_list import PackedList
from dashboard.kube.sync import KindChanges
from dashboard.models import Cluster, Pod
from dashboard.models.nodes import POD_COLUMNS, stored_pod_records

_PodName = tuple[str, str]  # Its namespace and name.
_MAX_STATUS_DELAY = 300  # A kubelet reports the end of a pod within so many seconds.


class PodStore:
    """Writes a cluster's pods, and notes which nodes and workloads that concerns."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._rows = cluster, Pod.objects.filter(cluster=cluster)
        self.changed_nodes: set[str] = set()
        self.changes = ChangeSet()

    def store(self, changes: KindChanges[Parsed], *, were_read: bool) -> None:
        """Write the pods that differ, and delete those that have ended. Workloads come first.

        `were_read` says whether the last poll read pods too."""
        with larger_page_cache():
            self._note_ended(changes, self._cluster.polled_at if were_read else None)
            gone = self._save_list(changes) if changes.complete else self._save_events(changes)
            gone.difference_update(map(_name_of, changes.present.of(UnparsedObject)))
            for names in batched(sorted(gone)):  # A batch then has few namespaces.
                self._delete(names)

    def follow_workloads(self, at: datetime) -> None:
        """Link again the pods that were read before their workload, or that have outlived it."""
        batches = pods_to_link_again(self._cluster, at)
        self._link_and_save(PackedList(pod for rows in batches for pod in stored_pod_records(rows)))

    def _note_ended(self, changes: KindChanges[Parsed], since: datetime | None) -> None:
        """Hand on what no row will have of ended pods: submitters, and the times since then."""
        earliest = to_epoch(since) - _MAX_STATUS_DELAY if since else 0

        def has_new_times(pod: PodRecord) -> bool:
            return bool(pod.node and pod.released_at and pod.released_at >= earliest)

        deleted = (pod for pod in changes.gone if isinstance(pod, PodRecord))
        ended = PackedList(
            pod
            for pod in chain(deleted, filter(_has_ended, changes.present.of(PodRecord)))
            if pod.owners and (pod.submitter or has_new_times(pod))
        )
        if not ended:
            return
        finder = WorkloadFinder(self._cluster, ended)
        shared_requests: dict[bytes, dict[str, Decimal]] = {}
        for pod in map(finder.linked, ended):
            note_pod_submitter(self.changes, pod, None)
            if not has_new_times(pod):
                continue
            span = PodSpan(
                shared_requests.setdefault(json.encode(pod.requests), pod.requests),
                to_epoch(pod.created_at) if pod.created_at else 0,
                *(pod.bound_at, pod.started_at, pod.stopped_at, pod.released_at),
                has_succeeded=pod.phase == "Succeeded",
            )
            for uid in filter(None, (pod.workload_uid, pod.second_workload_uid)):
                self.changes.ended_pods.setdefault(uid, []).append(span)

    def _save_list(self, changes: KindChanges[Parsed]) -> set[_PodName]:
        """Save the pods of a full list, and return the stored ones that it lacks."""
        gone = set(self._rows.values_list("namespace", "name").iterator())
        finder = WorkloadFinder(self._cluster, _unfinished(changes.present.of(PodRecord)))
        for pods in batched(_unfinished(changes.present.of(PodRecord))):
            known = gone.intersection(map(_name_of, pods))
            gone -= known
            self._save(list(map(finder.linked, pods)), self._stored(known))
        return gone

    def _save_events(self, changes: KindChanges[Parsed]) -> set[_PodName]:
        """Save the pods that a watch has found, and return those that have ended or gone."""
        gone, unlinked = set(map(_name_of, changes.gone)), PackedList[PodRecord]()
        for pods in batched(changes.present.of(PodRecord)):
            unfinished = list(_unfinished(pods))
            gone.update(_name_of(pod) for pod in pods if pod.has_ended)
            gone.difference_update(map(_name_of, unfinished))
            unlinked.extend(self._save_linked(unfinished))
        self._link_and_save(unlinked)
        return gone

    def _save_linked(self, pods: Sequence[PodRecord]) -> list[PodRecord]:
        """Save the pods whose stored link to a workload still holds, and return the others."""
        stored, linked, unlinked = self._stored(map(_name_of, pods)), [], []
        for pod in pods:
            if (earlier := stored.get(_name_of(pod))) and _keeps_its_workload(earlier, pod):
                first, second = earlier.workload_uid, earlier.second_workload_uid
                linked.append(replace(pod, workload_uid=first, second_workload_uid=second))
            else:
                unlinked.append(pod)
        self._save(linked, stored)
        return unlinked

    def _link_and_save(self, pods: PackedList[PodRecord]) -> None:
        finder = WorkloadFinder(self._cluster, pods)
        for batch in batched(pods):
            self._save(list(map(finder.linked, batch)), self._stored(map(_name_of, batch)))

    def _save(self, pods: Sequence[PodRecord], stored: dict[_PodName, PodRecord]) -> None:
        changed = {_name_of(pod): pod for pod in pods if stored.get(_name_of(pod)) != pod}
        self._note([*changed.values(), *filter(None, map(stored.get, changed))])
        for name, pod in changed.items():
            note_pod_submitter(self.changes, pod, stored.get(name))
        writer = Writer(Pod, POD_COLUMNS, cluster_id=self._cluster.pk)
        rows = [writer.row(astuple(pod)) for pod in changed.values()]
        writer.upsert(rows, unique=("cluster_id", "name", "namespace"))

    def _delete(self, names: Collection[_PodName]) -> None:
        if stored := self._stored(names):
            self._note(stored.values())
            rows = self._named(stored).values_list("pk", "namespace", "name")
            pks = [pk for pk, namespace, name in rows if (namespace, name) in stored]
            Pod.objects.filter(pk__in=pks).delete()

    def _stored(self, names: Iterable[_PodName]) -> dict[_PodName, PodRecord]:
        wanted = set(names)
        pods = stored_pod_records(self._named(wanted))
        return {_name_of(pod): pod for pod in pods if _name_of(pod) in wanted}

    def _named(self, names: Collection[_PodName]) -> QuerySet[Pod]:
        """Select these pods, and perhaps namesakes in the same namespaces."""
        namespaces = {namespace for namespace, _ in names}
        return self._rows.filter(name__in={name for _, name in names}, namespace__in=namespaces)

    def _note(self, pods: Iterable[PodRecord]) -> None:
        for pod in pods:
            uids = pod.workload_uid, pod.second_workload_uid
            self.changed_nodes.update(filter(None, [pod.node]))
            self.changes.workloads_with_new_pods.update(filter(None, uids))
            self.changes.namespaces_with_new_pods.add(pod.namespace)


def _unfinished(pods: Iterable[PodRecord]) -> Iterator[PodRecord]:
    return (pod for pod in pods if not pod.has_ended)


def _has_ended(pod: PodRecord) -> bool:
    return pod.has_ended


def _name_of(pod: Parsed) -> _PodName:
    return getattr(pod, "namespace", ""), pod.name


def _keeps_its_workload(earlier: PodRecord, pod: PodRecord) -> bool:
    """Tell whether a search would find the same. A stopping pod may have a deleted workload."""
    may_gain_one = pod.is_terminating and not (earlier.is_terminating or earlier.workload_uid)
    return (earlier.owners, earlier.created_at) == (pod.owners, pod.created_at) and not may_gain_one
