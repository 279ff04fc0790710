"""Runs real processes on loopback."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
import urllib3

from benchmarks.servers import programs
from benchmarks.servers.programs import free_port as free_port
from benchmarks.servers.programs import until

ROOT = Path(__file__).parent.parent.parent
BIN = Path(sys.executable).parent
_DATABASE = "queuedeck.sqlite3"


def program(name):
    try:
        return programs.program(name)
    except programs.NotInstalled as error:
        pytest.skip(str(error))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def descendants(pid):
    table = subprocess.run(["ps", "-eo", "pid=,ppid="], capture_output=True, text=True).stdout
    parents = dict(map(int, line.split()) for line in table.splitlines())
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


@contextmanager
def running(command, log, stop=signal.SIGTERM, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")


class Service:
    """A service is a server that can be stopped, and started again on the same port and data."""

    def __init__(self, port, command, log, is_ready, stop=signal.SIGTERM, **options):
        """`is_ready` gets what this run has printed so far."""
        self.port, self._log, self._is_ready = port, log, is_ready
        self._run = lambda: running(command, log, stop, **options)
        self._stack = ExitStack()

    def __enter__(self):
        self._log.touch()
        earlier = len(self._log.read_text())
        with ExitStack() as stack:
            self.process = stack.enter_context(self._run())
            until(lambda: self._is_ready(self._log.read_text()[earlier:]))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def frozen(self):
        """Stop it and its children. The kernel still takes connections and data for them."""
        stopped = [self.process.pid]
        self.process.send_signal(signal.SIGSTOP)
        try:
            for child in descendants(self.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGSTOP)
                    stopped.append(child)
            yield
        finally:
            for pid in reversed(stopped):
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def down(self, by=signal.SIGKILL):
        self.process.send_signal(by)
        self.process.wait(60)
        self._stack.close()
        try:
            with socket.socket() as keeper:  # It refuses connections, and no other test gets it.
                keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                keeper.bind(("127.0.0.1", self.port))
                yield
        finally:
            self.__enter__()


class Installation:
    """Runs Queuedeck as a user does, with a home of its own."""

    def __init__(self, folder, bin_folder=BIN, is_first_run=False, **environment):
        """Unless it is a first run, SQLite's tables are there: making them takes seconds."""
        self.folder = folder
        self.bin = bin_folder
        inherited = {
            name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"
        }
        own = {
            "QUEUEDECK_HOME": folder / "home",
            "DATABASE_URL": "",
            "PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}",
        }
        self.environment = inherited | {
            name: str(value) for name, value in (own | environment).items()
        }
        home = Path(self.environment["QUEUEDECK_HOME"])
        is_usual = (
            not (is_first_run or self.environment["DATABASE_URL"]) and home == folder / "home"
        )
        if is_usual and not home.exists():
            home.mkdir(mode=0o700, parents=True)
            shutil.copy(migrated_database(), home / _DATABASE)

    def run(self, *arguments, check=True):
        command = [self.bin / "queuedeck", *map(str, arguments)]
        done = subprocess.run(
            command,
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def load(self, objects, *flags):
        (self.folder / "dump.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        self.run("load", "dump.json", *flags)

    @property
    def database(self):
        return self.folder / "home" / _DATABASE

    def query(self, sql):
        """Run a query on the SQLite database."""
        with closing(sqlite3.connect(self.database, timeout=60)) as database, database:
            return database.execute(sql).fetchall()

    def start(self, *command, log=None):
        return running(
            command,
            self.folder / (log or f"{command[-1]}.log"),
            env=self.environment,
            cwd=self.folder,
        )

    @contextmanager
    def serving(self, *flags):
        log = self.folder / f"serve-{time.monotonic_ns()}.log"
        with self.start("queuedeck", "serve", "--port", 0, *flags, log=log.name) as process:
            found = until(
                lambda: (
                    re.search(r"(http://[^/]+)/sign-in/\S+", log.read_text())
                    or re.search(r'"Queuedeck is at (http://[^/]+)', log.read_text())  # In JSON.
                    or process.poll() is not None
                )
            )
            assert process.poll() is None
            yield Site(found[1], found[0], log, process)


@cache
def migrated_database():
    """Return an SQLite file with empty tables. It is kept between runs, until it is outdated."""
    sources = [
        *ROOT.glob("dashboard/migrations/*.py"),
        *ROOT.glob("dashboard/models/*.py"),
        *(ROOT / "dashboard/settings.py", ROOT / "requirements.txt"),
    ]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()
    path = ROOT / ".cache/databases" / digest
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Installation(Path(folder), is_first_run=True).run("migrate")
                Path(folder, "home", _DATABASE).rename(path)
    return path


class Site:
    def __init__(self, url, link=None, log=None, process=None):
        self.url, self.link, self.log, self.process = url, link, log, process
        self.token = ""

    def request(self, path, **body):
        url = path if path.startswith("http") else self.url + path
        headers = {"Authorization": f"Bearer {self.token}"}
        return urllib3.request(
            "POST" if body else "GET",
            url,
            json=body or None,
            headers=headers,
            retries=False,
            timeout=90,
        )

    def rows(self, path):
        found, url = [], f"/api/v1/{path}{'&' if '?' in path else '/?'}page_size=1000"
        while url:
            answer = self.request(url).json()
            found, url = found + answer["results"], answer["next"]
        return found
