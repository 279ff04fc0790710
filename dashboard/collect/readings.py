"""Defines what a poll or a dump hands over to be stored, and what storing it gives back."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from django.db.models import Model, QuerySet
from msgspec import json

from dashboard.domain.history.run_pods import PodSpan
from dashboard.domain.nodes import NodeUsage
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import Record, UnparsedObject
from dashboard.kube.sync import Cursor, KindChanges
from dashboard.models import Installation
from dashboard.schedulers.base import Scheduler, Source

M = TypeVar("M", bound=Model)

Parsed = Record | UnparsedObject


def source_digest(package: Path) -> str:
    """Return a digest of all code that takes part in making rows of a cluster's objects."""
    digest = blake2b(digest_size=8)
    for folder in ("kube", "domain", "schedulers", "collect", "models"):
        for module in sorted((package / folder).rglob("*.py")):
            digest.update(module.read_bytes())
    return digest.hexdigest()


SOURCE_DIGEST = source_digest(Path(__file__).parent.parent)


def parser_version() -> str:
    """Return a digest of the code and the settings that decide how objects are parsed.

    A kind that was last listed under another version is listed again, and all that follows from it
    is recomputed. The version is derived, so nobody can forget to raise it. It changes more often
    than it must, which costs one list of the sort that polls make every hour."""
    return blake2b(json.encode([SOURCE_DIGEST, settings.SUBMITTER_KEYS]), digest_size=8).hexdigest()


@dataclass
class Reading:
    """Holds what a poll or a dump has of one kind."""

    scheduler: Scheduler
    source: Source
    changes: KindChanges[Parsed] = field(default_factory=KindChanges)
    cursor: Cursor | None = None
    refusal: str = ""  # Why it could not be read. What is stored then stays.
    is_forbidden: bool = False  # The refusal is no passing fault.
    is_left_out: bool = False  # Because of the refusal, its whole scheduler is left out.
    is_served: bool = True


class PodSubmitter(NamedTuple):
    """Holds the submitter that a pod names. Of a workload's pods, the lowest of these counts."""

    key_position: int  # In `settings.SUBMITTER_KEYS`.
    created_at: int  # In Unix seconds.
    name: str


@dataclass
class ChangeSet:
    """Says what a poll has changed in the rows of one scheduler. `|` joins two of them.

    Each function that writes during a poll returns one. The poll derives from their sum what it
    must recompute, and whether cached pages and queries are out of date."""

    # These queues' own objects changed or went, or they lost a child.
    edited_queues: set[QueueKey] = field(default_factory=set)
    # These changed in more than what their status counts.
    reconfigured_queues: set[QueueKey] = field(default_factory=set)
    # These are new, gone, or under another parent.
    moved_queues: set[QueueKey] = field(default_factory=set)
    # In these, a workload came, changed or went.
    workload_queues: set[QueueKey] = field(default_factory=set)
    # On these flavors, a workload's topology assignment came, changed or went.
    flavors_with_new_assignments: set[str] = field(default_factory=set)
    # A part of the workloads with these uids changed.
    workloads_with_new_parts: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    # In these namespaces, an object such as a LimitRange or a ResourceQuota changed.
    namespaces_with_new_limits: set[str] = field(default_factory=set)
    # These objects, such as flavors or the scheduler's configuration, can bear on any queue.
    shared_objects: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)  # These came, went, or changed in themselves.
    replaced_node_records: set[str] = field(default_factory=set)  # Their earlier records, as JSON.
    nodes_with_new_usage: set[str] = field(default_factory=set)
    earlier_node_usage: dict[str, NodeUsage] = field(default_factory=dict)  # Of the same nodes.
    # On these nodes, pods outside any queue now hold other amounts of devices.
    nodes_with_new_unqueued_devices: set[str] = field(default_factory=set)
    # A pod of the workloads with these uids, or in these namespaces, came, changed or went.
    workloads_with_new_pods: set[str] = field(default_factory=set)
    namespaces_with_new_pods: set[str] = field(default_factory=set)
    # An object of these kinds can no longer be parsed, or can be again.
    parse_errors: set[Source] = field(default_factory=set)
    # These kinds have become readable, or have ceased to be.
    readability: set[Source] = field(default_factory=set)

    # The stats or pending causes of these queues were written.
    reassessed_queues: set[QueueKey] = field(default_factory=set)
    capacity_rows: set[str] = field(default_factory=set)  # By name.
    # The taints that the pods of these flavors are taken to tolerate have changed.
    flavors_with_new_tolerations: set[str] = field(default_factory=set)
    workloads_with_new_node_causes: set[str] = field(default_factory=set)  # By uid.
    workloads_with_new_submitters: set[str] = field(default_factory=set)  # By uid.
    resized_runs: set[int] = field(default_factory=set)  # What they hold or run has changed.
    findings: set[str] = field(default_factory=set)  # By digest.
    stalls: set[str] = field(default_factory=set)  # Lasting ones that came, changed or went.
    observed_steps: set[int] = field(default_factory=set)  # Their outcomes or intents changed.

    # The rest stands for no write, and only calls for recomputing.
    listed: set[Source] = field(default_factory=set)  # These kinds were listed in full.
    reparsed: set[Source] = field(default_factory=set)  # And these by a new parser version.
    unconfirmed_queues: set[QueueKey] = field(default_factory=set)  # The next poll looks again.
    # These pods have ended or gone since the last poll. They are listed by their workload's uid.
    ended_pods: dict[str, list[PodSpan]] = field(default_factory=dict)
    # By a workload's uid, this is whom its new, relabelled and ended pods name.
    pod_submitters: dict[str, PodSubmitter] = field(default_factory=dict)
    # Each is a workload's uid, and a submitter that its object or one of its pods no longer names.
    removed_submitters: set[tuple[str, str]] = field(default_factory=set)

    def __or__(self, other: "ChangeSet") -> "ChangeSet":
        return ChangeSet(**{name: own | getattr(other, name) for name, own in vars(self).items()})

    @property
    def may_affect_setup(self) -> bool:
        """Tell whether the scheduler's `Setup`, or the nodes behind any queue, may have changed."""
        return self.affects_all_queues or bool(self.nodes)

    @property
    def affects_all_queues(self) -> bool:
        return bool(self.shared_objects or self.readability or self.reparsed)

    @property
    def has_writes(self) -> bool:
        unwritten = (
            *("listed", "reparsed", "unconfirmed_queues", "ended_pods"),
            *("pod_submitters", "removed_submitters"),
        )
        return any(members for name, members in vars(self).items() if name not in unwritten)


@dataclass(frozen=True)
class PollScope(Installation):
    """Stands for one scheduler on one cluster, at the time of one poll."""

    at: datetime
    is_dated: bool = True  # If False, `at` is only when a dump was loaded.

    def rows(self, model: type[M]) -> QuerySet[M]:
        """Select this scheduler's rows. A copy costs far less than building the filter anew."""
        if model not in self._rows:
            self._rows[model] = model._default_manager.filter(**self.columns)
        return self._rows[model].all()

    @cached_property
    def _rows(self) -> dict[type[Model], QuerySet[Any]]:
        return {}
