"""Tests each single action. `kueue.act` also checks that the preview said what Kueue then did."""

import os
import subprocess

import pytest

from tests.live.kueue.controller import BY_PRIORITY, RECLAIMS, effects, gpus
from tests.support.builders import GPU
from tests.support.processes import program


def test_a_pause_evicts_nothing_and_the_resume_starts_what_came_meanwhile(kueue):
    kueue.queue("main", gpus(4))
    kueue.start("running", "main")
    kueue.rest()

    assert kueue.act(kueue.our_queue("main"), "pause") == effects()
    kueue.submit("later", "main")
    assert kueue.rest()["later"].state == "pending"
    assert kueue.our_queue("main")["state"] == "paused"

    assert kueue.act(kueue.our_queue("main"), "resume") == effects(starts=["later"])


@pytest.mark.parametrize("level", ["our_queue", "our_local_queue"])
def test_a_pause_takes_back_a_reservation(kueue, level):
    kueue.check("budget")
    kueue.queue("main", gpus(4), check="budget")
    kueue.start("reserved", "main")
    kueue.rest()
    queue = getattr(kueue, level)("main")

    assert kueue.act(queue, "pause") == effects(releases=["reserved"])
    assert kueue.act(queue, "resume") == effects(starts=["reserved"])


def test_a_drained_queue_lends_its_quota_and_reclaims_it_when_resumed(kueue):
    kueue.queue("main", gpus(4), cohort="all", preemption=RECLAIMS)
    kueue.queue("peer", gpus(1), cohort="all")
    kueue.start("own", "main", 4)
    kueue.submit("guest", "peer", 3)
    kueue.rest()
    queue = kueue.our_queue("main")

    assert kueue.act(queue, "drain") == effects(starts=["guest"], evicts=["own"])
    assert kueue.act(queue, "resume") == effects(starts=["own"], evicts=["guest"])


def test_draining_a_local_queue_evicts_its_jobs_alone(kueue):
    kueue.queue("main", gpus(4))
    kueue.local_queue("guests", "main")
    kueue.start("stays", "main", 2)
    kueue.start("goes", "guests", 2)
    kueue.submit("waits", "main", 2)
    kueue.rest()

    assert kueue.act(kueue.our_local_queue("guests"), "drain")["evicts"] == {"goes"}


def test_a_sibling_reclaims_from_a_paused_queue_only_once_that_is_resumed(kueue):
    kueue.queue("main", gpus(1), cohort="all")
    kueue.queue("peer", gpus(3), cohort="all", preemption=RECLAIMS)
    kueue.start("borrows", "main", 4)
    kueue.rest()
    main = kueue.our_queue("main")
    warnings = kueue.queuedeck.preview(main, "pause")["preview"]["warnings"]
    assert any("keeps what it has borrowed" in warning for warning in warnings)
    assert kueue.act(main, "pause") == effects()
    fit = kueue.queuedeck.fit(namespace=kueue.namespace, local_queue="peer", requests={GPU: "3"})

    kueue.submit("claims", "peer", 3)

    assert kueue.rest() == {"borrows": ("admitted", 0), "claims": ("pending", 0)}
    assert fit["outcome"] == "waits"
    assert fit["cause"] == kueue.our_jobs()["claims"]["cause"] == "lent-to-cohort"
    assert kueue.act(main, "resume") == effects(starts=["claims"], evicts=["borrows"])


def test_a_sibling_passes_over_a_paused_borrower_and_reclaims_from_another(kueue):
    kueue.queue("paused", gpus(0), cohort="all")
    kueue.queue("active", gpus(0), cohort="all")
    kueue.queue("owner", gpus(4), cohort="all", preemption=RECLAIMS)
    kueue.start("cheap", "paused", 2, priority=10)
    kueue.start("dear", "active", 2, priority=100)
    kueue.rest()
    assert kueue.act(kueue.our_queue("paused"), "pause") == effects()
    assert kueue.act(kueue.our_queue("owner"), "pause") == effects()
    kueue.submit("claims", "owner", 2)
    kueue.rest()

    happened = kueue.act(kueue.our_queue("owner"), "resume")

    assert happened == effects(starts=["claims"], evicts=["dear"])


def drain_above_a_paused_local_queue(kueue):
    kueue.queue("main", gpus(4))
    kueue.local_queue("guests", "main")
    kueue.start("own", "main", 2)
    kueue.start("guest", "guests", 2)
    kueue.rest()
    assert kueue.act(kueue.our_local_queue("guests"), "pause") == effects()
    warnings = kueue.queuedeck.preview(kueue.our_queue("main"), "drain")["preview"]["warnings"]
    assert any("a local queue that is paused" in warning for warning in warnings)
    return kueue.act(kueue.our_queue("main"), "drain")


def test_the_drain_of_a_cluster_queue_misses_a_paused_local_queue_until_that_is_drained(kueue):
    assert drain_above_a_paused_local_queue(kueue) == effects(evicts=["own"])
    assert kueue.act(kueue.our_local_queue("guests"), "drain") == effects(evicts=["guest"])


