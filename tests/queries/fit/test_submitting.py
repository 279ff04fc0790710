"""Tests what happens to a job on its way to a queue: its labels, priority and namespace."""

import json

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, queue
from tests.support.fit import LABEL, ask, check, job, kueue_release, template
from tests.support.pages import text
from tests.support.waiting import holds, one_queue

VOLCANO_QUEUE = {"scheduling.volcano.sh/queue-name": "q"}


def batch_job(pods=None, count=1, **more):
    return job("batch/v1", "Job", {"parallelism": count, "template": pods or template(1)}, **more)


def with_metadata(made, **metadata):
    return made | {"metadata": made.get("metadata", {}) | metadata}


def in_namespace(kind, namespace="ours", status=None, **spec):
    metadata = {"name": f"of-{namespace}", "namespace": namespace}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec} | (status or {})


def resource_quota(hard, used=None, **more):
    return in_namespace("ResourceQuota", status={"status": {"used": used or {}}}, hard=hard, **more)


def cron_job(own_labels, job_labels):
    spec = {"jobTemplate": {"metadata": {"labels": job_labels}, "spec": batch_job()["spec"]}}
    return job("batch/v1", "CronJob", spec, own_labels)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (batch_job(labels={LABEL: "other"}), "names the queue “other”"),
        (batch_job(labels={}), "lacks the label"),
        (batch_job(labels={"kueue.x-k8s.io/priority-class": ""}), "lacks the label"),
        (batch_job(labels={"kueue.k8s.io/queue-name": "main"}), "`kueue.k8s.io/queue-name`"),
        (batch_job(labels={"kueue.x-k8s.io/queue": "main"}), "`kueue.x-k8s.io/queue`"),
        (batch_job(labels={}, annotations={LABEL: "main"}), "must be a label"),
        (batch_job(with_metadata(template(1), labels={LABEL: "main"}), labels={}), "pod template"),
        (cron_job({LABEL: "main"}, {}), "belongs on its `jobTemplate`"),
        (with_metadata(batch_job(), namespace="theirs"), "is for the namespace theirs"),
        (job("apps/v1", "StatefulSet", {"template": template(1)}), "add `statefulset`"),
    ],
)
def test_it_says_why_a_manifest_would_not_reach_the_chosen_queue(member, manifest, words):
    load(*one_queue(b.quota(4)), b.kueue_config_map(integrations={"frameworks": ["batch/job"]}))

    answer = check(member, manifest, namespace="ours", local_queue="main")

    (warning,) = answer["warnings"]
    assert words in warning
    assert answer["text"].startswith("As it is written, the job would not reach this queue.")


def test_the_page_shows_that_before_the_answer(member, busy):
    manifest = json.dumps(batch_job(labels={LABEL: "<b>"}))

    page = member.post("/fit/", {"queue": queue("ours/main").pk, "manifest": manifest})

    shown = text(page)
    assert shown.index("would not reach this queue") < shown.index("but only once corrected")
    assert "What this answer assumes" in shown
    assert "<b>" not in page.text


@pytest.mark.parametrize(
    ("manifest", "name"),
    [
        (cron_job({}, {LABEL: "main"}), "main"),
        (batch_job(labels={}), "default"),
        (
            job(
                "apps/v1",
                "Deployment",
                {"template": with_metadata(template(1), labels={LABEL: "main"})},
                labels={},
            ),
            "main",
        ),
    ],
)
def test_the_queue_is_found_where_kueue_finds_it(member, manifest, name):
    load(*one_queue(b.quota(4)), b.local_queue("ours", "default", "cq"))

    answer = check(member, manifest)

    assert (answer["queue"]["name"], answer["warnings"]) == (name, [])


@pytest.mark.parametrize(
    ("labels", "words"),
    [({LABEL: "mian"}, "Did you mean main?"), ({"queue-name": "main"}, f"must be `{LABEL}`")],
)
def test_with_no_queue_chosen_a_misspelling_is_named(member, busy, labels, words):
    answer = ask(member, manifest=json.dumps(batch_job(labels=labels)))

    assert words in answer.json()["local_queue"][0]


@pytest.mark.parametrize(
    ("release", "own_class", "pod_class", "priority"),
    [
        ("v0.19.2", "high", "low", 100),
        ("v0.19.2", "", "high", 7),
        ("v0.19.2", "", "", 3),
        ("v0.20.0", "", "high", 50),
    ],
)
def test_the_priority_is_found_as_kueue_finds_it(member, release, own_class, pod_class, priority):
    load(
        *one_queue(b.quota(4)),
        kueue_release(release),
        b.kueue_object("WorkloadPriorityClass", "high", value=100),
        b.kueue_object("WorkloadPriorityClass", "default", value=50),
        *(v.priority_class("high", 7), v.priority_class("low", 3, is_default=True)),
    )
    labels = {LABEL: "main", "kueue.x-k8s.io/priority-class": own_class}

    manifest = batch_job(template(1, priorityClassName=pod_class), labels=labels)

    assert check(member, manifest)["priority"] == priority


