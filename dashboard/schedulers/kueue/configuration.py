"""Kueue's Configuration: whether fair sharing is on, and which resources it ignores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dashboard.domain.edits import Operation, TargetRecord
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Releases, Setup, before, releases_for_tag, since
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds

EXCLUDED = "excludeResourcePrefixes"
_ON, _OFF = "fair-sharing", "classic"
_CONFIG_GROUP = "config.kueue.x-k8s.io"
# The releases in which that is the newest API version of the kind, by the CRDs of each tag.
_SERVING = {
    (kinds.CLUSTER_QUEUE.name, "v1beta1"): before(0, 15),
    (kinds.CLUSTER_QUEUE.name, "v1beta2"): since(0, 15),
    (kinds.COHORT.name, "v1alpha1"): since(0, 9) & before(0, 13),
    (kinds.COHORT.name, "v1beta1"): since(0, 13),
    (kinds.TOPOLOGY.name, "v1alpha1"): since(0, 9) & before(0, 14),
    (kinds.TOPOLOGY.name, "v1beta1"): since(0, 14),
}
# These follow the job's label only if the Workload already has a WorkloadPriorityClass.
_IGNORING_A_FIRST_CLASS = (since(0, 13, 7) & before(0, 14), since(0, 14, 2) & before(0, 15, 3))
_STOPPING = (Operation.PAUSE, Operation.DRAIN, Operation.RESUME)


def shares_fairly(cluster_state: ClusterState) -> bool | None:
    """While it is on, Kueue gives every ClusterQueue a share in its status. None is unknown."""
    if cluster_state.setup.policy:
        return cluster_state.setup.policy == _ON
    told = {
        queue.reported.shares_fairly
        for queue in cluster_state.queues.values()
        if queue.level == Level.CLUSTER_QUEUE
        and (queue.reported.active is not None or queue.reported.shares_fairly)
    }
    return told.pop() if len(told) == 1 else None


def configure(flag: str, configurations: Sequence[Mapping[str, Any]], support: object) -> Setup:
    told = {True} if flag else set(map(_is_on, configurations))
    prefixes = [prefix for each in configurations for prefix in _excluded_by(each)]
    return Setup(
        policy=(_ON if told.pop() else _OFF) if len(told) == 1 else None,
        tuning={EXCLUDED: " ".join(prefixes)},
    )


def configurations_in(found: Any) -> list[Mapping[str, Any]]:
    """Kueue's own file, alone or in its ConfigMap."""
    match found:
        case {"kind": "Configuration", "apiVersion": str(api)} if api.startswith(_CONFIG_GROUP):
            return [found]
        case {"kind": "ConfigMap", "data": dict(data)}:
            with suppress(DumpError):
                return [
                    each
                    for text in data.values()
                    if isinstance(text, str) and _CONFIG_GROUP in text
                    for document in parse_documents(text, is_json=False)
                    for each in configurations_in(document.content)
                ]
    return []


def _excluded_by(configuration: Mapping[str, Any]) -> list[str]:
    match configuration:
        case {"resources": {"excludeResourcePrefixes": list(prefixes)}}:
            return list(map(str, prefixes))
    return []


def _is_on(configuration: Mapping[str, Any]) -> bool:
    """From v1beta2, the key alone switches it on."""
    setting = configuration.get("fairSharing")
    is_on_by_default = not configuration["apiVersion"].endswith("/v1beta1")
    return isinstance(setting, dict) and bool(setting.get("enable", is_on_by_default))


def possible_releases(setup: Setup) -> Releases:
    if told := releases_for_tag(setup.release):
        return told
    releases = Releases()
    for served in setup.api_versions.items():
        # An upgrade may leave the CRD of a kind behind.
        releases = releases & _SERVING.get(served, releases) or releases
    return releases


def unsupported(subject: TargetRecord, setup: Setup) -> dict[str, str]:
    """Return the operations that no possible release has, each with the reason."""
    releases = possible_releases(setup)
    if isinstance(subject, QueueRecord):
        if subject.level == Level.LOCAL_QUEUE and releases.is_within(before(0, 8)):
            return dict.fromkeys(_STOPPING, "A LocalQueue has no stop policy before Kueue v0.8.")
        if subject.level == Level.CLUSTER_QUEUE and releases.is_within(before(0, 6)):
            return dict.fromkeys(_STOPPING, "A ClusterQueue has no stop policy before Kueue v0.6.")
        return {}
    reasons: dict[str, str] = {}
    if releases.is_within(before(0, 6)):
        reasons |= dict.fromkeys(
            (Operation.DEACTIVATE, Operation.REACTIVATE),
            "A Workload cannot be deactivated before Kueue v0.6.",
        )
    if releases.is_within(before(0, 12)):
        reasons[Operation.SET_PRIORITY] = (
            "Before v0.12, Kueue refuses any change of a job's priority class."
        )
    elif not subject.priority_class and any(map(releases.is_within, _IGNORING_A_FIRST_CLASS)):
        reasons[Operation.SET_PRIORITY] = (
            "It has no priority class, and this release of Kueue ignores one that is added. "
            "That works from v0.15.3."
        )
    return reasons