def test_a_drain_reaches_a_resumed_local_queue_by_the_next_change_of_its_workload(kueue):
    drain_above_a_paused_local_queue(kueue)
    before = kueue.rest()

    preview, entry = kueue.queuedeck.act(kueue.our_local_queue("guests"), "resume")
    assert kueue.queuedeck.outcome(entry) == "succeeded"
    kueue.rest()
    workload = kueue.workloads()["guest"]["metadata"]["name"]
    kueue.sandbox.patch(
        kueue.api, "Workload", workload, metadata={"annotations": {"changed": "yes"}}
    )

    assert kueue.foreseen(preview) == kueue.changes_since(before) == effects(evicts=["guest"])
    assert any("when each workload next changes" in caveat for caveat in preview["doubts"])


def test_a_change_of_quota_or_of_a_limit_starts_what_it_makes_room_for(kueue):
    kueue.cohort("all", gpus(0))
    kueue.queue("main", gpus(2, borrow=0), cohort="all")
    kueue.queue("peer", gpus(4, lend=2), cohort="all")
    kueue.start("first", "main", 2)
    for rank, job in enumerate(["fifth", "fourth", "third", "second"]):
        kueue.submit(job, "main", 2, priority=rank)
    kueue.rest()
    main, peer = kueue.our_queue("main"), kueue.our_queue("peer")

    def started(queue, **values):
        return kueue.act(queue, "set-quota", resource=GPU, **values)["starts"]

    assert started(main, nominal="4") == {"second"}
    assert started(main, borrowing_limit=None) == {"third"}
    assert started(peer, lending_limit="4") == {"fourth"}
    assert started(kueue.our_cohort("all"), nominal="2") == {"fifth"}
    assert kueue.act(main, "set-quota", resource=GPU, nominal="1") == effects()
    assert kueue.nominal("main") == 1


def test_a_lower_quota_turns_jobs_into_borrowers_that_a_peer_reclaims(kueue):
    kueue.cohort("all", gpus(0))
    kueue.queue("main", gpus(4), cohort="all")
    kueue.queue("peer", gpus(0), cohort="all", preemption=RECLAIMS)
    kueue.start("dear", "main", 2, priority=100)
    kueue.start("cheap", "main", 2, priority=10)
    kueue.submit("claims", "peer", 2)
    kueue.rest()

    happened = kueue.act(
        kueue.our_queue("main"), "move", resource=GPU, amount="2", to=kueue.unique("peer")
    )

    assert happened == effects(starts=["claims"], evicts=["cheap"])


def test_a_higher_priority_moves_a_job_up_the_queue_and_then_preempts(kueue):
    kueue.skip_before(0, 12, 0, lacks="way to change a job's priority class")
    kueue.queue("main", gpus(2), preemption=BY_PRIORITY)
    kueue.start("running", "main", 2, priority=100)
    kueue.submit("first", "main", 2, priority=10)
    kueue.submit("raised", "main", 2)
    middle, high = kueue.priority_class(50), kueue.priority_class(1000)
    kueue.rest()
    job = kueue.our_jobs()["raised"]

    assert kueue.act(job, "set-priority", priority_class=middle) == effects()
    assert kueue.positions("main")["raised"][0] == kueue.our_jobs()["raised"]["position"] == 1
    assert kueue.act(job, "set-priority", priority_class=high) == effects(
        starts=["raised"], evicts=["running"]
    )


def test_a_deactivated_job_makes_room_and_is_pending_when_reactivated(kueue):
    kueue.queue("main", gpus(2))
    kueue.start("running", "main", 2)
    kueue.submit("next", "main", 2)
    kueue.rest()
    job = kueue.our_jobs()["running"]

    assert kueue.act(job, "deactivate") == effects(starts=["next"], evicts=["running"])
    assert kueue.our_jobs()["running"]["cause"] == "deactivated"
    assert kueue.act(job, "reactivate") == effects()
    assert kueue.positions("main") == {"running": (1, 1)}
    assert kueue.our_jobs()["running"]["cause"] == "quota-exhausted"


def test_what_kueue_would_refuse_or_another_has_changed_is_not_applied(kueue):
    kueue.queue("main", gpus(4, lend=3), cohort="all")
    kueue.rest()
    queue = kueue.our_queue("main")
    planned = kueue.queuedeck.preview(queue, "pause")
    kueue.sandbox.patch(
        kueue.api, "ClusterQueue", queue["name"], spec={"stopPolicy": "HoldAndDrain"}
    )

    overtaken = kueue.queuedeck.ask(queue, "pause", expected=planned["expected"])
    refused = kueue.queuedeck.ask(queue, "set-quota", resource=GPU, nominal="2")

    assert (overtaken.status, kueue.spec("main")["stopPolicy"]) == (409, "HoldAndDrain")
    assert (refused.status >= 400, kueue.nominal("main")) == (True, 4)
    assert "lending" in refused.data.decode().lower()


def test_the_kubectl_commands_of_a_preview_do_what_it_says(kueue, kubeconfig):
    program("kubectl")
    kueue.queue("main", gpus(2))
    kueue.start("running", "main", 2)
    kueue.submit("waits", "main", 2)
    before = kueue.rest()
    planned = kueue.queuedeck.preview(
        kueue.our_queue("main"), "set-quota", resource=GPU, nominal="4"
    )

    for command in planned["preview"]["kubectl"]:
        environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
        subprocess.run(command, shell=True, check=True, env=environment)

    assert kueue.changes_since(before) == effects(starts=["waits"])
    assert kueue.foreseen(planned["preview"]) == effects(starts=["waits"])
