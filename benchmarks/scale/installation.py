"""This checkout's Queuedeck, run as a user runs it, with a home and a database of its own."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.scale.browser import Browser
from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.databases import ENGINES, Database
from benchmarks.scale.processes import (
    Cost,
    Failure,
    bare_environment,
    metered,
    output_of,
    running,
)
from benchmarks.servers.programs import Launch, free_port, until

ROOT = Path(__file__).resolve().parents[2]
QUEUEDECK = [sys.executable, str(ROOT / "manage.py")]


class Person(NamedTuple):
    role: str
    namespace: str = ""


class Site(NamedTuple):
    port: int
    pid: int


@dataclass
class Installation:
    home: Path
    database: Database
    settings: dict[str, str]

    @property
    def environment(self) -> dict[str, str]:
        own = {
            "PYTHONPATH": str(ROOT),
            "QUEUEDECK_HOME": str(self.home),
            "QUEUEDECK_ALLOW_ACTIONS": "true",
            "DATABASE_URL": self.database.url,
            "KUBECONFIG": str(self.home / "no-kubeconfig"),
        }
        return bare_environment(self.home) | own | self.settings

    def run(self, *arguments: str) -> Cost:
        return metered([*QUEUEDECK, *arguments], self.environment)

    def start(self, name: str, command: list[str], greeting: str) -> AbstractContextManager[int]:
        launch = Launch(command, self.home, greeting=greeting)
        return running(launch, self.home / f"{name}.log", self.environment)

    @contextmanager
    def serving(self, *flags: str) -> Iterator[Site]:
        port = free_port()
        command = [*QUEUEDECK, "serve", "--port", str(port), *flags]
        with self.start("serve", command, "Actions: ") as pid:
            yield Site(port, pid)

    def browsers(self, site: Site, people: Sequence[Person]) -> list[Browser]:
        """Each is signed in as a new user."""
        command = [sys.executable, "-m", "benchmarks.scale.inside.links", json.dumps(people)]
        return [Browser(site.port, link) for link in output_of(command, self.environment).split()]

    def polls(self) -> tuple[int, int]:
        """How many have ended, and how many of those failed."""
        sql = (
            "SELECT COALESCE(SUM(polls), 0), COALESCE(SUM(failed_polls), 0) FROM dashboard_cluster"
        )
        ((ended, failed),) = self.database.query(sql)
        return int(ended), int(failed)

    def wait_for_polls(self, count: int) -> None:
        enough = self.polls()[0] + count
        until(lambda: self.polls()[0] >= enough, 600)

    def require_all_of(self, cluster: Cluster, copies: int = 1) -> None:
        sql = "SELECT COUNT(*) FROM dashboard_{} WHERE deleted_at IS NULL"
        for table, kinds in cluster.manifests.tables.items():
            ((stored,),) = self.database.query(sql.format(table))
            if stored != (there := copies * sum(map(cluster.count, kinds))):
                raise Failure(f"The {table} table has {stored:,} live rows, and not {there:,}.")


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
