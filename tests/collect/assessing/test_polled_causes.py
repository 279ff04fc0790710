"""How a cause is confirmed, and changes, from one poll to the next."""

import pytest

from tests.support import builders as b
from tests.support.fake_cluster import refuse
from tests.support.waiting import asks, column, detail, holds, with_spec


def test_fitting_counts_only_once_two_polls_find_the_same_workload(fake, viewer):
    fake.put(asks("fits", 1))
    fake.poll()
    assert "fits" not in column(viewer, "cause")
    assert "next poll" in detail(viewer, "fits")["explanation"]["text"]

    fake.put(holds("fits", 0, queue="research"), asks("next", 1))
    fake.poll()
    assert "next" not in column(viewer, "cause")

    fake.poll()
    assert column(viewer, "cause")["next"] == "fits-but-not-retried"


def test_a_missing_queue_counts_at_the_second_poll_and_ends_with_its_making(fake, viewer):
    fake.poll()
    assert column(viewer, "blocked") == {}

    fake.poll()
    assert column(viewer, "cause", blocked="true") == {"secret-lost": "local-queue-missing"}

    fake.put(b.local_queue("secret-space", "secret-nowhere", "secret-queue", stop="Hold"))
    fake.poll()
    assert column(viewer, "cause", blocked="true") == {"secret-lost": "local-queue-stopped"}


def test_a_newcomer_does_not_put_a_missing_queue_in_doubt_again(fake, viewer):
    fake.put(asks("a", 1, queue="nope"))
    fake.settle()
    fake.put(asks("b", 1, queue="nope", priority=5))
    fake.poll()

    assert set(column(viewer, "blocked", namespace="ours")) == {"a", "b"}


def test_a_label_on_the_namespace_alone_changes_the_cause(fake, viewer):
    selecting = with_spec(
        b.cluster_queue("research", b.quota(2), cohort="root"),
        namespaceSelector={"matchLabels": {"team": "ml"}},
    )
    fake.put(selecting, b.namespace("ours"))
    fake.settle()
    assert column(viewer, "cause")["waiting"] == "namespace-mismatch"

    fake.put(b.namespace("ours", team="ml"))
    fake.poll()

    assert column(viewer, "cause")["waiting"] == "quota-exhausted"


@pytest.mark.parametrize("kind", ["cohorts", "localqueues"])
def test_with_a_kind_forbidden_the_cause_is_unknown_and_not_guessed(fake, viewer, kind):
    fake.faults[f"/{kind}"] = refuse(403)
    fake.settle()

    found = detail(viewer, "waiting")

    assert (found["cause"], found["blocked"]) == (None, False)
    assert "does not tell" in found["explanation"]["text"]
    assert ("secret-lost" in column(viewer, "blocked")) == (kind == "cohorts")
