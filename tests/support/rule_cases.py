"""For each rule, objects on which it fires, and the nearest on which it must not."""

from typing import NamedTuple

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.findings import changed

DELETED = {"deletionTimestamp": b.CREATED}
FIRST = "spec.resourceGroups[0].flavors[0]"
AMOUNT = f"{FIRST}.resources[0]"


class Case(NamedTuple):
    """`around` is there both times. `finds` has the severity, name and field of each finding."""

    rule: str
    around: list
    fires: list
    near: list
    finds: list
    says: str
    only: str = ""  # "files" or "cluster"


def cq(name="cq", *quotas, cohort=None, **changes):
    return changed(b.cluster_queue(name, *(quotas or [b.quota(4)]), cohort=cohort), **changes)


def inactive(reason):
    return {"conditions": [b.condition("Active", False, reason, "Two checks clash")]}


def check(name, is_active=True):
    status = {"conditions": [b.condition("Active", is_active)]}
    return b.kueue_object("AdmissionCheck", name, status=status)


def checked_by(name, **more):
    return cq(admissionChecksStrategy={"admissionChecks": [{"name": name, **more}]})


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def covering(covered, listed):
    lines = [{"name": name, "nominalQuota": 0} for name in listed]
    flavors = [{"name": "default", "resources": lines}]
    return cq(resourceGroups=[{"coveredResources": covered, "flavors": flavors}])


def preempting(reclaim, borrow, **changes):
    return cq(
        preemption={"reclaimWithinCohort": reclaim, "borrowWithinCohort": {"policy": borrow}},
        **changes,
    )


FAIR = {"conditions": [b.condition("Active")], "fairSharing": {"weightedShare": 0}}
RECLAIMS = {"reclaimWithinCohort": "Any"}
FLAVOR, MAIN = b.flavor(), b.local_queue("ours", "main", "cq")
ROOT, TREE = v.queue("root"), v.config_map()

