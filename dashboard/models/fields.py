"""Defines our columns and SQL expressions. Records are JSON text, so that amounts stay exact."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec
from django.db import models
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan

from dashboard.domain.records import storable
from dashboard.domain.workloads import join_for_search

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


def as_stored(value: object) -> str:
    """Return the JSON text in which a record is stored."""
    return _encode(value).decode()


class JsonTextField(models.TextField):
    """Holds JSON as text, which a query can read or compare as a whole, but cannot search.

    A search would depend on the order of keys and on defaults that are left out, and would also
    match inside users' own strings. To filter by a part of a record, copy that to a column."""

    def get_lookup(self, lookup_name: str) -> Any:
        return super().get_lookup(lookup_name) if lookup_name in ("exact", "isnull") else None

    def clone(self) -> Any:
        # Migrations see plain text, so they do not depend on today's records.
        return models.TextField(null=self.null)


class RecordField(JsonTextField):
    """Decodes its JSON into a record of the given type."""

    def __init__(self, record_type: Any, **options: Any) -> None:
        self._decoder = msgspec.json.Decoder(record_type)
        super().__init__(**options)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else self._decoder.decode(value)

    def to_python(self, value: Any) -> Any:
        return value

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else as_stored(value)


def record_field(record_type: type[T], **options: Any) -> T:
    """Declare a RecordField, which type checkers then take for its record."""
    return cast(T, RecordField(record_type, **options))


def as_text(column: str) -> models.Expression:
    """Select a record as its JSON text, for callers that decode equal texts only once."""
    return models.ExpressionWrapper(models.F(column), JsonTextField())


def name_list(names: Iterable[str | None]) -> str:
    """Return the value for a column of distinct names, in which `lists_name` can find one."""
    return storable(join_for_search(sorted({name for name in names if name})))


def lists_name(column: str, name: str) -> models.Q:
    """Select the rows whose column, which `name_list` has filled, has exactly this name."""
    if " " in name:
        return models.Q(pk__in=[])
    # SQLite's `contains` would ignore case.
    return models.Q(GreaterThan(StrIndex(column, models.Value(name_list([name]))), 0))


class Epoch(models.Func):
    """Selects a time in whole seconds, which is far quicker to read than a datetime."""

    template = "FLOOR(EXTRACT(EPOCH FROM %(expressions)s))::bigint"
    output_field = models.BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # The fraction is cut off first, since SQLite would round .9995 up.
        template = "CAST(strftime('%%%%s', SUBSTR(%(expressions)s, 1, 19)) AS INTEGER)"
        return self.as_sql(compiler, connection, template=template, **extra)


class Joined(models.Aggregate):
    """Joins a column with commas, which is read in a fraction of the time that rows take."""

    template = "GROUP_CONCAT(%(expressions)s)"
    output_field = models.TextField()

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = "STRING_AGG((%(expressions)s)::text, ',')"
        return self.as_sql(compiler, connection, template=template, **extra)


class Bytewise(models.Func):
    """Has PostgreSQL change a text's case in ASCII alone, as SQLite does. That is twice as fast."""

    template = "%(expressions)s"

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template='(%(expressions)s COLLATE "C")', **extra)
