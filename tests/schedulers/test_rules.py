"""Runs each rule on objects that have its fault, and on similar ones that do not."""

import json

import pytest

from dashboard.domain.spelling import find_typo_pairs
from dashboard.lint.command import rules_reference
from dashboard.schedulers.readers import RULES
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.findings import FLAVOR, MAIN, brief, changed, checked_by, cq, linted, stored
from tests.support.processes import ROOT
from tests.support.rule_cases import CASES


def cases(source):
    chosen = [case for case in CASES if case.only in ("", source)]
    return pytest.mark.parametrize("case", chosen, ids=[case.rule for case in chosen])


def verify(case, find):
    """No other rule may fire either: each fault has one finding."""
    found = find(*case.shared, *case.fires)

    assert brief(found) == sorted((severity, case.rule, *rest) for severity, *rest in case.finds)
    assert all(case.says in finding.full_message and finding.fix for finding in found)
    assert brief(find(*case.shared, *case.near)) == []


@cases("files")
def test_a_rule_fires_on_files_and_not_on_the_near_case(case):
    verify(case, linted)


@cases("cluster")
def test_a_rule_fires_on_a_cluster_and_not_on_the_near_case(db, case):
    def find(*objects):
        load(*objects)
        return stored()

    verify(case, find)


def test_every_rule_has_a_case_at_its_stated_severity():
    stated = {(name, rule.severity) for name, rule in RULES.items()}

    assert stated <= {(case.rule, severity) for case in CASES for severity, *_ in case.finds}


def test_the_reference_in_the_docs_is_what_the_rules_say():
    assert (ROOT / "docs/rules.md").read_text().split() == " ".join(rules_reference()).split()


@pytest.mark.parametrize(
    ("one", "other", "is_typo"),
    [
        ("research", "reserch", True),
        ("research", "researhc", True),
        ("research", "resaarch", True),
        ("all-teams", "all-team", True),
        ("ml-team", "mlteam", True),
        ("ml-team", "ml.team", True),
        ("nlp", "npl", True),
        ("team-a", "team-b", False),
        ("team-a", "team-ab", False),
        ("teama", "teamb", False),
        ("pool1", "pool2", False),
        ("pool", "pool2", False),
        ("pool-1-2", "pool-12", False),
        ("a100", "h100", False),
        ("cpu-pool", "gpu-pool", False),
        ("us-east", "us-west", False),
    ],
)
def test_a_slip_is_told_from_a_series(one, other, is_typo):
    assert ((one, other) in set(find_typo_pairs([one, other]))) == is_typo


@pytest.mark.parametrize(
    "objects",
    [
        [cq()],
        [b.local_queue("ours", "main", "cq")],
        [b.flavor(topologyName="racks"), cq()],
        [FLAVOR, cq(admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]})],
    ],
    ids=["flavor", "cluster queue", "topology", "check"],
)
def test_a_reference_to_a_kind_that_the_files_lack_is_only_a_warning(objects):
    assert [finding.severity for finding in linted(*objects)] == ["warning"]


def test_a_missing_topology_is_a_warning_where_an_unseen_check_may_be_multikueues():
    queue = changed(checked_by("unseen"), status=None)

    found = linted(b.flavor(topologyName="rack"), b.kueue_object("Topology", "racks"), queue)

    assert ("warning", "topology-missing", "default", "spec.topologyName") in brief(found)


def test_what_only_a_cluster_shows_is_not_held_against_files():
    objects = [
        FLAVOR,
        b.kueue_object("AdmissionCheck", "budget"),
        cq(
            status=None,
            admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]},
            namespaceSelector={"matchLabels": {"team": "ml"}},
        ),
        b.local_queue("ours", "main", "cq"),
        v.queue("q", "root", deserved={"example.com/fpga": "1"}, weight=3),
    ]

    assert brief(linted(*objects)) == brief(linted(FLAVOR)) == []


