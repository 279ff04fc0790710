"""Stores one day poll by poll, and copies its rows to each of the days before it."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, IntegerField, Max, QuerySet, Value
from django.db.models.functions import Cast, Concat

from benchmarks.history.cluster import MadeUpCluster
from dashboard import models as m
from dashboard.collect.commit import commit
from dashboard.collect.history.retention import tidy
from dashboard.demo.past import readings_since
from dashboard.domain.history.series import DAY, MICRO
from dashboard.models.spans import FOREVER
from dashboard.schedulers.registry import SCHEDULERS

FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)
DAYS = 365
MODEL_DAY = FIRST_DAY + timedelta(days=DAYS - 1)
LAST_POLL = MODEL_DAY + timedelta(days=1, minutes=55)
BACKLOG = 5000  # Jobs that arrive at once after the model day.
POLL = timedelta(seconds=10)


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
    fields = [each for each in rows.model._meta.fields if not each.primary_key]
    values = {f"new_{each.name}": _earlier(each, days_back) for each in fields}
    select, parameters = rows.annotate(**values).values(*values).query.sql_with_params()
    columns = ", ".join(f'"{each.column}"' for each in fields)
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {rows.model._meta.db_table} ({columns}) {select}", parameters)


def _earlier(field: Any, days: int) -> Any:
    own = F(field.attname)
    if field.get_internal_type() == "DateTimeField":
        return own - timedelta(days=days)
    if field.name in ("since", "until", "at", "unchanged_since"):
        return own - days * DAY * MICRO
    if field.name == "cell":  # See `dashboard/models/spans.py`.
        width = Cast(own.bitrightshift(32).bitand(255), IntegerField())
        stretch = (F("since") / MICRO - days * DAY).bitrightshift(width)
        return own.bitrightshift(32).bitleftshift(32) + stretch
    if field.name == "uid":
        return Concat(own, Value(f"-{days}"), output_field=field)
    return own - days * DAY if field.name == "day" else own
