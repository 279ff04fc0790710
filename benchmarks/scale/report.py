"""Prints Markdown to standard output, and progress to standard error."""

import os
import platform
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from math import ceil
from pathlib import Path

from benchmarks.servers.programs import NotInstalled, program

_VERSION_ARGUMENTS = {
    "kube-apiserver": ["--version"],
    "etcd": ["--version"],
    "kubectl": ["version", "--client"],
    "postgres": ["--version"],
    "redis-server": ["--version"],
}


def progress(text: str) -> None:
    print(f"[{time.strftime('%X')}] {text}", file=sys.stderr, flush=True)


def say(text: str = "") -> None:
    print(text, flush=True)


def heading(title: str) -> None:
    say(f"\n## {title}\n")


def table_head(*titles: str) -> None:
    table_row(*titles)
    table_row(*["---"] * len(titles))


def table_row(*cells: str) -> None:
    say(f"| {' | '.join(cells)} |")


def seconds(value: float) -> str:
    return f"{value:,.1f} s"


def milliseconds(value: float) -> str:
    return f"{1000 * value:,.1f} ms" if value < 0.02 else f"{1000 * value:,.0f} ms"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.1f} MB" if value < 1e8 else f"{value / 1e6:,.0f} MB"


def kilobytes(value: float) -> str:
    return f"{value / 1e3:,.0f} KB"


def ratio(value: float) -> str:
    return f"{value:.2f} x"


def percentile_95(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[ceil(0.95 * len(ordered)) - 1]


def describe_machine() -> str:
    """Describe the hardware and the versions that the measurements are made with."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = {
        "Python": platform.python_version(),
        "Django": version("django"),
        "SQLite": sqlite3.sqlite_version,
    }
    for name, arguments in _VERSION_ARGUMENTS.items():
        with suppress(NotInstalled):
            output = subprocess.check_output(
                [program(name), *arguments], text=True, env={"KUBECONFIG": os.devnull}
            )
            versions[name] = re.findall(r"\d+(?:\.\d+)+", output)[0]
    return (
        f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()}) and "
        f"{memory / 2**30:.0f} GiB, shared by all servers and clients. The load was "
        f"{os.getloadavg()[0]:.1f} at the start. "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
