"""Tests that a wait which Queuedeck itself is due to end is not called blocked."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from dashboard.models import Cluster, Finding
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, edit, pass_hours, tick
from tests.support.dumps import rows
from tests.support.fake_cluster import on_real_patch, refuse
from tests.support.fit import ask
from tests.support.pages import text

only_kueue = pytest.mark.parametrize("queues", ["kueue"], indirect=True)
only_volcano = pytest.mark.parametrize("queues", ["volcano"], indirect=True)

PAUSED = {"kueue": "cluster-queue-stopped", "volcano": "queue-paused"}
TOO_BIG = {"kueue": "exceeds-maximum", "volcano": "exceeds-capability"}
START = timezone.now().astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def hour(number):
    """Return a full hour that lies ahead, as the API takes it."""
    return (START + timedelta(hours=1 + number)).isoformat()


def said(number):
    return f"{datetime.fromisoformat(hour(number)):%Y-%m-%d %H:%M} UTC"


@pytest.fixture
def queues(queues):
    """Give `a` a maximum of 300 GPUs: its Kueue cohort has that, and Volcano gets a cap."""
    if queues.scheduler == "volcano":
        for name in "abc":
            cap = {"capability": {b.GPU: "300"}}
            edit(queues.fake, "Queue", name, lambda queue, cap=cap: queue["spec"].update(cap))
    return queues


def set_maximum(queues, gpus, action="set-quota", **fields):
    values = {"nominal": str(gpus - 200)}
    if queues.scheduler == "volcano":
        values = {"capability": str(gpus), "deserved": str(gpus - 200)}
    return queues.do("a", action, resource=b.GPU, **values, **fields)


def submit(queues, gpus, name="job", **spec):
    requests = {b.GPU: str(gpus)}
    if queues.scheduler == "kueue":
        queues.fake.put(b.workload(name, requests=requests, **spec))
    else:
        job = v.vcjob(name, "a", "Pending", requests=requests)
        queues.fake.put(*v.with_group(job, "Pending", minResources=requests))
    queues.fake.settle()


def job(queues, name="job", client=None, **query):
    """Return the workload's details, once its row in the list and the filter agree with them."""
    client = client or queues.client
    (row,) = (row for row in rows(client, "workloads", **query) if row["job"]["name"] == name)
    details = client.get(row["url"].partition("?")[0], query).json()
    blocked = [row["job"]["name"] for row in rows(client, "workloads", blocked="true", **query)]
    obstacles = details["explanation"]["obstacles"]
    assert row["blocked"] == (name in blocked) == any(entry["blocks"] for entry in obstacles)
    return details


def verdict(queues, name="job", **query):
    details = job(queues, name, **query)
    return details["cause"], details["blocked"]


def admin_remedies(details):
    remedies = details["explanation"]["remedies"]
    return [remedy["text"] for remedy in remedies if remedy["who"] == "admin"]


def fit(queues, gpus):
    queue = {"local_queue": "main"} if queues.scheduler == "kueue" else {"cluster_queue": "a"}
    return ask(queues.client, namespace="ours", requests={b.GPU: str(gpus)}, **queue).json()


