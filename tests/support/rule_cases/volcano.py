"""Lists the cases of Volcano's rules."""

from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.findings import changed
from tests.support.rule_cases.case import Case

ROOT, TREE = v.queue("root"), v.config_map()


def gpus(count):
    return {GPU: str(count)}


def driver(running):
    owner, needs = ("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl"), {"cpu": "3"}
    return v.pod_group("etl", "q", owner=owner, status={"running": running}, minResources=needs)


_BELOW_ROOT = [
    Case(
        "leftover-podgroup",
        [TREE, v.queue("q")],
        [v.pod_group("left", "q", "Inqueue", status={"succeeded": 1}, minMember=3)],
        [v.pod_group("left", "q", "Inqueue", status={"succeeded": 1, "running": 1}, minMember=3)],
        [("warning", "left", "status.phase"), ("warning", "q", "metadata.name")],
        "ended",
        "cluster",
    ),
    Case(
        "namespace-quota-stops-job",
        [TREE, v.queue("q"), *v.with_group(v.vcjob("job", "q", "Pending"), "Inqueue")],
        [v.resource_quota("requests.cpu", "500m")],
        [v.resource_quota("requests.cpu", "1")],
        [("warning", f"job-{v.vcjob('job', 'q')['metadata']['uid']}", "spec.minResources")],
        "ResourceQuota compute",
        "cluster",
    ),
    Case(
        "pods-never-start",
        [TREE, v.queue("q", capability={"cpu": "2"}, allocated={"cpu": "2"})],
        [driver(running=1)],
        [driver(running=2)],
        [("error", "etl", "spec.minResources"), ("error", "q", "metadata.name")],
        "other pods",
        "cluster",
    ),
    Case(
        "scheduler-stalled",
        [TREE, v.node(), v.deployment("v1.12.4")],
        [v.queue("q", capability=gpus(17))],
        [v.queue("q", capability=gpus(16))],
        [("error", "q", f"spec.capability.{GPU}")],
        "has only 16",
        "cluster",
    ),
    Case(
        "quota-out-of-order",
        [],
        [v.queue("q", deserved=gpus(9), capability=gpus(8))],
        [v.queue("q", deserved=gpus(8), capability=gpus(8), guarantee=gpus(8))],
        [("error", "q", f"spec.deserved.{GPU}")],
        "above its capability of 8",
    ),
    Case(
        "quota-out-of-order",
        [],
        [v.queue("q", guarantee={"cpu": "2"}, deserved={"cpu": "1500m"})],
        [v.queue("q", guarantee={"cpu": "2"}, deserved={"cpu": "2000m"})],
        [("error", "q", "spec.guarantee.resource.cpu")],
        "above its deserved",
    ),
    Case(
        "quota-out-of-order",
        [],
        [v.queue("q", state=None, guarantee=gpus(1))],
        [v.queue("q", guarantee=gpus(1))],
        [("warning", "q", f"spec.guarantee.resource.{GPU}")],
        "no `deserved`",
        "files",
    ),
    Case(
        "children-above-parent",
        [v.queue("top", capability=gpus(8)), v.queue("mid", "top")],
        [v.queue("q", "mid", capability=gpus(9))],
        [v.queue("q", "mid", capability=gpus(8))],
        [("error", "q", f"spec.capability.{GPU}")],
        "the 8 of its ancestor top",
    ),
    Case(
        "children-above-parent",
        [v.queue("top", deserved=gpus(8)), v.queue("a", "top", deserved=gpus(5))],
        [v.queue("b", "top", deserved=gpus(4))],
        [v.queue("b", "top", deserved=gpus(3))],
        [("error", "top", f"spec.deserved.{GPU}")],
        "9 for",
    ),
    Case(
        "children-above-parent",
        [v.queue("top", capability=gpus(0))],
        [v.queue("q", "top", capability=gpus(4))],
        [v.queue("q", "top", capability=gpus(0))],
        [("warning", "q", f"spec.capability.{GPU}")],
        "get none",
    ),
    Case(
        "capability-zero",
        [],
        [v.queue("q", capability={"cpu": 0, "memory": "0Gi"})],
        [v.queue("q", capability={"cpu": "1m", "memory": "1", GPU: "0"})],
        [("warning", "q", "spec.capability.cpu"), ("warning", "q", "spec.capability.memory")],
        "no limit",
    ),
    Case(
        "guarantees-beyond-cluster",
        [v.node(), v.config_map("proportion"), v.queue("a", guarantee=gpus(8), deserved=gpus(8))],
        [v.queue("b", guarantee=gpus(9), deserved=gpus(9))],
        [v.queue("b", guarantee=gpus(8), deserved=gpus(8))],
        [("error", name, f"spec.guarantee.resource.{GPU}") for name in "ab"],
        "add up to 17",
    ),
    Case(
        "guarantees-beyond-cluster",
        [v.node(), TREE, v.queue("leaf", "a", guarantee=gpus(16), deserved=gpus(16))],
        [v.queue("a", guarantee=gpus(17), deserved=gpus(17))],
        [v.queue("a", guarantee=gpus(16), deserved=gpus(16))],
        [("warning", "a", f"spec.guarantee.resource.{GPU}")],
        "all nodes have 16",
    ),
    Case(
        "resource-on-no-node",
        [v.node()],
        [v.queue("q", capability={f"{GPU}s": "4"})],
        [v.queue("q", capability={GPU: "4", "amd.com/gpu": "0"})],
        [("warning", "q", f"spec.capability.{GPU}s")],
        f"Did you mean {GPU}?",
    ),
    Case(
        "implausible-unit",
        [],
        [v.queue("q", deserved={"memory": "512m"})],
        [v.queue("q", deserved={"memory": "512M"})],
        [("error", "q", "spec.deserved.memory")],
        "0.512",
    ),
    Case(
        "parent-missing",
        [v.queue("research")],
        [v.queue("q", "reserch")],
        [v.queue("q", "research")],
        [("error", "q", "spec.parent")],
        "Did you mean research?",
    ),
    Case(
        "parent-cycle",
        [],
        [v.queue("q", "q")],
        [v.queue("q")],
        [("error", "q", "spec.parent")],
        "its own ancestor",
    ),
    Case(
        "hierarchy-in-annotations",
        [],
        [changed(v.queue("q"), metadata={"annotations": {"volcano.sh/hierarchy": "root/eng/q"}})],
        [changed(v.queue("q"), metadata={"annotations": {"volcano.sh/closed-by-parent": "false"}})],
        [("warning", "q", "metadata.annotations.volcano.sh/hierarchy")],
        "root/eng/q",
    ),
    *(
        Case(
            "podgroup-in-parent-queue",
            [v.queue("top"), v.queue("leaf", "top")],
            [*plugin, v.pod_group("stray", "top", phase)],
            near,
            [(severity, "stray", "spec.queue"), *((severity, *finding) for finding in more)],
            "no job starts in any queue",
            only,
        )
        for only, more in (("files", []), ("cluster", [("top", "metadata.name")]))
        for plugin, phase, severity, near in (
            ([TREE], "Completed", "error", [TREE, v.pod_group("stray", "leaf")]),
            ([], "Pending", "error", [v.config_map("proportion"), v.pod_group("stray", "top")]),
            (
                [],
                "Running",
                "warning",
                [v.config_map("capacity-flat"), v.pod_group("stray", "top")],
            ),
        )
    ),
    Case(
        "podgroup-in-parent-queue",
        [v.pod_group("stray", "default", "Pending")],
        [v.queue("leaf", "default")],
        [v.queue("leaf")],
        [("error", "stray", "spec.queue")],
        "default is no leaf",
        "files",
    ),
    Case(
        "queue-missing",
        [v.pod_group("g", "q", "Pending")],
        [],
        [v.queue("q")],
        [("warning", "q", "metadata.name")],
        "never start",
        "cluster",
    ),
    *(
        Case(
            "stuck-closing",
            [v.queue("q", state="Closing"), v.pod_group("left", "q", phase)],
            [],
            [v.pod_group("runs", "q")],
            [("warning", "q", "status.state")],
            "ours/left",
        )
        for phase in ("Pending", "Completed")
    ),
    *(
        Case(
            "field-ignored",
            [v.queue("q", **spec), *more],
            [v.config_map(ignores)],
            [v.config_map(reads)],
            [("warning", "q", f"spec.{next(iter(spec))}")],
            says,
        )
        for spec, more, ignores, reads, says in (
            ({"deserved": gpus(4)}, [], "proportion", "capacity", "ignores `deserved`"),
            ({"weight": 3}, [], "capacity", "proportion", "weight of 3"),
            ({"capability": gpus(4)}, [], "neither", "capacity-flat", "neither"),
            (
                {"capability": gpus(4)},
                [v.queue("leaf", "q")],
                "capacity-flat",
                "capacity",
                "below it",
            ),
        )
    ),
    *(
        Case(
            "field-ignored",
            [TREE],
            [v.queue("q", **wrong)],
            [v.queue("q", **right)],
            [("warning", "q", field)],
            says,
        )
        for wrong, right, field, says in (
            (
                {"capability": {"pods": "5"}},
                {"capability": {"cpu": "5"}},
                "spec.capability.pods",
                "pods",
            ),
            (
                {"dequeueStrategy": "fifo"},
                {"dequeueStrategy": "traverse"},
                "spec.dequeueStrategy",
                "pass",
            ),
            ({"affinity": {"nodeGroupAffinity": {}}}, {}, "spec.affinity", "nodegroup"),
        )
    ),
]
CASES = [case._replace(shared=[ROOT, *case.shared]) for case in _BELOW_ROOT]
