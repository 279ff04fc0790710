"""Parses the command line."""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.scale.clusters.shapes import AWKWARD
from benchmarks.scale.clusters.teams import JOBS_PER_TEAM
from benchmarks.scale.installation import ENGINES

USUAL = ("sync", "kubectl", "polls", "pages", "browsers", "load")
_MEASUREMENTS = (*USUAL, "shapes", "clusters", "demo")
_DESCRIPTION = """\
Measures Queuedeck against real API servers that it starts on loopback and fills, and prints
Markdown as it goes. It reads no kubeconfig, setting or data of yours.

It needs Linux, with etcd, kube-apiserver, kubectl, openssl, PostgreSQL and Redis on PATH.
A whole run takes over half an hour and up to 18 GB of memory. The API servers keep running for
the next run, with about 8 GB, until --stop. Databases are made in TMPDIR.

The measurements:
  sync      the first poll, beside a raw list; with `kubectl`, beside that too
  polls     the CPU of later polls
  pages     each page and API list, and its refresh
  browsers  many open pages, while the cluster changes
  load      of a dump
  shapes    clusters of awkward shapes
  clusters  many clusters on two Celery workers
  demo      the start of `serve --demo`
"""


@dataclass(frozen=True)
class Options:
    sizes: list[int]
    databases: list[str]
    only: list[str]
    shapes: list[str]
    runs: int
    requests: int
    changes: int
    browsers: int
    seconds: int
    churn_rate: int
    churn_minutes: int
    clusters: int
    concurrency: int
    folder: Path
    stop: bool


def parse(arguments: list[str] | None = None) -> Options:
    parser = ArgumentParser(
        "python -m benchmarks.scale",
        description=_DESCRIPTION,
        formatter_class=RawDescriptionHelpFormatter,
    )

    def several(flag: str, default: list[Any], help: str, **options: Any) -> None:
        text = f"{help}; default: {' '.join(map(str, default))}"
        parser.add_argument(flag, nargs="+", default=default, help=text, metavar="X", **options)

    def number(flag: str, default: int, help: str) -> None:
        text = f"{help}; default: {default}" if default else help
        parser.add_argument(flag, type=_positive, default=default, metavar="N", help=text)

    several("--sizes", [5000, 50_000], f"workloads, {JOBS_PER_TEAM} to a queue", type=_size)
    several(
        "--databases", [*ENGINES], "`shapes` runs on the first only", type=_engine, choices=ENGINES
    )
    several("--only", [*_MEASUREMENTS], "which measurements to make", choices=_MEASUREMENTS)
    several("--shapes", [*AWKWARD], "for `shapes`, at the largest size", choices=AWKWARD)
    number("--runs", 3, "rounds of the first sync, and polls with changes")
    number("--requests", 20, "that each page gets")
    number("--changes", 500, "before each poll with changes")
    number("--browsers", 200, "that are open at once")
    number("--seconds", 40, "for which the browsers, and the workers, are watched")
    number("--churn-rate", 10, "workload changes a second, in steady churn")
    number("--churn-minutes", 0, "measure only steady churn, for so long, at the largest size")
    number("--clusters", 20, "on the two workers, at the smallest size")
    number("--concurrency", 1, "processes of each worker")
    folder = "of the kept servers; default: %(default)s"
    parser.add_argument("--folder", type=Path, default=Path(".cache/benchmark"), help=folder)
    stop = "only stop the kept servers; their data stays for the next run"
    parser.add_argument("--stop", action="store_true", help=stop)
    return Options(**vars(parser.parse_args(arguments)))


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _size(text: str) -> int:
    if _positive(text) % JOBS_PER_TEAM:
        raise ArgumentTypeError(f"{text} is not a multiple of {JOBS_PER_TEAM}")
    return int(text)


def _engine(text: str) -> str:
    return next((name for name in ENGINES if name.lower() == text.lower()), text)
