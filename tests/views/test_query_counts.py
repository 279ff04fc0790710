"""Each list and page takes a fixed number of queries, however much there is to show."""

import pytest

from dashboard.models import Queue
from tests.support import builders as b
from tests.support.acting import audit_entry
from tests.support.dumps import load, queue, workload
from tests.support.prices import stored_price

# The counts are for an admin and a member.
# The session, the user, the grants and the clusters take four.
# These are of the first request for a data version: see test_data_versions.py.
COUNTS = {
    "/api/v1/clusters/": (8, 10),
    "/clusters/": (9, 12),
    "/search/?search=r": (16, 17),
    "/api/v1/cohorts/": (8, 9),
    "/api/v1/cluster-queues/": (8, 9),
    "/api/v1/local-queues/": (8, 9),
    "/api/v1/workloads/": (9, 9),
    "/api/v1/runs/": (9, 10),
    "/runs/": (9, 10),
    "/api/v1/flavors/": (7, 9),
    "/api/v1/prices/": (5, 8),
    "/reports/prices/": (11, 9),
    "/api/v1/findings/": (7, 10),
    "/findings/": (9, 12),
    "/api/v1/audit/": (6, 8),
    "/audit/": (8, 10),
    "/api/v1/cluster-queues/prod/kueue/research/history/": (8, 10),
    "/?open={every_queue}": (25, 26),
    "/cohorts/prod/kueue/root/": (17, 19),
    "/cluster-queues/prod/kueue/research/": (23, 25),
    "/cluster-queues/prod/kueue/research/charts/": (16, 18),
    "/local-queues/prod/kueue/ours/main/": (21, 23),
    "/reports/waits/": (11, 11),
    "/reports/outcomes/": (11, 11),
    "/?open={every_queue}&at=2026-03-01T09:00:00Z": (26, 28),
    "/workloads/": (9, 9),
    "/workloads/prod/{uid}/": (10, 11),
    "/workloads/prod/{waiting}/": (22, 23),
    "/flavors/": (9, 11),
    "/flavors/prod/kueue/default/": (9, 11),
    "/flavors/prod/kueue/default/charts/": (14, 17),
}


@pytest.mark.parametrize("size", [1, 12])
@pytest.mark.parametrize("url", COUNTS)
def test_the_number_of_queries_is_pinned(admin, member, django_assert_num_queries, url, size):
    more = [
        (
            b.flavor(f"f{n}"),
            b.cohort(f"c{n}", parent="root"),
            b.cluster_queue(
                f"cq{n}", b.quota(1), b.quota(1, flavor=f"f{n}"), cohort=f"c{n}", stop="Hold"
            ),
            b.local_queue("ours", f"lq{n}", f"cq{n}"),
            b.local_queue("ours", f"more{n}", "research"),
            b.local_queue("ours", f"lost{n}", "gone"),
            b.workload(f"a{n}"),
            b.workload(f"b{n}", queue=f"lq{n}", admitted_in=f"cq{n}"),
        )
        for n in range(size)
    ]
    load(*b.two_teams(), *(manifest for group in more for manifest in group))
    for n in range(size):
        audit_entry(queue("research"), who=f"user{n}", what="pause", why="test")
        stored_price("cpu", "1", flavor=f"f{n}")
    every_queue = ".".join(map(str, Queue.objects.values_list("pk", flat=True)))
    path = url.format(
        uid=workload("running").uid, waiting=workload("waiting").uid, every_queue=every_queue
    )

    for client, count in zip((admin, member), COUNTS[url], strict=True):
        with django_assert_num_queries(count):
            assert client.get(path).status_code == 200
