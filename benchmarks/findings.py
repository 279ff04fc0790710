"""Times `lint`, and the pages that show findings, with 1,000 queues in one cohort.

    python -m benchmarks.findings

It works on a made-up cluster, in a temporary folder.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from benchmarks import builders as b
from benchmarks.running import command_line, loaded, run, signed_in, timing


def cluster(queues: int, workloads: int) -> Iterator[dict[str, Any]]:
    """Each queue has a finding, as it lends and does not reclaim."""
    status = {"conditions": [b.condition("Active")], "fairSharing": {}}
    yield b.flavor()
    for name in (f"team-{number}" for number in range(queues)):
        queue = b.cluster_queue(name, b.quota(2), cohort="all", status=status)
        yield from (queue, b.local_queue(name, "main", name))
        for index in range(workloads):
            yield b.workload(f"job-{index}", name, admitted_in=name if index < 2 else None)


def time_lint(folder: str) -> None:
    for queues in (1, 1000):
        path = Path(folder, "queues.yaml")
        path.write_text(yaml.safe_dump_all(cluster(queues, 0)))
        took = timing(partial(run, "lint", str(path)))
        print(f"lint of {queues} cluster and local queues: {took}")


def time_pages() -> None:
    with loaded(cluster(1000, 5)), signed_in() as browser:
        paths = ["/findings/", "/api/v1/findings/"]
        for name in ("flavors", "cohorts"):
            url = browser.json(f"/api/v1/{name}/")["results"][0]["url"]
            paths.append(url.split("/api/v1")[1])
        for path in paths:
            print(f"{path}: {timing(partial(browser.get, path))}")


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        time_lint(scratch)
    time_pages()
