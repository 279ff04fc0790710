"""Lists the kinds that a poll of Volcano reads, with the parser of each."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Raw

from dashboard.domain.devices import DeviceClassRecord, QuotaNames
from dashboard.domain.queues import Level
from dashboard.domain.records import Record, Setup
from dashboard.kube.kinds import (
    CONFIG_MAP,
    DEPLOYMENT,
    LIMIT_RANGE,
    NAMESPACE,
    NODE,
    PRIORITY_CLASS,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    Kind,
)
from dashboard.schedulers import (
    autoscalers,
    devices,
    limit_ranges,
    nodes,
    priority_classes,
    resource_quotas,
)
from dashboard.schedulers.base import Reader, Source, Table
from dashboard.schedulers.deployments import deployment_option, deployment_source, parse_deployment
from dashboard.schedulers.volcano import configuration
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP, QUEUE
from dashboard.schedulers.volcano.parsing import queues, workloads
from dashboard.schedulers.volcano.rules import RULEBOOK
from dashboard.schedulers.wire import parse_namespace

DEPLOYMENT_NAME = deployment_option("volcano-system/volcano-scheduler")
_SOURCES = (
    Source(QUEUE, Table.QUEUES, "queues, and all quota", required=True, is_named_by_jobs=True),
    Source(POD_GROUP, Table.WORKLOAD_PARTS, "counts and demand", required=True),
    Source(JOB, Table.WORKLOAD_PARTS, "finished vcjobs, and what a vcjob asks beyond its gang"),
    Source(PRIORITY_CLASS, Table.SETUP, "the priority of jobs"),
    Source(NODE, Table.NODES, "capacity, and maximum, available and lent"),
    nodes.POD_SOURCE,
    *devices.SOURCES,
    Source(NAMESPACE, Table.SUPPORT, "reports by label"),
    *autoscalers.SOURCES,
    limit_ranges.LIMIT_RANGE_SOURCE,
    limit_ranges.RUNTIME_CLASS_SOURCE,
    resource_quotas.RESOURCE_QUOTA_SOURCE,
    Source(
        CONFIG_MAP,
        Table.SETUP,
        "deserved, borrowed, available and lent, unless QUEUEDECK_VOLCANO_PLUGIN is set",
        named_by=configuration.CONFIG_MAP_NAME,
    ),
    deployment_source(DEPLOYMENT_NAME),
)
_PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    QUEUE: queues.parse_queue,
    POD_GROUP: workloads.parse_pod_group,
    JOB: workloads.parse_vcjob,
    PRIORITY_CLASS: priority_classes.parse_priority_class,
    **nodes.PARSERS,
    **devices.PARSERS,
    **autoscalers.PARSERS,
    NAMESPACE: parse_namespace,
    LIMIT_RANGE: limit_ranges.parse_limit_range,
    RUNTIME_CLASS: limit_ranges.parse_runtime_class,
    RESOURCE_QUOTA: resource_quotas.parse_resource_quota,
    CONFIG_MAP: configuration.parse_config_map,
    DEPLOYMENT: partial(parse_deployment, image="vc-scheduler", container="-scheduler"),
}


def _queue_level(has_children: bool) -> Level:
    return Level.COHORT if has_children else Level.CLUSTER_QUEUE


class VolcanoReader(Reader):
    name = "volcano"
    title = "Volcano"
    sources: tuple[Source, ...] = _SOURCES
    rulebook = RULEBOOK
    pod_sets_field = "tasks"

    set_up = staticmethod(configuration.set_up)
    with_nodes = staticmethod(configuration.with_nodes)
    assemble = staticmethod(workloads.assemble)
    level_of = staticmethod(_queue_level)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSERS[kind](raw)

    def quota_names_of_devices(
        self, setup: Setup, classes: Sequence[DeviceClassRecord], /
    ) -> QuotaNames:
        return QuotaNames(
            {
                record.name: record.extended_resource or f"deviceclass/{record.name}"
                for record in classes
            }
        )