def test_a_priority_that_cannot_be_read_leaves_a_wait_unknown(member, busy):
    small, large = (batch_job(template(cpu, priorityClassName="urgent")) for cpu in (1, 4))

    assert [check(member, sized)["outcome"] for sized in (small, large)] == ["starts", "unknown"]


def test_with_an_admission_check_it_waits_and_still_names_whom_it_evicts(admin):
    controller = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    active = {"conditions": [b.condition("Active", True, "Active", "")]}
    load(
        *one_queue(
            b.quota(4),
            preemption={"withinClusterQueue": "LowerPriority"},
            admissionChecksStrategy={"admissionChecks": [{"name": "dws"}]},
        ),
        b.kueue_object("AdmissionCheck", "dws", spec=controller, status=active),
        b.local_queue("ours", "second", "cq"),
        holds("low", 3),
    )

    answer = check(admin, batch_job(template(2)), priority=1)

    assert (answer["outcome"], len(answer["victims"]["named"])) == ("waits", 1)
    assert "evicting 1 running job, and then wait for nodes to be provisioned" in answer["text"]
    assert check(admin, batch_job())["other_queues"] == []


HIGH_ONLY = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}


@pytest.mark.parametrize(
    ("quota", "outcome", "now", "ever"),
    [
        (resource_quota({"requests.cpu": "8"}, {"requests.cpu": "2"}), "starts", 3, 3),
        (resource_quota({"requests.cpu": "8"}, {"requests.cpu": "3"}), "waits", 2, 3),
        (resource_quota({"cpu": "5"}, {"cpu": "4"}), "waits", 0, 2),
        (resource_quota({"cpu": "1"}), "never", 0, 0),
        (resource_quota({"pods": "2"}), "waits", 2, 2),
        (resource_quota({"count/pods": "0"}), "never", 0, 0),
        (resource_quota({"limits.cpu": "99"}), "never", 0, 0),
        (resource_quota({"requests.memory": "9Gi"}), "never", 0, 0),
        (resource_quota({f"requests.{b.GPU}": "0"}, {f"requests.{b.GPU}": "4"}), "starts", 3, 3),
        (resource_quota({"pods": "0"}, scopes=["BestEffort"]), "starts", 3, 3),
        (resource_quota({"pods": "0"}, scopes=["NotTerminating"]), "never", 0, 0),
        (
            resource_quota({"pods": 0}, scopeSelector={"matchExpressions": [HIGH_ONLY]}),
            "starts",
            3,
            3,
        ),
        (resource_quota({"pods": "0"}, namespace="theirs"), "starts", 3, 3),
    ],
)
def test_the_namespaces_quota_limits_three_pods_of_two_cores(member, quota, outcome, now, ever):
    load(*one_queue(b.quota(99)), b.local_queue("ours", "spare", "cq"), quota)

    answer = check(member, batch_job(template(2), count=3))

    assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == (outcome, now, ever)
    assert bool(answer["other_queues"]) == (outcome == "starts")


def test_a_default_limit_meets_a_quota_that_requires_one(member):
    defaults = in_namespace("LimitRange", limits=[{"type": "Container", "default": {"cpu": "4"}}])
    load(*one_queue(b.quota(99)), defaults, resource_quota({"limits.cpu": "9"}))

    assert check(member, batch_job(template(2), count=3))["pods_ever"] == 2


def containers(*amounts, **more):
    """Build a template whose containers each have a request and a limit of cpu, or None."""
    resources = [
        {"requests": {"cpu": request} if request else {}, "limits": {"cpu": limit} if limit else {}}
        for request, limit in amounts
    ]
    return {"spec": {"containers": [{"resources": own} for own in resources], **more}}


