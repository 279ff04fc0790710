"""What a run has held and run, from pods or from the scheduler. Each sum is done by hand."""

from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.domain.history.runs import RunFlag, SizeChange
from dashboard.domain.history.series import micros
from dashboard.models import Run, Workload
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import load, minute, stamp
from tests.support.pod_lives import (
    NEVER,
    Life,
    gpu_minutes,
    held_amounts,
    kueue_job_at,
    pod_group_at,
    pods_at,
    vcjob_at,
)

pytestmark = pytest.mark.django_db

STEADY = range(0, 13, 2)
ANY_POLLING = pytest.mark.parametrize(
    "polls", [STEADY, [12], [0, 2, 12]], ids=["steady", "one dump", "outage"]
)
DOUBTS = RunFlag.ESTIMATED | RunFlag.MAY_BEGIN_EARLIER | RunFlag.MAY_END_LATER
OTHER_POD = n.pod("outside", "node")  # With it, a dump has the cluster's pods.


def poll_kueue(polls, lives, reads_pods=True, **options):
    for now in polls:
        workload = kueue_job_at(now, lives, **options)
        pods = [OTHER_POD, *pods_at(now, workload, lives)] if reads_pods else []
        load(b.cluster_queue("team"), workload, *pods, at=minute(now))
    return Run.objects.get()


def poll_volcano(polls, lives, gang, reads_pods=True, is_bare=False, also=(), **spec):
    for now in polls:
        job = None if is_bare else vcjob_at(now, lives, gang)
        group = pod_group_at(now, lives, gang, job, **spec)
        objects = [OTHER_POD, *pods_at(now, group, lives)] if reads_pods else []
        if not job or job["status"]["state"]["phase"] != "Completed":
            objects.append(group)  # The controller deletes a finished vcjob's.
        load(v.queue("team"), *filter(None, [job]), *objects, *also, at=minute(now))
    return Run.objects.get()


