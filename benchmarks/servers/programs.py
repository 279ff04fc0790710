"""Finds a server's program and a port for it, and says how to start PostgreSQL and Redis."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import urllib3

T = TypeVar("T")


class NotInstalled(RuntimeError):
    pass


class LaunchSpec(NamedTuple):
    command: list[str]
    folder: Path
    stop: signal.Signals = signal.SIGTERM
    user: str | None = None
    greeting: str = ""  # What it prints once it is ready.


def find(name: str) -> str | None:
    # Debian keeps PostgreSQL's server off the PATH.
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which(name, path=os.pathsep.join(folders))


def program(name: str) -> str:
    if path := find(name):
        return path
    raise NotInstalled(f"{name} is not installed")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def until(check: Callable[[], T | None], seconds: float = 120, pause: float = 0.2) -> T:
    """Return the first true result. The limit only keeps a fault from becoming a hang."""
    end = time.monotonic() + seconds
    while True:
        with suppress(OSError, urllib3.exceptions.HTTPError):
            if result := check():
                return result
        if time.monotonic() > end:
            raise RuntimeError(f"Waited in vain for {seconds:g} s.")
        time.sleep(pause)


@contextmanager
def postgres_launch(port: int, *flags: str) -> Iterator[LaunchSpec]:
    """Its data lasts for the block. Its user `queuedeck` needs no password."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        options = ["-U", "queuedeck", "-A", "trust", "-E", "UTF8", "--no-sync"]
        initdb = [program("initdb"), "-D", data, *options]
        subprocess.run(initdb, check=True, capture_output=True, cwd=data, user=user)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        yield LaunchSpec([*command, *flags], Path(data), signal.SIGINT, user, "ready to accept")


def redis_launch(folder: Path, port: int) -> LaunchSpec:
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return LaunchSpec(command, folder, greeting="Ready to accept")