KATA = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "kata"},
    "overhead": {"podFixed": {"cpu": "1"}},
}
POD_MAX, POD_MIN = {"type": "Pod", "max": {"cpu": "4"}}, {"type": "Pod", "min": {"cpu": "2"}}
RATIO = {"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}


@pytest.mark.parametrize(
    ("limit", "pods", "refusal"),
    [
        (POD_MAX, containers(("1", None)), "must have a limit"),
        (POD_MAX, containers(("1", "3"), ("1", "2")), "allows at most 4"),
        (POD_MAX, containers(("1", "3"), ("1", None)), ""),
        (POD_MAX, containers(("1", "4"), runtimeClassName="kata"), ""),
        (POD_MIN, containers((None, None)), "must request"),
        (POD_MIN, containers(("1", None), runtimeClassName="kata"), "no less than 2"),
        (POD_MIN, containers(("1", "1"), ("1", None)), "no less than 2"),
        (POD_MIN, containers(("1", None), ("1", None)), ""),
        (RATIO, containers(("1", None)), "at most 2 times"),
        (RATIO, containers(("0", "1")), "at most 2 times"),
        (RATIO, containers(("1", "3")), "at most 2 times"),
        (RATIO, containers(("1", "2")), ""),
        (RATIO, containers(("1", "2"), runtimeClassName="kate"), "no RuntimeClass kate"),
    ],
)
def test_a_job_that_kueue_admits_never_starts_if_its_pods_are_refused(member, limit, pods, refusal):
    """The verdicts are those of kube-apiserver 1.34."""
    load(*one_queue(b.quota(99)), KATA, in_namespace("LimitRange", limits=[limit]))

    answer = check(member, batch_job(pods))

    assert answer["outcome"] == ("never" if refusal else "starts")
    assert refusal in answer["text"]


@pytest.mark.parametrize(
    ("kind", "release", "outcome"),
    [
        ("Job", "v0.19.2", "never"),
        ("Job", "v0.11.9", "unknown"),  # It refuses the job at first, and admits it on a retry.
        ("Pod", "v0.19.2", "starts"),
        ("Deployment", "v0.19.2", "starts"),
        ("StatefulSet", "v0.19.2", "never"),
        ("StatefulSet", "v0.11.9", "starts"),
    ],
)
def test_a_low_limit_beats_a_default_request_where_kueue_sees_pods(member, kind, release, outcome):
    defaults = {"type": "Container", "defaultRequest": {"cpu": "2"}}
    limit_range = in_namespace("LimitRange", limits=[defaults])
    load(*one_queue(b.quota(99)), kueue_release(release), limit_range)
    pods, api = containers((None, "1")), {"Job": "batch/v1", "Pod": "v1"}.get(kind, "apps/v1")

    answer = check(member, job(api, kind, pods["spec"] if kind == "Pod" else {"template": pods}))

    assert answer["outcome"] == outcome


@pytest.mark.parametrize(("release", "outcome"), [("v0.16.4", "never"), ("v0.16.3", "unknown")])
@pytest.mark.parametrize("default", [{"cpu": "100"}, {"ephemeral-storage": "1Gi"}])
def test_a_default_that_a_retry_leaves_out_does_not_mean_never(member, default, release, outcome):
    limit_range = in_namespace(
        "LimitRange", limits=[{"type": "Container", "defaultRequest": default}]
    )
    load(*one_queue(b.quota(99)), kueue_release(release), limit_range)

    assert check(member, batch_job(containers((None, None))))["outcome"] == outcome


class TestVolcano:
    @pytest.mark.parametrize(
        ("manifest", "words"),
        [
            (v.vcjob("new", "other"), "names the queue “other”"),
            (v.vcjob("new", "q", schedulerName="mine"), "its pods go to mine"),
            (
                batch_job(with_metadata(template(1), annotations=VOLCANO_QUEUE), labels={}),
                "Without `schedulerName: volcano`",
            ),
            (batch_job(template(1, schedulerName="volcano"), labels={}), "names no queue"),
            (
                batch_job(template(1, schedulerName="volcano"), annotations=VOLCANO_QUEUE),
                "belongs in the pods' annotation",
            ),
        ],
    )
    def test_it_says_why_a_manifest_would_not_reach_the_queue(self, admin, manifest, words):
        load(v.config_map(), v.node(), v.queue("root"), v.queue("q"))

        (warning,) = check(admin, manifest, cluster_queue="q")["warnings"]

        assert words in warning

    @pytest.mark.parametrize(
        ("limit", "outcome", "cpu"),
        [
            ({"defaultRequest": {"cpu": "4"}}, "starts", 8),
            ({"defaultRequest": {"cpu": "5"}}, "never", 10),
            ({"max": {"memory": "1Mi"}}, "never", None),
        ],
    )
    def test_pods_get_their_namespaces_defaults_and_bounds(self, admin, limit, outcome, cpu):
        limit_range = in_namespace("LimitRange", limits=[{"type": "Container", **limit}])
        queues = v.queue("root"), v.queue("q", capability={"cpu": "8"})
        load(v.config_map(), v.node(), *queues, limit_range)

        answer = check(admin, v.vcjob("new", "q", replicas=2, requests={"memory": "1Gi"}))

        assert (answer["outcome"], answer["requests"].get("cpu")) == (outcome, cpu)

    def test_a_member_learns_nothing_of_another_namespace(self, admin, member):
        quota = resource_quota({"pods": "0"}, namespace="theirs")
        ours = v.pod_group("mine", "q")
        load(v.config_map(), v.node(), v.queue("root"), v.queue("q"), ours, quota)

        def answer(client, namespace):
            return ask(client, cluster_queue="q", namespace=namespace, requests={"cpu": 1}).json()

        assert answer(admin, "theirs")["cause"] == "namespace-quota"
        assert answer(member, "theirs") == answer(member, "no-such")
        assert answer(member, "theirs")["outcome"] == "starts"
