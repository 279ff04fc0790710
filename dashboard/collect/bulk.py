"""Writes many rows at once. `bulk_create` would do this, at a sixth of the speed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar

from django.db import connections, models

from dashboard.models.fields import RecordField, as_stored

T = TypeVar("T")
Row = list[Any]  # Its values as the database takes them.

_Adapters = list[tuple[int, Callable[[Any], Any]]]  # Each converts the value at its index.

BATCH_SIZE = 500
_CACHE_KIB = 12_000


def batched(items: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@contextmanager
def larger_page_cache() -> Iterator[None]:
    """Enlarge SQLite's page cache. The usual 2 MB doubles the time for 50,000 workloads."""
    connection = connections["default"]
    if connection.vendor != "sqlite":
        yield
        return
    (usual,) = connection.connection.execute("PRAGMA cache_size").fetchone()
    connection.connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    try:
        yield
    finally:
        connection.connection.execute(f"PRAGMA cache_size = {usual}")


class Writer:
    """Writes rows that each have their own values in `columns`, and all the same in `shared`.

    Other columns get their defaults. Making a row uses no database, so any thread can do that."""

    def __init__(self, model: type[models.Model], columns: Iterable[str], **shared: Any) -> None:
        self._connection = connections["default"]
        self._table = self._connection.ops.quote_name(model._meta.db_table)
        self.columns = list(columns)
        self._given = [*self.columns, *shared]
        fields = {field.attname: field for field in model._meta.concrete_fields}
        unset = [name for name in fields if not (name in self._given or fields[name].primary_key)]
        fixed = shared | {name: fields[name].get_default() for name in unset}
        self._all = [*self.columns, *fixed]
        self._names = self._quoted(self._all)
        self._is_sqlite = self._connection.vendor == "sqlite"
        self._adapters = self._adapters_for(fields[name] for name in self.columns)
        self._rest = _adapted(fixed.values(), self._adapters_for(fields[name] for name in fixed))

    def row(self, values: Iterable[Any]) -> Row:
        """Convert the values of `columns` to what the database takes."""
        return _adapted(values, self._adapters)

    def insert(self, rows: Sequence[Row]) -> None:
        if self._is_sqlite or not rows:
            self._execute(rows, "")
            return
        statement = f"COPY {self._table} ({self._names}) FROM STDIN"
        cursor = self._connection.cursor()
        with cursor, self._connection.wrap_database_errors, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row + self._rest)

    def upsert(self, rows: Sequence[Row], unique: Sequence[str]) -> None:
        """Insert or update rows, which must differ in `unique`. Columns that are not given stay."""
        quote = self._connection.ops.quote_name
        names = (quote(name) for name in self._given if name not in unique)
        updates = ", ".join(f"{name} = excluded.{name}" for name in names)
        self._execute(rows, f"ON CONFLICT ({self._quoted(unique)}) DO UPDATE SET {updates}")

    def _execute(self, rows: Sequence[Row], ending: str) -> None:
        """Send one INSERT for the rows. `ending` is its ON CONFLICT clause, or is empty."""
        if not rows:
            return
        full_rows = [row + self._rest for row in rows]
        insert = f"INSERT INTO {self._table} ({self._names})"
        with self._connection.cursor() as cursor:
            if self._is_sqlite:
                placeholders = ", ".join(["%s"] * len(self._all))
                cursor.executemany(f"{insert} VALUES ({placeholders}) {ending}", full_rows)
                return
            # PostgreSQL would parse and plan the statement again for each row.
            source = f"json_populate_recordset(NULL::{self._table}, %s)"
            json_rows = [dict(zip(self._all, row, strict=True)) for row in full_rows]
            sql = f"{insert} SELECT {self._names} FROM {source} {ending}"
            cursor.execute(sql, [as_stored(json_rows)])

    def _quoted(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._connection.ops.quote_name, names))

    def _adapters_for(self, fields: Iterable["models.Field[Any, Any]"]) -> _Adapters:
        """Return the index and the converter of each field whose values the driver cannot take."""
        adapters: _Adapters = []
        for index, field in enumerate(fields):
            if isinstance(field, models.DateTimeField):
                adapters.append((index, _naive_text if self._is_sqlite else str))
            elif isinstance(field, models.BinaryField) and not self._is_sqlite:
                adapters.append((index, lambda data: f"\\x{data.hex()}"))
            elif isinstance(field, RecordField):
                adapters.append((index, as_stored))
        return adapters


def _naive_text(time: datetime) -> str:
    """Return a time as Django stores it in SQLite."""
    return str(time.astimezone(UTC)).removesuffix("+00:00")


def _adapted(values: Iterable[Any], adapters: _Adapters) -> Row:
    row = list(values)
    for index, adapt in adapters:
        if row[index] is not None:
            row[index] = adapt(row[index])
    return row


def upsert(
    model: type[models.Model], rows: Iterable[Mapping[str, Any]], unique: Sequence[str] = ()
) -> None:
    """Insert rows that all have the same columns. With `unique`, update those that exist."""
    for batch in batched(rows):
        writer = Writer(model, batch[0])
        ready = [writer.row(map(row.__getitem__, writer.columns)) for row in batch]
        if unique:
            writer.upsert(ready, unique)
        else:
            writer.insert(ready)
