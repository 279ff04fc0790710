"""Checks what is said of workloads that hold quota, or wait for it, while nodes lack room."""

import pytest

from dashboard.models import Workload, WorkloadRevision
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows, stamp
from tests.support.fit import fit
from tests.support.nodes import REFUSED_AT, node, pod, taint
from tests.support.waiting import column, created, detail, page, with_spec, with_status

pytestmark = pytest.mark.django_db

NO_GPUS = "0/4 nodes are available: 4 Insufficient nvidia.com/gpu. preemption: not helpful."
NODES = [node(f"gpu-{number}", labels={"pool": "a"}) for number in range(4)]
FIVE_ON_EACH = [pod(f"other-{n}", f"gpu-{n}", 5, namespace="theirs") for n in range(4)]
AUTOSCALER = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"},
    "data": {"status": "autoscalerStatus: Running"},
}


def queues(gpus=64, flavors=("a",), **spec):
    quotas = [b.quota(gpus, b.GPU, flavor) for flavor in flavors]
    return [
        *(b.flavor(name, nodeLabels={"pool": name}) for name in flavors),
        with_spec(b.cluster_queue("cq", *quotas), **spec),
        b.local_queue("ours", "main", "cq"),
        b.local_queue("theirs", "main", "cq"),
    ]


def asks(name, gpus, namespace="ours", **more):
    return b.workload(name, namespace, requests={b.GPU: str(gpus)}, **more)


def admitted(name, gpus, namespace="ours", count=1, **more):
    made = asks(name, gpus, namespace, admitted_in="cq", on="a", count=count, **more)
    (assignment,) = made["status"]["admission"]["podSetAssignments"]
    assignment["resourceUsage"] = {b.GPU: str(gpus * count)}
    return made


def refused(name, gpus, namespace="ours", refusal=NO_GPUS):
    workload = admitted(name, gpus, namespace)
    return workload, pod(f"{name}-0", gpus=gpus, workload=workload, refusal=refusal)


def check(name, controller):
    made = b.kueue_object("AdmissionCheck", name, spec={"controllerName": controller})
    return with_status(made, conditions=[b.condition("Active")])


def not_ready(client, **query):
    return set(column(client, "state", attention="not-ready", **query))


def remedies(shown):
    return " ".join(remedy["text"] for remedy in shown["explanation"]["remedies"])


@pytest.mark.also_on_postgresql
def test_a_refused_pod_gives_its_workload_a_cause_everywhere(admin):
    load(*queues(), *NODES, *FIVE_ON_EACH, *refused("four", 4), *refused("twelve", 12, "theirs"))

    shown = detail(admin, "four")

    assert shown["explanation"]["text"] == (
        "It holds quota, but its pod has no node: 12 GPUs are free, but at most 3 on one node."
    )
    assert shown["message"]["text"] == NO_GPUS
    assert shown["pods"] == {"wanted": 1, "placed": 0, "ready": 0}
    assert column(admin, "cause") == {"four": "nodes-full", "twelve": "pod-too-large"}
    assert column(admin, "blocked") == column(admin, "blocked", blocked="true") == {"twelve": True}
    assert set(column(admin, "cause", cause="nodes-full")) == {"four"}
    assert not_ready(admin) == {"four", "twelve"}
    assert rows(admin, "cluster-queues")[0]["causes"] == {"nodes-full": 1, "pod-too-large": 1}
    assert "but at most 3 on one node" in page(admin, "four").text
    assert "Waiting for a node" in admin.get("/workloads/").text
    assert "hold quota for <strong>16 GPUs</strong>" in admin.get("/", follow=True).text


def test_a_member_gets_their_own_total_and_no_names(member):
    said = "0/4 nodes are available: 4 port 80 of node gpu-2 is taken by pod theirs/other-2."
    load(*queues(), *NODES, *refused("four", 4, refusal=said), *refused("twelve", 12, "theirs"))

    shown = str(detail(member, "four")) + page(member, "four").text

    assert "port 80 of node" in shown
    assert "gpu-2" not in shown
    assert "other-2" not in shown
    assert "holds quota for <strong>4 GPUs</strong>" in member.get("/", follow=True).text


