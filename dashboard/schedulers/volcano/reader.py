"""Which kinds Volcano has, and how each is read."""

from collections.abc import Callable
from functools import partial

from msgspec import Raw

from dashboard.domain.queues import Level
from dashboard.domain.records import Record
from dashboard.kube.kinds import CONFIG_MAP, DEPLOYMENT, NAMESPACE, NODE, PRIORITY_CLASS, Kind
from dashboard.schedulers.base import Reader, Source, Table
from dashboard.schedulers.deployments import deployment_option, deployment_source, parse_deployment
from dashboard.schedulers.volcano import configuration, kinds
from dashboard.schedulers.volcano.parsing import pod_groups, queues, support, vcjobs, workloads
from dashboard.schedulers.volcano.rules import RULEBOOK
from dashboard.schedulers.wire import parse_namespace

DEPLOYMENT_NAME = deployment_option("volcano-system/volcano-scheduler")
_SOURCES = (
    Source(
        kinds.QUEUE, Table.QUEUES, "queues, and all quota", required=True, is_named_by_jobs=True
    ),
    Source(kinds.POD_GROUP, Table.WORKLOAD_PARTS, "counts and demand", required=True),
    Source(
        kinds.JOB, Table.WORKLOAD_PARTS, "finished vcjobs, and what a vcjob asks beyond its gang"
    ),
    Source(PRIORITY_CLASS, Table.SETUP, "the priority of jobs"),
    Source(NODE, Table.SETUP, "maximum, available and lent"),
    Source(NAMESPACE, Table.SUPPORT, "reports by label"),
    Source(
        CONFIG_MAP,
        Table.SETUP,
        "deserved, borrowed, available and lent, unless QUEUEDECK_VOLCANO_PLUGIN is set",
        named_by=configuration.CONFIG_MAP_NAME,
    ),
    deployment_source(DEPLOYMENT_NAME),
)
_PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    kinds.QUEUE: queues.parse_queue,
    kinds.POD_GROUP: pod_groups.parse_pod_group,
    kinds.JOB: vcjobs.parse_job,
    PRIORITY_CLASS: support.parse_priority_class,
    NODE: support.parse_node,
    NAMESPACE: parse_namespace,
    CONFIG_MAP: configuration.parse_config_map,
    DEPLOYMENT: partial(parse_deployment, image="vc-scheduler", container="-scheduler"),
}


def _level_of(has_children: bool) -> Level:
    return Level.COHORT if has_children else Level.CLUSTER_QUEUE


class VolcanoReader(Reader):
    name = "volcano"
    title = "Volcano"
    sources: tuple[Source, ...] = _SOURCES
    rulebook = RULEBOOK

    set_up = staticmethod(configuration.set_up)
    assemble = staticmethod(workloads.assemble)
    level_of = staticmethod(_level_of)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSERS[kind](raw)
