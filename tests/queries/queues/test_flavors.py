"""Tests who uses a flavor, and what deleting it would do."""

import re

import pytest

from tests.support import builders as b
from tests.support.dumps import load, rows
from tests.support.findings import FLAVOR, cq
from tests.support.pages import text


def test_it_lists_who_uses_it_with_their_quota_and_allocation(viewer):
    running = b.workload("w", requests={"cpu": "5"}, admitted_in="cq")
    load(FLAVOR, b.cohort("pool", b.quota(2)), cq(cohort="pool"), running)

    (flavor,) = rows(viewer, "flavors")

    assert (flavor["used_by"], flavor["used_by_cohorts"]) == (["cq"], ["pool"])
    assert [(user["level"], user["quotas"]) for user in flavor["users"]] == [
        ("cluster-queue", [{"resource": "cpu", "nominal": 4, "allocated": 5}]),
        ("cohort", [{"resource": "cpu", "nominal": 2, "allocated": 5}]),
    ]
    page = text(viewer.get("/flavors/prod/kueue/default/"))
    assert "2 cores of its own 5 cores by its members" in page
    assert flavor["if_deleted"] in page


@pytest.mark.parametrize(
    ("others", "said"),
    [
        ([cq()], "would stay Terminating until it is taken out of 1 cluster queue"),
        ([b.cohort("pool", b.quota(2))], "go at once.*1 cohort sets"),
        ([cq("cq", b.quota(1, flavor="x")), b.workload("w", admitted_in="cq")], "once.*run on"),
        ([], "go at once.*No queue or job would notice"),
    ],
)
def test_it_says_what_deleting_it_would_do(viewer, others, said):
    load(FLAVOR, *others)

    assert re.search(said, rows(viewer, "flavors")[0]["if_deleted"])
