"""Opens a private copy of the file to import, checked and migrated to this release."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.core.management import CommandError
from django.db.migrations.loader import MigrationLoader

import dashboard
from dashboard.database.write_guard import later_migration
from dashboard.kube.errors import one_line

_HEADER = b"SQLite format 3\0"
_TABLES_OF_EVERY_RELEASE = {"django_migrations", "dashboard_cluster", "dashboard_workload"}
# These would lead `migrate` to another database than the one in its QUEUEDECK_HOME.
_DATABASE_SETTINGS = ("DATABASE_URL", "QUEUEDECK_HOME", "QUEUEDECK_DEMO")


class DamagedFile(CommandError):
    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(
            f"{path} is damaged or cut short ({one_line(str(reason))}). Nothing was imported. "
            "Make a new copy with `queuedeck backup`."
        )


@contextmanager
def open_copy(path: Path, report: Callable[[str], None]) -> Iterator[sqlite3.Connection]:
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
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True, timeout=60)) as live,
            closing(sqlite3.connect(copy)) as target,
        ):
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
    return CommandError(
        f"Cannot make a temporary copy of {path} in {tempfile.gettempdir()}: {error}. "
        "TMPDIR sets that folder."
    )


def _check_release(path: Path, database: sqlite3.Connection) -> bool:
    """Tell whether it has all of this release's migrations. Refuse it if it has later ones."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if not tables >= _TABLES_OF_EVERY_RELEASE:
        raise CommandError(f"{path} is a SQLite database, but not one of Queuedeck.")
    applied = set(database.execute("SELECT app, name FROM django_migrations"))
    if later := later_migration(applied):
        raise CommandError(
            f"A later release has migrated {path}, to {later}. Import it with that release."
        )
    return applied >= set(MigrationLoader(None).graph.nodes)


def _check_integrity(path: Path, database: sqlite3.Connection) -> None:
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise DamagedFile(path, verdict)
    if orphan := database.execute("PRAGMA foreign_key_check").fetchone():
        table, row, parent, _ = orphan
        raise DamagedFile(path, f"row {row} of {table} refers to a row that {parent} lacks")


def _migrate(path: Path, copy: Path) -> None:
    """Migrate in a process of its own, since data migrations use the configured database."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.removesuffix("_FILE") not in _DATABASE_SETTINGS
    }
    packages = [str(Path(dashboard.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    environment |= {
        "QUEUEDECK_HOME": str(copy.parent),
        "PYTHONPATH": os.pathsep.join(filter(None, packages)),
    }
    command = [sys.executable, "-P", "-m", "django", "migrate", "--settings=dashboard.settings"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise CommandError(f"A copy of {path} cannot be migrated: {one_line(reason)}")
