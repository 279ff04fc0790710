"""Copies the table of every model into the configured database, in one transaction."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType
from django.core.management import CommandError
from django.db import DatabaseError, connection, models, transaction

from dashboard.collect.bulk import room_for_indexes
from dashboard.database.write_guard import require_writable
from dashboard.domain.units import say_count, say_some
from dashboard.kube.errors import one_line
from dashboard.management.importing.values import converter_for

# `migrate` fills these. The file's rows replace them, since other rows refer to their ids.
_FILLED_BY_MIGRATE = (Permission._meta.db_table, ContentType._meta.db_table)
_REPORT_SECONDS = 2

Model = type[models.Model]


def refuse_unless_empty() -> None:
    """Raise CommandError if any table but the cache has a row that `migrate` has not put there."""
    ignored = {"django_migrations", "dashboard_cache", *_FILLED_BY_MIGRATE}
    filled = []
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names(cursor):
            if table not in ignored:
                cursor.execute(f"SELECT 1 FROM {_quoted(table)} LIMIT 1")
                if cursor.fetchone():
                    filled.append(table)
    if filled:
        raise CommandError(
            f"The database {connection.settings_dict['NAME']} is not empty: it has rows in "
            f"{say_some(filled)}. Nothing was imported. Set DATABASE_URL, or for SQLite "
            "QUEUEDECK_HOME, to one that is new or that only `queuedeck migrate` has been run on."
        )


class Importer:
    def __init__(self, source: sqlite3.Connection, report: Callable[[str], None]) -> None:
        self._source, self._report = source, report
        self._models = {
            model._meta.db_table: model
            for model in apps.get_models(include_auto_created=True)
            if model._meta.managed and not model._meta.proxy
        }
        self._sizes = {
            table: source.execute(f"SELECT COUNT(*) FROM {_quoted(table)}").fetchone()[0]
            for table in self._models
        }
        self.total: int = sum(self._sizes.values())
        self.rows_with_nul = 0  # PostgreSQL cannot hold that character, so they have lost it.
        self._copied = 0

    def run(self) -> None:
        with transaction.atomic(), room_for_indexes(), connection.cursor() as cursor:
            require_writable(connection)  # COPY and the driver's executemany pass the guard by.
            tables = list(map(_quoted, self._models))
            if connection.vendor == "postgresql":
                cursor.execute("SET LOCAL statement_timeout = 0")
                cursor.execute("SET LOCAL TIME ZONE 'UTC'")  # SQLite's times have no offset.
                # SQLite's transaction keeps other writers out by itself.
                cursor.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
            refuse_unless_empty()
            for table in _FILLED_BY_MIGRATE:
                cursor.execute(f"DELETE FROM {_quoted(table)}")
            for model in self._models.values():
                self._copy_table(model)
                self._continue_sequence(model)
            self._report("Gathering statistics, and checking references.")
            for table in tables:
                cursor.execute(f"ANALYZE {table}")
            connection.check_constraints()

    def _copy_table(self, model: Model) -> None:
        name = model._meta.db_table
        if not self._sizes[name]:
            return
        fields = [field for field in model._meta.local_concrete_fields if not field.generated]
        table, columns = _quoted(name), ", ".join(_quoted(field.column) for field in fields)
        rows = self._with_progress(name, self._rows(model, fields))
        try:
            with connection.cursor() as cursor, connection.wrap_database_errors:
                if connection.vendor == "sqlite":
                    places = ", ".join("?" for _ in fields)
                    insert = f"INSERT INTO {table} ({columns}) VALUES ({places})"
                    connection.connection.executemany(insert, rows)
                    return
                with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
        except DatabaseError as error:
            # The rest of the message may quote a row, such as a session or a password's hash.
            reason = one_line(str(error).partition("\n")[0].partition(" with text ")[0])
            raise CommandError(f"Cannot copy {name}: {reason}. Nothing was imported.") from error

    def _rows(
        self, model: Model, fields: Sequence["models.Field[Any, Any]"]
    ) -> Iterator[list[Any]]:
        table = model._meta.db_table
        # SQLite would take a quoted name without its table for a text, if the column were missing.
        columns = ", ".join(f"{_quoted(table)}.{_quoted(field.column)}" for field in fields)
        converters = [
            (index, convert)
            for index, field in enumerate(fields)
            if (convert := converter_for(field))
        ]
        for rowid, *row in self._source.execute(f"SELECT rowid, {columns} FROM {_quoted(table)}"):
            has_nul = False
            for index, convert in converters:
                if (value := row[index]) is None:
                    continue
                try:
                    row[index] = converted = convert(value)
                except ValueError as error:
                    raise CommandError(
                        f"In the file's table {table}, {fields[index].column} of rowid {rowid} "
                        f"{error}. Nothing was imported. Correct it with sqlite3, and try again."
                    ) from error
                if isinstance(value, str) and len(converted) < len(value):
                    has_nul = True
            if has_nul:
                self.rows_with_nul += 1
            yield row

    def _with_progress(self, table: str, rows: Iterable[list[Any]]) -> Iterator[list[Any]]:
        size, reported_at = self._sizes[table], time.monotonic()
        for count, row in enumerate(rows, 1):
            yield row
            self._copied += 1
            if count == size or time.monotonic() > reported_at + _REPORT_SECONDS:
                percent = 100 * self._copied // self.total
                self._report(f"{percent:>3}% {table}: {count:,} of {say_count(size, 'row')}")
                reported_at = time.monotonic()

    def _continue_sequence(self, model: Model) -> None:
        """Go on from the last id that was given out, since history still names deleted rows."""
        if not (key := model._meta.auto_field):
            return
        table = model._meta.db_table
        (last,) = self._source.execute(
            f"SELECT MAX(id) FROM (SELECT MAX({_quoted(key.column)}) AS id FROM {_quoted(table)} "
            "UNION SELECT seq FROM sqlite_sequence WHERE name = ?)",
            [table],
        ).fetchone()
        if not last:
            return
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last])
            else:
                cursor.execute(
                    "SELECT setval(pg_get_serial_sequence(%s, %s), %s)",
                    [_quoted(table), key.column, last],
                )


def _quoted(name: str | None) -> str:
    """Both databases quote a name alike."""
    return connection.ops.quote_name(str(name))
