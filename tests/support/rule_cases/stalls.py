"""Lists the cases of the rules that report stalls."""

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.rule_cases.case import Case
from tests.support.stalls import KUEUE, QUEUES, admitted, pods_ready_settings, running

_VOLCANO = v.deployment("v1.15.1")


def _evicted(at):
    return b.workload("victim", admitted_in="research", conditions=[b.condition("Evicted", at=at)])


CASES = [
    Case(
        "controller-down",
        QUEUES,
        [running(KUEUE, wanted=2, available=0)],
        [running(KUEUE, wanted=2, available=1)],
        [("error", "kueue-controller-manager", "status")],
        "has no available replica",
        "cluster",
    ),
    Case(
        "controller-down",
        [v.queue("root"), v.queue("q")],
        [running(_VOLCANO, wanted=0, available=0)],
        [_VOLCANO],
        [("error", "volcano-scheduler", "spec.replicas")],
        "is scaled to zero",
        "cluster",
    ),
    Case(
        "unready-job-blocks-admission",
        [*QUEUES, admitted("stuck")],
        [pods_ready_settings()],
        [pods_ready_settings(blocks=False)],
        [("error", "job-stuck", "status.conditions")],
        "evicted at 2026-03-01 09:35 UTC",
        "cluster",
    ),
    Case(
        "evicted-job-holds-quota",
        QUEUES,
        [_evicted("2026-03-01T08:20:00Z")],
        [_evicted("2026-03-01T08:40:00Z")],
        [("error", "job-victim", "status.conditions")],
        "has not freed its quota",
        "cluster",
    ),
]
