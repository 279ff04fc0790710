"""Kueue, in its API versions v1beta2 and v1beta1."""

from collections.abc import Callable, Mapping

from msgspec import Raw

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Record
from dashboard.kube.kinds import NAMESPACE, Kind
from dashboard.schedulers.kueue import (
    figures,
    headroom,
    kinds,
    queues,
    stopping,
    support,
    workloads,
)
from dashboard.schedulers.protocol import Source, Table

_PARSERS: dict[Source, Callable[[bytes | Raw], Record]] = {
    Source(kinds.CLUSTER_QUEUE, Table.QUEUES, required=True): queues.parse_cluster_queue,
    Source(kinds.LOCAL_QUEUE, Table.QUEUES, required=True): queues.parse_local_queue,
    Source(kinds.WORKLOAD, Table.WORKLOADS, required=True): workloads.parse_workload,
    Source(kinds.COHORT, Table.QUEUES): queues.parse_cohort,
    Source(kinds.FLAVOR, Table.FLAVORS): support.parse_flavor,
    Source(kinds.ADMISSION_CHECK, Table.SUPPORT): support.parse_admission_check,
    Source(kinds.PRIORITY_CLASS, Table.SUPPORT): support.parse_priority_class,
    Source(kinds.TOPOLOGY, Table.SUPPORT): support.parse_topology,
    Source(NAMESPACE, Table.SUPPORT): support.parse_namespace,
}
_PARSER_OF_KIND = {source.kind: parser for source, parser in _PARSERS.items()}


class Kueue:
    name = "kueue"
    title = "Kueue"
    sources = tuple(_PARSERS)
    detail_words: Mapping[str, str] = workloads.DETAIL_WORDS
    eviction_words: Mapping[str, str] = workloads.EVICTION_WORDS
    why_counts_differ = (
        "That status can go stale, and leaves out work that is gated, backing off "
        "or in a paused local queue."
    )

    assess = staticmethod(figures.assess)
    quota_rows = staticmethod(headroom.quota_rows)
    actions = staticmethod(stopping.actions)
    plan = staticmethod(stopping.plan)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSER_OF_KIND[kind](raw)

    def implied_queue(self, key: QueueKey) -> QueueRecord | None:
        if key.level == Level.COHORT:
            return QueueRecord(Level.COHORT, key.name, implicit=True)
        return None
