"""Refuses every write while a migration is under way, and once a later release has migrated.

Before its first write, each transaction takes the migration lock in shared mode, and then reads
`django_migrations`. `migrate` holds that lock exclusively. So a transaction either commits before
a migration begins, or is refused.

A write is known by its statement's first word. Django has no hook that all writes pass inside their
transaction: routers and signals miss raw SQL, and a check at BEGIN would refuse readers too."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from django.core.files import locks
from django.db import OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.loader import MigrationLoader

_ADVISORY_LOCK = int.from_bytes(b"queuedck")
_FIRST_RELEASE = ("dashboard", "0013_assemble_again")  # That release's last migration.
_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE|TRUNCATE)\b", re.IGNORECASE)


class WritesRefused(OperationalError):
    """This process must not write to the database. The message is for users."""


@cache
def known_migrations() -> frozenset[tuple[str, str]]:
    """Return this release's migrations. Call it at the start: an upgrade may replace the files."""
    on_disk = MigrationLoader(None).disk_migrations
    replaced = ((app, name) for squash in on_disk.values() for app, name in squash.replaces)
    return frozenset([*on_disk, *replaced])


def later_migration(applied: set[tuple[str, str]]) -> str | None:
    """Name the last applied migration that this release lacks. Others' apps do not count."""
    known = known_migrations()
    our_apps = {app for app, _ in known}
    later = (f"{app}.{name}" for app, name in applied - known if app in our_apps)
    return max(later, default=None)


def why_too_old(applied: set[tuple[str, str]]) -> str | None:
    """Say what to do with a database that is older than the first release. None if it is not."""
    if _FIRST_RELEASE in applied or not any(app == "dashboard" for app, _ in applied):
        return None
    return (
        "is from before the first release of Queuedeck, and was left as it is. "
        "Run `queuedeck migrate` on it with that release, commit ac88c69, and then try again."
    )


def require_known(applied: set[tuple[str, str]]) -> None:
    """Raise WritesRefused if a later release has applied any of these migrations."""
    if later := later_migration(applied):
        raise WritesRefused(
            f"A later release has migrated this database, to {later}, so this "
            "process writes nothing to it. Upgrade Queuedeck, or restore a backup."
        )


def require_writable(connection: BaseDatabaseWrapper) -> None:
    """Raise WritesRefused, or else keep migrations waiting until the transaction ends."""
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    with connection.wrap_database_errors, closing(connection.connection.cursor()) as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"SELECT pg_try_advisory_xact_lock_shared({_ADVISORY_LOCK})")
            is_migrating = not cursor.fetchone()[0]
        else:
            is_migrating = _is_locked(_lock_file(connection))
        if is_migrating:
            raise WritesRefused("The database is being migrated. Try again after the upgrade.")
        cursor.execute("SELECT app, name FROM django_migrations")
        require_known(set(cursor.fetchall()))


def install(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Guard a new connection. This receives the signal `connection_created`."""
    if not any(isinstance(wrapper, _Guard) for wrapper in connection.execute_wrappers):
        connection.execute_wrappers.insert(0, _Guard(connection))  # Others pop the last one.


@contextmanager
def migrating(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Wait for the writes that are under way, and refuse all but this connection's meanwhile."""
    with _exclusive_lock(connection):
        connection.ensure_connection()
        wrappers = connection.execute_wrappers
        (guard,) = (wrapper for wrapper in wrappers if isinstance(wrapper, _Guard))
        guard.is_migrating = True
        try:
            yield
        finally:
            guard.is_migrating = False


class _Guard:
    """Wraps a connection's statements, and checks each transaction before its first write."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        self.is_migrating = False

    def __call__(self, execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        connection = self._connection
        if self.is_migrating or not _WRITE.match(str(sql)):
            return execute(sql, *rest)
        if "django_migrations" in str(sql):  # The transaction's next write is checked anew.
            pending = connection.run_on_commit
            connection.run_on_commit = [hook for hook in pending if hook[1] is not _was_checked]
            return execute(sql, *rest)
        if connection.in_atomic_block:
            # Django drops this hook just when PostgreSQL drops the lock: at the transaction's end,
            # or at a rollback to an earlier savepoint.
            if not any(hook[1] is _was_checked for hook in connection.run_on_commit):
                require_writable(connection)
                connection.on_commit(_was_checked)
            return execute(sql, *rest)
        with transaction.atomic(connection.alias):
            require_writable(connection)
            result = execute(sql, *rest)
            cursor = rest[-1]["cursor"]  # Django passes its context last.
            if connection.vendor == "sqlite" and cursor.description:
                # SQLite cannot commit until the rows of a RETURNING clause have been fetched.
                rows = iter(cursor.fetchall())
                cursor.fetchone, cursor.fetchall = lambda: next(rows, None), lambda: list(rows)
            return result


def _was_checked() -> None:
    """Do nothing. Among a transaction's `on_commit` hooks, this marks it as checked."""


@contextmanager
def _exclusive_lock(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Hold the migration lock: a file lock for SQLite, or PostgreSQL's advisory lock."""
    if connection.vendor != "postgresql":
        with _lock_file(connection).open("w") as file:
            locks.lock(file, locks.LOCK_EX)
            yield
        return
    # A session's lock would not work through PgBouncer, so a second connection's transaction
    # holds it across the migrations' own.
    holder = connections.create_connection(connection.alias)
    with closing(holder), holder.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        cursor.execute(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
        yield
        # Closing alone would not wait for the server to drop the lock, so our next write could
        # still be refused. If the connection has been lost, so has the lock.
        with suppress(OperationalError):
            cursor.execute("ROLLBACK")


def _lock_file(connection: BaseDatabaseWrapper) -> Path:
    return Path(connection.settings_dict["NAME"]).with_name("migration.lock")


def _is_locked(path: Path) -> bool:
    """Look at the lock without keeping it. A migration also waits for SQLite's own lock."""
    with suppress(FileNotFoundError), path.open() as file:
        return not locks.lock(file, locks.LOCK_SH | locks.LOCK_NB)
    return False
