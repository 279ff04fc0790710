"""Compares a reading with the stored rows, for the objects that are known by their name."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, TypeVar

from django.db.models import QuerySet

from dashboard.collect.bulk import BATCH_SIZE
from dashboard.collect.readings import Parsed, Reading
from dashboard.domain.records import Unreadable
from dashboard.models.clusters import ClusterObject

Row = TypeVar("Row", bound=ClusterObject)
Name = tuple[str, str]


def name_of(each: Parsed | ClusterObject) -> Name:
    return getattr(each, "namespace", ""), each.name


def stored_rows(rows: QuerySet[Row], reading: Reading) -> dict[Name, Row]:
    """The rows that the reading bears on."""
    changes = reading.changes
    names = set(map(name_of, chain(changes.present, changes.gone)))
    if not changes.complete and len(names) <= BATCH_SIZE:
        rows = rows.filter(
            namespace__in={each for each, _ in names}, name__in={each for _, each in names}
        )
    return {name_of(row): row for row in rows}


def changed_records(stored: dict[Name, Any], present: Iterable[Parsed]) -> list[Any]:
    latest = {name_of(each): each for each in present}
    return [
        record
        for name, record in latest.items()
        if not isinstance(record, Unreadable)
        and (name not in stored or stored[name].record != record)
    ]


def gone_rows(stored: dict[Name, Row], reading: Reading) -> list[Row]:
    changes = reading.changes
    suspects = set(stored) if changes.complete else set(map(name_of, changes.gone))
    gone = suspects - set(map(name_of, changes.present))
    return [row for name, row in stored.items() if name in gone]
