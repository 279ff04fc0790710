"""Tests what differs between Kueue's releases. Each value is worked out from that tag's source."""

import pytest
import yaml

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.records import Releases, Setup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.actions import KueueActor
from dashboard.schedulers.kueue.configuration import FEATURE_GATES
from dashboard.schedulers.kueue.policies import settings_of
from tests.support import builders as b
from tests.support.dumps import load, queue
from tests.support.fit import ask, fit
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import outcome, resized, runs, team, uid
from tests.support.processes import ROOT
from tests.support.waiting import asks, column, detail, holds, with_spec, with_status

pytestmark = pytest.mark.django_db

PREEMPTS = {"withinClusterQueue": "LowerPriority"}
RECLAIMS = {"reclaimWithinCohort": "Any"}


def kueue(release, resources=None, **gates):
    """Build Kueue's Deployment and, if anything is set, its ConfigMap."""
    made = [b.deployment(("manager", f"example.com/kueue:{release}"))] if release else []
    if not (gates or resources):
        return made
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "featureGates": gates,
        "resources": resources or {},
    }
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config", "namespace": "kueue-system"},
        "data": {"controller_manager_config.yaml": yaml.safe_dump(configuration)},
    }
    return [*made, config_map]


def cpu_group(**nominal):
    flavors = [
        {"name": name, "resources": [{"name": "cpu", "nominalQuota": amount}]}
        for name, amount in nominal.items()
    ]
    return [{"coveredResources": ["cpu"], "flavors": flavors}]


def our_queue(groups, cohort=None, **spec):
    made = with_spec(b.cluster_queue("cq", cohort=cohort), resourceGroups=groups, **spec)
    return [made, b.local_queue("ours", "main", "cq")]


def flavors_given(*objects, cpu=2, priority=0):
    """Return the flavors that a waiting job gets once Kueue has tried it."""
    load(*objects, asks("new", cpu, priority=priority))
    before = {row.flavor: row.allocated for row in queue("cq").stats.usage}
    forecast = simulate([resized("idle", 1)])
    after = {row.flavor: row.allocated for row in forecast.stats[queue("cq").key].usage}
    return outcome(forecast), [flavor for flavor in after if after[flavor] > before[flavor]]


IDLE = [b.flavor("unused"), b.cluster_queue("idle", b.quota(0, flavor="unused"), cohort="all")]


@pytest.mark.parametrize(
    ("behavior", "setup", "applies", "is_assumed"),
    [
        ("MATCHES_GROUP_LABELS", Setup(release="v0.17.5"), True, True),
        ("MATCHES_GROUP_LABELS", Setup(release="v0.17.6"), False, False),
        ("MATCHES_GROUP_LABELS", Setup(release="v0.18.1"), True, True),
        ("MATCHES_GROUP_LABELS", Setup(release="v0.18"), None, False),
        ("MATCHES_GROUP_LABELS", Setup(), None, False),
        ("MATCHES_GROUP_LABELS", Setup(api_versions={"ClusterQueue": "v1beta1"}), True, True),
        ("TRANSFORMATIONS", Setup(), True, True),
        ("TRANSFORMATIONS", Setup(release="v0.9.5"), False, False),
        ("DEFAULT_PRIORITY_CLASS", Setup(release="v0.19.2"), False, False),
        ("DEFAULT_PRIORITY_CLASS", Setup(release="v0.20.0"), True, True),
        # A gate that is set rules out the releases that do not know it, and one that is locked
        # has no effect.
        ("ELASTIC_JOBS", Setup(), None, True),
        (
            "ELASTIC_JOBS",
            Setup(tuning={FEATURE_GATES: "ElasticJobsViaWorkloadSlices=true"}),
            True,
            True,
        ),
        (
            "LENDING_LIMITS",
            Setup(release="v0.17.0", tuning={FEATURE_GATES: "LendingLimit=false"}),
            True,
            True,
        ),
    ],
)
def test_a_behavior_is_known_only_if_all_possible_releases_agree(
    behavior, setup, applies, is_assumed
):
    behavior = getattr(releases, behavior)

    assert (behavior.applies(setup), behavior.is_assumed(setup)) == (applies, is_assumed)
    assert bool(behavior.assumption(setup)) == (applies is None)


def affinity(*terms):
    terms = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        for key, value in terms
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


LABELLED = [
    b.flavor("plain", nodeLabels={"tier": "std"}),
    b.flavor("fast", nodeLabels={"tier": "fast", "net": "ib"}),
    *our_queue(cpu_group(plain=8, fast=8)),
]


