"""Requests that see the same data version of a cluster share what they read."""

import re

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from dashboard.models import Cluster, Queue
from dashboard.models.data_versions import changing_data_version
from tests.support import builders as b
from tests.support.dumps import START, load, minute, rows
from tests.support.pages import text

# Nothing is shared inside the transaction that other tests run in.
pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.also_on_postgresql]

PAGES = ["/", "/cohorts/prod/kueue/root/", "/cluster-queues/prod/kueue/research/"]


def test_a_member_gets_nothing_of_what_was_read_for_an_admin(admin, member):
    load(*b.two_teams())

    for page in PAGES:
        # The totals of their cohort name the flavor.
        assert re.search("secret-(?!flavor)", admin.get(page).text)
        assert not re.search("secret-(?!flavor)", member.get(page).text)


def test_it_is_read_once_and_never_outlasts_a_change(admin):
    def available(**query):
        (row,) = rows(admin, "cluster-queues", name="own", **query)
        return row["quotas"][0]["available"]

    def load_with(lent, at):
        other = b.cluster_queue("other", b.quota(lent), cohort="top")
        load(b.flavor(), b.cluster_queue("own", b.quota(1), cohort="top"), other, at=at)

    load_with(2, START)
    assert available() == 3
    with CaptureQueriesContext(connection) as queries:
        assert available() == 3
    assert sum('FROM "dashboard_queue"' in query["sql"] for query in queries) == 1  # The list.

    load_with(4, minute(1))
    assert (available(at=START.isoformat()), available()) == (3, 5)

    with transaction.atomic():
        Queue.objects.filter(name="top").update(deleted_at=minute(2))
        assert "top" not in text(admin.get("/")).split()
        transaction.set_rollback(True)

    with changing_data_version(Cluster.objects.get()):
        assert "top" in text(admin.get("/")).split()
        Queue.objects.filter(name="top").update(deleted_at=minute(2))
        assert "top" not in text(admin.get("/")).split()