@pytest.mark.parametrize(
    ("others", "reasons"),
    [
        ([], "4 Insufficient nvidia.com/gpu"),
        ([], "4 node(s) didn't match pod affinity rules"),
        (FIVE_ON_EACH, "pod has unbound immediate PersistentVolumeClaims"),
        (FIVE_ON_EACH, "3 Insufficient cpu, 1 node(s) had volume node affinity conflict"),
    ],
)
def test_the_schedulers_message_outranks_the_model(admin, others, reasons):
    said = f"0/4 nodes are available: {reasons}. preemption: 0/4 nodes are available: 4 No victims."
    load(*queues(), *NODES, *others, *refused("four", 4, refusal=said))

    shown = detail(admin, "four")

    assert (shown["cause"], shown["blocked"]) == ("pods-unschedulable", False)
    assert said in shown["explanation"]["text"]


def test_new_and_succeeded_pods_are_not_missing(admin):
    new, half_done = admitted("new", 4), admitted("half", 1, count=4)
    half_done = with_status(half_done, reclaimablePods=[{"name": "main", "count": 2}])
    pods = [
        pod("new-0", gpus=4, workload=new),
        pod("half-0", "gpu-0", 1, workload=half_done, phase="Succeeded"),
        pod("half-2", "gpu-0", 1, workload=half_done),
        pod("half-3", "gpu-1", 1, workload=half_done, ready=False),
    ]
    load(*queues(), *NODES, *FIVE_ON_EACH, new, half_done, *pods)

    assert column(admin, "pods") == {
        "new": {"wanted": 1, "placed": 0, "ready": 0},
        "half": {"wanted": 2, "placed": 2, "ready": 1},
    }
    assert (column(admin, "cause"), not_ready(admin)) == ({}, set())


@pytest.mark.also_on_postgresql
def test_the_cause_follows_the_nodes_and_is_kept_for_the_past(admin):
    workload, waiting = refused("four", 4)
    cordoned = [node(f"gpu-{n}", labels={"pool": "a"}, cordoned=True) for n in range(4)]
    common = [*queues(), workload]
    load(*common, *NODES, *FIVE_ON_EACH, waiting, at=minute(0))
    load(*common, *NODES, *FIVE_ON_EACH, waiting, pod("small", "gpu-0", 1), at=minute(1))
    assert not WorkloadRevision.objects.exists()
    assert Workload.objects.get().unplaced_since.isoformat()[:19] == REFUSED_AT[:19]

    load(*common, *NODES, waiting, at=minute(2))
    assert column(admin, "cause") == {"four": "pods-unschedulable"}

    load(*common, *cordoned, waiting, at=minute(3))
    assert "all 4 nodes are cordoned or not ready" in detail(admin, "four")["explanation"]["text"]

    load(*common, *cordoned, pod("four-0", "gpu-0", 4, workload=workload), at=minute(4))
    assert (column(admin, "cause"), not_ready(admin)) == ({}, set())
    assert rows(admin, "cluster-queues")[0]["causes"] == {}
    (row,) = rows(admin, "workloads", at=stamp(1))
    then = admin.get(row["url"], {"at": stamp(1)}).json()
    assert (then["cause"], then["explanation"]["title"]) == ("nodes-full", "Waiting for a node")


def test_the_cause_goes_with_the_workload(admin):
    load(*queues(), *NODES, *refused("twelve", 12), at=minute(0))
    load(*queues(), *NODES, asks("other", 1), *FIVE_ON_EACH, at=minute(1))

    assert column(admin, "state", blocked="true") == {}


