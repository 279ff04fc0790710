"""Lists the cases of Kueue's rules about one object that names another."""

from tests.support import builders as b
from tests.support.findings import FLAVOR, MAIN, RECLAIMS, changed, checked_by, cq
from tests.support.rule_cases.case import FIRST, Case

DELETED = {"deletionTimestamp": b.CREATED}


def inactive(reason):
    return {"conditions": [b.condition("Active", False, reason, "Two checks clash")]}


def check(name, is_active=True):
    status = {"conditions": [b.condition("Active", is_active)]}
    return b.kueue_object("AdmissionCheck", name, status=status)


def worker(is_connected):
    status = {"conditions": [b.condition("Active", is_connected, "ClientConnectionFailed")]}
    return b.kueue_object("MultiKueueCluster", "east", status=status)


CASES = [
    Case(
        "worker-disconnected",
        [
            FLAVOR,
            MAIN,
            checked_by("sends"),
            changed(
                check("sends"),
                controllerName="kueue.x-k8s.io/multikueue",
                parameters={"kind": "MultiKueueConfig", "name": "fleet"},
            ),
            changed(b.kueue_object("MultiKueueConfig", "fleet"), clusters=["east"]),
        ],
        [worker(is_connected=False)],
        [worker(is_connected=True)],
        [("warning", "cq", "spec.admissionChecksStrategy.admissionChecks[0].name")],
        "Its worker cluster east is disconnected (ClientConnectionFailed)",
        "cluster",
    ),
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
        [b.namespace("ours", team="web")],
        [b.namespace("ours", team="ml")],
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
]
