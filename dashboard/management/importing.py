"""Copies a SQLite database, checked and migrated, into the configured database.

Most values need no change: PostgreSQL reads SQLite's text of a time, and its 0 and 1 for a boolean.
Records stay the text that they are, so they do not depend on how this release would write them.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from django.apps import apps
from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType
from django.core.management import CommandError
from django.db import DatabaseError, connection, models, transaction
from django.db.migrations.loader import MigrationLoader

import dashboard
from dashboard.collect.bulk import larger_page_cache
from dashboard.database.write_guard import later_migration, require_writable, why_too_old
from dashboard.domain.quantity import join_few, pluralize
from dashboard.domain.records import storable
from dashboard.kube.errors import one_line
from dashboard.models.fields import RecordField

_HEADER = b"SQLite format 3\0"
_TABLES_OF_EVERY_RELEASE = {"django_migrations", "dashboard_cluster", "dashboard_workload"}
# These would lead `migrate` to another database than the one in its QUEUEDECK_HOME.
_DATABASE_SETTINGS = ("DATABASE_URL", "QUEUEDECK_HOME", "QUEUEDECK_DEMO")
Converter = Callable[[Any], Any]

_JSON_ESCAPE = re.compile(r"\\(?:u0000|.)")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
# `migrate` fills these. The file's rows replace them, since other rows refer to their ids.
_FILLED_BY_MIGRATE = (Permission._meta.db_table, ContentType._meta.db_table)
_REPORT_SECONDS = 2

Model = type[models.Model]


class DamagedFile(CommandError):
    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(
            f"{path} is damaged or cut short ({one_line(str(reason))}). Nothing was imported. "
            "Make a new copy with `queuedeck backup`."
        )


@contextmanager
def open_copy(path: Path, report: Callable[[str], None]) -> Iterator[sqlite3.Connection]:
    """Open a temporary copy of the file, which has been checked and migrated to this release."""
    with tempfile.TemporaryDirectory(prefix="queuedeck-import-") as folder:
        copy = Path(folder, "queuedeck.sqlite3")
        try:
            _check_header(path)
            report(f"Checking a temporary copy of {path}.")
            _copy(path, copy)
            with closing(sqlite3.connect(copy)) as database:
                is_current = _check_release(path, database)
                _check_integrity(path, database)
            if not is_current:
                report("Migrating the copy, which is of an earlier release.")
                _migrate(path, copy)
            with closing(sqlite3.connect(copy)) as database:
                yield database
        except sqlite3.Error as error:
            # The module's own errors, such as for text that is not UTF-8, have no name.
            name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise DamagedFile(path, str(error).partition(" with text ")[0]) from error
            raise _copy_failure(path, error) from error


def _check_header(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not a file. Name a SQLite database, or a backup of one.")
        with path.open("rb") as file:
            header = file.read(len(_HEADER))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from error
    if header != _HEADER:
        raise CommandError(
            f"{path} is not a SQLite database. Name a queuedeck.sqlite3, or a file that "
            "`queuedeck backup` wrote, uncompressed. For kubectl's output, use `queuedeck load`."
        )


def _copy(path: Path, copy: Path) -> None:
    """Copy the database as it is at one moment, and write nothing to it or beside it.

    SQLite makes a -wal and a -shm file even to read. So it is used only where both are there
    already, as they are while any process has the database open."""
    source = path.resolve()
    if all(Path(f"{source}{suffix}").exists() for suffix in ("-wal", "-shm")):
        live = sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True, timeout=60)
        with closing(live), closing(sqlite3.connect(copy)) as target:
            live.backup(target)
        return
    try:
        before = _modification_times(source)
        for suffix in before:
            shutil.copyfile(f"{source}{suffix}", f"{copy}{suffix}")
        if _modification_times(source) != before:
            raise CommandError(f"{path} changed while it was read. Stop what uses it, and retry.")
    except OSError as error:
        raise _copy_failure(path, error) from error


def _modification_times(source: Path) -> dict[str, int]:
    """Return the time of each file that holds a part of the database, by its suffix."""
    files = {suffix: Path(f"{source}{suffix}") for suffix in ("", "-wal", "-journal")}
    return {suffix: file.stat().st_mtime_ns for suffix, file in files.items() if file.exists()}


def _copy_failure(path: Path, error: Exception) -> CommandError:
    problem = f"Cannot make a temporary copy of {path} in {tempfile.gettempdir()}: {error}."
    return CommandError(f"{problem} TMPDIR sets that folder.")


def _check_release(path: Path, database: sqlite3.Connection) -> bool:
    """Tell whether the database is fully migrated. Refuse a foreign, too old or too new one."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if not tables >= _TABLES_OF_EVERY_RELEASE:
        raise CommandError(f"{path} is a SQLite database, but not one of Queuedeck.")
    applied = set(database.execute("SELECT app, name FROM django_migrations"))
    if later := later_migration(applied):
        reason = f"A later release has migrated {path}, to {later}."
        raise CommandError(f"{reason} Import it with that release.")
    if advice := why_too_old(applied):
        raise CommandError(f"{path} {advice}")
    return applied >= set(MigrationLoader(None).graph.nodes)