@pytest.mark.parametrize(
    "pod", [{"nodeSelector": {"net": "eth"}}, affinity(("net", "eth"), ("tier", "other"))]
)
@pytest.mark.parametrize(
    ("release", "matches"),
    [("v0.14.8", False), ("v0.17.6", True), ("v0.18.1", False), ("v0.18.2", True), (None, True)],
)
def test_older_releases_require_a_label_that_another_flavor_has(viewer, release, matches, pod):
    load(*kueue(release), *LABELLED, asks("job", 2, pod=pod))

    assert (column(viewer, "cause").get("job") != "node-affinity-mismatch") == matches
    demand = {row.flavor: row.demand for row in queue("cq").stats.usage}
    assert demand == {"plain": 2 if matches else 0, "fast": 0}


def test_the_label_of_a_flavor_in_another_resource_group_is_never_required(viewer):
    quotas = b.quota(8, flavor="plain"), b.quota(8, b.GPU, "fast")
    waiting = asks("job", 2, pod={"nodeSelector": {"net": "eth"}})
    load(*kueue("v0.14.8"), *LABELLED[:2], *team("ours", *quotas), waiting)

    assert column(viewer, "cause").get("job") != "node-affinity-mismatch"


def job(pod=None, annotations=None):
    containers = [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]
    template = {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": containers} | (pod or {}),
    }
    metadata = {"name": "new", "namespace": "ours", "labels": {"kueue.x-k8s.io/queue-name": "main"}}
    return yaml.safe_dump(
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"template": template},
        }
    )


@pytest.mark.parametrize(
    ("release", "selector", "is_listed"),
    [
        (None, {"net": "eth"}, True),
        (None, {"tier": "std"}, False),
        ("v0.19.2", {"net": "eth"}, False),
    ],
)
def test_the_fit_check_names_a_release_only_if_it_decides(viewer, release, selector, is_listed):
    load(*kueue(release), *LABELLED)

    answer = ask(viewer, manifest=job({"nodeSelector": selector}))

    assert answer.json()["outcome"] == "starts"
    assert (releases.MATCHES_GROUP_LABELS.description in answer.text) == is_listed


