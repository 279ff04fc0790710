"""Previews and a fit check, against what the real Volcano did in `test_random_evictions.py`."""

import gzip
import json
from datetime import datetime

import pytest

from tests.support import volcano as v
from tests.support.acting import preview
from tests.support.dumps import RECORDINGS, load
from tests.support.fit import ask


def load_trial(name):
    file = RECORDINGS.with_name("volcano-evictions") / f"{name}.json.gz"
    trial = json.loads(gzip.decompress(file.read_bytes()))
    newest = max(manifest["metadata"]["creationTimestamp"] for manifest in trial["objects"])
    load(*trial["objects"], v.deployment("v1.15.1"), at=datetime.fromisoformat(newest))
    return trial


@pytest.mark.parametrize("name", ["capacity-two-jobs-resume", "proportion-gang-preempts"])
def test_a_preview_names_the_jobs_that_started_and_were_evicted(admin, name):
    trial = load_trial(name)
    job = next(manifest for manifest in trial["objects"] if manifest["kind"] == "Job")
    namespace = job["metadata"]["namespace"]
    url = f"/api/v1/cluster-queues/prod/volcano/{namespace}-{trial['target']['queue']}/"

    told = preview(admin, url, trial["action"], **trial["fields"])

    for effect, jobs in trial["happened"].items():
        assert sorted(told[effect]) == [f"{namespace}/{job}" for job in jobs]


def test_the_fit_check_tells_that_a_job_finds_no_node(admin):
    trial = load_trial("proportion-fit-waits")

    answer = ask(admin, manifest=json.dumps(trial["fit"])).json()

    assert answer["outcome"] == trial["happened"] == "waits"
