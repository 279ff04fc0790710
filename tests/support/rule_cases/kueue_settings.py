"""Lists the cases of Kueue's rules about quotas, policies and other fields."""

from tests.support import builders as b
from tests.support.builders import GPU
from tests.support.findings import FAIR, FLAVOR, MAIN, RECLAIMS, changed, cq, preempting
from tests.support.rule_cases.case import AMOUNT, FIRST, Case


def covering(covered, listed):
    quotas = [{"name": name, "nominalQuota": 0} for name in listed]
    flavors = [{"name": "default", "resources": quotas}]
    return cq(resourceGroups=[{"coveredResources": covered, "flavors": flavors}])


CASES = [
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
            ("error", ("1Gi", "amd.com/gpu"), ("1k", "amd.com/gpu"), "1,073,741,824"),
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
        "unread-queue",
        [FLAVOR, cq("other")],
        [{"apiVersion": "template.openshift.io/v1", "kind": "Template", "objects": [cq()]}],
        [cq()],
        [("error", "cq", "")],
        "nested in the Template",
        "files",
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