RACKS = [
    b.kueue_object("Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}]}),
    b.flavor("racked", nodeLabels={"pool": "racked"}, topologyName="racks"),
]


@pytest.mark.parametrize(
    ("installed", "never"),
    [
        (kueue("v0.10.6", TopologyAwareScheduling=True), True),
        (kueue("v0.10.6"), True),  # The gate cannot be read, and the flavor shows that it is on.
        (kueue("v0.10.6", MultiKueue=True), False),
        (kueue("v0.11.0", TopologyAwareScheduling=True), False),
    ],
)
def test_a_job_must_ask_for_a_topology_in_v0_10_unless_the_gate_is_off(viewer, installed, never):
    load(*installed, *RACKS, *our_queue(cpu_group(racked=8)))

    assert (fit(viewer, 2)["outcome"] == "never") == never


@pytest.mark.parametrize(
    ("release", "never"), [("v0.15.5", True), ("v0.15.6", False), ("v0.16.2", True)]
)
def test_credits_need_no_topology_in_newer_releases(viewer, release, never):
    credits = {"transformations": [{"input": "cpu", "outputs": {"example.com/credits": 1}}]}
    quotas = b.quota(8, flavor="racked"), b.quota(8, "example.com/credits")
    load(*kueue(release, credits), *RACKS, b.flavor(), *team("ours", *quotas))

    manifest = job(annotations={"kueue.x-k8s.io/podset-required-topology": "rack"})

    assert (ask(viewer, manifest=manifest).json()["outcome"] == "never") == never


def preempt_or_borrow(**fungibility):
    """On `own` a job fits after preempting. On `lent` it fits by borrowing."""
    return [
        *map(b.flavor, ("own", "lent")),
        *IDLE,
        b.cohort("all", b.quota(8, flavor="lent")),
        *our_queue(
            cpu_group(own=2, lent=0), "all", preemption=PREEMPTS, flavorFungibility=fungibility
        ),
        holds("running", 2, on="own"),
    ]


@pytest.mark.parametrize(
    ("installed", "preference", "preempts"),
    [
        (kueue("v0.16.2"), "PreemptionOverBorrowing", True),
        (kueue("v0.16.2"), "BorrowingOverPreemption", False),
        (kueue("v0.16.1"), "PreemptionOverBorrowing", False),
        (kueue("v0.15.8"), "BorrowingOverPreemption", True),
        (kueue("v0.15.8"), "", False),
        (kueue("v0.14.8", FlavorFungibilityImplicitPreferenceDefault=True), "", True),
        (kueue("v0.19.2", FlavorFungibility=False), "PreemptionOverBorrowing", False),
    ],
)
def test_the_preference_between_borrowing_and_preempting(installed, preference, preempts):
    objects = preempt_or_borrow(whenCanBorrow="TryNextFlavor", preference=preference)

    result, _ = flavors_given(*installed, *objects, priority=5)

    assert result.get("evicts") == (["running"] if preempts else None)


@pytest.mark.parametrize(("release", "given"), [("v0.19.0", []), ("v0.19.1", ["lent"])])
def test_a_flavor_without_victims_can_win_over_one_that_fits(release, given):
    *objects, _running = preempt_or_borrow(
        whenCanBorrow="TryNextFlavor", preference="PreemptionOverBorrowing"
    )
    # Its own quota is lent, so that it would not borrow there, but it does not reclaim.
    borrower = *team("theirs", b.quota(0, flavor="own")), runs("running", 2, "theirs", on="own")

    assert flavors_given(*kueue(release), *objects, *borrower)[1] == given


@pytest.mark.parametrize(("release", "expected"), [("v0.12.2", "waits"), ("v0.12.3", "preempts")])
def test_older_releases_stay_with_a_flavor_on_which_nothing_can_be_preempted(
    viewer, release, expected
):
    load(
        *kueue(release),
        *map(b.flavor, ("first", "second")),
        *our_queue(cpu_group(first=2, second=2), preemption=PREEMPTS),
        holds("urgent", 2, on="first", priority=9),
        holds("casual", 2, on="second", priority=0),
    )

    assert fit(viewer, 2, priority=5)["outcome"] == expected


@pytest.mark.parametrize(("release", "given"), [("v0.13.4", ["far"]), ("v0.13.5", ["near"])])
def test_newer_releases_borrow_from_the_nearest_cohort(release, given):
    objects = [
        *map(b.flavor, ("far", "near")),
        *IDLE,
        b.cohort("root", b.quota(8, flavor="far")),
        b.cohort("all", b.quota(8, flavor="near"), parent="root"),
        *our_queue(
            cpu_group(far=0, near=0), "all", flavorFungibility={"whenCanBorrow": "TryNextFlavor"}
        ),
    ]

    assert flavors_given(*kueue(release), *objects)[1] == given


@pytest.mark.parametrize(("release", "expected"), [("v0.11.9", "waits"), ("v0.12.0", "preempts")])
def test_newer_releases_reclaim_the_quota_of_a_cohort(viewer, release, expected):
    load(
        *kueue(release),
        b.flavor(),
        b.cohort("all", b.quota(4), parent="root"),
        *team("ours", b.quota(0), preemption=RECLAIMS),
        *team("far", b.quota(0), cohort="root"),
        runs("running", 4, "far"),
    )

    assert fit(viewer, 2)["outcome"] == expected


def borrowing_gpus():
    """Ours borrows all GPUs, so it has the higher share. Theirs borrows our 4 cpu, of 8."""
    return [
        b.flavor(),
        b.flavor("gpu"),
        b.cohort("all", b.quota(4, b.GPU, "gpu")),
        *team("ours", b.quota(4), b.quota(0, b.GPU, "gpu"), is_fair=True, preemption=RECLAIMS),
        *team("theirs", b.quota(4), is_fair=True),
        b.workload("training", requests={b.GPU: "4"}, admitted_in="ours", on="gpu"),
    ]


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (kueue("v0.16.2"), "waits"),
        (kueue("v0.16.3"), "preempts"),
        (kueue(None), "preempts"),
    ],
)
def test_newer_releases_reclaim_nominal_quota_at_any_share(viewer, installed, expected):
    load(*installed, *borrowing_gpus(), runs("running", 8, "theirs"))

    answer = fit(viewer, 4)

    assert answer["outcome"] == expected
    assert (releases.RECLAIMS_AT_ANY_SHARE.description in str(answer)) == (not installed)


@pytest.mark.parametrize(("release", "first"), [("v0.16.1", "borrower"), ("v0.16.2", "owner")])
def test_newer_releases_admit_within_nominal_quota_first(release, first):
    objects = borrowing_gpus()
    objects[3] = with_spec(objects[3], preemption={})
    waiting = asks("owner", 4, "ours"), asks("borrower", 8, "theirs")
    load(*kueue(release), *objects, runs("running", 8, "theirs"), *waiting)

    forecast = simulate(active={uid("running"): False})

    assert outcome(forecast)["starts"] == [first]


