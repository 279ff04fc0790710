"""Tests that the fit check counts each kind of job as its operator and its scheduler do."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fit import LABEL, check, job, kueue_release, pod, template
from tests.support.waiting import holds, one_queue

MIB = 2**20
RAY = "ray.io/v1"
SPARK = "sparkoperator.k8s.io/v1beta2"
ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}


def ray_cluster(workers=None, **more):
    group = {"groupName": "w", "template": template(2)} | (workers or {"replicas": 2})
    return {"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": [group], **more}


def ray_job(cluster=None, annotations=None, **more):
    spec = {"shutdownAfterJobFinishes": True, "rayClusterSpec": cluster or ray_cluster(), **more}
    return job(RAY, "RayJob", spec, annotations=annotations)


def autoscaled(**more):
    cluster = ray_cluster(enableInTreeAutoscaling=True, **more)
    return job(RAY, "RayCluster", cluster, annotations=ELASTIC)


def spark(driver=None, executor=None, labels=None, **more):
    spec = {"driver": driver or {}, "executor": executor or {}, **more}
    return job(SPARK, "SparkApplication", spec, labels=labels)


def wrapped(*components):
    return job("workload.codeflare.dev/v1beta2", "AppWrapper", {"components": components})


def deployment(replicas, cpu, **more):
    return job("apps/v1", "Deployment", {"replicas": replicas, "template": template(cpu)}, **more)


def leader_worker_set(replicas, size, **templates):
    group = {"size": size, "workerTemplate": template(2), **templates}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return job("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)


def group_pod(cpu, total):
    labels = {LABEL: "main", "kueue.x-k8s.io/pod-group-name": "group"}
    size = {"kueue.x-k8s.io/pod-group-total-count": str(total)}
    return job("v1", "Pod", pod(cpu), labels=labels, annotations=size)


SIZED_SPARK = spark(
    {"cores": 2, "memory": "512m"}, {"instances": 3, "coreRequest": "500m", "memory": "8g"}
)
# Each has Kueue's release, the manifests, and then pods, cores and MiB of memory in all.
COUNTS = {
    "submitter": ("v0.19.2", [ray_job()], 4, 5.5, 200),
    "own submitter": ("v0.19.2", [ray_job(submitterPodTemplate=template(3))], 4, 8, 0),
    "http mode": ("v0.19.2", [ray_job(submissionMode="HTTPMode")], 3, 5, 0),
    "sidecar mode": ("v0.18.3", [ray_job(submissionMode="SidecarMode")], 3, 5.5, 200),
    "uncounted sidecar": ("v0.18.2", [ray_job(submissionMode="SidecarMode")], 3, 5, 0),
    "autoscaler": ("v0.19.0", [autoscaled()], 3, 5.5, 512),
    "uncounted autoscaler": ("v0.18.6", [autoscaled()], 3, 5, 0),
    "autoscaler's options": (
        "v0.19.2",
        [autoscaled(autoscalerOptions={"resources": {"limits": {"cpu": 2}}})],
        *(3, 7, 0),
    ),
    "redis cleanup": (
        "v0.19.2",
        [job(RAY, "RayService", {"rayClusterConfig": ray_cluster(gcsFaultToleranceOptions={})})],
        *(3, 5, 256),
    ),
    "no replicas": ("v0.19.2", [job(RAY, "RayCluster", ray_cluster({"maxReplicas": 9}))], 1, 1, 0),
    "spark's fields": ("v0.19.2", [SIZED_SPARK], 4, 1.5, 512 + 3 * 8192),
    "spark's requests": ("v0.20.0", [SIZED_SPARK], 4, 3.5, 512 + 384 + 3 * (8192 + 819)),
    "pyspark": (
        "v0.20.0",
        [spark(type="Python", sparkConf={"spark.executor.pyspark.memory": "100"})],
        *(2, 2, 2 * (1024 + 409) + 100),
    ),
    "one pod of a group": ("v0.19.2", [group_pod(2, 4)], 4, 8, 0),
    "roles of a group": ("v0.19.2", [group_pod(1, 3), group_pod(2, 3), group_pod(2, 3)], 3, 5, 0),
    "a list of pods": (
        "v0.19.2",
        [{"apiVersion": "v1", "kind": "List", "items": [group_pod(1, 5), group_pod(2, 5)]}],
        *(5, 9, 0),
    ),
    "stateful set": (
        "v0.19.2",
        [job("apps/v1", "StatefulSet", {"replicas": 3, "template": template(2)})],
        *(3, 6, 0),
    ),
    "leader and workers": (
        "v0.19.2",
        [leader_worker_set(2, 3, leaderTemplate=template(1))],
        6,
        10,
        0,
    ),
    "app wrapper": (
        "v0.19.2",
        [
            wrapped(
                {"template": deployment(3, 1)},
                {"template": ray_job()},  # It infers the head and 2 workers, and no submitter.
                {"template": {"apiVersion": "v1", "kind": "Service"}},
                {
                    "template": {"kind": "Other", "spec": {"parts": [template(4)]}},
                    "podSets": [{"path": "template.spec.parts[0]", "replicas": 2}],
                },
            )
        ],
        *(8, 16, 0),
    ),
}


@pytest.mark.parametrize("name", COUNTS)
def test_kueue_counts_what_its_release_counts(member, name):
    release, manifests, pods, cpu, memory = COUNTS[name]
    load(*one_queue(b.quota(99)), kueue_release(release))

    answer = check(member, *manifests)

    counted = answer["pods"], answer["requests"]["cpu"], answer["requests"].get("memory", 0)
    assert (counted, answer["warnings"]) == ((pods, cpu, memory * MIB), [])
    assert answer["cause"] != "job-refused"


def test_what_an_operator_adds_and_an_unknown_release_are_listed_as_assumptions(member):
    load(*one_queue(b.quota(99)))

    assumptions = " ".join(check(member, autoscaled())["assumptions"])

    assert "adds the autoscaler" in assumptions
    assert "Some releases of Kueue count the container of Ray's autoscaler" in assumptions
    assert "SidecarMode" not in assumptions


@pytest.mark.parametrize(
    ("manifest", "outcome", "now", "ever"),
    [
        (deployment(3, 2), "starts", 3, 3),
        (deployment(4, 2), "waits", 3, 4),
        (deployment(1_000_000, 2), "waits", 3, 4),
        (deployment(2, 5), "waits", 0, 1),
        (deployment(2, 6), "never", 0, 0),
        (leader_worker_set(3, 2), "waits", 2, 4),
    ],
)
def test_each_replica_is_admitted_by_itself(member, manifest, outcome, now, ever):
    """Of 5 cores on one flavor 3 are free, as are all 4 on the other."""
    load(*one_queue(b.quota(5), b.quota(4, flavor="other")), holds("running", 2))

    answer = check(member, manifest)

    assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == (outcome, now, ever)


def test_replicas_beyond_the_free_quota_preempt(admin):
    queue = one_queue(b.quota(6), preemption={"withinClusterQueue": "LowerPriority"})
    load(*queue, holds("low", 2), holds("high", 2, priority=9))

    answer = check(admin, deployment(3, 2), priority=5)

    assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == ("preempts", 2, 3)
    assert [victim["workload"]["job"]["name"] for victim in answer["victims"]["named"]] == ["low"]
    assert "2 of its 3 pods start now" in answer["text"]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (ray_job(shutdownAfterJobFinishes=False), "shutdownAfterJobFinishes"),
        (ray_job(ray_cluster(enableInTreeAutoscaling=True)), "elastic job"),
        (spark(dynamicAllocation={"enabled": True}), "elastic job"),
        (spark({"memory": "512Mi"}), "Java's units"),
        (group_pod(1, "some"), "pod-group-total-count"),
    ],
)
def test_a_job_that_kueue_refuses_starts_in_no_queue(member, manifest, words):
    load(*one_queue(b.quota(99)), b.local_queue("ours", "spare", "cq"), kueue_release("v0.20.0"))

    answer = check(member, manifest)

    assert (answer["outcome"], answer["other_queues"]) == ("never", [])
    assert words in answer["text"]


class TestVolcano:
    @pytest.fixture(autouse=True)
    def queue_of_12_cores(self, db):
        queues = v.queue("q", capability={"cpu": "12"}), v.queue("default")
        load(v.config_map(), v.node(), v.queue("root"), *queues, v.deployment("v1.15.1"))

    @pytest.mark.parametrize(
        ("autoscaling", "fewest", "outcome"),
        [(False, 1, "never"), (True, 1, "starts"), (True, 6, "never")],
    )
    def test_a_ray_cluster_needs_its_replicas_or_with_autoscaling_its_fewest(
        self, admin, autoscaling, fewest, outcome
    ):
        workers = {"replicas": 6, "minReplicas": fewest}
        cluster = ray_cluster(workers, enableInTreeAutoscaling=autoscaling)

        answer = check(admin, job(RAY, "RayCluster", cluster, {"volcano.sh/queue-name": "q"}))

        assert (answer["queue"]["name"], answer["outcome"], answer["warnings"]) == (
            "q",
            outcome,
            [],
        )

    @pytest.mark.parametrize(("executors", "outcome"), [(11, "starts"), (12, "never")])
    def test_spark_needs_room_for_its_driver_and_first_executors(self, admin, executors, outcome):
        manifest = spark(
            labels={},
            batchScheduler="volcano",
            batchSchedulerOptions={"queue": "q"},
            dynamicAllocation={"enabled": True, "minExecutors": executors},
        )

        assert check(admin, manifest)["outcome"] == outcome

    @pytest.mark.parametrize(("fewest", "outcome"), [(None, "never"), (6, "starts")])
    def test_a_kubeflow_job_goes_by_its_scheduling_policy(self, admin, fewest, outcome):
        spec = {
            "runPolicy": {"schedulingPolicy": {"queue": "q", "minAvailable": fewest}},
            "pytorchReplicaSpecs": {"Worker": {"replicas": 7, "template": template(2)}},
        }

        assert check(admin, job("kubeflow.org/v1", "PyTorchJob", spec, {}))["outcome"] == outcome

    def test_a_plain_job_starts_with_as_many_pods_as_fit(self, admin):
        pods = template(2, schedulerName="volcano") | {
            "metadata": {"annotations": {"scheduling.volcano.sh/queue-name": "q"}}
        }
        spec = {"parallelism": 20, "template": pods}
        as_gang = {"scheduling.volcano.sh/group-min-member": "7"}

        answer = check(admin, job("batch/v1", "Job", spec, {}))

        assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == ("starts", 6, 6)
        assert "6 of its 20 pods start now. At most 6 of the 20" in answer["text"]
        assert check(admin, job("batch/v1", "Job", spec, {}, as_gang))["outcome"] == "never"

    def test_a_pasted_pod_group_gives_the_queue_and_the_gang(self, admin):
        joins = {"scheduling.k8s.io/group-name": "gang"}
        member = job("v1", "Pod", pod(2, schedulerName="volcano"), {}, joins)

        answer = check(admin, v.pod_group("gang", "q", minMember=7), member)

        assert (answer["queue"]["name"], answer["pods"], answer["outcome"]) == ("q", 7, "never")

    def test_a_tasks_own_minimum_makes_the_gang(self, admin):
        manifest = v.vcjob("new", "q")
        manifest["spec"] = {
            "queue": "q",
            "tasks": [
                {"name": "workers", "replicas": 9, "minAvailable": 1, "template": template(4)},
                {"name": "chief", "template": template(8)},
            ],
        }

        assert check(admin, manifest)["outcome"] == "starts"

    def test_a_minimum_above_its_replicas_is_refused(self, admin):
        answer = check(admin, v.vcjob("new", "q", replicas=2, minAvailable=3))

        assert (answer["outcome"], answer["cause"]) == ("never", "job-refused")
        assert "`minAvailable` is 3, but it has only 2 replicas" in answer["text"]
