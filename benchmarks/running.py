"""Runs this checkout's `queuedeck`, for the benchmarks that make their own data."""

import json
import os
import re
import subprocess
import time
from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.scale.browser import Browser
from benchmarks.scale.installation import QUEUEDECK
from benchmarks.scale.processes import Failure

_SETTINGS = ("QUEUEDECK_", "DATABASE_URL", "REDIS_URL", "KUBECONFIG", "KUBERNETES_")


def command_line(description: str | None) -> ArgumentParser:
    return ArgumentParser(
        usage=SUPPRESS, description=description, formatter_class=RawDescriptionHelpFormatter
    )


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def timing(function: Callable[[], object], runs: int = 9) -> str:
    times = [1000 * seconds(function) for _ in range(runs)]
    return f"median {median(times):4.0f} ms, slowest {max(times):4.0f} ms"


def run(*arguments: str) -> str:
    return subprocess.check_output([*QUEUEDECK, *arguments], text=True, stderr=subprocess.DEVNULL)


def move_to(home: Path, *kept: str) -> None:
    """Drop the user's other settings, which would lead to their own database and clusters."""
    for name in list(os.environ):
        if name.startswith(_SETTINGS) and name not in kept:
            del os.environ[name]
    os.environ |= {"QUEUEDECK_HOME": str(home), "KUBECONFIG": os.devnull}


@contextmanager
def loaded(objects: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Load the objects into a new home, as the cluster `big`."""
    with TemporaryDirectory() as home:
        move_to(Path(home))
        dump = Path(home, "dump.json")
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}))
        run("load", str(dump), "--cluster", "big")
        yield


@contextmanager
def signed_in() -> Iterator[Browser]:
    command = [*QUEUEDECK, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            links = (re.search(r":(\d+)(/sign-in/\S+)", line) for line in server.stdout or ())
            if not (link := next(filter(None, links), None)):
                raise Failure("`serve` has ended, and printed no sign-in link.")
            with closing(Browser(int(link[1]), link[2])) as browser:
                yield browser
        finally:
            server.terminate()
