"""Tests actions that go on in the background, on the real clock."""

from tests.live.client import in_seconds
from tests.live.kueue.controller import RECLAIMS, effects, gpus
from tests.support.builders import GPU
from tests.support.processes import until


def test_a_shrink_halves_a_busy_queue_and_evicts_nothing(kueue):
    kueue.queue("main", gpus(8), cohort="all")
    kueue.queue("peer", gpus(0), cohort="all", preemption=RECLAIMS)
    for job in ("one", "two"):
        kueue.start(job, "main", 4)
    kueue.submit("waits", "main", 4)
    before = kueue.rest()

    preview, entry = kueue.queuedeck.act(
        kueue.our_queue("main"), "shrink", resource=GPU, nominal="4"
    )

    assert kueue.changes_since(before) == kueue.foreseen(preview) == effects()
    assert (kueue.spec("main")["stopPolicy"], kueue.nominal("main")) == ("Hold", 4)
    kueue.finish("one")
    assert kueue.queuedeck.outcome(entry) == "succeeded"
    assert kueue.changes_since(before) == effects()
    assert kueue.spec("main")["stopPolicy"] == "None"


def test_a_loan_starts_the_borrowers_job_and_comes_back_by_itself(kueue):
    kueue.queue("lender", gpus(10))
    kueue.queue("borrower", gpus(2))
    kueue.submit("large", "borrower", 10)
    before = kueue.rest()
    loan = {"resource": GPU, "amount": "8", "to": kueue.unique("borrower")}

    preview, _ = kueue.queuedeck.act(
        kueue.our_queue("lender"), "move", until=in_seconds(15), **loan
    )

    assert (kueue.nominal("lender"), kueue.nominal("borrower")) == (2, 10)
    until(lambda: (kueue.nominal("lender"), kueue.nominal("borrower")) == (10, 2))
    assert kueue.changes_since(before) == kueue.foreseen(preview) == effects(starts=["large"])


def test_a_window_holds_a_cohort_and_resumes_only_what_it_paused(kueue):
    kueue.queue("main", gpus(2), cohort="all")
    kueue.queue("held", gpus(2), cohort="all", stopPolicy="Hold")
    kueue.rest()
    window = {"starts_at": in_seconds(5), "until": in_seconds(25)}

    kueue.queuedeck.act(kueue.our_cohort("all"), "maintenance", **window)

    until(lambda: kueue.spec("main")["stopPolicy"] == "Hold")
    kueue.submit("inside", "main")
    assert "is inactive" in until(lambda: kueue.message("inside"))
    until(lambda: kueue.pods("inside"))
    assert [kueue.spec(name)["stopPolicy"] for name in ("main", "held")] == ["None", "Hold"]


def test_an_undo_puts_the_setting_back_and_a_cancel_keeps_it(kueue):
    kueue.queue("main", gpus(2))
    kueue.rest()
    queue = kueue.our_queue("main")
    _, pause = kueue.queuedeck.act(queue, "pause", until=in_seconds(3600))
    _, raised = kueue.queuedeck.act(
        queue, "set-quota", resource=GPU, nominal="4", until=in_seconds(60)
    )
    upcoming = {"upcoming": "true", "name": queue["name"]}
    assert len(kueue.queuedeck.rows("audit", **upcoming)) == 2
    assert kueue.queuedeck.ask(raised, "cancel").status == 200
    kueue.submit("waits", "main", 4)
    kueue.rest()

    assert kueue.act(pause, "undo") == effects(starts=["waits"])
    assert not kueue.queuedeck.rows("audit", **upcoming)
    assert kueue.nominal("main") == 4