@pytest.mark.parametrize(("is_on", "first"), [(True, "urgent"), (False, "older")])
def test_a_gate_has_age_alone_decide_between_queues(is_on, first):

    load(
        *kueue("v0.19.2", PrioritySortingWithinCohort=is_on),
        b.flavor(),
        b.cohort("all", b.quota(4)),
        *team("a", b.quota(0)),
        *team("b", b.quota(0)),
        runs("running", 4, "a"),
        asks("older", 4, "a", at=-20),
        asks("urgent", 4, "b", priority=9),
    )

    assert outcome(simulate(active={uid("running"): False}))["starts"] == [first]


@pytest.mark.parametrize(("is_on", "expected"), [(True, "never"), (False, "starts")])
def test_a_lending_limit_counts_only_while_its_gate_is_on(viewer, is_on, expected):
    queues = *team("ours", b.quota(0)), *team("theirs", b.quota(8, lend=1))
    load(*kueue("v0.16.9", LendingLimit=is_on), b.flavor(), *queues)

    assert fit(viewer, 2)["outcome"] == expected


def orchestrated(effective):
    """Build a queue with 2 cpu in its spec, to which an orchestrator has given another amount."""
    cluster_queue, local_queue = our_queue(cpu_group(default=2))
    quotas = {
        "orchestratorRef": {"kind": "DynamicQuotaOrchestrator", "name": "nodes"},
        "resourceGroups": cpu_group(default=effective) if effective else [],
    }
    return [b.flavor(), with_status(cluster_queue, effectiveQuotas=quotas), local_queue]


@pytest.mark.parametrize(
    ("installed", "effective", "cpu", "expected"),
    [
        (kueue("v0.20.0", DynamicQuotaOrchestration=True), 8, 8, "starts"),
        (kueue("v0.20.0", DynamicQuotaOrchestration=True), 1, 2, "never"),
        (kueue("v0.20.0", DynamicQuotaOrchestration=True), None, 1, "never"),
        (kueue(None), 8, 8, "starts"),
        (kueue("v0.20.0", DynamicQuotaOrchestration=False), 8, 8, "never"),
    ],
)
def test_effective_quotas_replace_those_of_the_spec(viewer, installed, effective, cpu, expected):
    load(*installed, *orchestrated(effective))

    assert fit(viewer, cpu)["outcome"] == expected


def test_edits_and_history_of_an_orchestrated_queue_go_by_its_spec():
    load(*orchestrated(8))
    record, actor = queue("cq").record, KueueActor()
    edit = Edit(Operation.SET_QUOTA, flavor="default", resource="cpu", values={"nominal": "3"})

    why_not = actor.operations_for(record, Setup())[Operation.SET_QUOTA].why_not
    change = actor.plan(edit, record, ClusterState({}))

    assert why_not.startswith("DynamicQuotaOrchestrator nodes sets its quota")
    assert (change.before, change.after, change.warnings) == ("2", "3", (why_not,))
    assert change.proposed_change.queues[record.key].quotas[0].nominal == 8
    settings = {setting.title: value for setting, value in settings_of(record).items()}
    assert settings["default · cpu · nominal"] == "2"


def test_a_cycle_that_kueue_reports_is_one_cause(viewer):
    inactive = {"conditions": [b.condition("Active", False, "CohortCycleDetected")]}
    load(
        b.flavor(),
        b.cohort("a", parent="b"),
        b.cohort("b", parent="a"),
        b.cluster_queue("cq", b.quota(4), cohort="a", status=inactive),
        b.local_queue("ours", "main", "cq"),
        asks("job", 1),
    )

    shown = detail(viewer, "job")

    assert shown["cause"] == "cohort-cycle"
    assert "CohortCycleDetected" not in str(shown)


def test_unresolved_devices_set_a_workload_aside(viewer):
    unresolved = [
        b.condition(kind, False, "DRAResourcesUnresolved", "DeviceClass gpu is not mapped")
        for kind in ("QuotaReserved", "Requeued")
    ]
    load(b.flavor(), *our_queue(cpu_group(default=4)), asks("job", 1, conditions=unresolved))

    shown = detail(viewer, "job")

    assert shown["blocked"]
    assert "DeviceClass gpu is not mapped" in str(shown["explanation"])


GPU_MEMORY = "example.com/gpu-memory"


def demand_of(release, rule, requests, **resources):
    load(
        *kueue(release, {"transformations": [rule], **resources}),
        b.flavor(),
        *team("ours", b.quota(100)),
        b.workload("job", requests=requests),
    )
    return queue("ours").stats.demand