def _check_integrity(path: Path, database: sqlite3.Connection) -> None:
    (result,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if result != "ok":
        raise DamagedFile(path, result)
    if orphan := database.execute("PRAGMA foreign_key_check").fetchone():
        table, row, parent, _ = orphan
        raise DamagedFile(path, f"row {row} of {table} refers to a row that {parent} lacks")


def _migrate(path: Path, copy: Path) -> None:
    """Migrate in a process of its own, since data migrations use the configured database."""
    kept = (name for name in os.environ if name.removesuffix("_FILE") not in _DATABASE_SETTINGS)
    environment = {name: os.environ[name] for name in kept}
    packages = [str(Path(dashboard.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, packages))
    environment["QUEUEDECK_HOME"] = str(copy.parent)
    command = [sys.executable, "-P", "-m", "django", "migrate", "--settings=dashboard.settings"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise CommandError(f"A copy of {path} cannot be migrated: {one_line(reason)}")


def converter_for(field: "models.Field[Any, Any]") -> Converter | None:
    """Return what to apply to each value but NULL. It raises ValueError for one that is unfit."""
    if isinstance(field, RecordField):
        return _checked_record
    if connection.vendor == "sqlite":
        return None
    match field:
        case models.JSONField():
            return _json_without_nul
        case models.CharField() | models.TextField():
            max_length = field.max_length if isinstance(field, models.CharField) else None
            return partial(_checked_text, max_length)
        case models.DurationField():
            return lambda microseconds: timedelta(microseconds=microseconds)
        case models.IntegerField():
            limits = connection.ops.integer_field_range(field.get_internal_type())
            return partial(_checked_integer, *limits)
    return None


def _checked_record(text: str) -> str:
    try:
        _check_json(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise ValueError("is damaged: it is not JSON") from error
    return text


def _json_without_nul(value: object) -> str:
    return _JSON_ESCAPE.sub(lambda escape: "" if escape[0] == r"\u0000" else escape[0], str(value))


def _checked_text(max_length: int | None, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("is damaged: it is not text")
    text = storable(value)
    if max_length and len(text) > max_length:
        raise ValueError(f"has {len(text)} characters, and PostgreSQL takes {max_length}")
    return text


def _checked_integer(least: int, most: int, value: object) -> int:
    if not (isinstance(value, int) and least <= value <= most):
        raise ValueError(f"is not a whole number from {least} to {most}, as PostgreSQL requires")
    return value


def refuse_unless_empty() -> None:
    """Raise CommandError if any table has a row, apart from the cache and what `migrate` fills."""
    ignored = {"django_migrations", "dashboard_cache", *_FILLED_BY_MIGRATE}
    tables_with_rows = []
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names(cursor):
            if table not in ignored:
                cursor.execute(f"SELECT 1 FROM {_quoted(table)} LIMIT 1")
                if cursor.fetchone():
                    tables_with_rows.append(table)
    if tables_with_rows:
        raise CommandError(
            f"The database {connection.settings_dict['NAME']} is not empty: it has rows in "
            f"{join_few(tables_with_rows)}. Nothing was imported. Set DATABASE_URL, or for SQLite "
            "QUEUEDECK_HOME, to one that is new or that only `queuedeck migrate` has been run on."
        )


class Importer:
    """Copies every model's table in one transaction, and reports its progress."""

    def __init__(self, source: sqlite3.Connection, report: Callable[[str], None]) -> None:
        self._source, self._report = source, report
        every = apps.get_models(include_auto_created=True)
        copied = (model for model in every if model._meta.managed and not model._meta.proxy)
        self._models = {model._meta.db_table: model for model in copied}
        self._sizes = {
            table: source.execute(f"SELECT COUNT(*) FROM {_quoted(table)}").fetchone()[0]
            for table in self._models
        }
        self.total: int = sum(self._sizes.values())
        self.rows_with_nul = 0  # PostgreSQL cannot hold that character, so they have lost it.
        self._copied = 0

    def run(self) -> None:
        with transaction.atomic(), larger_page_cache(), connection.cursor() as cursor:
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

    def _rows(self, model: Model, fields: list["models.Field[Any, Any]"]) -> Iterator[list[Any]]:
        """Yield the table's rows with converted values, and count those that lose a NUL."""
        table = model._meta.db_table
        # SQLite would take a quoted name without its table for a text, if the column were missing.
        columns = ", ".join(f"{_quoted(table)}.{_quoted(field.column)}" for field in fields)
        by_index = enumerate(map(converter_for, fields))
        converters = [(index, convert) for index, convert in by_index if convert]
        for rowid, *row in self._source.execute(f"SELECT rowid, {columns} FROM {_quoted(table)}"):
            has_nul = False
            for index, convert in converters:
                if (value := row[index]) is None:
                    continue
                try:
                    row[index] = converted = convert(value)
                except ValueError as error:
                    cell = f"In the file's table {table}, {fields[index].column} of rowid {rowid}"
                    advice = "Nothing was imported. Correct it with sqlite3, and try again."
                    raise CommandError(f"{cell} {error}. {advice}") from error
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
                self._report(f"{percent:>3}% {table}: {count:,} of {pluralize(size, 'row')}")
                reported_at = time.monotonic()

    def _continue_sequence(self, model: Model) -> None:
        """Go on from the last id that was given out, since history still names deleted rows."""
        if not (key := model._meta.auto_field):
            return
        table = model._meta.db_table
        (last_id,) = self._source.execute(
            f"SELECT MAX(id) FROM (SELECT MAX({_quoted(key.column)}) AS id FROM {_quoted(table)} "
            "UNION SELECT seq FROM sqlite_sequence WHERE name = ?)",
            [table],
        ).fetchone()
        if not last_id:
            return
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last_id])
            else:
                statement = "SELECT setval(pg_get_serial_sequence(%s, %s), %s)"
                cursor.execute(statement, [_quoted(table), key.column, last_id])


def _quoted(name: str | None) -> str:
    """Quote a name for either database, since both do that alike."""
    return connection.ops.quote_name(str(name))