class TestPodsUnderKueue:
    def test_pods_ready_stands_for_a_pod_that_was_replaced_before_the_first_poll(self):
        lives = Life(1, 1), Life(4, 4, created=4)

        poll_kueue([10], lives, conditions=[b.condition("PodsReady", at=stamp(1))])

        assert gpu_minutes(10) == (4 * 10, 4 * 9, 0)

    @ANY_POLLING
    def test_a_job_whose_pods_start_and_end_together_needs_no_change(self, polls):
        lives = [Life(0, 2, 10), Life(0, 2.25, 10.25)]

        run = poll_kueue(polls, lives, finished=10.25)

        assert (run.ready_at, run.size_changes) == (micros(minute(2.25)), None)
        assert not run.flags & (DOUBTS | RunFlag.POLLED_READINESS)
        assert gpu_minutes(12) == (4 * 10.25, 4 * 8, 0)

    @ANY_POLLING
    def test_a_gang_that_is_half_placed_counts_half(self, polls):
        run = poll_kueue(polls, [Life(0, 1), Life(6, 7)])

        assert run.ready_at == micros(minute(7))
        assert gpu_minutes(12) == (4 * 12, 2 * 11 + 2 * 5, 0)

    def test_a_pod_that_starts_just_before_the_end_still_counts(self):
        lives = [Life(0, 1, deleted=2.5), Life(3, 3.75, 4, created=3)]

        poll_kueue([0, 2, 4], lives, pods=1, finished=4)

        assert gpu_minutes(4) == (8, 2 * 1 + 2 * 0.25, 0)

    def test_a_finished_job_whose_pod_was_replaced_unseen_is_unknown(self):
        poll_kueue([12], [Life(0, 1, 10), Life(8, 9, 10, created=8)], finished=10)

        assert gpu_minutes(12) == (40, 0, 40)

    def test_the_usage_report_tells_held_from_running_and_unknown(self, admin):
        lives = [Life(0, 0), Life()]
        poll_kueue([30], lives)
        poll_kueue([60], lives, reads_pods=False)

        period = {"from": stamp(0), "to": stamp(60), "resource": GPU}
        (row,) = admin.get("/api/v1/reports/usage/", period).json()["results"]

        hours = [float(row[f"{part}hours"]) for part in ("", "running_", "running_unknown_")]
        assert hours == [4, 1, 2]

    def test_pods_without_a_node_count_zero(self):
        poll_kueue([12], [Life(), Life()])

        assert gpu_minutes(12) == (48, 0, 0)

    def test_pods_weigh_what_they_request_of_gpus(self):
        poll_kueue([12], [Life(0, 0, gpus=0), Life(0, 0, gpus=1), Life(gpus=5)])

        assert gpu_minutes(12) == (6 * 12, 1 * 12, 0)

    @ANY_POLLING
    @pytest.mark.parametrize("last_end", [11, NEVER])
    def test_pods_date_the_quota_that_kueue_takes_back(self, polls, last_end):
        lives = [Life(0, 1, 3), Life(0, 1, 7), Life(0, 1, last_end)]

        run = poll_kueue(polls, lives, finished=last_end)

        end = min(12, last_end)
        assert gpu_minutes(12) == (2 * (3 + 7 + end), 2 * (2 + 6 + end - 1), 0)
        assert [change.after for change in run.size_changes] == [3 * 60, 7 * 60]
        assert not run.flags & DOUBTS

    def test_without_pods_that_quota_is_dated_by_a_poll(self):
        run = poll_kueue([0, 2, 12], [Life(0, 1, 3), Life(0, 1)], reads_pods=False)

        assert run.size_changes == (SizeChange(12 * 60, (0.5,)),)
        assert run.flags & RunFlag.ESTIMATED

    @pytest.mark.parametrize(
        ("polls", "expected"),
        [
            (STEADY, (24, 2 * 3 + 2 * 3, 0)),
            ([0, 2, 12], (24, 2 + 2 * 3, 2 * 6)),
            ([12], (24, 6, 16)),
        ],
        ids=["steady", "outage", "one dump"],
    )
    def test_a_pod_that_went_unseen_leaves_its_time_unknown(self, polls, expected):
        poll_kueue(polls, [Life(0, 1, deleted=4.5), Life(8, 9, created=8)], pods=1)

        assert gpu_minutes(12) == expected

    def test_a_job_with_no_linked_pod_is_unknown(self):
        poll_kueue([0, 2], [], pods=1)

        assert gpu_minutes(2) == (4, 0, 4)

    def test_a_finished_job_that_has_lost_pods_is_unknown(self):
        poll_kueue([12], [Life(0, 1, 10), Life(0, 1, 10, deleted=11)], finished=10)

        assert gpu_minutes(12) == (40, 0, 40)

    def test_a_managers_gated_pods_say_nothing(self):
        workload = kueue_job_at(12, [Life()])
        workload["status"]["clusterName"] = "worker"
        load(workload, *pods_at(12, workload, [Life()]), at=minute(12))

        assert gpu_minutes(12) == (24, 0, 24)

    def test_pods_that_are_no_longer_read_are_unknown_until_they_are_again(self):
        lives = [Life(0, 1)]
        poll_kueue([0, 2], lives)
        poll_kueue([4, 6], lives, reads_pods=False)
        assert gpu_minutes(6) == (12, 2, 8)

        poll_kueue([8], lives)

        assert gpu_minutes(8) == (16, 14, 0)

    def test_a_pod_without_times_counts_from_the_poll_and_is_marked(self):
        workload = kueue_job_at(12, [Life()])
        pod = n.pod("bare", "node", 2, workload=workload) | {"status": {"phase": "Running"}}
        load(workload, pod, at=minute(12))

        assert gpu_minutes(13) == (26, 2, 24)
        assert Run.objects.get().flags & RunFlag.POLLED_READINESS

    def test_a_deleted_pod_stops_when_its_grace_period_begins(self):
        lives = [Life(0, 1), Life(0, 1)]
        poll_kueue([2], lives)
        workload = kueue_job_at(12, lives)
        pods = pods_at(12, workload, lives)
        pods[0]["metadata"] |= {"deletionTimestamp": stamp(15), "deletionGracePeriodSeconds": 600}

        load(workload, *pods, at=minute(12))

        assert gpu_minutes(12) == (48, 2 * 4 + 2 * 11, 0)

    def test_a_poll_reads_no_run_for_a_pod_outside_any_queue(self, fake):
        fake.settle()
        fake.put(OTHER_POD)

        with CaptureQueriesContext(connection) as queries:
            fake.poll()

        assert not [query for query in queries if "dashboard_run" in query["sql"]]

    def test_a_watch_gives_the_last_times_of_a_deleted_pod(self, fake):
        lives = [Life(0, 1, 3), Life(0, 1)]
        workload = kueue_job_at(2, lives)
        fake.put(workload, *pods_at(2, workload, lives))
        cluster = fake.poll()
        cluster.polled_at = minute(2)
        cluster.save()
        fake.put(kueue_job_at(4, lives), ended := pods_at(4, workload, lives)[0])
        fake.store.delete(ended)

        fake.poll()

        assert Run.objects.get(job_name="train").size_changes == (SizeChange(180, (0.5,)),)


