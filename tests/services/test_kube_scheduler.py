"""Compares `placeable_pods` with the pods that a real kube-scheduler then binds.

KUBE_SCHEDULER_SEEDS sets how many random clusters are tried."""

import os
from random import Random

import pytest

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from tests.support import builders as b
from tests.support import nodes, servers
from tests.support.builders import GPU
from tests.support.fit import LABEL, check, job
from tests.support.processes import program, running, until

pytestmark = pytest.mark.services

SEEDS = int(os.environ.get("KUBE_SCHEDULER_SEEDS", 2))
QUESTIONS = 15
PODS = "/api/v1/namespaces/ours/pods"
NOT_READY, UNSCHEDULABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unschedulable"
LABELS = {"zone": ["a", "b", "c"], "pool": ["x", "x", "y"], "generation": ["3", "10", "1_0", "new"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
# Kueue adds this to the pods that it admits on the flavor `pool-x`.
POOL_X = {"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "team", "operator": "Exists"}]}
SANDBOX = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "sandbox"},
    "handler": "sandbox",
    "overhead": {"podFixed": {"cpu": "750m", "memory": "1Gi"}},
    "scheduling": {
        "nodeSelector": {"sandbox": "yes"},
        "tolerations": [{"key": "repair", "operator": "Exists"}],
    },
}
DEFAULTS = {
    "apiVersion": "v1",
    "kind": "LimitRange",
    "metadata": {"namespace": "ours", "name": "defaults"},
    "spec": {"limits": [{"type": "Container", "defaultRequest": {"memory": "3Gi"}}]},
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    program("kube-scheduler")
    with servers.control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.install("kueue")
        plane.create_namespaces("ours")
        account = {"metadata": {"name": "default"}}
        plane.call("POST", "/api/v1/namespaces/ours/serviceaccounts", account)
        added = {"nodeLabels": POOL_X["nodeSelector"], "tolerations": POOL_X["tolerations"]}
        plane.create(SANDBOX, DEFAULTS, b.flavor("any"))
        plane.create(b.kueue_object("ResourceFlavor", "pool-x", spec=added))
        for name in ("any", "pool-x"):  # Some of the jobs have quota, and some can never get it.
            amounts = {"cpu": 30, "memory": "999Gi", GPU: 12}
            quotas = [b.quota(amount, resource, name) for resource, amount in amounts.items()]
            plane.create(b.cluster_queue(name, *quotas), b.local_queue("ours", name, name))
        yield plane


def random_taint(random):
    key = random.choice(["team", "repair", GPU])
    return nodes.taint(key, random.choice(["", "red"]), random.choice(EFFECTS))


def create_node(plane, random, name):
    labels = {key: random.choice(LABELS[key]) for key in LABELS if random.random() < 0.85}
    labels |= {"sandbox": "yes"} if random.random() < 0.6 else {}
    taints = [random_taint(random)] if random.random() < 0.4 else []
    is_ready = random.random() < 0.9
    node = nodes.node(
        name,
        random.choice([0, 4, 8, 8]),
        labels=labels,
        ready=is_ready,
        cordoned=random.random() < 0.15,
        cpu=random.choice(["3920m", 16, 32]),
        memory=random.choice(["16Gi", "68G", "128Gi"]),
        pods=random.choice([3, 6, 110]),
    )
    plane.create(node)
    # The API server taints a new node as not ready, and no controller runs here to undo that.
    taints += [] if is_ready else [nodes.taint(NOT_READY)]
    plane.call("PATCH", plane.path(node), {"spec": {"taints": taints}})


def random_container(random, name, **fields):
    choices = {"cpu": [0, "1500u", "250m", 1, "1.5", 4, 9], "memory": [0, "1500m", "5G", "12Gi"]}
    amounts = {key: str(random.choice(choices[key])) for key in choices if random.random() < 0.7}
    resources = {"requests": {}, "limits": {}}
    resources["requests" if random.random() < 0.7 else "limits"] = amounts
    if name == "main" and random.random() < 0.6:
        resources["limits"] = resources["limits"] | {GPU: str(random.choice([0, 1, 1, 2, 4]))}
    return {"name": name, "image": "none", "resources": resources, **fields}


def random_containers(random):
    sidecar = random_container(random, "sidecar", restartPolicy="Always")
    init_containers = [sidecar, random_container(random, "init")]
    init_containers = random.sample(init_containers, random.choice([0, 0, 0, 1, 2]))
    spec = {"containers": [random_container(random, "main")], "initContainers": init_containers}
    return spec | ({"runtimeClassName": "sandbox"} if random.random() < 0.15 else {})


def random_term(random, names):
    expressions = [
        {"key": "zone", "operator": "In", "values": random.sample(LABELS["zone"], 2)},
        {"key": "zone", "operator": "NotIn", "values": ["a"]},
        {"key": "generation", "operator": "Exists"},
        {"key": "sandbox", "operator": "DoesNotExist"},
        {"key": "generation", "operator": random.choice(["Gt", "Lt"]), "values": ["4"]},
    ]
    term = {"matchExpressions": random.sample(expressions, random.choice([0, 1, 1, 2]))}
    if random.random() < 0.3:
        operator, name = random.choice(["In", "NotIn"]), random.choice(names)
        term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": [name]}]
    return term


def random_pod_spec(random, names):
    tolerations = [
        {"operator": "Exists"},
        {"operator": "Exists", "effect": random.choice(EFFECTS)},
        {"key": UNSCHEDULABLE, "operator": "Exists"},
        {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
        random_taint(random),
        random_taint(random),
    ]
    spec = random_containers(random) | {"restartPolicy": "Never"}
    spec["tolerations"] = random.sample(tolerations, random.choice([0, 0, 1, 2]))
    if random.random() < 0.2:
        spec["nodeSelector"] = {"zone": random.choice(LABELS["zone"])}
    if random.random() < 0.45:
        terms = {
            "nodeSelectorTerms": [random_term(random, names) for _ in range(random.randint(1, 2))]
        }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        spec["affinity"] = {"nodeAffinity": required}
    return spec


def create_pod(plane, name, spec, **labels):
    plane.call("POST", PODS, {"metadata": {"name": name, "labels": labels}, "spec": spec})


def create_cluster(plane, random):
    """Replace all nodes and pods, and return the nodes' names. Some get more than they can hold."""
    plane.call("DELETE", f"{PODS}?gracePeriodSeconds=0")
    plane.call("DELETE", "/api/v1/nodes")
    names = [f"node-{number}" for number in range(random.randint(4, 8))]
    for name in names:
        create_node(plane, random, name)
    for number in range(2 * len(names)):
        name, fate = f"old-{number}", random.random()
        create_pod(plane, name, random_containers(random) | {"nodeName": random.choice(names)})
        if fate < 0.2:
            phase = random.choice(["Succeeded", "Failed"])
            plane.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase}})
        elif fate < 0.3:
            plane.call("DELETE", f"{PODS}/{name}")  # With no kubelet, it stays Terminating.
    return names