def test_without_pods_only_the_sizes_of_nodes_tell(admin):
    runs = admitted("runs", 12, conditions=[b.condition("PodsReady")])
    cordoned = [node("gpu-0", labels={"pool": "a"}, cordoned=True)]
    load(*queues(), *cordoned, admitted("twelve", 12), admitted("four", 4), runs)

    assert column(admin, "cause", blocked="true") == {"twelve": "pod-too-large"}
    assert not_ready(admin) == {"twelve"}
    assert detail(admin, "four")["pods"] == {"wanted": 1, "placed": None, "ready": None}


@pytest.mark.parametrize("workloads", [refused("twelve", 12), [asks("twelve", 12)]])
def test_nothing_blocks_that_an_autoscaler_could_end(admin, workloads):
    load(*queues(), *NODES, AUTOSCALER, *workloads)

    shown = detail(admin, "twelve")

    assert (shown["cause"], shown["blocked"]) == ("waiting-for-autoscaler", False)
    assert "the cluster autoscaler" in shown["explanation"]["text"]


@pytest.mark.parametrize(
    ("controller", "causes"),
    [
        ("kueue.x-k8s.io/multikueue", {"fits-but-not-retried"}),
        ("kueue.x-k8s.io/provisioning-request", {"waiting-for-autoscaler"}),
        ("example.com/budget", {"pod-too-large"}),
    ],
)
def test_an_admission_check_may_find_other_nodes(admin, controller, causes):
    checks = [{"name": "check", "state": "Ready"}]
    runs = with_status(admitted("runs", 12), admissionChecks=checks)
    strategy = {"admissionChecks": [{"name": "check"}]}
    cluster = [*queues(admissionChecksStrategy=strategy), check("check", controller), *NODES]
    load(*cluster, runs, asks("waits", 12))

    assert set(column(admin, "cause").values()) == causes


def test_a_pending_pod_that_fits_no_node_is_blocked_but_keeps_its_place(admin):
    cluster = [*queues(16, queueingStrategy="StrictFIFO"), *NODES, admitted("runs", 8)]
    load(*cluster, asks("twelve", 12, priority=1), asks("next", 1))

    shown = detail(admin, "twelve")

    assert (shown["cause"], shown["blocked"], shown["position"]) == ("pod-too-large", True, 1)
    assert "needs 12 GPUs, and the largest node that it may use has 8" in shown["plain_text"]
    assert "quota" not in remedies(shown)
    assert "set-quota" not in page(admin, "twelve").text
    assert not detail(admin, "next")["blocked"]


def test_one_flavor_with_a_large_node_is_enough(admin):
    large = node("large", 16, labels={"pool": "b"}, taints=[taint(b.GPU)])
    elsewhere = asks("elsewhere", 1, pod={"nodeSelector": {"zone": "none"}})
    pending = [asks("twelve", 12), asks("twenty", 20), asks("many", 8, count=8), elsewhere]
    load(*queues(flavors=("a", "b")), *NODES, large, *pending)

    assert column(admin, "cause", blocked="true") == {
        "twenty": "pod-too-large",
        "elsewhere": "no-node-matches",
    }


@pytest.mark.parametrize(
    ("others", "is_offered"), [(FIVE_ON_EACH[:3], True), (FIVE_ON_EACH, False)]
)
def test_more_quota_is_offered_only_if_a_node_has_room(admin, others, is_offered):
    load(*queues(4), *NODES, *others, admitted("runs", 2), asks("four", 4))

    shown = detail(admin, "four")

    assert shown["cause"] == "quota-exhausted"
    assert ("Raise" in remedies(shown)) == is_offered
    assert ("set-quota" in page(admin, "four").text) == is_offered
    assert ("at most 3 on one node" in shown["plain_text"]) != is_offered


def test_nothing_is_said_to_fit_while_all_nodes_are_down(admin):
    down = [node(f"gpu-{n}", labels={"pool": "a"}, ready=False) for n in range(4)]
    load(*queues(), *down, asks("four", 4))

    shown, text = detail(admin, "four"), page(admin, "four").text

    assert (shown["cause"], shown["blocked"]) == ("nodes-unavailable", False)
    assert "Fits" not in text
    assert "There is room" not in text