class TestKueueWithoutPods:
    @staticmethod
    def poll(now, is_ready, reason, since, *others):
        ready = b.condition("PodsReady", is_ready, reason, at=stamp(since))
        load(kueue_job_at(now, [Life()], conditions=[ready, *others]), at=minute(now))

    def test_nothing_runs_while_it_waits_for_recovery(self):
        self.poll(2, True, "Started", 1)
        self.poll(4, False, "WaitForRecovery", 3)
        self.poll(8, True, "Recovered", 7)

        assert gpu_minutes(10) == (20, 2 * 2 + 2 * 3, 0)
        assert Run.objects.get().ready_at == micros(minute(1))

    def test_nor_while_it_waits_for_replacement_pods(self):
        self.poll(2, True, "Started", 1)
        self.poll(4, True, "Started", 1, b.condition("WaitingForReplacementPods", at=stamp(3)))
        self.poll(6, True, "Started", 1, b.condition("WaitingForReplacementPods", False))

        # It counts again from the last poll that saw it wait.
        assert gpu_minutes(10) == (20, 2 * 2 + 2 * 6, 0)

    def test_the_time_before_a_recovery_that_was_first_seen_is_unknown(self):
        self.poll(10, False, "WaitForRecovery", 7)

        assert gpu_minutes(10) == (20, 0, 14)

    def test_a_pod_that_no_node_can_hold_counts_zero(self):
        queue = b.cluster_queue("team", b.quota(8, GPU))
        load(b.flavor(), queue, n.node("small", 1), kueue_job_at(10, [Life()]), at=minute(10))

        assert gpu_minutes(10) == (20, 0, 0)


