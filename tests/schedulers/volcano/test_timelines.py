"""A vcjob's timeline, from its phases and from polls that are a minute apart."""

import pytest

from tests.support import volcano as v
from tests.support.dumps import load, minute, stamp
from tests.support.waiting import detail


def job(group_phase, *history):
    """`history` has each phase of the vcjob, with its minute."""
    phase, since = history[-1]
    made = v.vcjob("w", "q", phase)
    made["status"]["state"]["lastTransitionTime"] = stamp(since)
    made["status"]["conditions"] = [
        {"status": name, "lastTransitionTime": stamp(at)} for name, at in history
    ]
    return v.with_group(made, group_phase)


def followed(client, *states):
    for at, objects in enumerate(states):
        load(v.queue("q"), *objects, at=minute(at))
    found = detail(client, "w")
    return [entry["event"] for entry in found["timeline"]], found["admitted_at"]


NEW = ("Pending", -60)


def test_its_phases_and_the_polls_make_it_up(viewer):
    runs = NEW, ("Running", 2)

    events, _ = followed(
        viewer,
        job("Pending", NEW),
        job("Inqueue", NEW),
        job("Running", *runs),
        job("Unknown", *runs),
        job("Running", *runs, ("Restarting", 3.2), ("Pending", 3.4), ("Running", 3.6)),
    )

    assert events[:7] == [
        *("submitted", "reserved", "admitted", "pods-lost", "evicted", "requeued", "admitted")
    ]


@pytest.mark.parametrize("kept", [[("Running", 0)], []], ids=["repeated", "dated anew"])
def test_a_pod_that_ends_does_not_start_the_job_again(viewer, kept):
    later = NEW, *kept, ("Running", 1)

    found = followed(
        viewer,
        job("Running", NEW, ("Running", 0)),
        job("Running", *later),
        job("Running", *later, ("Completing", 1)),
        job("Running", *later, ("Completing", 1), ("Completed", 3)),
    )

    assert found == (["submitted", "admitted", "finished"], stamp(0))


def test_a_restart_counts_once_however_its_phases_are_dated(viewer):
    found = followed(
        viewer,
        job("Running", NEW, ("Running", 0)),
        job("Running", NEW, ("Running", 0), ("Restarting", 0.5)),
        job("Pending", ("Running", 0), ("Restarting", 1.2), ("Pending", 1.5)),
        job("Inqueue", ("Running", 0), ("Restarting", 1.2), ("Pending", 2.5)),
        job("Running", ("Restarting", 1.2), ("Pending", 3.2), ("Running", 3.5)),
    )

    events = ["submitted", "admitted", "evicted", "requeued", "reserved", "admitted"]
    assert found == (events, stamp(3.5))


@pytest.mark.parametrize(
    ("second", "events"),
    [([], ["reserved", "admitted"]), ([("Running", 0.9)], ["admitted"])],
    ids=["the job lags", "the PodGroup lags"],
)
def test_inqueue_never_follows_the_start_that_it_led_to(viewer, second, events):
    runs = job("Running", NEW, ("Running", 0.9))

    found, _ = followed(viewer, job("Pending", NEW), job("Inqueue", NEW, *second), runs)

    assert found == ["submitted", *events]
