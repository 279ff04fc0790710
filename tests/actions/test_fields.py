"""Tests that a bad request gets its error at the field, and that nothing is sent."""

from decimal import Decimal

import pytest

from dashboard.domain.quantity import as_quantity
from dashboard.models import AuditEntry
from tests.support import builders as b
from tests.support.acting import act, in_hours
from tests.support.dumps import rows

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
CPU, GPUS = {"flavor": "default", "resource": "cpu"}, {"resource": b.GPU}

KUEUE = [
    ("set-quota", CPU | {"nominal": "-1"}, "nominal"),
    ("set-quota", CPU | {"nominal": "lots"}, "nominal"),
    ("set-quota", CPU | {"nominal": "1 Gi"}, "nominal"),
    ("set-quota", CPU | {"nominal": "1e99"}, "nominal"),
    ("set-quota", CPU | {"nominal": "1u"}, "nominal"),
    ("set-quota", CPU | {"nominal": True}, "nominal"),
    ("set-quota", CPU | {"nominal": None}, "nominal"),
    ("set-quota", CPU, "nominal"),
    ("set-quota", CPU | {"lending_limit": "3"}, "lending_limit"),
    ("set-quota", CPU | {"capability": "3"}, "capability"),
    ("set-quota", CPU | {"flavor": "defualt", "nominal": "1"}, "flavor"),
    ("set-quota", CPU | {"resource": "gpu", "nominal": "1"}, "resource"),
    ("set-quota", {"nominal": "1"}, "resource"),
    ("shrink", CPU | {"nominal": "2"}, "nominal"),
    ("shrink", CPU | {"borrowing_limit": "1"}, "nominal"),
    ("move", CPU | {"to": "secret-queue", "amount": "3"}, "amount"),
    ("move", CPU | {"to": "secret-queue", "amount": "0"}, "amount"),
    ("move", CPU | {"to": "secret-queue"}, "amount"),
    ("move", CPU | {"to": "research", "amount": "1"}, "to"),
    ("move", CPU | {"to": "secret-queue", "amount": "1", "setting": "weight"}, "setting"),
    ("pause", {"until": "2020-01-01T00:00:00Z"}, "until"),
    ("pause", {"until": "9999-12-31T23:59:59-10:00"}, "until"),
    ("pause", {"until": in_hours(24)[:19]}, "until"),
    ("pause", {"until": "soon"}, "until"),
    ("pause", {"nominal": "1"}, "nominal"),
    ("resume", {"until": in_hours(24)}, "until"),
    ("drain", {"confirm": "other"}, "confirm"),
    ("maintenance", {}, "until"),
    ("maintenance", {"starts_at": in_hours(25), "until": in_hours(24)}, "until"),
    ("maintenance", {"until": in_hours(24), "queues": ["nowhere"]}, "queues"),
]
VOLCANO = [
    (GPUS | {"capability": "17.5"}, "capability"),
    (GPUS | {"nominal": "-2"}, "nominal"),
    (GPUS | {"flavor": "a100", "deserved": "2"}, "flavor"),
    (GPUS | {"lending_limit": "2"}, "lending_limit"),
    ({"resource": "nvidia.com/gpus", "capability": "4"}, "resource"),
    ({"resource": "pods", "capability": "4"}, "resource"),
    ({"resource": "cpu", "capability": "0"}, "capability"),
    ({"weight": 0}, "weight"),
    ({"weight": "1.5"}, "weight"),
    ({"weight": None}, "weight"),
]


def refused_at(answer):
    return (answer.status_code, *answer.json())


def test_a_bad_field_for_kueue_is_named_and_nothing_is_sent(fake, admin):
    fake.requests.clear()

    found = [refused_at(act(admin, RESEARCH, action, **fields)) for action, fields, _ in KUEUE]

    assert found == [(400, name) for *_, name in KUEUE]
    assert (fake.requests, AuditEntry.objects.count()) == ([], 0)


def test_a_bad_field_for_volcano_is_named_and_nothing_is_sent(volcano, admin):
    volcano.requests.clear()

    found = [refused_at(act(admin, MODELS, "set-quota", **fields)) for fields, _ in VOLCANO]

    assert (found, volcano.requests) == ([(400, name) for _, name in VOLCANO], [])


@pytest.mark.parametrize(("cluster", "job"), [("fake", "waiting"), ("volcano", "tune")])
def test_a_priority_class_that_does_not_exist_is_refused(request, admin, cluster, job):
    """Both schedulers would take it."""
    cluster = request.getfixturevalue(cluster)
    url = rows(admin, "workloads", job_name=job)[0]["url"]

    answer = act(admin, url, "set-priority", priority_class="hihg")

    assert (refused_at(answer), cluster.asked("PATCH")) == ((400, "priority_class"), [])


def test_a_limit_needs_a_cohort(fake, admin):
    fake.put(b.cluster_queue("research", b.quota(2)))
    fake.poll()

    assert refused_at(act(admin, RESEARCH, "set-quota", **CPU, borrowing_limit="1")) == (
        400,
        "borrowing_limit",
    )


def test_null_removes_a_limit_and_the_other_fields_stay(fake, admin):
    fake.put(b.cluster_queue("research", b.quota(2, borrow=1, lend=1), cohort="root"))
    fake.poll()

    act(admin, RESEARCH, "set-quota", resource="cpu", borrowing_limit=None)

    (group,) = fake.store.get("ClusterQueue", "", "research")["spec"]["resourceGroups"]
    assert group["flavors"][0]["resources"] == [
        {"name": "cpu", "nominalQuota": 2, "lendingLimit": 1}
    ]


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", "1.5", "1500m"),
        ("cpu", "1E+3", "1000"),
        ("cpu", "2.000", "2"),
        ("memory", 1536 * 2**30, "1536Gi"),
        ("memory", 500 * 10**6, "500M"),
        ("memory", 10**9 * 2**30, "1000000000Gi"),
        ("memory", 1001, "1001"),
        ("memory", 0, "0"),
    ],
)
def test_an_amount_is_written_exactly(resource, amount, text):
    assert as_quantity(resource, Decimal(amount)) == text
