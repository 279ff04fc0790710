"""Writes many rows at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import connections, models

from dashboard.models.fields import RecordField

T = TypeVar("T")

BATCH_SIZE = 500


def batched(items: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def upsert(
    model: type[models.Model], rows: Sequence[Mapping[str, Any]], unique: Sequence[str] = ()
) -> None:
    """Each row has the same columns. `bulk_create` would do this, at a sixth of the speed."""
    if not rows:
        return
    connection = connections["default"]
    given = list(rows[0])
    fields = {field.attname: field for field in model._meta.concrete_fields}
    defaults = {
        name: field.get_default()
        for name, field in fields.items()
        if name not in given and not field.primary_key
    }
    quote = connection.ops.quote_name
    columns = [*given, *defaults]
    updates = [f"{quote(name)} = excluded.{quote(name)}" for name in given if name not in unique]
    sql = (
        f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(map(quote, columns))}) "
        f"VALUES ({', '.join(['%s'] * len(columns))})"
    )
    if unique:
        sql += f" ON CONFLICT ({', '.join(map(quote, unique))}) DO UPDATE SET {', '.join(updates)}"
    adapters = [(name, _adapter(fields[name], connection)) for name in given]
    rest = [_adapter(fields[name], connection)(value) for name, value in defaults.items()]
    values = [[adapt(row[name]) for name, adapt in adapters] + rest for row in rows]
    with connection.cursor() as cursor:
        cursor.executemany(sql, values)


def _adapter(field: "models.Field[Any, Any]", connection: Any) -> Callable[[Any], Any]:
    if isinstance(field, models.DateTimeField):
        return connection.ops.adapt_datetimefield_value  # type: ignore[no-any-return]
    return field.get_prep_value if isinstance(field, RecordField) else lambda value: value