@pytest.mark.parametrize(("release", "credits"), [("v0.17.6", 10), ("v0.17.7", 5), ("v0.18.2", 10)])
def test_older_releases_round_the_input_of_a_transformation_up(release, credits):
    rule = {"input": "cpu", "strategy": "Replace", "outputs": {"credits": 10}}

    assert demand_of(release, rule, {"cpu": "500m"}) == {"credits": credits}


@pytest.mark.parametrize(("release", "retained"), [("v0.19.0", 6), ("v0.19.1", 3)])
def test_older_releases_multiply_what_a_transformation_retains(release, retained):
    rule = {"input": GPU_MEMORY, "multiplyBy": b.GPU, "outputs": {"total": 1}}

    demand = demand_of(release, rule, {GPU_MEMORY: "3", b.GPU: "2"})

    assert demand == {GPU_MEMORY: retained, b.GPU: 2, "total": 6}


@pytest.mark.parametrize(
    ("release", "added"), [("v0.19.2", {}), ("v0.20.0", {"total": 3}), (None, {})]
)
def test_the_newest_release_transforms_an_excluded_resource(release, added):
    rule, requests = {"input": GPU_MEMORY, "outputs": {"total": 1}}, {"cpu": "1", GPU_MEMORY: "3"}

    demand = demand_of(release, rule, requests, excludeResourcePrefixes=["example.com"])

    assert demand == {"cpu": 1} | added


@pytest.mark.parametrize(("release", "cpu"), [("v0.19.2", 1), ("v0.20.0", 6), (None, 1)])
def test_the_newest_release_charges_a_limit_before_a_default_request(viewer, release, cpu):
    limit_range = {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "defaults", "namespace": "ours"},
        "spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]},
    }
    pod = {"containers": [{"name": "main", "resources": {"limits": {"cpu": "6"}}}]}
    objects = b.flavor(), *team("ours", b.quota(100)), limit_range
    load(*kueue(release), *objects, b.workload("job", pod=pod))

    assert queue("ours").stats.demand == {"cpu": cpu}
    answer = ask(viewer, manifest=job(pod))
    assert (releases.LIMIT_BEFORE_DEFAULT.description in answer.text) == (release is None)


def as_text(span):
    """Write a range of releases as the docs do."""
    first, end = (".".join(map(str, edge)).removesuffix(".0") for edge in (span.first, span.end))
    if span.first == Releases().first:
        return "all" if span == Releases() else f"before {end}"
    return f"from {first}" if span.end == Releases().end else f"{first} until {end}"


def gate_as_text(gate):
    default = "off"
    if gate.on_by_default:
        default = "on" if gate.on_by_default == Releases() else f"on {as_text(gate.on_by_default)}"
    return f"`{gate.name}`, {default}"


def test_the_docs_have_the_table():
    rows = [
        f"| {behavior.description} | {'; '.join(map(as_text, behavior.releases))} "
        f"| {'; '.join(map(gate_as_text, behavior.gates))} |"
        for behavior in releases.BEHAVIORS
    ]
    documented = (ROOT / "docs/kueue-releases.md").read_text().splitlines()

    assert [line for line in documented if line.startswith("|")][2:] == rows


@pytest.mark.parametrize(("release", "evicted"), [("v0.12.10", "on-lent"), ("v0.13.0", "on-own")])
def test_newer_releases_preempt_where_they_need_not_borrow(release, evicted):
    objects = [
        *map(b.flavor, ("own", "lent")),
        *IDLE,
        b.cohort("all", b.quota(2, flavor="lent")),
        *our_queue(
            cpu_group(lent=0, own=2),
            "all",
            preemption=PREEMPTS | RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}},
        ),
        holds("on-lent", 2, on="lent"),
        holds("on-own", 2, on="own"),
    ]

    assert flavors_given(*kueue(release), *objects, priority=5)[0]["evicts"] == [evicted]


@pytest.mark.parametrize(("release", "starts"), [("v0.11.1", None), ("v0.11.2", ["small"])])
def test_older_releases_keep_quota_for_a_head_that_could_reclaim_it(release, starts):
    load(
        *kueue(release),
        b.flavor(),
        *team("a", b.quota(4), queueingStrategy="StrictFIFO", preemption=RECLAIMS),
        *team("b", b.quota(0)),
        runs("running", 2, "a"),
        asks("head", 4, "a", at=-20),
        asks("small", 2, "b"),
    )

    assert outcome(simulate([resized("b", "0.5")])).get("starts") == starts
