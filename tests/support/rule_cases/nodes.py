"""Lists the cases of the rules that hold quotas and flavors against the nodes."""

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.autoscalers import autoscaler_status, node_pool
from tests.support.builders import GPU
from tests.support.findings import changed, cq
from tests.support.nodes import HOSTNAME, node, pod, taint
from tests.support.rule_cases.case import Case

POOL, LABELS, TOPOLOGY = {"pool": "h100"}, "spec.nodeLabels", "spec.topologyName"
H100 = b.flavor("h100", nodeLabels=POOL)
CAN_GROW, AT_MAXIMUM = autoscaler_status((2, 2), (0, 4)), autoscaler_status((2, 2))


def h100(name, gpus=8, **options):
    return node(name, gpus, labels=POOL | options.pop("labels", {}), **options)


def gpus(amount, flavor="h100", name="cq", **changes):
    return cq(name, b.quota(amount, GPU, flavor), **changes)


def checked(amount, controller):
    status = {"conditions": [b.condition("Active")]}
    spec = {"controllerName": f"kueue.x-k8s.io/{controller}"}
    strategy = {"admissionChecks": [{"name": "check"}]}
    check = b.kueue_object("AdmissionCheck", "check", spec=spec, status=status)
    return [check, gpus(amount, admissionChecksStrategy=strategy)]


def on_flavor(rule, shared, fires, near, says, severity="warning", field=LABELS, only=""):
    return Case(rule, shared, fires, near, [(severity, "h100", field)], says, only)


