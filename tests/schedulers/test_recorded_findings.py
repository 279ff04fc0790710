"""Each recorded step has the findings that its `did` calls for, and no others."""

import json

import pytest

from tests.support import volcano as v
from tests.support.dumps import load_bytes, recording, rows
from tests.support.findings import brief, linted, stored
from tests.support.kueue import STEPS

WEIGHTS = ["weight-ignored research", "weight-ignored scavenger"]
SELFISH, DELETED = "cohort-cycle selfish", "flavor-deleted-in-use a100"
ORPHANED = [DELETED, "cluster-queue-missing training", "flavor-unused h100"]
EVERY_REASON = [
    "admission-check-inactive bad-check",
    "admission-check-missing no-check",
    "cluster-queue-missing orphan",
    "flavor-missing no-flavor",
    "namespace-not-selected ml-only",
    "namespace-selector-missing nobody",
    "resource-not-covered general",
    "topology-missing tpu",
]
# The keys are the scenario and the number of the step.
FAULTS = {
    "03-misleading-messages/01": ["namespace-not-selected training"],
    "03-misleading-messages/02": ["namespace-not-selected training"],
    "03-pending-reasons/01": EVERY_REASON,
    "03-pending-reasons-granular/01": EVERY_REASON,
    "05-quota-change/07": ["flavor-removed-while-held vision", "resource-not-covered vision"],
    "08-fair-sharing/01": ["borrow-policy-ignored vision"],
    "08-fair-sharing/02": ["borrow-policy-ignored vision"],
    "08-fair-sharing/03": WEIGHTS,
    "08-fair-sharing-off/01": WEIGHTS,
    "08-fair-sharing-off/02": WEIGHTS,
    "09-cohort-cycle/02": ["cohort-cycle company", "cohort-cycle ml", SELFISH],
    **{f"09-cohort-cycle/0{step}": [SELFISH] for step in (3, 4, 5)},
    "09-deletion/01": ["flavor-unused unused"],
    "09-deletion/02": [DELETED],
    "09-deletion/03": [DELETED, "cluster-queue-deleted-in-use vision"],
    "09-deletion/04": ORPHANED,
    "09-deletion/05": ORPHANED,
    "12-close-queue/04": ["cluster-queue-missing elsewhere"],
    "close-open/03": ["stuck-closing risk"],
    "close-open/08": ["stuck-closing pricing"],
    **{f"pause-preempt/0{step}": ["field-ignored engineering"] for step in (1, 2, 3, 4)},
    # Each of the two deserves 6 of the 8 GPUs.
    **{
        f"pause-hierarchy/0{step}": ["quota-above-nodes geo", "quota-above-nodes search"]
        for step in (1, 2, 3)
    },
    "waiting/03": ["stuck-closing frozen"],
    "waiting/04": ["podgroup-in-parent-queue podgroup-bf220227-5022-4987-a2a3-fdcbfe33a9fe"],
}
ON_A_CLUSTER_ALONE = {
    "03-pending-reasons/01": ["local-queue-missing genral", "topology-missing no-topology"],
    "waiting/04": ["podgroup-in-parent-queue earth"],
    "09-deletion/05": ["local-queue-missing notebooks"],
    "waiting/03": ["queue-missing legacy"],
}


def short(step):
    scenario, _, name = step.partition("/")
    return f"{scenario}/{name[:2]}"


def summarize(findings):
    """List the findings, but for the note on lending that most cohorts earn by Kueue's default."""
    found = brief(findings)
    return sorted(f"{rule} {name}" for _, rule, name, _ in found if rule != "lent-without-reclaim")


def test_every_recorded_step_as_a_file_has_just_its_faults():
    objects = {step: json.loads(recording(f"{step}.json"))["items"] for step in STEPS}
    objects |= {step: v.objects_of(step) for step in v.STEPS}

    found = {short(step): summarize(linted(*items)) for step, items in objects.items()}

    assert {step: faults for step, faults in found.items() if faults} == {
        step: sorted(faults) for step, faults in FAULTS.items()
    }


@pytest.mark.parametrize(
    "scenario",
    ["03-pending-reasons", "08-fair-sharing", "09-cohort-cycle", "09-deletion", "waiting"],
)
def test_findings_come_and_go_with_the_faults_of_a_cluster(db, scenario):
    for step in (name for name in (*STEPS, *v.STEPS) if name.startswith(f"{scenario}/")):
        v.load_step(step) if step in v.STEPS else load_bytes(recording(f"{step}.json"))

        expected = FAULTS.get(short(step), []) + ON_A_CLUSTER_ALONE.get(short(step), [])
        assert summarize(stored()) == sorted(expected), step


@pytest.mark.parametrize("step", ["01-one-borrower", "02-second-borrower"])
def test_shares_are_kueues_own(viewer, step):
    data = recording(f"08-fair-sharing/{step}.json")
    load_bytes(data)
    theirs = {
        queue["metadata"]["name"]: queue["status"]["fairSharing"]["weightedShare"]
        for queue in json.loads(data)["items"]
        if queue["kind"] in ("ClusterQueue", "Cohort") and queue["metadata"]["name"] != "company"
    }

    ours = {
        member["name"]: 2**63 - 1 if member["share_is_infinite"] else member["share"]
        for cohort in rows(viewer, "cohorts")
        for member in viewer.get(f"{cohort['url']}shares/").json()["members"]
    }

    assert ours == theirs


def next_in(viewer, step, role):
    load_bytes(recording(f"08-fair-sharing/{step}.json"))
    return {
        member["name"]
        for cohort in rows(viewer, "cohorts")
        for member in viewer.get(f"{cohort['url']}shares/").json()["members"]
        if member[role]
    }


def test_who_is_next_to_lose_is_whom_kueue_then_preempted(viewer):
    """Kueue preempted them for the jobs that `vision` then submitted."""
    evicted = json.loads(recording("08-fair-sharing/02-second-borrower.truth.json"))["evicted"]
    theirs = {eviction["workload"].partition("/")[0] for eviction in evicted}

    assert next_in(viewer, "01-one-borrower", "loses_next") == theirs - {"vision"}


def test_a_weight_of_0_gains_last_though_its_share_is_0(viewer):
    """With 2 more of the 16 GPUs, research has 10/16/2 = 312, and vision 6/16/1 = 375."""
    assert next_in(viewer, "02-second-borrower", "gains_next") == {"ml", "research"}
