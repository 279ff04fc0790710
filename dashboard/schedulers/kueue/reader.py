"""Lists the kinds that Queuedeck reads for Kueue, and gives each its parser."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Raw

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Record, Setup, SupportRecord
from dashboard.kube.kinds import (
    DEPLOYMENT,
    LIMIT_RANGE,
    NAMESPACE,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    Kind,
)
from dashboard.schedulers import deployments, limit_ranges, resource_quotas
from dashboard.schedulers.base import Options, Reader, Source, Table
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing import queues, support, workloads
from dashboard.schedulers.kueue.rules import RULEBOOK
from dashboard.schedulers.wire import parse_namespace

DEPLOYMENT_NAME = deployments.deployment_option("kueue-system/kueue-controller-manager")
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
    Source(LIMIT_RANGE, Table.SUPPORT, "the default and the allowed requests of a namespace"),
    Source(RUNTIME_CLASS, Table.SUPPORT, "what a runtime adds to a pod's requests"),
    Source(RESOURCE_QUOTA, Table.SUPPORT, "whether a namespace has room for a job's pods"),
    deployments.deployment_source(DEPLOYMENT_NAME),
)
_PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    kinds.CLUSTER_QUEUE: partial(queues.parse_queue, Level.CLUSTER_QUEUE),
    kinds.LOCAL_QUEUE: partial(queues.parse_queue, Level.LOCAL_QUEUE),
    kinds.WORKLOAD: workloads.parse_workload,
    kinds.COHORT: partial(queues.parse_queue, Level.COHORT),
    kinds.FLAVOR: support.parse_flavor,
    kinds.ADMISSION_CHECK: support.parse_admission_check,
    kinds.PRIORITY_CLASS: support.parse_priority_class,
    kinds.TOPOLOGY: support.parse_topology,
    NAMESPACE: parse_namespace,
    LIMIT_RANGE: limit_ranges.parse_limit_range,
    RUNTIME_CLASS: limit_ranges.parse_runtime_class,
    RESOURCE_QUOTA: resource_quotas.parse_resource_quota,
    DEPLOYMENT: partial(deployments.parse_deployment, image="kueue", container="manager"),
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

    def set_up(self, options: Options, objects: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
        return Setup(release=deployments.release_in(options, objects))  # Its queues tell the rest.
