"""Times `lint`, and the pages that show findings, with 1,000 queues in one cohort.

    python -m benchmarks.findings

It works on a made-up cluster, in a temporary folder.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from benchmarks.running import new_home, run, seconds, signed_in
from tests.support import builders as b


def cluster(queues: int, workloads: int) -> Iterator[dict[str, Any]]:
    """Each queue has a finding, as it lends and does not reclaim."""
    status = {"conditions": [b.condition("Active")], "fairSharing": {}}
    yield b.flavor()
    for name in (f"team-{number}" for number in range(queues)):
        queue = b.cluster_queue(name, b.quota(2), cohort="all", status=status)
        yield from (queue, b.local_queue(name, "main", name))
        for each in range(workloads):
            yield b.workload(f"job-{each}", name, admitted_in=name if each < 2 else None)


def report(title: str, work: Callable[[], object]) -> None:
    times = sorted(1000 * seconds(work) for _ in range(9))
    print(f"{title}: median {median(times):.0f} ms, slowest {times[-1]:.0f} ms")


def time_lint(folder: str) -> None:
    for queues in (1, 1000):
        path = Path(folder, "queues.yaml")
        path.write_text(yaml.safe_dump_all(cluster(queues, 0)))
        report(f"lint of {queues} cluster and local queues", partial(run, "lint", str(path)))


def time_pages(folder: str) -> None:
    dump = Path(folder, "dump.json")
    dump.write_text(json.dumps({"kind": "List", "items": list(cluster(1000, 5))}))
    with new_home():
        run("load", str(dump), "--cluster", "big")
        with signed_in() as get:
            paths = ["/findings/", "/api/v1/findings/"]
            for name in ("flavors", "cohorts"):
                url = get(f"/api/v1/{name}/").json()["results"][0]["url"]
                paths.append(url.split("/api/v1")[1])
            for path in paths:
                report(path, partial(get, path))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        time_lint(scratch)
        time_pages(scratch)
