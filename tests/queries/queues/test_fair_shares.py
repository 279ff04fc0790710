"""Tests fair sharing among a cohort's members."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load
from tests.support.findings import FAIR, FLAVOR, RECLAIMS, cq
from tests.support.pages import text

URL = "/cohorts/prod/kueue/pool/"


def load_pool(status):
    """Of the pool's 10 cpu, `big` borrows 6 at weight 3, and `small` 3 at weight 1."""
    held = {"big": 6, "small": 3, "idle": 0, "stuck": 0}
    waits = {"big": "2", "small": "2", "stuck": "99"}
    load(
        FLAVOR,
        b.cohort("pool", b.quota(10)),
        *(
            cq(
                name,
                b.quota(0),
                cohort="pool",
                status=status,
                preemption=RECLAIMS,
                fairSharing={"weight": 3 if name == "big" else 1},
            )
            for name in held
        ),
        *(b.local_queue("ours" if name == "small" else name, name, name) for name in held),
        *(b.workload(n, n, n, {"cpu": size}, admitted_in=n) for n, size in held.items() if size),
        *(
            b.workload(f"next-{n}", "ours" if n == "small" else n, n, {"cpu": size})
            for n, size in waits.items()
        ),
    )


def test_the_lowest_that_waits_gains_and_the_highest_loses(viewer, member):
    load_pool(FAIR)

    found, own = (user.get(f"/api/v1{URL}shares/").json() for user in (viewer, member))

    names = ("name", "weight", "share", "borrowed_part", "gains_next", "loses_next")
    assert [tuple(map(row.get, names)) for row in found["members"]] == [
        ("idle", 1, 0, None, False, False),
        ("stuck", 1, 0, None, False, False),
        ("big", 3, 200, 0.6, True, False),
        ("small", 1, 300, 0.3, False, True),
    ]
    assert own == found | {"members": found["members"][3:], "hidden": 3}
    assert "3 200 cpu 60% of what the cohort could give Next to gain" in text(viewer.get(URL))


def test_of_many_members_the_page_has_the_ends_and_the_next_to_gain(viewer, monkeypatch):
    monkeypatch.setattr("dashboard.queries.queues.quotas._AT_EACH_END", 1)
    load_pool(FAIR)

    some, every = viewer.get(URL), viewer.get(URL, {"shares": "all"})

    assert [sharer.queue.name for sharer in some.context["sharers"]] == ["idle", "big", "small"]
    assert "These are 3 of 4 members" in text(some)
    assert "Show all" not in text(every)


@pytest.mark.parametrize("step", [1, -1])
def test_it_is_unknown_while_a_queue_of_another_tree_disagrees(viewer, step):
    own, other = [FAIR, {"conditions": [b.condition("Active")]}][::step]
    load(FLAVOR, cq("a", cohort="pool", status=own), cq("b", cohort="far", status=other))

    assert viewer.get(f"/api/v1{URL}shares/").json()["fair_sharing"] is None


def test_while_it_is_off_there_are_only_weights(viewer):
    load_pool({"conditions": [b.condition("Active")]})

    found = viewer.get(f"/api/v1{URL}shares/").json()

    assert found["fair_sharing"] is False
    assert {(row["share"], row["loses_next"]) for row in found["members"]} == {(None, False)}
    assert "While it is off, weights do nothing" in text(viewer.get(URL))
