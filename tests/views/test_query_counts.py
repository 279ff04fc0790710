"""Each list and page takes a fixed number of queries, however much there is to show."""

import pytest

from dashboard.models import Queue
from tests.support import builders as b
from tests.support.acting import audit_entry
from tests.support.dumps import load, queue, workload

# For an admin and for a member. The session, the user, the grants and the clusters take four.
COUNTS = {
    "/api/v1/clusters/": (7, 9),
    "/clusters/": (7, 10),
    "/search/?search=r": (13, 15),
    "/api/v1/cohorts/": (7, 9),
    "/api/v1/cluster-queues/": (7, 9),
    "/api/v1/local-queues/": (7, 9),
    "/api/v1/workloads/": (8, 8),
    "/api/v1/flavors/": (7, 10),
    "/api/v1/findings/": (9, 12),
    "/findings/": (11, 14),
    "/api/v1/audit/": (7, 9),
    "/audit/": (9, 11),
    "/api/v1/cluster-queues/prod/kueue/research/history/": (9, 11),
    "/?open={every_queue}": (23, 26),
    "/cohorts/prod/kueue/root/": (22, 25),
    "/cluster-queues/prod/kueue/research/": (29, 32),
    "/cluster-queues/prod/kueue/research/charts/": (17, 19),
    "/local-queues/prod/kueue/ours/main/": (24, 27),
    "/reports/waits/": (12, 12),
    "/reports/outcomes/": (9, 9),
    "/?open={every_queue}&at=2026-03-01T09:00:00Z": (27, 32),
    "/workloads/": (9, 9),
    "/workloads/prod/{uid}/": (11, 13),
    "/workloads/prod/{waiting}/": (24, 26),
    "/flavors/": (9, 12),
    "/flavors/prod/kueue/default/": (10, 13),
    "/flavors/prod/kueue/default/charts/": (15, 18),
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
    load(*b.two_teams(), *(each for group in more for each in group))
    for n in range(size):
        audit_entry(queue("research"), who=f"user{n}", what="pause", why="test")
    every_queue = ".".join(map(str, Queue.objects.values_list("pk", flat=True)))
    path = url.format(
        uid=workload("running").uid, waiting=workload("waiting").uid, every_queue=every_queue
    )

    for client, count in zip((admin, member), COUNTS[url], strict=True):
        with django_assert_num_queries(count):
            assert client.get(path).status_code == 200
