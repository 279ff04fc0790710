import pytest

from tests.support import builders as b
from tests.support.dumps import load, minute, stamp

pytestmark = pytest.mark.also_on_postgresql

URL = "/api/v1/cluster-queues/prod/kueue/cq/history/"


@pytest.fixture(autouse=True)
def steps(db):
    """Nothing changes at minute 1, and nothing is polled from minute 3 to 30."""
    base = [b.flavor(), b.cohort("c", b.quota(4)), b.local_queue("ours", "main", "cq")]
    cq = b.cluster_queue("cq", b.quota(2), cohort="c")
    load(*base, cq, b.workload("w", requests={"cpu": "3"}), at=minute(0))
    load(*base, cq, b.workload("w", requests={"cpu": "3"}), at=minute(1))
    load(*base, cq, b.workload("w", requests={"cpu": "3"}, admitted_in="cq"), at=minute(2))
    load(*base, at=minute(3))
    load(*base, cq, at=minute(30))


def test_history_has_one_snapshot_for_each_change(viewer):
    found = viewer.get(URL).json()["results"]

    assert [(row["at"], row["deleted"], row["pending"], row["admitted"]) for row in found] == [
        (stamp(0), False, 1, 0),
        (stamp(2), False, 0, 1),
        (stamp(3), True, None, None),
        (stamp(30), False, 0, 0),
    ]
    quotas = [
        [row["quotas"][0][name] for name in ("nominal", "allocated", "borrowed", "demand")]
        for row in found[:2]
    ]
    assert quotas == [[2, 0, 0, 3], [2, 3, 1, 0]]


@pytest.mark.parametrize(
    "url",
    [
        URL,
        "/api/v1/cohorts/prod/kueue/c/history/",
        "/api/v1/local-queues/prod/kueue/ours/main/history/",
    ],
)
def test_a_range_begins_with_the_snapshot_in_force(viewer, url):
    found = viewer.get(url, {"from": stamp(1), "to": stamp(2)}).json()["results"]

    assert [(row["at"], row["pending"]) for row in found] == [(stamp(0), 1), (stamp(2), 0)]


def test_spans_with_no_poll_are_gaps(viewer):
    assert viewer.get(URL, {"to": stamp(60)}).json()["gaps"] == [
        {"start": stamp(3), "end": stamp(30)},
        {"start": stamp(30), "end": stamp(60)},
    ]


def test_an_offset_survives_losing_its_plus_in_a_url(viewer):
    assert len(viewer.get(f"{URL}?to=2026-03-01T10:01:00+01:00").json()["results"]) == 1


@pytest.mark.parametrize(
    ("query", "named"), [({"to": "soon"}, "to"), ({"from": stamp(2), "to": stamp(1)}, "from")]
)
def test_a_bad_range_names_its_parameter(viewer, query, named):
    answer = viewer.get(URL, query)

    assert (answer.status_code, list(answer.json())) == (400, [named])