def bound_by_scheduler(plane, name, spec, count):
    """Create the pods, wait until each is bound or refused, delete them, and count the bound."""
    for number in range(count):
        create_pod(plane, f"{name}-{number}", spec, job=name)
    selected = f"{PODS}?labelSelector=job%3D{name}"

    def decided():
        pods = plane.call("GET", selected)["items"]
        reasons = [
            [entry.get("reason") for entry in pod["status"].get("conditions", ())] for pod in pods
        ]
        return all(reason in ([None], ["Unschedulable"]) for reason in reasons) and pods

    bound = sum("nodeName" in pod["spec"] for pod in until(decided))
    plane.call("DELETE", f"{selected}&gracePeriodSeconds=0")
    return bound


@pytest.mark.parametrize("seed", range(SEEDS))
def test_placeable_pods_are_those_that_kube_scheduler_binds(plane, admin, settings, tmp_path, seed):
    random = Random(seed)
    names = create_cluster(plane, random)
    settings.KUBECONFIG, settings.SERVED_CONTEXTS = str(plane.kubeconfig()), ["real"]
    assert poll(cluster_for(PollTarget("real", "real")))
    flags = "--leader-elect=false --secure-port=0 --kube-api-qps=2000 --kube-api-burst=2000"
    command = [program("kube-scheduler"), f"--kubeconfig={plane.kubeconfig()}", *flags.split()]
    unplaceable = {"containers": [{"name": "main", "image": "none"}], "nodeSelector": {"no": "ne"}}

    with running(command, tmp_path / "scheduler.log"):
        for number in range(QUESTIONS):
            spec, count = random_pod_spec(random, names), random.choice([4, 12, 20])
            queue = random.choice(["any", "any", "pool-x"])
            job_spec = {"parallelism": count, "template": {"spec": spec}}
            answer = check(admin, job("batch/v1", "Job", job_spec, {LABEL: queue}))
            if queue == "pool-x":
                spec["nodeSelector"] = spec.get("nodeSelector", {}) | POOL_X["nodeSelector"]
                spec["tolerations"] += POOL_X["tolerations"]

            # Once it has refused this pod, the scheduler has seen the deletions before it.
            assert bound_by_scheduler(plane, f"barrier-{number}", unplaceable, 1) == 0
            bound = bound_by_scheduler(plane, f"job-{number}", spec, count)

            print(f"Question {seed}.{number}: {bound} of {count} bound, {answer['outcome']}")
            assert answer["placeable_pods"] == bound, spec
            assert answer["outcome"] != "starts" or bound == count, spec
