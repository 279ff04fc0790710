"""Which kinds Kueue has, and how each is read."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Raw

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Record, Setup, SupportRecord
from dashboard.kube.kinds import DEPLOYMENT, NAMESPACE, Kind
from dashboard.schedulers.base import Options, Reader, Source, Table
from dashboard.schedulers.deployments import (
    deployment_option,
    deployment_source,
    parse_deployment,
    release_in,
)
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing import queues, support, workloads
from dashboard.schedulers.kueue.rules import RULEBOOK
from dashboard.schedulers.wire import parse_namespace

DEPLOYMENT_NAME = deployment_option("kueue-system/kueue-controller-manager")
_SOURCES = (
    Source(kinds.CLUSTER_QUEUE, Table.QUEUES, "cluster queues, and all quota", required=True),
    Source(
        kinds.LOCAL_QUEUE,
        Table.QUEUES,
        "local queues, and pending counts",
        required=True,
        is_named_by_jobs=True,
    ),
    Source(kinds.WORKLOAD, Table.WORKLOADS, "workloads, counts and demand", required=True),
    Source(kinds.COHORT, Table.QUEUES, "available, maximum and lent inside a cohort"),
    Source(kinds.FLAVOR, Table.FLAVORS, "flavors, and demand by flavor"),
    Source(kinds.ADMISSION_CHECK, Table.SUPPORT, "which check breaks a queue"),
    Source(kinds.PRIORITY_CLASS, Table.SUPPORT, "priority classes in the fit check"),
    Source(kinds.TOPOLOGY, Table.SUPPORT, "which topology breaks a queue"),
    Source(NAMESPACE, Table.SUPPORT, "whether a queue selects a namespace, and reports by label"),
    deployment_source(DEPLOYMENT_NAME),
)
_PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    kinds.CLUSTER_QUEUE: queues.parse_cluster_queue,
    kinds.LOCAL_QUEUE: queues.parse_local_queue,
    kinds.WORKLOAD: workloads.parse_workload,
    kinds.COHORT: queues.parse_cohort,
    kinds.FLAVOR: support.parse_flavor,
    kinds.ADMISSION_CHECK: support.parse_admission_check,
    kinds.PRIORITY_CLASS: support.parse_priority_class,
    kinds.TOPOLOGY: support.parse_topology,
    NAMESPACE: parse_namespace,
    DEPLOYMENT: partial(parse_deployment, image="kueue", container="manager"),
}


def _implied_cohort(key: QueueKey) -> QueueRecord | None:
    return QueueRecord(Level.COHORT, key.name, implicit=True) if key.level == Level.COHORT else None


class KueueReader(Reader):
    name = "kueue"
    title = "Kueue"
    sources: tuple[Source, ...] = _SOURCES
    rulebook = RULEBOOK
    implied_queue = staticmethod(_implied_cohort)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSERS[kind](raw)

    def set_up(self, options: Options, found: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
        return Setup(release=release_in(options, found))  # Its queues tell the rest.
