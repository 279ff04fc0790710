"""Defines a cluster, one scheduler on it, and what all rows of that scheduler have."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

from django.conf import settings
from django.db import models
from msgspec import Struct

from dashboard.database import clock
from dashboard.domain.edits import TargetRecord
from dashboard.domain.nodes import ClusterNodes
from dashboard.domain.pending_queues import ReportedPosition
from dashboard.domain.records import Setup
from dashboard.kube.client import Client
from dashboard.kube.credentials import current_context
from dashboard.kube.kinds import Kind
from dashboard.kube.sync import Cursor
from dashboard.models import past, unstored_errors
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel
from dashboard.schedulers.base import Scheduler, Source, Table
from dashboard.schedulers.registry import SCHEDULERS


class KindState(Struct, frozen=True, omit_defaults=True):
    """Says how far polls have read one kind, and whether they still can."""

    was_read: bool = False  # It has been listed in full at some time.
    cursor: Cursor | None = None
    refused_since: datetime | None = None
    is_forbidden: bool = False
    parser_version: str = ""  # At its last full list. See `dashboard.collect.readings`.

    @property
    def is_usable(self) -> bool:
        """Tell whether what was last read still counts. It outlasts a fault, but not a 403."""
        return self.was_read and not self.is_forbidden

    @property
    def is_current(self) -> bool:
        """Tell whether the last poll read it. Only then is a missing object known not to exist."""
        return self.was_read and not self.refused_since


class Cluster(TimeAwareModel):
    """Holds everything that moves on every poll, so that a quiet poll writes this row alone."""

    name = models.TextField(unique=True)
    context = models.TextField(default="")  # Empty for a cluster that is loaded from dumps.
    uid = models.TextField(default="")  # Of kube-system. It shows if the context leads elsewhere.
    namespace = models.TextField(default="")  # The only one that is read, if any.
    # If one namespace is read, the scheduler tells its workloads' positions. They are by name.
    positions = record_field(dict[str, ReportedPosition], default=dict)
    schedulers = record_field(list[str], default=list)
    kinds = record_field(dict[str, KindState], default=dict)  # By "scheduler/Kind".
    setups = record_field(dict[str, Setup], default=dict)  # By scheduler.
    first_polled_at = models.DateTimeField(null=True)
    polled_at = models.DateTimeField(null=True)  # Queues and workloads were current then.
    attempted_at = models.DateTimeField(null=True)
    polls = models.BigIntegerField(default=0)  # All that have ended, well or not.
    failed_polls = models.BigIntegerField(default=0)
    poll_seconds = models.FloatField(null=True)  # How long the last one took.
    error = models.TextField(default="")
    warnings = record_field(list[str], default=list)
    is_interrupted = models.BooleanField(default=False)  # A poll has failed since `polled_at`.
    has_unconfirmed = models.BooleanField(default=False)  # See `QueueStats.unconfirmed`.
    reviewed = record_field(list[str], default=list)  # The schedulers whose rules have been run.
    # How far our clock was ahead of the API server's at the last poll, or 0 if they agreed.
    clock_lead_seconds = models.BigIntegerField(default=0, db_default=0)  # Negative if behind.
    clock_jumped_at = models.DateTimeField(null=True)  # Set until that lead has proved steady.
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_db(cls, *arguments: Any, **options: Any) -> Self:
        cluster = super().from_db(*arguments, **options)
        is_whole_and_current = not (past.shown() or cluster.get_deferred_fields())
        if is_whole_and_current and (error := unstored_errors.error_of(cluster)):
            cluster.error, cluster.is_interrupted = error, True
        return cluster

    @property
    def is_dump(self) -> bool:
        return not self.context

    @property
    def is_stale(self) -> bool:
        """Tell whether the last good poll is too old, or dated in the future and so of any age."""
        if self.is_dump or self.polled_at is None:
            return False
        now = past.now()
        if self.polled_at <= now + clock.MAX_SKEW:
            return self.was_silent_until(now)
        if self.is_dated_in_future or self.is_interrupted or not self.attempted_at:
            return True
        # Our clock is slow, and `polled_at` waits for it. Only the attempt has that clock's time.
        return abs(now - self.attempted_at) > timedelta(seconds=settings.STALE_SECONDS)

    @property
    def clock_lead(self) -> timedelta:
        return timedelta(seconds=self.clock_lead_seconds)

    @property
    def is_dated_in_future(self) -> bool:
        """Tell whether the last good poll is still to come, by our clock and the API server's."""
        latest_now = clock.now() - min(self.clock_lead, timedelta())
        return self.polled_at is not None and self.polled_at > latest_now + clock.MAX_SKEW

    def earliest_now(self) -> datetime:
        """Return the earlier of our time and the API server's, by which history is deleted."""
        return clock.now() - max(self.clock_lead, timedelta())

    def now_for_actions(self) -> datetime:
        """Return the time for timed actions, which is ours unless our clock has just jumped."""
        return self.earliest_now() if self.clock_jumped_at else clock.now()

    def has_gap_before(self, time: datetime) -> bool:
        """Tell whether the span from the last good poll until that time is unobserved."""
        return self.is_interrupted or self.was_silent_until(time)

    def was_silent_until(self, time: datetime) -> bool:
        limit = timedelta(seconds=settings.STALE_SECONDS)
        return self.polled_at is not None and time - self.polled_at > limit

    def is_outdated_beside(self, other: "Cluster") -> bool:
        """Tell whether it is stale, or was last read well before the other cluster."""
        return self.is_stale or bool(other.polled_at and self.was_silent_until(other.polled_at))

    def kind_state(self, scheduler: Scheduler, kind: Kind) -> KindState:
        return self.kinds.get(f"{scheduler.name}/{kind.name}", KindState())

    def shared_kind_state(self, kind: Kind) -> KindState:
        """Return the state of a kind that all schedulers share. A poll moves it for each."""
        return self.kind_state(next(iter(SCHEDULERS.values())), kind)

    @property
    def knows_owners_of_pods(self) -> bool:
        """Tell whether a pod without a stored workload really has none, under any scheduler."""
        for scheduler in SCHEDULERS.values():
            required = (source for source in scheduler.sources if source.required)
            states = {source: self.kind_state(scheduler, source.kind) for source in required}
            is_present = any(state.was_read or state.refused_since for state in states.values())
            of_workloads = (state for source, state in states.items() if source.is_workload)
            if is_present and not all(state.is_current for state in of_workloads):
                return False
        return True

    def api_version(self, scheduler: Scheduler, kind: Kind) -> str:
        """Return the version in which polls read the kind, or for a dump the newest."""
        cursor = self.kind_state(scheduler, kind).cursor
        polled = (version for version in kind.versions if cursor and f"/{version}/" in cursor.path)
        return next(polled, kind.versions[0])

    def set_kind_state(self, scheduler: Scheduler, kind: Kind, state: KindState) -> None:
        self.kinds[f"{scheduler.name}/{kind.name}"] = state

    @property
    def installations(self) -> list["Installation"]:
        return [Installation(self, SCHEDULERS[name]) for name in self.schedulers]

    @property
    def versions(self) -> dict[str, str | None]:
        """Return each scheduler's release, where its Deployment has told it."""
        return {name: self.setups.get(name, Setup()).release for name in self.schedulers}

    @property
    def wanted(self) -> list[Scheduler]:
        """Return the schedulers that this process's settings let a poll read."""
        name = self.setting(settings.SCHEDULER)
        return [SCHEDULERS[name]] if name in SCHEDULERS else list(SCHEDULERS.values())

    @property
    def reads_pods(self) -> bool:
        """Tell whether this process's settings let a poll read pods."""
        return self.setting(settings.READ_PODS) != "false"

    def options(self, scheduler: Scheduler) -> dict[str, str]:
        """Return the scheduler's options for this cluster, as this process's settings have them."""
        options = {}
        for option in scheduler.options:
            given = settings.SCHEDULER_OPTIONS.get((scheduler.name, option.name), {})
            options[option.name] = self.setting(given) or option.default
        return options

    def connect(self, budget: float) -> Client:
        kubeconfig, context = settings.KUBECONFIG, self.context
        if its_kubeconfig := settings.KUBECONFIGS.get(context):
            kubeconfig, context = its_kubeconfig, current_context(its_kubeconfig)
        return Client(kubeconfig, context, timeout=settings.TIMEOUT_SECONDS, budget=budget)

    def setting(self, by_cluster: dict[str, str]) -> str:
        """Return its own value of a setting that may differ by cluster."""
        return by_cluster.get(self.name) or by_cluster.get("", "")


