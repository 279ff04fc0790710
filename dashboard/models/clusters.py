from datetime import datetime, timedelta

from django.conf import settings
from django.db import models
from django.utils import timezone
from msgspec import Struct

from dashboard.kube.client import Client
from dashboard.kube.kinds import Kind
from dashboard.kube.sync import Cursor
from dashboard.models.fields import record_field
from dashboard.schedulers import SCHEDULERS
from dashboard.schedulers.protocol import Scheduler, Table


class KindState(Struct, frozen=True, omit_defaults=True):
    was_read: bool = False  # In full, at some time.
    cursor: Cursor | None = None
    refused_since: datetime | None = None

    @property
    def is_current(self) -> bool:
        """Only then does the lack of an object show that it does not exist."""
        return self.was_read and not self.refused_since


class Cluster(models.Model):
    """Holds everything that moves on every poll, so that a quiet poll writes this row alone."""

    name = models.TextField(unique=True)
    context = models.TextField(default="")  # Empty for a cluster that is loaded from dumps.
    schedulers = record_field(list[str], default=list)
    kinds = record_field(dict[str, KindState], default=dict)  # By "scheduler/Kind".
    first_polled_at = models.DateTimeField(null=True)
    polled_at = models.DateTimeField(null=True)  # Queues and workloads were current then.
    attempted_at = models.DateTimeField(null=True)
    error = models.TextField(default="")
    warnings = record_field(list[str], default=list)
    is_interrupted = models.BooleanField(default=False)  # A poll has failed since `polled_at`.
    has_unconfirmed = models.BooleanField(default=False)  # See `Figures.unconfirmed`.
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @property
    def is_dump(self) -> bool:
        return not self.context

    @property
    def is_stale(self) -> bool:
        return not self.is_dump and self.was_silent_until(timezone.now())

    def was_silent_until(self, time: datetime) -> bool:
        limit = timedelta(seconds=settings.STALE_SECONDS)
        return self.polled_at is not None and time - self.polled_at > limit

    def kind_state(self, scheduler: Scheduler, kind: Kind) -> KindState:
        return self.kinds.get(f"{scheduler.name}/{kind.name}", KindState())

    def set_kind_state(self, scheduler: Scheduler, kind: Kind, state: KindState) -> None:
        self.kinds[f"{scheduler.name}/{kind.name}"] = state

    @property
    def knows_workloads(self) -> bool:
        """Whether they can be counted, if only as they last were."""
        return all(state.was_read for state in self._namespaced_states(Table.WORKLOADS))

    @property
    def knows_local_queues(self) -> bool:
        """Whether one that is not stored does not exist."""
        return all(state.is_current for state in self._namespaced_states(Table.QUEUES))

    def _namespaced_states(self, table: Table) -> list[KindState]:
        if not self.schedulers:
            return [KindState()]
        return [
            self.kind_state(SCHEDULERS[name], source.kind)
            for name in self.schedulers
            for source in SCHEDULERS[name].sources
            if source.table == table and source.kind.namespaced
        ]

    def connect(self, budget: float) -> Client:
        return Client(
            settings.KUBECONFIG, self.context, timeout=settings.TIMEOUT_SECONDS, budget=budget
        )


class Gap(models.Model):
    """A span with no good poll. The rest, from a cluster's first poll to its last, was observed."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="gaps")
    start = models.DateTimeField()
    end = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


class ClusterObject(models.Model):
    """Something that one scheduler of one cluster has."""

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
    def rules(self) -> Scheduler:
        return SCHEDULERS[self.scheduler]


def unique_in_scheduler(name: str, *fields: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(fields=("cluster", "scheduler", *fields), name=name)
