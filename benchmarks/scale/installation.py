"""Runs this checkout's Queuedeck as a user does, with a home and a database of its own."""

import json
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Protocol

import psycopg

from benchmarks.scale.browser import Browser
from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.processes import (
    Cost,
    Failure,
    bare_environment,
    metered,
    output_of,
    running,
)
from benchmarks.servers.programs import LaunchSpec, free_port, postgres_launch, until

Rows = list[tuple[Any, ...]]
ROOT = Path(__file__).resolve().parents[2]
QUEUEDECK = [sys.executable, str(ROOT / "manage.py")]


class Database(Protocol):
    @property
    def url(self) -> str: ...

    def query(self, sql: str) -> Rows: ...

    def tables(self) -> list[str]: ...

    def size(self) -> int: ...

    def vacuum(self) -> None:
        """Do now what the database would do by itself within a minute of a large write."""

    def copy(self) -> AbstractContextManager["Database"]:
        """Make a copy that lasts for the block."""


class Sqlite:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.url = f"sqlite:///{file}"

    def query(self, sql: str) -> Rows:
        with closing(sqlite3.connect(self._file, timeout=60, isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type='table'")]

    def size(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.query(sql)[0][0])

    def vacuum(self) -> None:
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

    def vacuum(self) -> None:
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
    """Run PostgreSQL with its default settings, and so with fsync on."""
    port = free_port()
    with postgres_launch(port) as launch, running(launch, folder / "postgres.log"):
        yield Postgres(port, "postgres")


ENGINES = {"SQLite": sqlite, "PostgreSQL": postgresql}


class Person(NamedTuple):
    role: str
    namespace: str = ""


class WebServer(NamedTuple):
    port: int
    pid: int


@dataclass
class Installation:
    home: Path
    database: Database
    settings: dict[str, str]

    @property
    def environment(self) -> dict[str, str]:
        defaults = {
            "PYTHONPATH": str(ROOT),
            "QUEUEDECK_HOME": str(self.home),
            "QUEUEDECK_ALLOW_ACTIONS": "true",
            "DATABASE_URL": self.database.url,
            "KUBECONFIG": str(self.home / "no-kubeconfig"),
        }
        return bare_environment(self.home) | defaults | self.settings

    def run(self, *arguments: str) -> Cost:
        return metered([*QUEUEDECK, *arguments], self.environment)

    def start(self, name: str, command: list[str], greeting: str) -> AbstractContextManager[int]:
        launch = LaunchSpec(command, self.home, greeting=greeting)
        return running(launch, self.home / f"{name}.log", self.environment)

    @contextmanager
    def serving(self, *flags: str) -> Iterator[WebServer]:
        port = free_port()
        command = [*QUEUEDECK, "serve", "--port", str(port), *flags]
        with self.start("serve", command, "Actions: ") as pid:
            yield WebServer(port, pid)

    def browsers(self, server: WebServer, people: Sequence[Person]) -> list[Browser]:
        """Return a browser for each person, signed in as a new user."""
        command = [sys.executable, "-m", "benchmarks.scale.inside.links", json.dumps(people)]
        return [Browser(server.port, link) for link in output_of(command, self.environment).split()]

    def polls(self) -> tuple[int, int]:
        """Return how many polls have ended, and how many of those failed."""
        sql = (
            "SELECT COALESCE(SUM(polls), 0), COALESCE(SUM(failed_polls), 0) FROM dashboard_cluster"
        )
        ((ended, failed),) = self.database.query(sql)
        return int(ended), int(failed)

    def wait_for_polls(self, count: int) -> None:
        enough = self.polls()[0] + count
        until(lambda: self.polls()[0] >= enough, 600)

    def outdate_caches(self) -> None:
        """Renew the data version, as a poll does that has changed something."""
        self.database.query(f"UPDATE dashboard_dataversion SET token = '{uuid.uuid4().hex}'")

    def count(self, table: str) -> int:
        return int(self.database.query(f"SELECT COUNT(*) FROM dashboard_{table}")[0][0])

    def require_all_of(self, cluster: Cluster, copies: int = 1) -> None:
        """Fail unless every queue, workload, node and pod is stored, `copies` times."""
        for kind in ("Node", "Pod"):
            if (rows := self.count(kind.lower())) != copies * cluster.count(kind):
                raise Failure(f"{rows:,} {kind}s are stored, which is not all of them.")
        sql = "SELECT COUNT(*) FROM dashboard_{} WHERE deleted_at IS NULL"
        for table, kinds in cluster.manifests.tables.items():
            ((stored,),) = self.database.query(sql.format(table))
            if stored != (expected := copies * sum(map(cluster.count, kinds))):
                raise Failure(f"The {table} table has {stored:,} live rows, and not {expected:,}.")


class Installer(ExitStack):
    """Starts and migrates each kind of database once, and hands out copies."""

    def __init__(self) -> None:
        super().__init__()
        self._migrated: dict[str, Database] = {}

    def migrated(self, engine: str) -> Database:
        if engine not in self._migrated:
            folder = Path(self.enter_context(TemporaryDirectory()))
            self._migrated[engine] = self.enter_context(ENGINES[engine](folder))
            Installation(folder, self._migrated[engine], {}).run("migrate")
        return self._migrated[engine]

    @contextmanager
    def new(self, engine: str, cluster: Cluster | None = None) -> Iterator[Installation]:
        settings = {"KUBECONFIG": str(cluster.plane.kubeconfig())} if cluster else {}
        with TemporaryDirectory() as home, self.migrated(engine).copy() as database:
            yield Installation(Path(home), database, settings)
