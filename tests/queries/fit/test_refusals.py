"""Tests that the fit check refuses the manifests that a cluster refuses, and takes the others."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fit import LABEL, check, fit, job, kueue_release, pod, template
from tests.support.waiting import holds, one_queue

BATCH_JOB = job("batch/v1", "Job", {"template": template(1)})
CRON_JOB = job("batch/v1", "CronJob", {"jobTemplate": BATCH_JOB})
PLAIN_POD = job("v1", "Pod", pod(1))
OPTED_IN = {"matchLabels": {"managed": "true"}}


def namespace(labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ours", "labels": labels}}


def configured(selector):
    frameworks = {"frameworks": ["batch/job", "pod"]}
    return b.kueue_config_map(managedJobsNamespaceSelector=selector, integrations=frameworks)


def spark(executor, **more):
    spec = {"driver": {}, "executor": {"instances": 2, **executor}, **more}
    return job("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec)


def test_a_field_with_no_value_is_as_if_it_were_left_out(member):
    load(*one_queue(b.quota(4)))
    pods = template(1, nodeSelector=None, tolerations=None, initContainers=None, affinity=None)
    pods["spec"]["containers"].append({"name": "idle", "resources": None})

    answer = check(member, job("batch/v1", "Job", {"parallelism": None, "template": pods}))

    assert (answer["outcome"], answer["requests"]) == ("starts", {"cpu": 1})


@pytest.mark.parametrize(
    ("release", "labels", "manifest", "is_ignored"),
    [
        ("v0.19.2", {}, BATCH_JOB, True),
        ("v0.19.2", {"managed": "true"}, BATCH_JOB, False),
        ("v0.14.0", {}, BATCH_JOB, False),
        ("v0.14.0", {}, PLAIN_POD, True),
    ],
)
def test_kueue_ignores_a_namespace_that_it_does_not_manage(
    member, release, labels, manifest, is_ignored
):
    load(*one_queue(b.quota(4)), kueue_release(release), namespace(labels), configured(OPTED_IN))

    warnings = check(member, manifest)["warnings"]

    assert len(warnings) == is_ignored
    assert all("managedJobsNamespaceSelector" in warning for warning in warnings)


def test_with_the_namespace_unread_only_its_name_can_rule_it_out(member):
    load(*one_queue(b.quota(4)), configured(OPTED_IN))
    by_label = fit(member, 1)
    load(*one_queue(b.quota(4)), configured({"matchLabels": {"kubernetes.io/metadata.name": "ml"}}))

    assert not by_label["warnings"]
    assert "managedJobsNamespaceSelector" in str(by_label["assumptions"])
    assert "Kueue ignores jobs in the namespace ours" in fit(member, 1)["text"]


def test_an_external_framework_is_queued_too(member):
    integrations = {"externalFrameworks": ["AppWrapper.v1beta2.workload.codeflare.dev"]}
    load(*one_queue(b.quota(4)), b.kueue_config_map(integrations=integrations))
    spec = {"components": [{"template": BATCH_JOB}]}

    assert not check(member, job("workload.codeflare.dev/v1beta2", "AppWrapper", spec))["warnings"]


def test_a_pod_groups_name_is_no_misspelt_queue_label(member):
    load(*one_queue(b.quota(4)), b.local_queue("ours", "default", "cq"))
    labels = {"kueue.x-k8s.io/pod-group-name": "group"}
    size = {"kueue.x-k8s.io/pod-group-total-count": "2"}

    assert check(member, job("v1", "Pod", pod(1), labels, size))["warnings"] == []


def test_a_stateful_set_with_the_label_on_its_pods_is_queued_pod_by_pod(member):
    load(*one_queue(b.quota(4)))
    pods = template(2) | {"metadata": {"labels": {LABEL: "main"}}}

    answer = check(member, job("apps/v1", "StatefulSet", {"replicas": 3, "template": pods}, {}))

    assert (answer["warnings"], answer["pods_now"], answer["pods_ever"]) == ([], 2, 2)


@pytest.mark.parametrize(
    ("release", "count", "outcome"),
    [
        ("v0.17.0", 8, "starts"),
        ("v0.17.0", 9, "never"),
        ("v0.18.0", 10, "starts"),
        ("v0.18.0", 11, "never"),
        ("v0.19.2", 18, "starts"),
        ("v0.19.2", 19, "never"),
    ],
)
def test_a_workload_has_a_limited_number_of_pod_sets(member, release, count, outcome):
    load(*one_queue(b.quota(99)), kueue_release(release))
    jobs = [{"name": f"part-{index}", "template": BATCH_JOB} for index in range(count)]

    manifest = job("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})

    assert check(member, manifest)["outcome"] == outcome


@pytest.mark.parametrize(
    ("manifest", "used", "cause"),
    [
        (BATCH_JOB, 1, None),
        (BATCH_JOB, 2, "job-refused"),
        (CRON_JOB, 2, "job-refused"),
        (PLAIN_POD, 2, None),
    ],
)
def test_a_quota_on_the_number_of_jobs_refuses_one_more(member, manifest, used, cause):
    load(*one_queue(b.quota(4)), v.resource_quota("count/jobs.batch", 2, used))

    assert check(member, manifest)["cause"] == cause


@pytest.mark.parametrize(
    ("count", "fewest", "expected"),
    [
        (3, "1", ("starts", 3, 3)),
        (9, "1", ("starts", 3, 4)),
        (9, "4", ("waits", 0, 4)),
        (3, "3", ("never", 0, 0)),
        (3, "0", ("never", 0, 0)),
    ],
)
def test_partial_admission_where_three_of_four_cores_are_free(member, count, fewest, expected):
    load(*one_queue(b.quota(4)), holds("running", 1))
    minimum = {"kueue.x-k8s.io/job-min-parallelism": fewest}
    spec = {"parallelism": count, "template": template(1)}

    answer = check(member, job("batch/v1", "Job", spec, annotations=minimum))

    assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == expected


def test_kueue_reads_only_the_metadata_of_a_spark_roles_template(member):
    load(*one_queue(b.quota(99)), kueue_release("v0.19.2"))
    metadata = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    sized = {"coreRequest": "1"}

    with_spec = check(member, spark(sized | {"template": {"spec": pod(9)}}))
    with_metadata = check(member, spark(sized | {"template": {"metadata": metadata}}))

    assert with_spec["requests"]["cpu"] == 2
    assert "`template.spec`" in str(with_spec["assumptions"])
    assert "topology" in str(with_metadata["explanation"])


def task(name, replicas=1, **more):
    return {"name": name, "replicas": replicas, "template": template(1), **more}


def vcjob(*tasks, **spec):
    return job("batch.volcano.sh/v1alpha1", "Job", {"queue": "q", "tasks": tasks, **spec}, {})


RESTART = {"event": "PodFailed", "action": "RestartJob"}
AFTER_FIRST = {"dependsOn": {"name": ["first"]}}


class TestVolcano:
    @pytest.fixture(autouse=True)
    def _queues(self, admin):
        queues = v.queue("root"), v.queue("default"), v.queue("q", capability={"cpu": "8"})
        load(v.config_map(), v.node(), *queues)

    @pytest.mark.parametrize(
        ("manifest", "words"),
        [
            (vcjob(task("twin"), task("twin")), "two tasks have the name “twin”"),
            (vcjob(task(""), task("")), "There is quota for it"),
            (
                vcjob(task("first"), policies=[RESTART, {"events": ["PodFailed"]}]),
                "event PodFailed",
            ),
            (vcjob(task("first", policies=[RESTART]), policies=[RESTART]), "There is quota for it"),
            (vcjob(task("second", **AFTER_FIRST)), "which is no task"),
            (vcjob(task("first"), task("second", **AFTER_FIRST)), "lets only 1 be created"),
            (vcjob(task("first"), task("second", **AFTER_FIRST), minAvailable=1), "There is quota"),
            (
                vcjob(task("first", 12, partitionPolicy={"partitionSize": 4, "minPartitions": 2})),
                "8 of its 12 pods start now",
            ),
        ],
    )
    def test_a_vcjobs_tasks_are_read_as_volcano_reads_them(self, admin, manifest, words):
        assert words in check(admin, manifest)["text"]

    def test_volcanos_own_cron_job_is_its_vcjob(self, admin):
        spec = {"jobTemplate": {"spec": vcjob(task("first", 9))["spec"]}}

        answer = check(admin, job("batch.volcano.sh/v1alpha1", "CronJob", spec, {}))

        assert (answer["queue"]["name"], answer["pods"], answer["outcome"]) == ("q", 9, "never")

    def test_a_spark_roles_template_adds_to_its_pods(self, admin):
        gpu = {"name": "spark-kubernetes-executor", "resources": {"limits": {b.GPU: 3}}}
        executor = {"template": {"spec": {"containers": [*pod(2)["containers"], gpu]}}}
        options = {"batchScheduler": "volcano", "batchSchedulerOptions": {"queue": "q"}}

        requests = check(admin, spark(executor, **options), scheduler="volcano")["requests"]

        assert (requests["cpu"], requests[b.GPU]) == (1 + 2 * (1 + 2), 6)

    def test_naming_the_default_queue_in_the_wrong_place_does_no_harm(self, admin):
        spec = {"template": template(1, schedulerName="volcano")}
        manifest = job("batch/v1", "Job", spec, {"volcano.sh/queue-name": "default"})

        assert check(admin, manifest)["warnings"] == []
