"""Compares runs and reports with a watch of what the real Kueue does with a stream of Jobs."""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.live.kueue.controller import Kueue, served_version
from tests.live.kueue.job_stream import JobStream
from tests.live.sandbox import Sandbox
from tests.support.watched_runs import SCHEDULES, Comparison, WatchedCluster


@pytest.fixture(scope="module")
def watched(kubernetes):
    if not served_version(kubernetes, "ClusterQueue"):
        pytest.skip("the cluster has no Kueue")
    with Sandbox(kubernetes) as sandbox:
        stream = JobStream(Kueue(sandbox, None), int(os.environ.get("FIRST_SEED", 1)))
        recording = stream.record()
    if folder := os.environ.get("RECORD"):
        Path(folder, "stream.json.gz").write_bytes(gzip.compress(json.dumps(recording).encode()))
    return WatchedCluster(recording)


def test_the_watch_shows_the_usage_that_kueue_reports(watched):
    samples = [
        watched.gpus_in_runs(second)[team] == watched.gpus_in_statuses(second)[team]
        for second, team in watched.quiet_seconds()
    ]
    print(f"{sum(samples)} of {len(samples)} samples agree")

    assert sum(samples) >= 0.97 * len(samples) > 0  # A busy Kueue writes its statuses late.
    outcomes = {run.outcome for run in watched.all_runs()}
    assert outcomes >= {"succeeded", "deleted", "preempted", "evicted", "deactivated", None}


@pytest.mark.parametrize("with_pods", [False, True], ids=["without-pods", "with-pods"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_figure_is_true_or_marked(watched, admin, schedule, with_pods):
    comparison = Comparison(watched, admin, schedule, with_pods)
    print({title: text for title, text in comparison.figures.items() if title.startswith("all:")})

    assert comparison.faults == []