class TestVolcano:
    IN_TURNS = Life(1, 2, 5), Life(1, 2, 9), Life(5, 6, 11)

    @ANY_POLLING
    def test_a_gang_that_starts_and_ends_together_needs_no_change(self, polls):
        run = poll_volcano(polls, [Life(1, 2.75, 10.75), Life(1, 3, 11)], gang=2)

        times = run.admitted_at, run.ready_at, run.ended_at
        assert times == tuple(micros(minute(number)) for number in (1, 3, 11))
        assert (run.size_changes, run.flags & (DOUBTS | RunFlag.POLLED_ADMISSION)) == (None, 0)
        assert run.waiting_since == micros(minute(0))

    @ANY_POLLING
    @pytest.mark.parametrize("is_bare", [False, True], ids=["vcjob", "PodGroup"])
    def test_a_job_holds_what_its_pods_on_nodes_request(self, polls, is_bare):
        run = poll_volcano(polls, self.IN_TURNS, gang=2, is_bare=is_bare)

        assert gpu_minutes(12) == (2 * (4 + 8 + 6), 2 * (3 + 7 + 5), 0)
        assert not run.flags & DOUBTS

    @ANY_POLLING
    def test_pods_give_a_pod_group_without_a_minimum_its_size(self, polls):
        lives = [Life(1, 1, gpus=3), Life(5, 5, created=4, gpus=1)]

        run = poll_volcano(polls, lives, gang=1, is_bare=True, minResources=None)

        assert gpu_minutes(12) == (3 * 11 + 7, 3 * 11 + 7, 0)
        assert not run.template.spec.is_minimum

    def test_a_deployment_whose_pods_were_replaced_before_the_first_poll_is_marked(self):
        run = poll_volcano([12], [Life(10, 11, created=10)], gang=1, is_bare=True)

        assert run.flags & RunFlag.MAY_BEGIN_EARLIER

    @pytest.mark.parametrize("is_bare", [False, True], ids=["vcjob", "PodGroup"])
    @pytest.mark.parametrize("replaced", [4, 50])
    def test_a_gang_began_with_its_oldest_pod_if_another_was_replaced(self, replaced, is_bare):
        lives = Life(1, 1), Life(replaced, replaced, created=replaced)

        run = poll_volcano([60], lives, gang=2, is_bare=is_bare)

        assert gpu_minutes(60).held == 4 * 59
        assert run.flags & RunFlag.ESTIMATED

    def test_a_finished_vcjob_counts_the_time_of_a_pod_that_was_replaced_early(self):
        poll_volcano([60], [Life(1, 1, 11), Life(4, 4, 11, created=4)], gang=2)

        assert gpu_minutes(60).held == 4 * 10

    def test_spark_with_executors_is_an_estimate_without_its_pods(self):
        load(v.pod_group("spark-pi-podgroup", "team", status={"running": 2}), at=minute(2))

        assert Run.objects.get().flags & RunFlag.ESTIMATED

    def test_a_restart_ends_one_run_and_its_new_pods_begin_the_next(self):
        poll_volcano([2], [Life(1, 2)], gang=1)
        lives = [Life(5, 7, created=4)]
        job = vcjob_at(8, lives, 1)
        job["status"]["conditions"][:1] = [
            {"status": phase, "lastTransitionTime": stamp(at)}
            for phase, at in (("Restarting", 3), ("Pending", 4))
        ]
        group = pod_group_at(8, lives, 1, job)

        load(v.queue("team"), job, group, *pods_at(8, group, lives), at=minute(8))

        assert gpu_minutes(8) == (2 * (2 + 3), 2 * 1, 2 * 1)  # The first pod went in a gap.

    @pytest.mark.parametrize(("restarts", "minutes", "is_marked"), [(1, 49, False), (3, 1, True)])
    def test_restarts_that_only_the_retry_count_tells_are_marked(
        self, restarts, minutes, is_marked
    ):
        poll_volcano([2], [Life(1, 1)], gang=1, reads_pods=False)
        lives = [Life(55, 55, created=51)]
        job = vcjob_at(60, lives, 1)
        job["status"]["retryCount"] = restarts
        job["status"]["conditions"][:1] = [
            {"status": phase, "lastTransitionTime": stamp(at)}
            for phase, at in (("Restarting", 50), ("Pending", 51))
        ]

        for now in (60, 62):
            load(v.queue("team"), job, pod_group_at(now, lives, 1, job), at=minute(now))

        evicted = Run.objects.filter(outcome="evicted").order_by("since")
        assert len(evicted) == restarts
        assert evicted[0].ended_at == micros(minute(1 + minutes))
        assert bool(evicted[0].flags & RunFlag.MAY_END_LATER) == is_marked

    def test_a_job_that_lost_its_pods_in_a_gap_holds_nothing_until_it_has_new_ones(self):
        for now, lives in (2, [Life(1, 1)]), (6, []), (8, [Life(7, 7, created=7)]):
            group = pod_group_at(2, [Life(1, 1)], 1)
            load(group, OTHER_POD, *pods_at(now, group, lives), at=minute(now))

        assert gpu_minutes(8) == (2 * (5 + 1), 2 * (1 + 1), 2 * 4)
        assert Run.objects.get().flags & RunFlag.ESTIMATED

    def test_a_vcjob_that_is_scaled_up_holds_more_than_at_first(self):
        poll_volcano([2], [Life(1, 1)], gang=1)

        poll_volcano([4], [Life(1, 1), Life(3, 3, created=3)], gang=1)

        assert gpu_minutes(4) == (2 * (3 + 1), 2 * (3 + 1), 0)

    def test_without_pods_it_holds_what_its_pod_group_counts(self):
        lives = Life(1, 1, 5), Life(1, 1, 9), Life(7, 7, 11)

        run = poll_volcano(STEADY, lives, gang=2, reads_pods=False)

        assert gpu_minutes(12) == (2 * (4 + 8 + 4), 2 * (4 + 8 + 4), 0)
        assert not run.flags & DOUBTS

    def test_counts_of_tasks_that_differ_are_an_estimate(self):
        lives = Life(1, 1), Life()
        job = vcjob_at(2, lives, gang=1)
        launcher = {"name": "launcher", "replicas": 1, "template": {"spec": {"containers": []}}}
        job["spec"]["tasks"].append(launcher)

        load(job, pod_group_at(2, lives, 1, job), at=minute(2))

        assert Run.objects.get().flags & RunFlag.ESTIMATED

    @pytest.mark.parametrize(("release", "is_bound"), [("v1.15.1", True), ("v1.5.1", False)])
    def test_a_start_that_volcano_may_have_moved_is_only_a_bound(self, release, is_bound):
        lives = Life(1, 1, 9), Life(1, 1, 11)

        run = poll_volcano([12], lives, gang=2, reads_pods=False, also=[v.deployment(release)])

        assert run.admitted_at == run.ready_at == micros(minute(9))
        assert bool(run.flags & RunFlag.MAY_BEGIN_EARLIER) == is_bound

    @pytest.mark.parametrize(
        ("polls", "lives"),
        [([20], [Life(9, 9, 11)]), ([20], [Life(9, 9)] * 2), ([8, 10], [Life(9, 9), Life()])],
        ids=["one pod", "no pod has changed", "seen soon"],
    )
    def test_any_other_start_is_exact(self, polls, lives):
        gang = sum(life.bound == 9 for life in lives)

        run = poll_volcano(polls, lives, gang, reads_pods=False)

        assert (run.admitted_at, run.flags & DOUBTS) == (micros(minute(9)), 0)

    def test_a_finished_job_that_needed_only_some_pods_is_an_estimate(self):
        run = poll_volcano([12], [Life(1, 1, 2), Life(2, 2, 3)], gang=1, reads_pods=False)

        assert run.flags & RunFlag.ESTIMATED

    def test_a_bare_pod_group_has_run_at_least_since_its_condition(self):
        run = poll_volcano([60], [Life(9, 10)], gang=1, is_bare=True, reads_pods=False)

        assert gpu_minutes(60) == (100, 100, 0)
        assert run.flags & RunFlag.MAY_BEGIN_EARLIER

    def test_a_condition_that_is_only_dated_anew_writes_nothing(self):
        group = pod_group_at(2, [Life(1, 1)], 1)
        load(group, at=minute(2))
        group["status"]["conditions"][0]["lastTransitionTime"] = stamp(3)

        load(group, at=minute(4))

        assert Workload.objects.get().changed_at == minute(2)

    def test_a_vcjob_holds_nothing_while_its_pod_group_is_gone(self):
        lives = [Life(1, 1)]
        poll_volcano([2], lives, gang=1)
        job = vcjob_at(4, lives, 1)
        pods = pods_at(4, pod_group_at(4, lives, 1, job), lives)
        load(job, v.pod_group("other", "team", "Pending"), *pods, at=minute(4))

        assert gpu_minutes(6) == (2 * 3, 2 * 3, 0)

    def test_a_pod_group_that_is_read_before_its_vcjob_makes_one_run(self):
        lives = Life(1, 1), Life(1, 1), Life(1, 1)
        load(pod_group_at(2, lives, 2, vcjob_at(2, lives, 2)), at=minute(2))

        poll_volcano([4], lives, gang=2, reads_pods=False)

        assert gpu_minutes(4) == (6 * 3, 6 * 3, 0)


@pytest.mark.parametrize(
    "step", [step for step in v.STEPS if step.startswith(("hier", "wei", "old"))]
)
def test_open_runs_hold_what_the_recorded_queues_have_allocated(step):
    objects = v.objects_of(step)
    v.load_step(step, at=minute(1_000_000))

    held = Counter()
    for run in Run.objects.exclude(admitted_at=None).filter(outcome=""):
        last = (run.size_changes or [SizeChange(0)])[-1]
        held[run.dimension.scope.cluster_queue] += held_amounts(run, last).get(GPU, 0)
    queues = [queue for queue in objects if queue["kind"] == "Queue"]
    parents = {queue["spec"].get("parent") for queue in queues} | {"root"}
    allocated = Counter(
        {
            queue["metadata"]["name"]: int(queue["status"].get("allocated", {}).get(GPU, 0))
            for queue in queues
            if queue["metadata"]["name"] not in parents
        }
    )
    assert held == allocated
