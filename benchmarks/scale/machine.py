"""The hardware and the versions that the figures were measured with."""

import os
import platform
import re
import sqlite3
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from benchmarks.servers.programs import NotInstalled, program

_VERSION_ARGUMENTS = {
    "kube-apiserver": ["--version"],
    "etcd": ["--version"],
    "kubectl": ["version", "--client"],
    "postgres": ["--version"],
    "redis-server": ["--version"],
}


def describe() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = {
        "Python": platform.python_version(),
        "Django": version("django"),
        "SQLite": sqlite3.sqlite_version,
    }
    for name, arguments in _VERSION_ARGUMENTS.items():
        with suppress(NotInstalled):
            said = subprocess.check_output(
                [program(name), *arguments], text=True, env={"KUBECONFIG": os.devnull}
            )
            versions[name] = re.findall(r"\d+(?:\.\d+)+", said)[0]
    return (
        f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()}) and "
        f"{memory / 2**30:.0f} GiB, shared by all servers and clients. The load was "
        f"{os.getloadavg()[0]:.1f} at the start. "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