class TestAPauseWithAnEnd:
    @pytest.mark.parametrize("action", ["pause", "maintenance"])
    def test_the_job_is_told_when_its_queue_resumes(self, queues, action):
        queues.do("a", action, until=hour(1))
        submit(queues, 8)

        details = job(queues)

        assert (details["cause"], details["blocked"]) == (PAUSED[queues.scheduler], False)
        assert details["explanation"]["text"].endswith(f"It resumes at {said(1)}.")
        assert details["no_estimate"] == {
            "reason": "paused",
            "text": f"It cannot start before {said(1)}.",
        }
        assert admin_remedies(details) == []
        assert "cannot start as things stand" not in text(queues.client.get("/"))
        answer = fit(queues, 8)
        assert (answer["outcome"], said(1) in answer["text"]) == ("waits", True)

    def test_a_window_on_a_cohort_ends_for_the_queues_below(self, queues):
        submit(queues, 8)
        cohort = f"/api/v1/cohorts/prod/{queues.scheduler}/all/"

        act(queues.client, cohort, "maintenance", until=hour(1))

        assert verdict(queues) == (PAUSED[queues.scheduler], False)

    def test_a_job_that_is_also_too_big_stays_blocked_and_is_told_why(self, queues):
        queues.do("a", "pause", until=hour(1))
        submit(queues, 301)

        details = job(queues)

        obstacles = details["explanation"]["obstacles"]
        assert [(entry["cause"], entry["blocks"]) for entry in obstacles] == [
            (PAUSED[queues.scheduler], False),
            (TOO_BIG[queues.scheduler], True),
        ]
        assert details["no_estimate"]["reason"] == "blocked"
        assert fit(queues, 301)["outcome"] == "never"

    def test_another_pause_with_no_end_blocks_until_it_is_undone(self, queues):
        submit(queues, 8)
        queues.do("a", "pause", until=hour(1))

        endless = queues.do("a", "pause")
        assert job(queues)["blocked"]

        act(queues.client, endless, "undo")
        assert not job(queues)["blocked"]

    def test_it_resumes_after_the_last_pause_and_any_window_that_overlaps_that(self, queues):
        submit(queues, 8)
        queues.do("a", "pause", until=hour(2))
        queues.do("a", "pause", until=hour(1))
        queues.do("a", "maintenance", starts_at=hour(5), until=hour(6))
        assert said(2) in job(queues)["explanation"]["text"]

        queues.do("a", "maintenance", starts_at=hour(2), until=hour(3))

        assert said(3) in job(queues)["explanation"]["text"]

    def test_cancelling_the_end_blocks_at_once_and_the_past_keeps_what_was_due(self, queues):
        submit(queues, 8)
        entry = queues.do("a", "pause", until=hour(1))
        then = Cluster.objects.get().polled_at.isoformat()

        act(queues.client, entry, "cancel")

        assert job(queues)["blocked"]
        assert said(1) in job(queues, at=then)["explanation"]["text"]
        assert verdict(queues, at=then) == (PAUSED[queues.scheduler], False)

    def test_a_resume_that_the_cluster_refuses_blocks(self, queues):
        submit(queues, 8)
        queues.do("a", "pause", until=hour(1))
        queues.fake.faults["PATCH"] = refuse(403, "admission webhook denied the request")

        pass_hours(3)
        tick(queues.fake)

        assert verdict(queues) == (PAUSED[queues.scheduler], True)

    def test_nothing_is_due_where_actions_have_been_switched_off(self, queues, settings):
        submit(queues, 8)
        queues.do("a", "pause", until=hour(1))

        settings.ALLOW_ACTIONS = False
        tick(queues.fake)

        assert verdict(queues) == (PAUSED[queues.scheduler], True)

    @only_kueue
    def test_a_local_queue_and_its_cluster_queue_must_both_resume(self, queues):
        submit(queues, 8)
        act(queues.client, queues.local_url, "pause", until=hour(2))
        assert verdict(queues) == ("local-queue-stopped", False)

        entry = queues.do("a", "pause", until=hour(1))
        details = job(queues)
        ends = [obstacle["ends_at"] for obstacle in details["explanation"]["obstacles"]]
        assert ends == [hour(number).replace("+00:00", "Z") for number in (2, 1)]
        assert said(2) in details["no_estimate"]["text"]

        act(queues.client, entry, "cancel")
        details = job(queues)
        assert (details["blocked"], admin_remedies(details)) == (
            True,
            ["Resume the cluster queue a."],
        )


class TestAShrink:
    @pytest.fixture
    def entry(self, queues):
        queues.hold_gpus("a", 90)
        queues.fake.poll()
        return set_maximum(queues, 250, "shrink")

    def test_only_a_job_above_the_new_quota_is_blocked(self, queues, entry):
        submit(queues, 250)
        submit(queues, 251, "large")

        details = job(queues)

        assert (details["blocked"], job(queues, "large")["blocked"]) == (False, True)
        assert "It resumes once it has shrunk" in details["explanation"]["text"]

    def test_a_cancelled_shrink_blocks(self, queues, entry):
        submit(queues, 8)

        act(queues.client, entry, "cancel")

        assert verdict(queues) == (PAUSED[queues.scheduler], True)


