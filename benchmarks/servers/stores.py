"""Says how to start PostgreSQL and Redis."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.servers.programs import Launch, program


@contextmanager
def postgres_launch(port: int, *flags: str) -> Iterator[Launch]:
    """Its data lasts for the block. Its user `queuedeck` needs no password."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        options = ["-U", "queuedeck", "-A", "trust", "-E", "UTF8", "--no-sync"]
        initdb = [program("initdb"), "-D", data, *options]
        subprocess.run(initdb, check=True, capture_output=True, cwd=data, user=user)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        yield Launch([*command, *flags], Path(data), signal.SIGINT, user, "ready to accept")


def redis_launch(folder: Path, port: int) -> Launch:
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return Launch(command, folder, greeting="Ready to accept")
