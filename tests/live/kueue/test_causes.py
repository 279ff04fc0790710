"""Compares why jobs wait, and whether a new one would fit, with what Kueue says and does."""

import pytest

from tests.live.kueue.controller import BY_PRIORITY, RECLAIMS, gpus, maximum_in
from tests.support.builders import GPU

SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}


def assert_causes(kueue, **expected):
    """Check each job's cause, model-labelled from how the test is built, and Kueue's text."""
    kueue.rest()
    ours = {job: row["cause"] for job, row in kueue.our_jobs().items() if row["cause"]}
    assert ours == {job: cause for job, (cause, _) in expected.items()}
    for job, (_, words) in expected.items():
        assert words in kueue.message(job), job


def test_each_lack_of_quota_is_told_apart_where_kueue_has_one_message(kueue):
    kueue.queue("alone", gpus(2))
    kueue.queue("capped", gpus(2, borrow=1), cohort="roomy")
    kueue.queue("idle", gpus(8), cohort="roomy")
    kueue.queue("lender", gpus(4), cohort="shared")
    kueue.queue("borrower", gpus(0), cohort="shared")
    kueue.queue("keeper", gpus(8, lend=2), cohort="kept")
    kueue.queue("guest", gpus(1), cohort="kept")
    kueue.queue("strict", gpus(4), queueingStrategy="StrictFIFO")
    for queue in ("alone", "capped", "borrower", "guest", "strict"):
        kueue.start(f"in-{queue}", queue, 2)
    for job, queue, size in [
        ("full", "alone", 1),
        ("huge", "alone", 3),
        ("limited", "capped", 2),
        ("lent", "lender", 3),
        ("withheld", "guest", 2),
    ]:
        kueue.submit(job, queue, size)
    kueue.submit("head", "strict", 3, priority=10)
    kueue.submit("behind", "strict", 1)

    short = "insufficient unused quota"
    assert_causes(
        kueue,
        full=("quota-exhausted", short),
        huge=("exceeds-maximum", "maximum capacity"),
        limited=("borrowing-limit", short),
        lent=("lent-to-cohort", short),
        withheld=("lending-limit", short),
        head=("quota-exhausted", short),
        behind=("behind-strict-fifo-head", ""),
    )
    assert maximum_in(kueue.message("huge")) == 2


def test_what_a_broken_or_unsuitable_queue_does_to_a_job_is_named(kueue):
    kueue.flavor("spot", nodeTaints=[SPOT])
    kueue.flavor("west", nodeLabels={"zone": "west"})
    kueue.check("budget")
    kueue.queue("main", gpus(4))
    kueue.queue("spot", gpus(4, "spot"))
    kueue.queue("west", gpus(4, "west"))
    kueue.queue("broken", gpus(4, "misspelt"))
    kueue.queue("held", gpus(4), stopPolicy="Hold")
    kueue.queue("private", gpus(4), namespaceSelector={"matchLabels": {"team": "another"}})
    kueue.queue("checked", gpus(4), check="budget")
    kueue.local_queue("orphan", "nothing")
    kueue.local_queue("stopped", "main", stopPolicy="Hold")
    for queue in ("spot", "broken", "held", "private", "checked", "orphan", "stopped", "nowhere"):
        kueue.submit(queue, queue)
    kueue.submit("east", "west", nodeSelector={"zone": "east"})
    kueue.submit("fpga", "main", requests={"example.com/fpga": 1})

    assert_causes(
        kueue,
        spot=("untolerated-taint", "untolerated taint"),
        broken=("flavor-missing", "is inactive"),
        held=("cluster-queue-stopped", "is inactive"),
        private=("namespace-mismatch", "namespace doesn't match"),
        checked=("admission-check-pending", "Quota reserved"),
        orphan=("cluster-queue-missing", "doesn't exist"),
        stopped=("local-queue-stopped", "is inactive"),
        nowhere=("local-queue-missing", "doesn't exist"),
        east=("node-affinity-mismatch", "node affinity"),
        fpga=("resource-not-covered", "unavailable in ClusterQueue"),
    )
    findings = kueue.queuedeck.rows("findings", severity="error", search=kueue.namespace)
    assert {kueue.unique("broken"), "orphan"} <= {finding["name"] for finding in findings}


@pytest.mark.parametrize(
    ("size", "priority", "outcome"),
    [
        (1, 10, "starts"),
        (3, 10, "preempts"),
        (5, 100, "preempts"),
        (7, 10, "waits"),
        (9, 100, "never"),
    ],
    ids=["room", "reclaim", "reclaim-and-priority", "no-room", "too-large"],
)
def test_will_it_fit_foretells_what_kueue_does_with_the_job(kueue, size, priority, outcome):
    kueue.queue("main", gpus(6), cohort="all", preemption=RECLAIMS | BY_PRIORITY)
    kueue.queue("peer", gpus(2), cohort="all")
    kueue.start("own", "main", 3, priority=10)
    kueue.start("borrowed", "peer", 4)
    priority_class = kueue.priority_class(priority)
    before = kueue.rest()

    told = kueue.queuedeck.fit(
        namespace=kueue.namespace, local_queue="main", requests={GPU: size}, priority=priority_class
    )
    kueue.submit("new", "main", size, priority=priority)

    happened = kueue.changes_since(before)
    assert ("new" in happened["starts"]) == (outcome in ("starts", "preempts"))
    assert bool(happened["evicts"]) == (outcome == "preempts")
    victims = {
        victim["workload"]["job"]["name"] for victim in (told["victims"] or {}).get("named", ())
    }
    assert told["outcome"] == outcome
    assert victims == happened["evicts"]  # They differ under fair sharing.
    if outcome == "waits":
        assert told["position"] == kueue.positions("main")["new"][0]