class TestQuotaThatComesBack:
    def test_a_job_waits_for_the_end_of_a_timed_value(self, queues):
        set_maximum(queues, 250, until=hour(1))
        submit(queues, 300)

        details = job(queues)

        assert (details["cause"], details["blocked"]) == (TOO_BIG[queues.scheduler], False)
        assert said(1) in details["explanation"]["text"]
        assert "never" not in details["explanation"]["text"]
        assert admin_remedies(details) == []
        assert [fit(queues, gpus)["outcome"] for gpus in (300, 301)] == ["waits", "never"]

    @only_kueue
    def test_the_pods_that_can_ever_run_are_those_of_the_quota_to_come(self, queues):
        set_maximum(queues, 250, until=hour(1))
        manifest = b.deployment(("main", "image"), name="ours/wide")
        manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "main"}
        manifest["spec"]["replicas"] = 4
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        container["resources"] = {"limits": {b.GPU: "100"}}

        answer = ask(queues.client, manifest=json.dumps(manifest)).json()

        assert "At most 3 of the 4 can ever run" in answer["text"]

    def test_an_outside_edit_takes_the_end_away(self, queues):
        queues.do("a", "set-quota", resource=b.GPU, until=hour(1), **self.lowered(queues))
        submit(queues, 300)
        assert not job(queues)["blocked"]

        if queues.scheduler == "kueue":
            queues.edit_quota("a", "51")
        else:
            cap = {"capability": {b.GPU: "251"}}
            edit(queues.fake, "Queue", "a", lambda queue: queue["spec"].update(cap))
        queues.fake.poll()

        assert verdict(queues) == (TOO_BIG[queues.scheduler], True)

    @staticmethod
    def lowered(queues):
        return {"nominal": "50"} if queues.scheduler == "kueue" else {"capability": "250"}

    @pytest.mark.parametrize(("raised_until", "is_blocked"), [(1, True), (3, False)])
    def test_a_raised_quota_helps_only_if_it_outlasts_the_pause(
        self, queues, raised_until, is_blocked
    ):
        set_maximum(queues, 400, until=hour(raised_until))
        queues.do("a", "pause", until=hour(2))
        submit(queues, 400)

        assert job(queues)["blocked"] == is_blocked

    def test_the_job_is_told_of_the_first_loan_that_brings_enough_back(self, queues):
        setting = self.stop_borrowing(queues)
        for number in (1, 2, 3):
            queues.move("a", "b", 10, until=hour(number), **setting)
        submit(queues, 290 if queues.scheduler == "volcano" else 90)

        assert said(2) in job(queues)["explanation"]["text"]

    def test_a_loan_whose_return_is_refused_blocks_the_lender(self, queues):
        queues.move("a", "b", 10, until=hour(1), **self.stop_borrowing(queues))
        submit(queues, 300 if queues.scheduler == "volcano" else 100)
        queues.fake.faults["PATCH"] = refuse(403, "admission webhook denied the request")

        pass_hours(3)
        tick(queues.fake)

        assert verdict(queues) == (TOO_BIG[queues.scheduler], True)

    def test_the_queue_that_a_move_is_about_to_raise_is_not_blocked(self, queues):
        setting = self.stop_borrowing(queues)
        submit(queues, 310 if queues.scheduler == "volcano" else 110)
        queues.fake.faults["PATCH"] = on_real_patch(2, refuse(429, "too many requests"))

        queues.ask("b", "move", resource=b.GPU, to="a", amount="10", **setting)

        assert verdict(queues) == (TOO_BIG[queues.scheduler], False)

    @staticmethod
    def stop_borrowing(queues):
        """Make a move change the maximum of `a`, and return the fields that the move needs."""
        if queues.scheduler == "volcano":
            queues.fake.poll()
            return {"setting": "capability"}
        queues.edit_quota("a", "0", "borrowingLimit")
        queues.fake.poll()
        return {}

    @only_kueue
    def test_a_member_waits_for_another_teams_quota_and_is_not_told_whose(self, queues, member):
        queues.fake.put(b.cluster_queue("secret-queue", b.quota(50, b.GPU), cohort="all"))
        queues.fake.poll()
        queues.set_quota("secret-queue", 0, until=hour(1))

        submit(queues, 350)  # This poll need not assess the other queue again.
        details = job(queues, client=member)

        assert (details["blocked"], said(1) in details["plain_text"]) == (False, True)
        assert "secret" not in str(details)

    @only_kueue
    @pytest.mark.parametrize(("head_gpus", "is_blocked"), [(300, False), (301, True)])
    def test_a_job_behind_a_strict_head_shares_its_fate(self, queues, head_gpus, is_blocked):
        strict = {"queueingStrategy": "StrictFIFO"}
        edit(queues.fake, "ClusterQueue", "a", lambda queue: queue["spec"].update(strict))
        set_maximum(queues, 250, until=hour(1))
        submit(queues, head_gpus, "head", priority=9)
        submit(queues, 1)

        details = job(queues)

        assert (details["cause"], details["blocked"]) == ("behind-strict-fifo-head", is_blocked)
        assert ("never" in details["explanation"]["text"]) == is_blocked


class TestACloseWithAnEnd:
    def test_a_new_job_is_refused_and_told_when_to_come_back(self, queues):
        queues.do("a", "close", until=hour(1))

        answer = fit(queues, 8)

        assert answer["outcome"] == "never"  # It would not wait, as it is refused.
        assert answer["text"].endswith(f"refuses new jobs. It opens at {said(1)}.")
        assert admin_remedies(answer) == []

    @only_volcano
    def test_a_waiting_job_needs_both_its_queue_and_the_parent_to_open(self, queues):
        submit(queues, 8)
        parent = act(queues.client, queues.parent_url, "close", until=hour(2)).json()
        assert verdict(queues) == ("queue-closed", False)

        queues.do("a", "close", until=hour(1))
        assert f"It opens at {said(2)}." in job(queues)["explanation"]["text"]

        act(queues.client, parent["audit"]["url"], "cancel")
        assert verdict(queues) == ("queue-closed", True)

    @only_volcano
    def test_a_queue_that_is_due_to_open_is_not_stuck_closing(self, queues):
        queues.fake.put(v.pod_group("waiting", "c", "Pending"))
        stuck = Finding.objects.filter(rule="stuck-closing", resolved_at=None)

        entry = queues.do("c", "close", until=hour(1))
        tick(queues.fake, 2)
        assert not stuck.exists()

        act(queues.client, entry, "cancel")
        tick(queues.fake, 2)
        assert stuck.exists()
