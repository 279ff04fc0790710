"""Stores one day of a made-up cluster poll by poll, and copies its rows to the days before it."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, IntegerField, Max, QuerySet, Value
from django.db.models.functions import Cast, Concat

from benchmarks import builders as b
from dashboard import models as m
from dashboard.collect.commit import commit
from dashboard.collect.history.retention import tidy
from dashboard.demo.objects import namespace
from dashboard.demo.past import readings_since
from dashboard.demo.store import Store, timestamp
from dashboard.domain.history.series import DAY, MICRO
from dashboard.models.spans import FOREVER
from dashboard.schedulers.registry import SCHEDULERS

QUEUES, IN_A_COHORT, GPUS = 100, 10, 10
JOBS_A_DAY = 3100
PER_GPU = {b.GPU: 1, "cpu": 8, "memory": 64 * 2**30}
KEPT = timedelta(minutes=30)  # A workload is deleted this long after its end.
PREEMPTED = 0.03
FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)
DAYS = 365
MODEL_DAY = FIRST_DAY + timedelta(days=DAYS - 1)
LAST_POLL = MODEL_DAY + timedelta(days=1, minutes=55)
BACKLOG = 5000  # Jobs that arrive at once after the model day.
POLL = timedelta(seconds=10)


@dataclass
class Job:
    name: str
    queue: int
    gpus: int
    priority: int
    submitted: datetime
    due: datetime | None = None

    def manifest(self, *conditions: dict[str, Any], is_running: bool = False) -> dict[str, Any]:
        document = b.workload(
            self.name,
            f"n{self.queue}",
            requests={name: str(self.gpus * amount) for name, amount in PER_GPU.items()},
            admitted_in=f"q{self.queue}" if is_running else None,
            conditions=conditions,
            priority=self.priority,
        )
        document["metadata"]["creationTimestamp"] = timestamp(self.submitted)
        return document


class MadeUpCluster:
    """Simulates Kueue jobs that arrive at random, wait their turn, run and are deleted."""

    def __init__(self, start: datetime) -> None:
        self.store, self._now = Store(start), start
        self._rng, self._numbers = random.Random(1), count()
        self._pending: defaultdict[int, list[Job]] = defaultdict(list)
        self._running: list[Job] = []
        self._finished: list[tuple[datetime, dict[str, Any]]] = []  # Kept until then.
        self._held: Counter[int] = Counter()  # GPUs, by cohort.
        self._next_arrival = start
        quotas = [b.quota(GPUS * amount, name) for name, amount in PER_GPU.items()]
        self.store.put(b.flavor())
        self.store.put(b.cohort("all"))
        for number in range(QUEUES):
            cohort = f"c{number // IN_A_COHORT}"
            self.store.put(b.cohort(cohort, parent="all"))
            self.store.put(b.cluster_queue(f"q{number}", *quotas, cohort=cohort))
            self.store.put(b.local_queue(f"n{number}", "main", f"q{number}"))
            self.store.put(namespace(f"n{number}", team=f"t{number % 20}"))

    def submit(self) -> None:
        pick = self._rng.choice
        name, queue = f"j{next(self._numbers)}", pick(range(QUEUES))
        job = Job(name, queue, pick([1, 2, 4, 8]), pick([0, 100, 1000]), self._now)
        self._pending[queue].append(job)
        self.store.put(job.manifest())

    def run_until(self, now: datetime) -> None:
        self._now = now
        while self._next_arrival < now:
            self._next_arrival += timedelta(days=self._rng.expovariate(JOBS_A_DAY))
            self.submit()
        for job in [running for running in self._running if running.due <= now]:
            self._stop(job, is_preempted=self._rng.random() < PREEMPTED)
        while self._finished and self._finished[0][0] <= now:
            self.store.delete(self._finished.pop(0)[1])
        for queue, waiting in self._pending.items():
            while (
                waiting and self._held[queue // IN_A_COHORT] + waiting[0].gpus <= GPUS * IN_A_COHORT
            ):
                self._start(waiting.pop(0))

    def finish_all(self) -> None:
        for job in list(self._running):
            self._stop(job, is_preempted=False)

    def delete_all(self) -> None:
        for workload in self.store.all("Workload")[0]:
            self.store.delete(workload)
        self._finished.clear()
        self._pending.clear()

    def _start(self, job: Job) -> None:
        job.due = self._now + timedelta(hours=self._rng.expovariate(1 / 2.1))
        self._held[job.queue // IN_A_COHORT] += job.gpus
        self._running.append(job)
        held = (self._condition(kind) for kind in ("QuotaReserved", "Admitted"))
        self.store.put(job.manifest(*held, is_running=True))

    def _stop(self, job: Job, is_preempted: bool) -> None:
        self._held[job.queue // IN_A_COHORT] -= job.gpus
        self._running.remove(job)
        if is_preempted:
            self._pending[job.queue].append(job)
            self.store.put(job.manifest(self._condition("Evicted", "Preempted")))
        else:
            finished = job.manifest(self._condition("Finished", "Succeeded"))
            self._finished.append((self._now + KEPT, finished))
            self.store.put(finished)

    def _condition(self, kind: str, reason: str | None = None) -> dict[str, Any]:
        return b.condition(kind, reason=reason, at=timestamp(self._now))


def store_a_year() -> None:
    cluster = m.Cluster.objects.create(name="big")
    made_up, version = MadeUpCluster(MODEL_DAY), 0

    def poll(at: datetime) -> None:
        nonlocal version
        with transaction.atomic():
            readings = list(readings_since(SCHEDULERS["kueue"], made_up.store, version))
            commit(cluster, readings, at, observed=True)
        version = made_up.store.version

    def run(start: datetime, end: datetime) -> None:
        for step in range((end - start) // POLL + 1):
            made_up.run_until(start + step * POLL)
            poll(start + step * POLL)

    midnight = MODEL_DAY + timedelta(days=1)
    run(MODEL_DAY, midnight - 3 * POLL)
    made_up.finish_all()
    poll(midnight - 2 * POLL)
    made_up.delete_all()
    poll(midnight - POLL)
    poll(midnight)
    tidy(cluster)
    _copy_the_day()
    cluster.refresh_from_db()
    for number in range(BACKLOG):
        made_up.submit()
        if number % 1000 == 999:
            poll(midnight + timedelta(microseconds=number))
    run(midnight + POLL, LAST_POLL)
    tidy(cluster)


def _copy_the_day() -> None:
    kept = m.Workload, m.WorkloadRevision, m.PendingQueueRevision, m.QueueSnapshot
    folded = m.Wait, m.Ending, m.ChartDay, m.UsageDay
    day = {
        model: model.objects.filter(pk__lte=model.objects.aggregate(last=Max("pk"))["last"])
        for model in (*kept, *folded)
    }
    day[m.PendingQueueRevision] = day[m.PendingQueueRevision].exclude(until=FOREVER)
    for back in range(DAYS - 1, 0, -1):
        with transaction.atomic():
            for model in (*folded, *(kept if back <= settings.DETAIL_DAYS else ())):
                _copy(day[model], back)
    for model in m.QueueRevision, m.ObjectRevision:
        model.objects.update(since=F("since") - (DAYS - 1) * DAY * MICRO)
    m.Cluster.objects.update(first_polled_at=FIRST_DAY)


def _copy(rows: QuerySet[Any], days_back: int) -> None:
    fields = [field for field in rows.model._meta.fields if not field.primary_key]
    values = {f"new_{field.name}": _earlier(field, days_back) for field in fields}
    select, parameters = rows.annotate(**values).values(*values).query.sql_with_params()
    columns = ", ".join(f'"{field.column}"' for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {rows.model._meta.db_table} ({columns}) {select}", parameters)


def _earlier(field: Any, days: int) -> Any:
    """Return an expression for the field's value in a copy of the row from `days` earlier."""
    column = F(field.attname)
    if field.get_internal_type() == "DateTimeField":
        return column - timedelta(days=days)
    if field.name in ("since", "until", "at", "unchanged_since"):
        return column - days * DAY * MICRO
    if field.name == "cell":  # See `dashboard/models/spans.py`.
        width = Cast(column.bitrightshift(32).bitand(255), IntegerField())
        stretch = (F("since") / MICRO - days * DAY).bitrightshift(width)
        return column.bitrightshift(32).bitleftshift(32) + stretch
    if field.name == "uid":
        return Concat(column, Value(f"-{days}"), output_field=field)
    return column - days * DAY if field.name == "day" else column
