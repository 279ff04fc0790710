"""Lists what differs between Kueue's releases, and tells what holds on a cluster.

The ranges come from the source of each tag from v0.10.0 to v0.20.0. No other module compares
releases."""

from functools import lru_cache
from typing import NamedTuple

from dashboard.domain.records import Releases, Setup, before, releases_for_tag, since
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import feature_gates
from dashboard.schedulers.releases import FeatureGate, ReleaseBehavior

_FOLLOWED = since(0, 10)  # An older release is considered only if the cluster surely runs one.
_NO_RELEASE = before(0, 0)
# In these releases, that is the newest API version of the kind, by the CRDs of each tag.
_RELEASES_BY_API_VERSION = {
    (kinds.CLUSTER_QUEUE.name, "v1beta1"): before(0, 15),
    (kinds.CLUSTER_QUEUE.name, "v1beta2"): since(0, 15),
    (kinds.COHORT.name, "v1alpha1"): since(0, 9) & before(0, 13),
    (kinds.COHORT.name, "v1beta1"): since(0, 13),
    (kinds.TOPOLOGY.name, "v1alpha1"): since(0, 9) & before(0, 14),
    (kinds.TOPOLOGY.name, "v1beta1"): since(0, 14),
}


def possible_releases(setup: Setup) -> Releases:
    """Return the release in the Deployment's image, or else those that the API versions allow."""
    if tagged := releases_for_tag(setup.release):
        return tagged
    releases = Releases()
    for served in setup.api_versions.items():
        # An upgrade may leave the CRD of a kind behind, so a contradiction is ignored.
        releases = releases & _RELEASES_BY_API_VERSION.get(served, releases) or releases
    return releases


class Behavior(ReleaseBehavior):
    """Describes something that only some releases of Kueue do, or only under a feature gate."""

    def __init__(self, description: str, *parts: Releases | FeatureGate) -> None:
        """Making a behavior adds it to `BEHAVIORS`."""
        super().__init__(description, *parts)
        BEHAVIORS.append(self)

    def applies(self, setup: Setup) -> bool | None:
        """Tell whether Kueue does this, or return None if its possible releases disagree.

        A feature gate that is not known to be set has its default."""
        verdicts = _verdicts(setup)
        return None if self in verdicts.uncertain else self in verdicts.assumed

    def is_assumed(self, setup: Setup) -> bool:
        """Tell whether the newest possible release does this. That is what the model follows."""
        return self in assumed_behaviors(setup)

    def assumption(self, setup: Setup, *, only_if_known: bool = False) -> str:
        """Say what `is_assumed` takes for granted, or return "" if the answer is known.

        Pass `only_if_known` if the model follows this behavior only where it surely `applies`."""
        if self.applies(setup) is not None:
            return ""
        return self.word_assumption("Kueue", self.is_assumed(setup) and not only_if_known)


Behaviors = frozenset[Behavior]
BEHAVIORS: list[Behavior] = []


def assumed_behaviors(setup: Setup) -> Behaviors:
    """Return all that the newest possible release does."""
    return _verdicts(setup).assumed


class _Verdicts(NamedTuple):
    assumed: Behaviors
    uncertain: Behaviors


def _verdicts(setup: Setup) -> _Verdicts:
    set_gates = tuple(feature_gates(setup).items())
    return _decide(possible_releases(setup), set_gates, bool(setup.configuration))


@lru_cache(maxsize=64)
def _decide(
    possible: Releases, set_gates: tuple[tuple[str, bool], ...], is_configuration_read: bool
) -> _Verdicts:
    possible, settings = possible & _FOLLOWED or possible, dict(set_gates)
    answers = {behavior: behavior.answers(possible, settings) for behavior in BEHAVIORS}
    if not is_configuration_read:
        for behavior in _SHOWN_BY_OBJECTS:
            switched_on = {gate.name: True for gate in behavior.gates}
            answers[behavior] = behavior.answers(possible, switched_on | settings)
    return _Verdicts(
        frozenset(behavior for behavior in BEHAVIORS if answers[behavior][-1]),
        frozenset(behavior for behavior in BEHAVIORS if len(set(answers[behavior])) > 1),
    )


