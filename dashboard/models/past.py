"""Lets every query read a past moment.

Inside `showing`, `Model.objects` selects from that moment's rows in place of the model's table.
So lists, filters, rights and causes have one implementation for now and for then."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from django.db import models
from django.db.models.sql import Query
from django.db.models.sql.datastructures import BaseTable

from dashboard.database import clock

M = TypeVar("M", bound=models.Model)

Select = tuple[str, list[Any]]  # With its parameters.


class Past(NamedTuple):
    at: datetime
    tables: Mapping[str, Select]
    clusters: Mapping[int, Mapping[str, Any]]  # The attributes that differ, by cluster.


_SHOWN: ContextVar[Past | None] = ContextVar("past", default=None)


@contextmanager
def showing(past: Past | None) -> Iterator[None]:
    """For reading only."""
    token = _SHOWN.set(past)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def shown() -> Past | None:
    return _SHOWN.get()


def now() -> datetime:
    return past.at if (past := shown()) else clock.now()


class _Table(BaseTable):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        past = shown()
        if past is None or self.table_name not in past.tables:
            return super().as_sql(compiler, connection)
        sql, parameters = past.tables[self.table_name]
        return f"({sql}) {compiler.quote_name_unless_alias(self.table_alias)}", parameters


class _Query(Query):
    base_table_class = _Table


class TimeAware(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return models.QuerySet(self.model, _Query(self.model), self._db)
