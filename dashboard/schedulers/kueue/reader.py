"""Lists the kinds that Queuedeck reads for Kueue, and gives each its parser."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from msgspec import Raw

from dashboard.domain.devices import DeviceClassRecord, QuotaNames
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Record, Setup
from dashboard.kube.kinds import (
    CONFIG_MAP,
    DEPLOYMENT,
    LIMIT_RANGE,
    NAMESPACE,
    PRIORITY_CLASS,
    RESOURCE_CLAIM_TEMPLATE,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    Kind,
)
from dashboard.schedulers import (
    autoscalers,
    deployments,
    devices,
    limit_ranges,
    nodes,
    priority_classes,
    resource_quotas,
)
from dashboard.schedulers.base import Reader, Source, Table
from dashboard.schedulers.kueue import installation, kinds
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.parsing import (
    claim_templates,
    configuration,
    multikueue,
    queues,
    support,
    workloads,
)
from dashboard.schedulers.kueue.rules import RULEBOOK
from dashboard.schedulers.wire import parse_namespace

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
    Source(kinds.ADMISSION_CHECK, Table.SETUP, "which check breaks a queue, or is MultiKueue's"),
    Source(kinds.PRIORITY_CLASS, Table.SUPPORT, "priority classes in the fit check"),
    Source(kinds.TOPOLOGY, Table.SUPPORT, "which topology breaks a queue"),
    Source(NAMESPACE, Table.SUPPORT, "whether a queue selects a namespace, and reports by label"),
    nodes.NODE_SOURCE,
    nodes.POD_SOURCE,
    *devices.SOURCES,
    *autoscalers.SOURCES,
    limit_ranges.LIMIT_RANGE_SOURCE,
    limit_ranges.RUNTIME_CLASS_SOURCE,
    resource_quotas.RESOURCE_QUOTA_SOURCE,
    Source(
        PRIORITY_CLASS,
        Table.SUPPORT,
        "the priority that a job gets from its pods",
        is_optional_in_dumps=True,
    ),
    Source(
        RESOURCE_CLAIM_TEMPLATE,
        Table.SUPPORT,
        "the devices that a job claims",
        is_quiet=True,
        is_optional_in_dumps=True,
    ),
    Source(
        kinds.MULTIKUEUE_CLUSTER,
        Table.SETUP,
        "which MultiKueue workers are disconnected",
        is_quiet=True,
        is_optional_in_dumps=True,
    ),
    Source(
        kinds.MULTIKUEUE_CONFIG,
        Table.SETUP,
        "the MultiKueue workers of a queue",
        is_quiet=True,
        is_optional_in_dumps=True,
    ),
    Source(
        CONFIG_MAP,
        Table.SETUP,
        "how Kueue rewrites requests, orders its queues and waits for pods",
        named_by=installation.CONFIG_MAP_NAME,
        locate=installation.locate_config_map,
        recognizes=installation.is_own_config_map,
        is_quiet=True,
    ),
    replace(
        deployments.deployment_source(installation.DEPLOYMENT_NAME),
        locate=installation.locate_deployment,
        recognizes=installation.is_own_deployment,
    ),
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
    kinds.MULTIKUEUE_CLUSTER: multikueue.parse_cluster,
    kinds.MULTIKUEUE_CONFIG: multikueue.parse_config,
    NAMESPACE: parse_namespace,
    **nodes.PARSERS,
    **devices.PARSERS,
    **autoscalers.PARSERS,
    LIMIT_RANGE: limit_ranges.parse_limit_range,
    RUNTIME_CLASS: limit_ranges.parse_runtime_class,
    RESOURCE_QUOTA: resource_quotas.parse_resource_quota,
    PRIORITY_CLASS: priority_classes.parse_priority_class,
    RESOURCE_CLAIM_TEMPLATE: claim_templates.parse_claim_template,
    CONFIG_MAP: configuration.parse_config_map,
    DEPLOYMENT: installation.parse_deployment,
}


def _implied_cohort(key: QueueKey) -> QueueRecord | None:
    return QueueRecord(Level.COHORT, key.name, implicit=True) if key.level == Level.COHORT else None


class KueueReader(Reader):
    name = "kueue"
    title = "Kueue"
    sources: tuple[Source, ...] = _SOURCES
    rulebook = RULEBOOK
    pod_sets_field = "podSets"
    set_up = staticmethod(installation.set_up)
    implied_queue = staticmethod(_implied_cohort)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSERS[kind](raw)

    def quota_names_of_devices(
        self, setup: Setup, classes: Sequence[DeviceClassRecord], /
    ) -> QuotaNames:
        settings = configuration_of(setup) or Configuration()
        return QuotaNames(settings.device_resources, settings.measured_device_classes)