def _backported(minor: int, patch: int) -> Releases:
    """Return the rest of one minor release, from the patch release that got a fix."""
    return since(0, minor, patch) & before(0, minor + 1)


# What a workload is charged.
REFUSES_ZERO_REQUEST = Behavior(
    "refuse a request of 0 for a resource that the queue does not cover", before(0, 16)
)
TRANSFORMATIONS = Behavior(
    "apply resource transformations",
    since(0, 9),
    FeatureGate("ConfigurableResourceTransformations", since(0, 9) & before(0, 14), since(0, 10)),
)
MULTIPLY_BY = Behavior("apply a transformation's `multiplyBy`", since(0, 16))
MULTIPLIES_RETAINED = Behavior(
    "also multiply a retained input by `multiplyBy`",
    since(0, 16) & before(0, 18, 5),
    since(0, 19) & before(0, 19, 1),
)
ROUNDS_INPUT_UP = Behavior(
    "round a transformation's input up to a whole number",
    before(0, 17, 7),
    since(0, 18) & before(0, 18, 3),
)
TRANSFORMS_EXCLUDED = Behavior("transform a resource that is excluded", since(0, 20))
LIMIT_BEFORE_DEFAULT = Behavior(
    "take a missing request from the container's limit before a LimitRange's default", since(0, 20)
)
FORGETS_DEFAULTS = Behavior(
    "leave out a LimitRange's defaults when they try a workload again",
    before(0, 15, 7),
    since(0, 16) & before(0, 16, 4),
)
STATEFUL_SET_FROM_TEMPLATE = Behavior(
    "make a StatefulSet's workload from its template, and not from its first pod",
    _backported(15, 6),
    since(0, 16, 2),
)
QUOTA_CHECK_STRATEGY = Behavior(
    "follow `quotaCheckStrategy`",
    since(0, 18),
    FeatureGate("QuotaCheckStrategy", since(0, 18), since(0, 19)),
)
COUNTS_DRA = Behavior(
    "count DRA devices",
    since(0, 14),
    FeatureGate("DynamicResourceAllocation", since(0, 14) & before(0, 18), _NO_RELEASE),
    FeatureGate("KueueDRAIntegration", since(0, 18)),
)
POD_LEVEL_RESOURCES = Behavior("count pod-level requests", since(0, 11))
POD_LEVEL_DEFAULTS = Behavior(
    "let a pod-level limit stand in for a missing request", _backported(17, 7), since(0, 18, 3)
)
ELASTIC_JOBS = Behavior(
    "charge an elastic job's new workload slice only the difference",
    since(0, 13),
    FeatureGate("ElasticJobsViaWorkloadSlices", since(0, 13), since(0, 18)),
)
WAITS_FOR_REPLACEMENT_PODS = Behavior(
    "keep a pod group that lacks pods out of its queue", _backported(17, 7), since(0, 18, 3)
)
PARTIAL_ADMISSION = Behavior("admit a job with fewer pods", FeatureGate("PartialAdmission"))
RAY_AUTOSCALER = Behavior("count the container of Ray's autoscaler", since(0, 19))
RAY_SIDECAR_SUBMITTER = Behavior(
    "count a RayJob's submitter in `SidecarMode`", _backported(17, 7), since(0, 18, 3)
)
RAY_CLEANUP = Behavior(
    "let Ray's head reserve for the Redis cleanup Job", _backported(17, 6), since(0, 18, 2)
)
SPARK_REQUESTS = Behavior("count a SparkApplication's `cores` and memory overhead", since(0, 20))

