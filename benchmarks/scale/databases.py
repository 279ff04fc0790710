"""Empty databases of both kinds, and what is in them."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import psycopg

from benchmarks.scale.processes import running
from benchmarks.servers.programs import free_port
from benchmarks.servers.stores import postgres_launch

Rows = list[tuple[Any, ...]]


class Database(Protocol):
    @property
    def url(self) -> str: ...

    def query(self, sql: str) -> Rows: ...

    def tables(self) -> list[str]: ...

    def size(self) -> int: ...

    def settle(self) -> None:
        """Does now what it would do by itself within a minute of a large write."""

    def copy(self) -> AbstractContextManager["Database"]:
        """It lasts for the block."""


class Sqlite:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.url = f"sqlite:///{file}"

    def query(self, sql: str) -> Rows:
        with closing(sqlite3.connect(self._file, timeout=60)) as connection:
            return connection.execute(sql).fetchall()

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type='table'")]

    def size(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.query(sql)[0][0])

    def settle(self) -> None:
        pass

    @contextmanager
    def copy(self) -> Iterator[Database]:
        with TemporaryDirectory(dir=self._file.parent) as folder:
            file = Path(folder, self._file.name)
            self.query(f"VACUUM INTO '{file}'")
            yield Sqlite(file)


class Postgres:
    def __init__(self, port: int, name: str) -> None:
        self._port, self._name = port, name
        self.url = f"postgres://queuedeck@127.0.0.1:{port}/{name}"

    def query(self, sql: str) -> Rows:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT relname FROM pg_stat_user_tables")]

    def size(self) -> int:
        return int(self.query("SELECT pg_database_size(current_database())")[0][0])

    def settle(self) -> None:
        self.query("VACUUM ANALYZE")

    @contextmanager
    def copy(self) -> Iterator[Database]:
        server, name = Postgres(self._port, "template1"), f"copy_{uuid.uuid4().hex}"
        server.query(f"CREATE DATABASE {name} TEMPLATE {self._name}")
        try:
            yield Postgres(self._port, name)
        finally:
            server.query(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def sqlite(folder: Path) -> Iterator[Database]:
    yield Sqlite(folder / "queuedeck.sqlite3")


@contextmanager
def postgresql(folder: Path) -> Iterator[Database]:
    """With the settings that it comes with, and so with fsync on."""
    port = free_port()
    with postgres_launch(port) as launch, running(launch, folder / "postgres.log"):
        yield Postgres(port, "postgres")


ENGINES = {"SQLite": sqlite, "PostgreSQL": postgresql}
