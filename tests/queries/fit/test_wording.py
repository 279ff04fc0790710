"""Tests that the fit check's titles, advice and assumptions suit the job that it is asked about."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from tests.support import builders as b
from tests.support.dumps import load, load_bytes, queue
from tests.support.fit import LABEL, ask, check, fit, job, template
from tests.support.pages import text
from tests.support.waiting import holds, one_queue

LEFTOVER = Path(__file__).parents[2] / "cases" / "volcano-rayjob-finished-still-inqueue"


def test_an_unknown_answer_does_not_say_that_the_job_waits(member):
    load(b.local_queue("ours", "main", "cq"), kinds=["localqueues", "workloads"])

    answer = fit(member, 1)

    assert answer["outcome"] == "unknown"
    assert "does not tell whether it would start" in answer["text"]
    assert "why it waits" not in str(answer)


@pytest.mark.parametrize(
    ("cpu", "title"),
    [(1, "Starts now, but only once corrected"), (2, "Waits, even once corrected")],
)
def test_the_title_says_what_a_correction_brings(member, cpu, title):
    load(*one_queue(b.quota(4)), holds("running", 3))
    manifest = json.dumps(job("batch/v1", "Job", {"template": template(cpu)}, {LABEL: "mian"}))

    page = member.post("/fit/", {"queue": queue("ours/main").pk, "manifest": manifest})

    assert title in text(page)


def test_behind_a_leftover_neither_waiting_nor_a_priority_is_offered(admin):
    at = datetime.fromisoformat(json.loads((LEFTOVER / "expect.json").read_text())["at"])
    load_bytes((LEFTOVER / "dump.json").read_bytes(), at=at)

    shown = text(admin.get("/fit/", {"queue": queue("ray").pk, "cpu": 8}))

    assert "Waits until someone acts" in shown
    assert "higher priority" not in shown


@pytest.mark.parametrize(("resource", "may_be_misspelt"), [("memory", False), ("a.io/gpus", True)])
def test_a_standard_resource_is_not_taken_for_a_misspelling(member, resource, may_be_misspelt):
    load(*one_queue(b.quota(4)))

    answer = ask(member, namespace="ours", local_queue="main", requests={resource: 1}).json()

    assert answer["cause"] == "resource-not-covered"
    assert ("spelling" in str(answer["explanation"])) == may_be_misspelt


@pytest.mark.parametrize(("name", "is_assumed"), [("default", True), ("main", False)])
def test_the_default_queue_is_assumed_only_where_there_is_one(member, name, is_assumed):
    load(b.cluster_queue("cq", b.quota(4)), b.local_queue("ours", name, "cq"))
    unlabelled = job("batch/v1", "Job", {"template": template(1)}, {})

    answer = check(member, unlabelled, namespace="ours", local_queue=name)

    assert ("with no queue label" in str(answer["assumptions"])) == is_assumed