# Which jobs Kueue takes.
TEN_POD_SETS = Behavior("allow a Workload 10 pod sets, and not only 8", since(0, 18))
EIGHTEEN_POD_SETS = Behavior("allow a Workload 18 pod sets", since(0, 19))
IGNORES_UNMANAGED_NAMESPACE = Behavior(
    "ignore every kind of job outside `managedJobsNamespaceSelector`, and not only pods",
    since(0, 13),
    FeatureGate(
        "ManagedJobsNamespaceSelectorAlwaysRespected", since(0, 13) & before(0, 19), since(0, 15)
    ),
)

# What a job gets without asking.
DEFAULT_LOCAL_QUEUE = Behavior(
    "send a job with no queue label to the LocalQueue `default`",
    since(0, 10),
    FeatureGate("LocalQueueDefaulting", since(0, 10) & before(0, 17), since(0, 12)),
)
DEFAULT_PRIORITY_CLASS = Behavior(
    "give a job with no priority class the WorkloadPriorityClass `default`",
    since(0, 18),
    FeatureGate("WorkloadPriorityClassDefaulting", since(0, 18), since(0, 20)),
)

# Which flavors match.
MATCHES_GROUP_LABELS = Behavior(
    "match a flavor on the label keys of all flavors in its resource group",
    before(0, 17, 6),
    since(0, 18) & before(0, 18, 2),
)
TOPOLOGY_AWARE_SCHEDULING = Behavior(
    "schedule by topology",
    since(0, 9),
    FeatureGate("TopologyAwareScheduling", since(0, 9), since(0, 14)),
)
IMPLICIT_TOPOLOGY = Behavior(
    "admit a job that asks for no topology where every flavor has one", since(0, 11)
)
TOPOLOGY_CHECKS_AFFINITY = Behavior(
    "leave out the nodes of a topology that a job's node affinity excludes",
    _backported(13, 10),
    since(0, 14, 5),
)
FILLS_FULLEST_DOMAINS = Behavior(
    "put a job that asks for no level of a topology on the fullest nodes first",
    since(0, 11),
    FeatureGate("TASProfileMixed", since(0, 11), since(0, 15)),
)
FLAVORS_SHARE_NODES = Behavior(
    "subtract from a node what they have placed there on another flavor",
    _backported(16, 9),
    since(0, 17, 4),
    FeatureGate("TASHandleOverlappingFlavors", since(0, 16, 9), since(0, 18)),
)
PLACES_AGAIN_IN_CYCLE = Behavior(
    "look for other domains at once if a job's own were taken in the same cycle",
    _backported(17, 6),
    since(0, 18, 2),
    FeatureGate("TASRecomputeAssignmentWithinSchedulingCycle", since(0, 17, 6), since(0, 17, 6)),
)
BALANCES_PLACEMENT = Behavior(
    "spread a job evenly over the domains of the level that it prefers",
    since(0, 15),
    FeatureGate("TASBalancedPlacement", since(0, 15), _NO_RELEASE),
)
CHECKS_NODES_AT_ALL_LEVELS = Behavior(
    "check each node of a topology whose lowest level is not the hostname",
    since(0, 20),
    FeatureGate("TASNodeFeasibilityForAllLevels", since(0, 20), since(0, 20)),
)
CHECKS_LEADERS_NODE = Behavior(
    "choose a leader's node by its own selectors and tolerations, and not by its workers'",
    since(0, 20),
    FeatureGate("TASLeaderPodSetFeasibility", since(0, 20), since(0, 20)),
)
QUOTA_ONLY_FLAVORS = Behavior(
    "give a job that asks for a topology a flavor without one, for what its pods do not request",
    _backported(15, 6),
    since(0, 16, 3),
)

