"""Lets every query read a past moment.

Inside `showing`, each of our tables that a query names is replaced by its rows of that moment: in
the FROM clause, in joins and in subqueries, and so also for related objects. Lists, filters, rights
and causes therefore have one implementation for now and for then. `past_tables` has the SQL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from django.db import models
from django.db.models.sql import Query
from django.db.models.sql.datastructures import BaseTable, Join

from dashboard.database import clock

M = TypeVar("M", bound=models.Model)

Select = tuple[str, list[Any]]  # A SELECT statement and its parameters.


class Past(NamedTuple):
    at: datetime
    tables: Mapping[str, Select | None]  # None stands for a table that is read as it is.
    joined_tables: Mapping[str, Select]  # In a join, these take the place of those.


class NotKeptForThePast(RuntimeError):
    """A query for a past moment has named a table that has only today's rows."""


_SHOWN: ContextVar[Past | None] = ContextVar("past", default=None)


@contextmanager
def showing(past: Past | None) -> Iterator[None]:
    """Have the queries inside read this moment, or with None the present. They must not write."""
    token = _SHOWN.set(past)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def shown() -> Past | None:
    return _SHOWN.get()


def now() -> datetime:
    """Return the moment that is shown, or else the present time."""
    return past.at if (past := shown()) else clock.now()


def _replacement(table: BaseTable | Join, compiler: Any) -> Select | None:
    """Return the aliased subquery that stands for the table, or None if it stands for itself."""
    past, name = shown(), table.table_name
    if past is None or not name.startswith("dashboard_"):  # Django's users are always today's.
        return None
    if name not in past.tables:
        raise NotKeptForThePast(f"{name} is not kept for past moments. See `past_tables`.")
    select = past.tables[name]
    if isinstance(table, Join):
        select = past.joined_tables.get(name, select)
    if select is None:
        return None
    sql, parameters = select
    return f"({sql}) {compiler.quote_name_unless_alias(table.table_alias)}", parameters


class _TimeAwareTable(BaseTable):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return _replacement(self, compiler) or super().as_sql(compiler, connection)


class _TimeAwareJoin(Join):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, parameters = super().as_sql(compiler, connection)
        if not (select := _replacement(self, compiler)):
            return sql, parameters
        condition = sql.partition(" ON ")[2]
        return f"{self.join_type} {select[0]} ON {condition}", [*select[1], *parameters]


class _TimeAwareQuery(Query):
    base_table_class = _TimeAwareTable
    join_class = _TimeAwareJoin


class _TimeAwareManager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return models.QuerySet(self.model, _TimeAwareQuery(self.model), self._db)


class TimeAwareModel(models.Model):
    """Every model of ours derives from this, so that none can show today's rows as past ones."""

    objects: ClassVar[models.Manager[Self]] = _TimeAwareManager()

    class Meta:
        abstract = True


# Django reads related objects through the base manager. Set in Meta, it would need migrations.
TimeAwareModel._meta.base_manager_name = "objects"
