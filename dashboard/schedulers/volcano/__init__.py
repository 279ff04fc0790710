"""Volcano, from v1.5 to v1.15."""

from collections.abc import Callable

from msgspec import Raw

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Record
from dashboard.kube.kinds import CONFIG_MAP, NODE, PRIORITY_CLASS, Kind
from dashboard.schedulers.lookups import Lookups
from dashboard.schedulers.protocol import Actor, Option, Source, Table
from dashboard.schedulers.volcano import (
    figures,
    headroom,
    kinds,
    notes,
    queues,
    setup,
    submissions,
    workloads,
)
from dashboard.schedulers.volcano.acting import VolcanoActor, closing
from dashboard.schedulers.volcano.examiner import VolcanoExaminer
from dashboard.schedulers.volcano.lookups import VolcanoLookups
from dashboard.schedulers.volcano.simulation.forecast import simulate
from dashboard.schedulers.volcano.words import WORDS

_SOURCES = (
    Source(kinds.QUEUE, Table.QUEUES, "queues, and all quota", required=True),
    Source(kinds.POD_GROUP, Table.WORKLOAD_PARTS, "counts and demand", required=True),
    Source(
        kinds.JOB, Table.WORKLOAD_PARTS, "finished vcjobs, and what a vcjob asks beyond its gang"
    ),
    Source(PRIORITY_CLASS, Table.SETUP, "the priority of jobs"),
    Source(NODE, Table.SETUP, "maximum, available and lent"),
    Source(
        CONFIG_MAP,
        Table.SETUP,
        "deserved, borrowed, available and lent, unless QUEUEDECK_VOLCANO_PLUGIN is set",
        named_by=setup.CONFIG_MAP_NAME,
    ),
)
_PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    kinds.QUEUE: queues.parse_queue,
    kinds.POD_GROUP: workloads.parse_pod_group,
    kinds.JOB: workloads.parse_job,
    PRIORITY_CLASS: setup.parse_priority_class,
    NODE: setup.parse_node,
    CONFIG_MAP: setup.parse_config_map,
}


class Volcano:
    name = "volcano"
    title = "Volcano"
    words = WORDS
    lookups: Lookups = VolcanoLookups()
    actor: Actor = VolcanoActor()
    sources: tuple[Source, ...] = _SOURCES
    options: tuple[Option, ...] = (setup.PLUGIN, setup.CONFIG_MAP_NAME, closing.COMMAND_NAMESPACE)
    deployment = ("volcano-system", "volcano-scheduler")
    shares_nodes = True
    direct_levels: tuple[Level, ...] = (Level.CLUSTER_QUEUE, Level.COHORT)

    set_up = staticmethod(setup.set_up)
    assemble = staticmethod(workloads.assemble)
    assess = staticmethod(figures.assess)
    quota_rows = staticmethod(headroom.quota_rows)
    totals = staticmethod(headroom.totals)
    quota_notes = staticmethod(notes.quota_notes)
    examine = staticmethod(VolcanoExaminer)
    queue_named_by = staticmethod(submissions.queue_named_by)
    read_job = staticmethod(submissions.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    foresee = staticmethod(submissions.foresee)
    simulate = staticmethod(simulate)

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        return _PARSERS[kind](raw)

    def implied_queue(self, key: QueueKey) -> QueueRecord | None:
        return None

    def level_of(self, key: QueueKey, is_named_as_cohort: bool) -> str:
        return Level.COHORT if is_named_as_cohort else Level.CLUSTER_QUEUE