# Which of the matching flavors a workload gets.
FLAVOR_FUNGIBILITY = Behavior("follow `flavorFungibility`", FeatureGate("FlavorFungibility"))
SKIPS_FLAVOR_WITHOUT_VICTIMS = Behavior(
    "pass over a flavor on which too little can be preempted", since(0, 12, 3)
)
RANKS_FLAVOR_WITHOUT_VICTIMS_LAST = Behavior(
    "pass over such a flavor under `PreemptionOverBorrowing` too",
    _backported(18, 5),
    since(0, 19, 1),
)
PREFERS_NOT_BORROWING = Behavior(
    "prefer, of two flavors that need preemption, one that needs no borrowing", since(0, 13)
)
PREFERS_NEAREST_LENDER = Behavior(
    "prefer the flavor that borrows from the nearest cohort", since(0, 13, 5)
)
IMPLICIT_PREFERENCE = Behavior(
    "take `whenCanBorrow: TryNextFlavor` to prefer preemption over borrowing",
    since(0, 13) & before(0, 16),
    _backported(16, 4),
    FeatureGate("FlavorFungibilityImplicitPreferenceDefault", since(0, 13), _NO_RELEASE),
)
SWAPS_PREFERENCE = Behavior(
    "swap the two values of `flavorFungibility.preference`", since(0, 15) & before(0, 16, 2)
)

# How much quota a queue has.
LENDING_LIMITS = Behavior("follow `lendingLimit`", FeatureGate("LendingLimit", before(0, 17)))
EFFECTIVE_QUOTAS = Behavior(
    "use `status.effectiveQuotas` in place of the spec's quota",
    since(0, 20),
    FeatureGate("DynamicQuotaOrchestration", since(0, 20), _NO_RELEASE),
)

# Who is preempted, and who goes first.
RECLAIMS_FOR_COHORT = Behavior(
    "reclaim a cohort's quota for a queue that borrows within that cohort", since(0, 12)
)
RECLAIMS_AT_ANY_SHARE = Behavior(
    "let a queue reclaim its nominal quota under fair sharing, whatever its share",
    _backported(15, 6),
    since(0, 16, 3),
    FeatureGate("FairSharingPreemptWithinNominal", since(0, 15, 6)),
)
NOMINAL_BEFORE_SHARE = Behavior(
    "admit a job that need not borrow first under fair sharing, whatever its queue's share",
    before(0, 11),
    _backported(15, 5),
    since(0, 16, 2),
    FeatureGate("FairSharingPrioritizeNonBorrowing", since(0, 15, 5)),
)
ADMISSION_FAIR_SHARING = Behavior(
    "order a queue's jobs by what their local queues have used",
    since(0, 12),
    FeatureGate("AdmissionFairSharing", since(0, 12), since(0, 15)),
)
PRIORITY_BETWEEN_QUEUES = Behavior(
    "compare priorities between the queues of a cohort", FeatureGate("PrioritySortingWithinCohort")
)
LENDS_WHILE_WAITING = Behavior(
    "keep lending while a job waits in a queue with `reclaimWithinCohort: Any`",
    _backported(10, 4),
    since(0, 11, 2),
)
PREEMPTOR_STAYS_FIRST = Behavior(
    "keep a job that preempts at the front of a BestEffortFIFO queue",
    _backported(13, 6),
    since(0, 14, 1),
)

# Which actions work.
STOPS_CLUSTER_QUEUES = Behavior("can stop a ClusterQueue", since(0, 6))
STOPS_LOCAL_QUEUES = Behavior("can stop a LocalQueue", since(0, 8))
DEACTIVATES_WORKLOADS = Behavior("can deactivate a Workload", since(0, 6))
CHANGES_PRIORITY = Behavior("let a waiting job's priority class be changed", since(0, 12))
IGNORES_FIRST_PRIORITY_CLASS = Behavior(
    "ignore a priority class that is added to a job that had none",
    _backported(13, 7),
    since(0, 14, 2) & before(0, 15, 3),
)

# These matter only where a flavor has a topology, or a status has effective quotas. Such an object
# shows that the gate is on, unless the configuration says otherwise.
_SHOWN_BY_OBJECTS = TOPOLOGY_AWARE_SCHEDULING, EFFECTIVE_QUOTAS