@pytest.mark.parametrize("autoscalers", [[], [AUTOSCALER]])
def test_a_wait_for_a_node_is_estimated(admin, autoscalers):
    def ran(name, start, **ends):
        times = {"QuotaReserved": start, "Admitted": start, **ends}
        conditions = [
            b.condition(kind) | {"lastTransitionTime": stamp(at)} for kind, at in times.items()
        ]
        return created(admitted(name, 4, conditions=conditions), start)

    finished = [ran(f"old-{n}", n - 80, Finished=n - 20) for n in range(20)]
    workload, waiting = refused("four", 4)
    waiting["status"]["conditions"][0]["lastTransitionTime"] = stamp(0)
    cluster = [*queues(128), *NODES, *FIVE_ON_EACH, *finished, ran("runs", -10), *autoscalers]
    load(*cluster, workload, waiting)

    # Each job has started at once and run for an hour. This one must wait for the one that runs.
    assert stamp(30) < detail(admin, "four")["estimate"]["likely"] < stamp(80)

    # A new job would get its quota at once, and so would not wait for those that lack theirs.
    load(*cluster, *(asks(f"large-{n}", 8, count=16) for n in range(9)))
    assert stamp(30) < fit(admin, 0, requests={b.GPU: 4})["estimate"]["likely"] < stamp(80)


def volcano_job(phase, minimum, status):
    job = v.vcjob("job", "q", phase if phase == "Running" else "Pending", "ours", 3, {b.GPU: "4"})
    resources = {b.GPU: str(4 * minimum)}
    job, group = v.with_group(job, phase, minMember=minimum, minResources=resources, status=status)
    return [v.config_map(), v.queue("root"), v.queue("q"), *NODES, job, group], group


@pytest.mark.parametrize(("minimum", "causes"), [(3, {"job": "nodes-full"}), (2, {})])
def test_a_running_volcano_job_lacks_only_the_pods_of_its_gang(admin, minimum, causes):
    cluster, group = volcano_job("Running", minimum, {"running": 2})
    said = "0/4 nodes are unavailable: 4 Insufficient nvidia.com/gpu."
    pods = [pod(f"job-{n}", "gpu-0", 4, workload=group) for n in range(2)]
    load(*cluster, *FIVE_ON_EACH[1:], *pods, pod("job-2", gpus=4, workload=group, refusal=said))

    assert (column(admin, "cause"), not_ready(admin)) == (causes, set(causes))
    assert detail(admin, "job")["pods"] == {"wanted": 3, "placed": 2, "ready": 2}


def test_an_inqueue_job_has_what_only_its_pod_says(admin):
    cluster, group = volcano_job("Inqueue", 1, v.unschedulable("Pending: 1 Unschedulable"))
    said = "pod has unbound immediate PersistentVolumeClaims"
    load(*cluster, pod("job-0", gpus=4, workload=group, refusal=said))

    assert not_ready(admin) == {"job"}
    assert said in detail(admin, "job")["plain_text"]


@pytest.mark.parametrize(("phase", "running"), [("Inqueue", 0), ("Unknown", 2)])
def test_without_pods_volcanos_own_message_tells(admin, phase, running):
    said = (
        "1/3 tasks in gang unschedulable: pod group is not ready, 3 minAvailable; Pending: 1 "
        "Unschedulable. Origin reason is job-main-2: 0/4 nodes are unavailable: 4 Insufficient cpu."
    )
    cluster, _ = volcano_job(phase, 3, v.unschedulable(said) | {"running": running})
    load(*cluster)

    assert (column(admin, "cause"), not_ready(admin)) == ({"job": "nodes-full"}, {"job"})
    assert "holds quota for <strong>12 GPUs</strong>" in admin.get("/", follow=True).text
