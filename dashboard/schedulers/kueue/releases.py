"""Lists what differs between Kueue's releases, and tells what holds on a cluster.

The ranges come from the source of each tag from v0.10.0 to v0.20.0. No other module compares
releases."""

from collections.abc import Mapping
from dataclasses import dataclass

from dashboard.domain.records import Releases, Setup, Version, before, releases_for_tag, since
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import configuration_of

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


@dataclass(frozen=True)
class FeatureGate:
    name: str
    switchable: Releases = Releases()  # In other releases, the behavior does not depend on it.
    on_by_default: Releases = Releases()

    def allows(self, release: Version, settings: Mapping[str, bool]) -> bool:
        if not _contains(self.switchable, release):
            return True
        return settings.get(self.name, _contains(self.on_by_default, release))


class Behavior:
    """Describes something that only some releases of Kueue do, or only under a feature gate."""

    def __init__(self, description: str, *parts: Releases | FeatureGate) -> None:
        """Take a clause whose subject is Kueue, the releases that can do it, and its gates."""
        self.description = description
        self.releases = [part for part in parts if isinstance(part, Releases)] or [Releases()]
        self.gates = [part for part in parts if isinstance(part, FeatureGate)]
        ranges = self.releases + [gate.switchable for gate in self.gates]
        ranges += [gate.on_by_default for gate in self.gates]
        # The answer can change only at these releases.
        self._turning_points = sorted({edge for span in ranges for edge in (span.first, span.end)})

    def applies(self, setup: Setup) -> bool | None:
        """Tell whether Kueue does this, or return None if its possible releases disagree.

        A feature gate that is not known to be set has its default."""
        answers = set(self._answers(setup))
        return answers.pop() if len(answers) == 1 else None

    def is_assumed(self, setup: Setup) -> bool:
        """Tell whether the newest possible release does this. That is what the model follows."""
        return self._answers(setup)[-1]

    def assumption(self, setup: Setup) -> str:
        """Say what `is_assumed` takes for granted, or return "" if the answer is known."""
        if self.applies(setup) is not None:
            return ""
        verdict = "true" if self.is_assumed(setup) else "false"
        return (
            f"Kueue's release is unknown. Only some releases {self.description}, and this answer "
            f"takes that to be {verdict} here. Let Queuedeck read Kueue's Deployment to be sure."
        )

    def _answers(self, setup: Setup) -> list[bool]:
        """Return the answer for each stretch of the possible releases, from the oldest."""
        possible = possible_releases(setup)
        possible = possible & _FOLLOWED or possible
        configuration = configuration_of(setup)
        settings = configuration.feature_gates if configuration else {}
        for gate in self.gates:
            if gate.name in settings:  # Kueue does not start with a gate that it does not know.
                possible = possible & Releases(first=gate.switchable.first) or possible
        later = [point for point in self._turning_points if possible.first < point < possible.end]
        return [
            any(_contains(span, release) for span in self.releases)
            and all(gate.allows(release, settings) for gate in self.gates)
            for release in (possible.first, *later)
        ]


def _contains(releases: Releases, release: Version) -> bool:
    return releases.first <= release < releases.end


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
PARTIAL_ADMISSION = Behavior("admit a job with fewer pods", FeatureGate("PartialAdmission"))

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
QUOTA_ONLY_FLAVORS = Behavior(
    "give a job that asks for a topology a flavor without one, for what its pods do not request",
    _backported(15, 6),
    since(0, 16, 3),
)