KUEUE = [
    Case(
        "flavor-missing",
        [FLAVOR, cq("other")],
        [cq("cq", b.quota(1, flavor="defualt"))],
        [cq()],
        [("error", "cq", f"{FIRST}.name")],
        "Did you mean default?",
    ),
    Case(
        "flavor-missing",
        [FLAVOR, cq()],
        [b.cohort("c", b.quota(1, flavor="gone"))],
        [b.cohort("c", b.quota(1))],
        [("warning", "c", f"{FIRST}.name")],
        "no member can use",
    ),
    Case(
        "flavor-missing",
        [FLAVOR, check("budget")],
        [checked_by("budget", onFlavors=["default", "defualt"])],
        [checked_by("budget", onFlavors=["default"])],
        [("error", "cq", "spec.admissionChecksStrategy.admissionChecks[0].onFlavors[1]")],
        "Did you mean default?",
    ),
    Case(
        "flavor-deleted-in-use",
        [cq(), changed(b.flavor("idle"), metadata=DELETED)],
        [changed(FLAVOR, metadata=DELETED)],
        [FLAVOR],
        [("warning", "default", "metadata.deletionTimestamp")],
        "listed by cq",
    ),
    Case(
        "flavor-unused",
        [FLAVOR, cq(), b.flavor("spot")],
        [],
        [b.cohort("c", b.quota(1, flavor="spot"))],
        [("info", "spot", "metadata.name")],
        "lists it",
    ),
    Case(
        "flavor-removed-while-held",
        [FLAVOR, b.flavor("old"), MAIN, b.workload("w", admitted_in="cq", on="old")],
        [cq()],
        [cq("cq", b.quota(4), b.quota(0, flavor="old"))],
        [("warning", "cq", "spec.resourceGroups")],
        "the flavor old",
    ),
    Case(
        "topology-missing",
        [cq(), b.kueue_object("Topology", "racks")],
        [b.flavor(topologyName="rack")],
        [b.flavor(topologyName="racks")],
        [("error", "default", "spec.topologyName")],
        "Did you mean racks?",
        "files",
    ),
    Case(
        "topology-missing",
        [cq(), b.flavor(topologyName="racks")],
        [],
        [b.kueue_object("Topology", "racks")],
        [("error", "cq", f"{FIRST}.name"), ("error", "default", "spec.topologyName")],
        "racks",
        "cluster",
    ),
    Case(
        "topology-missing",
        [
            b.flavor(topologyName="racks"),
            b.kueue_object("Topology", "zones"),
            changed(checked_by("sends"), status=None),
        ],
        [changed(check("sends"), controllerName="kueue.x-k8s.io/provisioning-request")],
        [changed(check("sends"), controllerName="kueue.x-k8s.io/multikueue")],
        [("error", "default", "spec.topologyName")],
        "Without the Topology racks",
        "files",
    ),
    Case(
        "cluster-queue-missing",
        [FLAVOR, cq("research")],
        [b.local_queue("ours", "a", "reserch")],
        [b.local_queue("ours", "a", "research")],
        [("error", "a", "spec.clusterQueue")],
        "Did you mean research?",
    ),
    Case(
        "cluster-queue-deleted-in-use",
        [FLAVOR, cq(metadata=DELETED)],
        [MAIN],
        [],
        [("error", "cq", "metadata.deletionTimestamp")],
        "ours/main",
    ),
    Case(
        "local-queue-missing",
        [FLAVOR, cq(), b.workload("w")],
        [b.local_queue("other", "main", "cq")],
        [MAIN],
        [("warning", "main", "metadata.name")],
        "never start",
        "cluster",
    ),
    Case(
        "namespace-selector-missing",
        [FLAVOR, cq(namespaceSelector=None)],
        [MAIN],
        [],
        [("error", "cq", "spec.namespaceSelector")],
        "selects no namespace",
    ),
    Case(
        "namespace-not-selected",
        [FLAVOR, MAIN, cq(namespaceSelector={"matchLabels": {"team": "ml"}})],
        [namespace("ours", team="web")],
        [namespace("ours", team="ml")],
        [("error", "main", "spec.clusterQueue")],
        "by the label team",
    ),
    Case(
        "namespace-not-selected",
        [FLAVOR, MAIN],
        [cq(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "theirs"}})],
        [cq(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "ours", "a": "b"}})],
        [("error", "main", "spec.clusterQueue")],
        "leaves out the namespace ours",
    ),
    Case(
        "admission-check-missing",
        [FLAVOR, check("budget")],
        [checked_by("budgte")],
        [checked_by("budget")],
        [("error", "cq", "spec.admissionChecksStrategy.admissionChecks[0].name")],
        "mean budget?",
    ),
    Case(
        "admission-check-inactive",
        [FLAVOR, cq(version="v1beta1", admissionChecks=["budget"])],
        [check("budget", is_active=False)],
        [check("budget")],
        [("error", "cq", "spec.admissionChecks[0]")],
        "not active",
    ),
    Case(
        "cluster-queue-inactive",
        [FLAVOR],
        [cq(status=inactive("MultipleMultiKueueAdmissionChecks"))],
        [cq(status=inactive("Stopped"))],
        [("error", "cq", "status.conditions")],
        "Two checks clash",
    ),
    Case(
        "cohort-cycle",
        [b.cohort("a", parent="b"), b.cohort("below", parent="a")],
        [b.cohort("b", parent="a")],
        [b.cohort("b")],
        [("error", "a", "spec.parentName"), ("error", "b", "spec.parentName")],
        "its own ancestor",
    ),
    Case(
        "cohort-name-typo",
        [FLAVOR, *(cq(name, cohort="research", preemption=RECLAIMS) for name in "ab")],
        [cq(cohort="reserach")],
        [cq(cohort="reserach"), b.cohort("reserach"), b.cohort("research")],
        [("warning", "cq", "spec.cohortName")],
        "Did you mean research?",
    ),
    Case(
        "limit-without-cohort",
        [FLAVOR],
        [cq("cq", b.quota(4, borrow=0, lend=1))],
        [cq()],
        [("error", "cq", f"{AMOUNT}.borrowingLimit"), ("error", "cq", f"{AMOUNT}.lendingLimit")],
        "no cohort above",
    ),
    Case(
        "limit-without-cohort",
        [FLAVOR],
        [b.cohort("c", b.quota(4, borrow=2))],
        [b.cohort("c", b.quota(4, borrow=2), parent="top")],
        [("error", "c", f"{AMOUNT}.borrowingLimit")],
        "refuses",
    ),
    Case(
        "limit-in-cohort-of-one",
        [FLAVOR, cq("cq", b.quota(4, borrow=1), cohort="c")],
        [b.cohort("c")],
        [b.cohort("c", b.quota(2))],
        [("warning", "cq", f"{AMOUNT}.borrowingLimit")],
        "nothing to borrow",
    ),
    Case(
        "limit-in-cohort-of-one",
        [
            FLAVOR,
            cq("cq", b.quota(4, lend=1), cohort="c", preemption=RECLAIMS),
            b.cohort("c", parent="top"),
        ],
        [],
        [cq("cousin", b.quota(0), cohort="top")],
        [("warning", "cq", f"{AMOUNT}.lendingLimit")],
        "nobody to lend to",
    ),
    *(
        Case(
            "lent-without-reclaim",
            [FLAVOR],
            [cq(cohort="c"), cq("taker", b.quota(0), cohort="c")],
            near,
            [("info", "cq", "spec.preemption.reclaimWithinCohort")],
            "never takes that back",
        )
        for near in (
            [cq(cohort="c", preemption=RECLAIMS), cq("taker", b.quota(0), cohort="c")],
            [cq(cohort="c", namespaceSelector=None), cq("taker", b.quota(0), cohort="c")],
            [cq(cohort="c"), cq("taker", b.quota(0), cohort="c"), b.local_queue("a", "a", "taker")],
            [cq("cq", b.quota(4, lend=0), cohort="c"), cq("taker", b.quota(0), cohort="c")],
            [cq(cohort="c"), cq("taker", b.quota(0, borrow=0), cohort="c")],
            [cq(cohort="c"), cq("taker", b.quota(0, GPU), cohort="c")],
            [
                cq(cohort="c"),
                b.cohort("c", b.quota(0, lend=0), parent="top"),
                cq("taker", b.quota(0), cohort="top"),
            ],
        )
    ),
    Case(
        "lending-limit-above-nominal",
        [
            FLAVOR,
            cq("peer", b.quota(0), cohort="c"),
            b.cohort("c", b.quota(0, lend=9), parent="top"),
        ],
        [cq("cq", b.quota("1500m", lend=2), cohort="c", preemption=RECLAIMS)],
        [cq("cq", b.quota("2000m", lend=2), cohort="c", preemption=RECLAIMS)],
        [("error", "cq", f"{AMOUNT}.lendingLimit")],
        "of 1500m",
    ),
    *(
        Case(
            "covered-resources-mismatch",
            [FLAVOR],
            [covering(["cpu", "memory"], listed)],
            [covering(["cpu", "memory"], ["cpu", "memory"])],
            [("error", "cq", f"{FIRST}.resources")],
            says,
        )
        for listed, says in (
            (["cpu"], "lacks memory"),
            (["cpu", "memory", GPU], f"has {GPU} as well"),
            (["memory", "cpu"], "another order"),
        )
    ),
    Case(
        "resource-not-covered",
        [FLAVOR, MAIN, cq("cq", b.quota(1, GPU))],
        [b.workload("w", requests={f"{GPU}s": "1"})],
        [b.workload("w", requests={GPU: "9", "cpu": "0"})],
        [("warning", "cq", "spec.resourceGroups")],
        f"It does cover {GPU}.",
    ),
    *(
        Case(
            "implausible-unit",
            [FLAVOR],
            [cq("cq", b.quota(*wrong))],
            [cq("cq", b.quota(*right))],
            [(severity, "cq", f"{AMOUNT}.nominalQuota")],
            says,
        )
        for severity, wrong, right, says in (
            ("error", ("1Gi", "gpu"), ("1k", "gpu"), "1,073,741,824"),
            ("error", ("80G", GPU), ("80Gi", "nvidia.com/gpumem"), "80,000,000,000"),
            ("warning", ("1G", GPU), ("1G", "example.com/bandwidth"), "limits nothing"),
            ("error", ("8Gi", "nvidia.com/mig-1g.5gb"), (8, "nvidia.com/mig-1g.5gb"), "nothing"),
            ("error", ("4Gi", "cpu"), ("1000000000Gi", "cpu"), "4,294,967,296"),
            ("warning", ("5M", "cpu"), ("5m", "cpu"), "5,000,000"),
            ("error", ("512m", "memory"), ("1181116006400m", "memory"), "0.512 bytes"),
            ("warning", (64, "memory"), (0, "memory"), "64 bytes"),
        )
    ),
    Case(
        "borrow-policy-ignored",
        [FLAVOR],
        [preempting("Any", "LowerPriority", status=FAIR)],
        [preempting("Any", "Never", status=FAIR)],
        [("error", "cq", "spec.preemption.borrowWithinCohort.policy")],
        "does nothing",
    ),
    Case(
        "borrow-policy-without-reclaim",
        [FLAVOR],
        [preempting("Never", "LowerPriority")],
        [preempting("LowerPriority", "LowerPriority")],
        [("error", "cq", "spec.preemption.reclaimWithinCohort")],
        "refuses",
    ),
    Case(
        "weight-ignored",
        [FLAVOR, changed(b.cohort("c"), fairSharing={"weight": "1000m"})],
        [cq(fairSharing={"weight": "500m"})],
        [cq(fairSharing={"weight": "500m"}, status=FAIR)],
        [("warning", "cq", "spec.fairSharing.weight")],
        "weight of 0.5",
    ),
    Case(
        "field-of-other-version",
        [FLAVOR],
        [cq(cohort="c", version="v1beta1")],
        [cq(cohort="c")],
        [("error", "cq", "spec.cohortName")],
        "in no cohort",
    ),
    Case(
        "field-of-other-version",
        [],
        [changed(b.cohort("c"), parent="top")],
        [changed(b.cohort("c"), "v1alpha1", parent="top")],
        [("error", "c", "spec.parent")],
        "cut off",
    ),
    Case(
        "unreadable-object",
        [FLAVOR, MAIN],
        [cq("cq", b.quota("4 cores"))],
        [cq()],
        [("error", "cq", f"{AMOUNT}.nominalQuota")],
        "not a Kubernetes quantity",
        "files",
    ),
    Case(
        "unreadable-object",
        [FLAVOR, MAIN],
        [cq(resourceGroups="all")],
        [cq()],
        [("warning", "cq", "spec.resourceGroups")],
        "last readable state: it has text in place of a list.",
        "cluster",
    ),
    Case(
        "unrendered-template",
        [FLAVOR, MAIN],
        [cq("cq", b.quota("${CORES}"))],
        [cq(metadata={"annotations": {"alert": "${CORES} {{ left }}"}})],
        [("error", "cq", f"{AMOUNT}.nominalQuota")],
        "`${CORES}`",
        "files",
    ),
    *(
        Case(
            "unknown-value",
            [FLAVOR],
            [cq(**wrong)],
            [cq(**right)],
            [(severity, "cq", field)],
            says,
            "files",
        )
        for severity, wrong, right, field, says in (
            (
                "error",
                {"flavorFungibility": {"whenCanBorrow": "Borrow"}},
                {"flavorFungibility": {"whenCanBorrow": "Borrow"}, "version": "v1beta1"},
                "spec.flavorFungibility.whenCanBorrow",
                "of v1beta1",
            ),
            (
                "error",
                {"preemption": {"reclaimWithinCohort": "never"}},
                {"preemption": {"reclaimWithinCohort": "Never"}},
                "spec.preemption.reclaimWithinCohort",
                "refuses",
            ),
            ("warning", {"stopPolicy": "Nap"}, {"stopPolicy": "Hold"}, "spec.stopPolicy", "`Nap`"),
        )
    ),
    Case(
        "defined-twice",
        [FLAVOR, cq()],
        [cq("cq", b.quota(5))],
        [cq()],
        [("warning", "cq", "metadata.name")],
        "further down",
        "files",
    ),
]


def gpus(count):
    return {GPU: str(count)}


VOLCANO = [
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
            [(severity, "stray", "spec.queue"), *((severity, *each) for each in more)],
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

CASES = [*KUEUE, *(case._replace(around=[ROOT, *case.around]) for case in VOLCANO)]