def test_a_vcjob_for_a_parent_queue_is_refused_under_any_plugin():
    queues = [v.config_map("proportion"), v.queue("top"), v.queue("leaf", "top")]

    assert brief(linted(*queues, v.vcjob("job", "top", "Pending"))) == [
        ("error", "podgroup-in-parent-queue", "job", "spec.queue")
    ]


def test_a_paused_queue_that_could_not_be_resumed_is_only_a_warning():
    saved = {"capability": None, "deserved": {"cpu": "4"}, "guarantee": None, "reclaimable": None}
    paused = changed(
        v.queue("paused", "top", capability={"cpu": "1m", "memory": "1"}, reclaimable=False),
        metadata={"annotations": {"queuedeck/paused-spec": json.dumps(saved)}},
    )
    others = [v.queue(*names, deserved={"cpu": "8"}) for names in (["top"], ["sibling", "top"])]

    assert brief(linted(paused, *others)) == [
        ("warning", "children-above-parent", "top", "spec.deserved.cpu")
    ]


def test_a_field_that_the_server_has_dropped_is_found_in_what_was_applied(db):
    applied = '{"apiVersion": "kueue.x-k8s.io/v1beta2", "spec": {"cohort": "research"}}'
    marks = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": applied}}
    older = {
        "annotations": {key: applied.replace("beta2", "beta1") for key in marks["annotations"]}
    }

    load(
        FLAVOR,
        cq("lost", metadata=marks),
        cq("mended", cohort="x", metadata=marks),
        cq("converted", cohort="y", metadata=older),
    )

    assert brief(stored()) == [
        ("error", "field-of-other-version", "lost", "spec.cohort"),
        ("warning", "field-of-other-version", "mended", "spec.cohort"),
    ]


def configuration(version, **fields):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **fields}


def test_a_resource_that_kueue_is_told_to_ignore_need_not_be_covered():
    objects = [FLAVOR, cq(), MAIN, b.workload("w", requests={"cpu": "1", "rdma/ib": "1"})]
    ignoring = configuration("v1beta2", resources={"excludeResourcePrefixes": ["rdma/"]})

    assert [finding.rule for finding in linted(*objects)] == ["resource-not-covered"]
    assert linted(*objects, ignoring) == []


def test_a_million_gpus_is_no_slip_where_the_server_has_written_the_suffix(db):
    objects = [FLAVOR, cq("cq", b.quota("1M", b.GPU))]

    load(*objects)

    assert (stored(), [finding.severity for finding in linted(*objects)]) == ([], ["warning"])


IN_A_CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "kueue-manager-config"},
    "data": {
        "controller_manager_config.yaml": "apiVersion: config.kueue.x-k8s.io/v1beta2\n"
        "kind: Configuration\nfairSharing:\n  preemptionStrategies: [LessThanInitialShare]\n"
    },
}
ON, OFF = ("error", "borrow-policy-ignored"), ("warning", "weight-ignored")


@pytest.mark.parametrize(
    ("more", "flag", "expected"),
    [
        ([], "", ("info", "weight-ignored")),
        ([], "on", ON),
        ([configuration("v1beta2")], "", OFF),
        ([configuration("v1beta2")], "on", ON),
        ([configuration("v1beta2", fairSharing={})], "", ON),
        ([configuration("v1beta2", admissionFairSharing={})], "", OFF),
        ([configuration("v1beta1", fairSharing={"enable": True})], "", ON),
        ([configuration("v1beta1", fairSharing={"preemptionStrategies": []})], "", OFF),
        ([IN_A_CONFIG_MAP], "", ON),
    ],
)
def test_files_tell_whether_fair_sharing_is_on(more, flag, expected):
    preemption = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}
    queue = changed(cq(), status=None, preemption=preemption, fairSharing={"weight": 2})

    assert [finding[:2] for finding in brief(linted(FLAVOR, queue, *more, fair_sharing=flag))] == [
        expected
    ]
