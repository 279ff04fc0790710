"""Stores one day of a made-up cluster poll by poll, and copies its rows to the days before it."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, IntegerField, Max, QuerySet, Value
from django.db.models.functions import MD5, Cast, Concat, Left, Substr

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
SUBMITTERS_OF_A_QUEUE = 3
PER_GPU = {b.GPU: 1, "cpu": 8, "memory": 64 * 2**30}
KEPT = timedelta(minutes=30)  # A workload is deleted this long after its end.
PREEMPTED = 0.03
FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)
DAYS = 365
MODEL_DAY = FIRST_DAY + timedelta(days=DAYS - 1)
LAST_POLL = MODEL_DAY + timedelta(days=1, minutes=55)
BACKLOG = 5000  # Jobs that arrive at once after the model day.
POLL = timedelta(seconds=10)
START_UP = timedelta(seconds=5)  # A job's pod is ready this long after its admission.
# The price of a GPU changes within both months whose reports are timed.
PRICES = {
    FIRST_DAY: {b.GPU: "2.50", "cpu": "0.03", "memory": "0.004"},
    datetime(2025, 6, 15, tzinfo=UTC): {b.GPU: "2.20"},
    datetime(2025, 12, 15, tzinfo=UTC): {b.GPU: "1.90"},
}
_MICROSECOND_COLUMNS = (
    *("since", "until", "unchanged_since"),
    *("submitted_at", "waiting_since", "reserved_at", "admitted_at", "ready_at"),
)


@dataclass
class Job:
    name: str
    queue: int
    gpus: int
    priority: int
    submitter: str
    submitted: datetime
    admitted: datetime | None = None
    due: datetime | None = None
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    evictions: int = 0
    past_seconds: int = 0

    def admit(self, now: datetime) -> None:
        self.admitted = now
        for kind in ("Evicted", "Preempted") if self.evictions else ():
            self._set(kind, False, "QuotaReserved", now)
        self._set("QuotaReserved", True, "QuotaReserved", now)
        self._set("Admitted", True, "Admitted", now)
        self._set("PodsReady", True, "Started", now + START_UP)

    def preempt(self, now: datetime) -> None:
        self.past_seconds += int((now - (self.admitted or now)).total_seconds())
        self.admitted, self.evictions = None, self.evictions + 1
        self._set("Evicted", True, "Preempted", now)
        self._set("Preempted", True, "InCohortReclamation", now)
        self._set("QuotaReserved", False, "Pending", now)
        self._set("Admitted", False, "NoReservation", now)
        self._set("PodsReady", False, "WaitForStart", now)
        self._set("Requeued", True, "Preempted", now)

    def finish(self, now: datetime) -> None:
        """Mark it as finished. Kueue leaves its admission and its other conditions as they are."""
        self._set("Finished", True, "Succeeded", now)

    def manifest(self) -> dict[str, Any]:
        document = b.workload(
            self.name,
            f"n{self.queue}",
            requests={name: str(self.gpus * amount) for name, amount in PER_GPU.items()},
            admitted_in=f"q{self.queue}" if self.admitted else None,
            conditions=self.conditions.values(),
            priority=self.priority,
        )
        document["metadata"]["creationTimestamp"] = timestamp(self.submitted)
        document["metadata"]["labels"] = {"submitter": self.submitter}
        if self.evictions:
            evictions = [{"reason": "Preempted", "underlyingCause": "", "count": self.evictions}]
            document["status"]["schedulingStats"] = {"evictions": evictions}
            document["status"]["accumulatedPastExecutionTimeSeconds"] = self.past_seconds
        return document

    def _set(self, kind: str, holds: bool, reason: str, at: datetime) -> None:
        self.conditions[kind] = b.condition(kind, holds, reason, at=timestamp(at))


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
        number, queue = next(self._numbers), pick(range(QUEUES))
        gpus, priority = pick([1, 2, 4, 8]), pick([0, 100, 1000])
        submitter = f"user-{queue * SUBMITTERS_OF_A_QUEUE + number % SUBMITTERS_OF_A_QUEUE}"
        job = Job(f"j{number}", queue, gpus, priority, submitter, self._now)
        self._pending[queue].append(job)
        self.store.put(job.manifest())

    def run_until(self, now: datetime) -> None:
        self._now = now - START_UP  # So one poll finds a job both admitted and ready.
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
        job.due = self._now + START_UP + timedelta(hours=self._rng.expovariate(1 / 2.1))
        self._held[job.queue // IN_A_COHORT] += job.gpus
        self._running.append(job)
        job.admit(self._now)
        self.store.put(job.manifest())

    def _stop(self, job: Job, is_preempted: bool) -> None:
        self._held[job.queue // IN_A_COHORT] -= job.gpus
        self._running.remove(job)
        if is_preempted:
            job.preempt(self._now)
            self._pending[job.queue].append(job)
        else:
            job.finish(self._now)
            self._finished.append((self._now + START_UP + KEPT, job.manifest()))
        self.store.put(job.manifest())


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
    _set_prices(cluster)


def _set_prices(cluster: m.Cluster) -> None:
    shared = {"cluster": cluster, "currency": "USD", "time_zone": "UTC", "entered_at": FIRST_DAY}
    m.Price.objects.bulk_create(
        m.Price(**shared, resource=resource, amount=Decimal(amount), starts_at=start)
        for start, amounts in PRICES.items()
        for resource, amount in amounts.items()
    )


def _copy_the_day() -> None:
    kept = m.Workload, m.WorkloadRevision, m.PendingQueueRevision, m.QueueSnapshot
    folded = m.Run, m.ChartDay, m.UsageDay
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
    if field.name in _MICROSECOND_COLUMNS:
        return column - days * DAY * MICRO
    if field.name == "cell":  # See `dashboard/models/spans.py`.
        width = Cast(column.bitrightshift(32).bitand(255), IntegerField())
        stretch = (F("since") / MICRO - days * DAY).bitrightshift(width)
        return column.bitrightshift(32).bitleftshift(32) + stretch
    digest = MD5(Concat("uid", Value(str(days)), output_field=field))
    if field.name == "uid":  # It is as long as a real one, and lands anywhere in an index.
        return Concat(Left(digest, 8), Substr(column, 9), output_field=field)
    if field.model is m.Run and field.name in ("job_name", "name"):
        # Short names would flatter the size of a run. These have about 24 and 34 characters.
        parts = [Value("fine-tune-sweep-"), F("job_name"), Value(f"-{days}")]
        if field.name == "name":
            parts = [Value("job-"), *parts, Value("-"), Left(digest, 5)]
        return Concat(*parts, output_field=field)
    return column - days * DAY if field.name == "day" else column