@dataclass(frozen=True)
class Installation:
    """Stands for one scheduler on one cluster."""

    cluster: Cluster
    adapter: Scheduler
    # A poll sets this once it has stored the nodes, so that its later steps read them only once.
    stored_nodes: ClusterNodes | None = field(default=None, kw_only=True, compare=False)

    @property
    def columns(self) -> dict[str, Any]:
        """Return the values that all its rows have, for a filter or for a new row."""
        return {"cluster_id": self.cluster.pk, "scheduler": self.adapter.name}

    @property
    def setup(self) -> Setup:
        return self.cluster.setups.get(self.adapter.name, Setup())

    @property
    def sources(self) -> list[Source]:
        """Return the kinds to poll. In one namespace, skip shared queues: sums would be false."""
        sources = list(self.adapter.sources)
        if not self.cluster.namespace:
            return sources
        own = (source for source in sources if source.kind.namespaced and not source.named_by)
        return [source for source in own if source.table != Table.DEVICES]

    @property
    def api_versions(self) -> dict[str, str]:
        """Return the version in which polls read each of the scheduler's own kinds."""
        return {
            source.kind.name: self.cluster.api_version(self.adapter, source.kind)
            for source in self.adapter.sources
            if not source.kind.is_generic and self.state_of(source.kind).cursor
        }

    @property
    def is_reviewed(self) -> bool:
        return self.adapter.name in self.cluster.reviewed

    @property
    def was_read(self) -> bool:
        required = (source.kind for source in self.adapter.sources if source.required)
        return any(self.state_of(kind).was_read for kind in required)

    @property
    def knows_workloads(self) -> bool:
        """Tell whether its workloads can be counted, if only as they last were."""
        sources = (source for source in self.adapter.sources if source.is_workload)
        return all(self.state_of(source.kind).was_read for source in sources if source.required)

    @property
    def unread_kinds(self) -> frozenset[Kind]:
        kinds = (source.kind for source in self.adapter.sources)
        return frozenset(kind for kind in kinds if not self.state_of(kind).was_read)

    @property
    def outdated_kinds(self) -> frozenset[Kind]:
        kinds = (source.kind for source in self.adapter.sources)
        return frozenset(kind for kind in kinds if not self.state_of(kind).is_current)

    @property
    def knows_queues(self) -> bool:
        """Tell whether every cohort and cluster queue is stored."""
        kinds = (source.kind for source in self.adapter.sources if source.table == Table.QUEUES)
        return all(self.state_of(kind).was_read for kind in kinds if not kind.namespaced)

    @property
    def knows_named_queues(self) -> bool:
        """Tell whether a queue that a workload names, and that is not stored, does not exist."""
        named = (source.kind for source in self.adapter.sources if source.is_named_by_jobs)
        return all(self.state_of(kind).is_current for kind in named)

    @property
    def named_queue_noun(self) -> str:
        """Return what pages call the queue that a job names."""
        return self.adapter.words.levels[self.adapter.named_levels[0]]

    def state_of(self, kind: Kind) -> KindState:
        return self.cluster.kind_state(self.adapter, kind)

    def polled_version(self, subject: TargetRecord) -> int:
        """Return the resourceVersion up to which polls have read the objects of its kind."""
        cursor = self.state_of(self.adapter.actor.ref(subject).kind).cursor
        return cursor.resource_version if cursor else 0


class Gap(TimeAwareModel):
    """Records a span with no good poll. All other time between a cluster's polls was observed."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="gaps")
    start = models.DateTimeField()
    end = models.DateTimeField()


class ClusterObject(TimeAwareModel):
    """Has the columns that name an object of one scheduler on one cluster."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    scheduler = models.TextField()
    kind = models.TextField()  # The Kubernetes kind that it was read from.
    namespace = models.TextField(default="")
    name = models.TextField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def adapter(self) -> Scheduler:
        return SCHEDULERS[self.scheduler]

    @property
    def naming_columns(self) -> dict[str, Any]:
        """Return the values for another row that is about the same object."""
        names = ("cluster", "scheduler", "kind", "namespace", "name")
        return {name: getattr(self, name) for name in names}

    @property
    def installation(self) -> Installation:
        return Installation(self.cluster, self.adapter)


def unique_in_scheduler(name: str, *fields: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(fields=("cluster", "scheduler", *fields), name=name)