TWO_NODES = [H100, h100("a"), h100("b")]
LEVELS = {"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME}]}
IN_RACKS = [
    changed(H100, topologyName="dc"),
    b.kueue_object("Topology", "dc", spec=LEVELS),
    gpus(8),
]
RACKED = h100("a", labels={"rack": "1"})
VOLCANO = [v.queue("root"), v.config_map("capacity"), node("a")]
DESERVING = [v.queue("x", deserved={GPU: "6"}), v.queue("y", deserved={GPU: "4"})]
RUNNING = b.workload("running", requests={GPU: "1"}, admitted_in="cq", on="h100")
TOLERATING = [
    b.local_queue("ours", "main", "cq"),
    b.workload("w", requests={GPU: "1"}, pod={"tolerations": [{"key": "team", "value": "a"}]}),
]
CASES = [
    *(
        on_flavor(
            "quota-above-nodes", TWO_NODES, [gpus(17)], near, "17 GPUs, but its nodes have 16"
        )
        for near in (
            [gpus(16)],
            [gpus(17), CAN_GROW],
            [gpus(17), autoscaler_status(namespace="autoscaling")],
            [gpus(17), node_pool(labels=POOL)],
            checked(17, "multikueue"),
            checked(17, "provisioning-request"),
        )
    ),
    *(
        on_flavor("quota-above-nodes", [*TWO_NODES, gpus(17)], [sign], [CAN_GROW], "17 GPUs")
        for sign in (
            AT_MAXIMUM,
            node_pool(labels={"pool": "cpu"}),
            node_pool(labels=POOL, limits={GPU: 16}, used={GPU: "16"}),
        )
    ),
    on_flavor(
        "quota-above-nodes",
        [H100, h100("a")],
        [cq("cq", b.quota(65, "cpu", "h100"))],
        [cq("cq", b.quota(10_000, "cpu", "h100"))],
        "65 cores, but its nodes have 64",
    ),
    on_flavor(
        "quota-above-nodes", [H100, gpus(8)], [h100("a", 0)], [h100("a")], "its nodes have 0 GPUs"
    ),
    on_flavor(
        "quota-above-nodes",
        [H100, gpus(8), h100("a", 0), pod("agent", "a", cpu=1)],
        [],
        [pod("served-by-dra", "a", 1, workload=RUNNING), RUNNING, TOLERATING[0]],
        "its nodes have 0 GPUs",
        only="cluster",
    ),
    Case(
        "quota-above-nodes",
        [*TWO_NODES, b.flavor("spot", nodeLabels=POOL), gpus(10)],
        [gpus(8, "spot", "other")],
        [gpus(6, "spot", "other")],
        [("warning", "h100", LABELS), ("warning", "spot", LABELS)],
        "the flavors on its nodes add up to 18 GPUs",
    ),
    *(
        Case(
            "quota-above-nodes",
            [*VOLCANO, *DESERVING],
            [],
            near,
            [("warning", name, f"spec.deserved.{GPU}") for name in "xy"],
            "deserve 10 GPUs in all, but the nodes have 8",
        )
        for near in ([node("b")], [CAN_GROW])
    ),
    on_flavor(
        "nodes-unavailable",
        [H100, gpus(8)],
        [h100("a", cordoned=True), h100("b", ready=False)],
        [h100("a"), h100("b", cordoned=True, taints=[taint("ToBeDeletedByClusterAutoscaler")])],
        "1 is cordoned and 1 is not ready. That takes away 16 GPUs. No new pod",
        "error",
    ),
    on_flavor(
        "nodes-unavailable",
        [H100, gpus(16), h100("a")],
        [h100("b", 6, capacity={GPU: 8})],
        [h100("b"), node("control-plane", 0, cordoned=True)],
        "1 is short of healthy devices. That takes away 2 GPUs.",
    ),
    on_flavor(
        "nodes-unavailable",
        [H100, gpus(8), *(h100(f"n{number}") for number in range(10))],
        [h100("b", ready=False)],
        [],
        "Of 11 nodes, 1 is not ready",
        "info",
    ),
    on_flavor(
        "nodes-unavailable",
        [H100, gpus(16), h100("a")],
        [h100("b", taints=[taint("example.com/repair")])],
        [h100("b", taints=[taint("node.kubernetes.io/gpu")])],
        "Of 2 nodes, 1 is tainted as faulty. That takes away 8 GPUs.",
    ),
    *(
        on_flavor(
            "nodes-unavailable",
            [H100, gpus(16), *(h100(name, taints=[taint("team", name)]) for name in "ab")],
            [],
            near,
            "Of 2 nodes, 2 are tainted against these queues' jobs. That takes away 16 GPUs.",
            only="cluster",
        )
        for near in ([h100("c")], [CAN_GROW], TOLERATING)
    ),
    Case(
        "nodes-unavailable",
        VOLCANO,
        [node("b", ready=False)],
        [node("b")],
        [("warning", "root", "")],
        "Of 2 nodes, 1 is not ready",
    ),
    *(
        on_flavor(
            "flavor-selects-no-node",
            [H100, gpus(8), node("a", 0, labels={"pool": "h10O"})],
            [],
            near,
            "No node has `pool=h100`",
            severity,
            only=source,
        )
        for near in ([h100("b")], [CAN_GROW], [node_pool(labels=POOL)])
        for source, severity in (("cluster", "error"), ("files", "warning"))
    ),
    *(
        on_flavor("nodes-lack-topology-label", IN_RACKS, nodes, [RACKED], says, level, TOPOLOGY)
        for nodes, says, level in (
            ([h100("a")], "so no job is admitted", "error"),
            ([RACKED, h100("b")], "`rack` of its topology is missing on 1 of its 2", "warning"),
        )
    ),
    on_flavor(
        "gpus-outside-queues",
        [*TWO_NODES, gpus(16)],
        [pod("model", "a", 2), pod("notebook", "b", 1)],
        [pod("agent", "a", cpu=1), pod("done", "a", 2, phase="Succeeded"), pod("waits", "", 1)],
        "hold 3 GPUs",
        only="cluster",
    ),
    Case(
        "gpus-outside-queues",
        VOLCANO,
        [pod("model", "a", 2)],
        [pod("agent", "a", cpu=1)],
        [("warning", "root", "")],
        "hold 2 GPUs",
        "cluster",
    ),
    Case(
        "gpu-nodes-without-flavor",
        [*TWO_NODES, gpus(16), b.flavor(), cq("cpus", b.quota(4))],
        [node("x", 4), node("y", 4)],
        [node("x", 0)],
        [("warning", "x", "metadata.labels")],
        "selects 2 nodes with 8 GPUs",
    ),
    Case(
        "resource-on-no-node",
        [v.queue("root"), node("a", 0), v.queue("x", capability={GPU: "4"})],
        [],
        [CAN_GROW],
        [("warning", "x", f"spec.capability.{GPU}")],
        "No node has",
    ),
]
