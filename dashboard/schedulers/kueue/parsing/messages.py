"""Reads what Kueue's message on a pending Workload shows. Only Kueue knows some of that."""

import re
from enum import StrEnum
from functools import lru_cache

from dashboard.domain.workloads import FlavorRefusal


class MessageHint(StrEnum):
    """Names what only Kueue's message shows. The rest of a message can flap without end."""

    PREEMPTING = "preempting"
    LIMIT_RANGE = "limit-range"
    NAMESPACE = "namespace"
    NO_DOMAINS = "no-domains"  # No node has the labels of all the topology's levels.
    NO_NODE_MATCHES = "no-node-matches"  # The pods' selector, affinity or tolerations exclude all.
    BAD_TOPOLOGY_REQUEST = "bad-topology-request"
    TOPOLOGY = "topology"
    UNPLACEABLE = "unplaceable"  # Kueue cannot even begin to look for a pod set's nodes.
    UNREADY_PODS = "unready-pods"
    NO_QUEUE = "no-queue"
    SKIPPED = "skipped"  # It fitted, until a head earlier in the cycle took or reserved the quota.
    # The next two say what the stored state shows too, or once showed.
    NO_FLAVOR = "other"  # Kueue has tried the queue's flavors, and has found none with room.
    NOT_TRIED = "not-tried"  # It is about something else, such as a stopped queue or an eviction.
    UNRECOGNISED = "unrecognised"


class RefusalReason(StrEnum):
    """Names why Kueue has ruled a flavor out for a pod set."""

    AFFINITY = "affinity"
    TAINT = "taint"
    ONLY_TOPOLOGY = "only-topology"


TOPOLOGY_HINTS = (
    MessageHint.NO_DOMAINS,
    MessageHint.NO_NODE_MATCHES,
    MessageHint.BAD_TOPOLOGY_REQUEST,
    MessageHint.UNPLACEABLE,
    MessageHint.TOPOLOGY,
)
# With these, Kueue has compared the workload with the queue's resources and flavors.
FLAVOR_HINTS = (MessageHint.NO_FLAVOR, MessageHint.PREEMPTING, MessageHint.SKIPPED, *TOPOLOGY_HINTS)
_HINT_PATTERNS = {
    MessageHint.PREEMPTING: (
        "WaitingForPreemptedWorkloads|Pending the preemption of|after these preemptions complete"
    ),
    MessageHint.LIMIT_RANGE: "resources validation failed|satisfy LimitRange constraints",
    MessageHint.NAMESPACE: "namespace doesn't match ClusterQueue selector",
    MessageHint.NO_DOMAINS: "no topology domains",
    MessageHint.BAD_TOPOLOGY_REQUEST: (
        "no requested topology level|is above the podset topology|additional slice layer"
    ),
    MessageHint.UNPLACEABLE: (
        "(no|more than one) (TAS )?flavor assigned|topology is not supported with ElasticJobs"
    ),
    MessageHint.TOPOLOGY: r'TopologyPlacementFailed|topology "\S+" .*to fit|TAS Balanced Placement',
    MessageHint.UNREADY_PODS: "waiting for all admitted workloads to be in PodsReady",
    MessageHint.NO_QUEUE: r"Queue \S* doesn't exist",
    MessageHint.SKIPPED: "no longer fits after processing another workload",
    MessageHint.NO_FLAVOR: (
        "insufficient (unused )?quota|unavailable in ClusterQueue|doesn't match node affinity"
        r'|untolerated taint|Flavor "\S+" (does not|supports only)|flavor \S+ not found'
        "|overlapping preemption targets"
    ),
    MessageHint.NOT_TRIED: (
        r"Queue \S* (is inactive|is stopped|is terminating|not found)|has failed admission checks"
        "|deactivated|Preempted to accommodate|AdmissionGated"
        "|waiting for quota reservation|^[A-Za-z]* $"
    ),
}
_POD_SET = re.compile(r"couldn't assign flavors to pod set (\S{1,253}): ")
_REFUSAL_PATTERNS = {
    RefusalReason.AFFINITY: re.compile(r"flavor (?P<flavor>[\w.-]+) doesn't match node affinity"),
    RefusalReason.TAINT: re.compile(
        r"untolerated taint \{(?P<taint>[\w./-]+)[^{}]*\} in flavor (?P<flavor>[\w.-]*\w)"
    ),
    RefusalReason.ONLY_TOPOLOGY: re.compile(r'Flavor "(?P<flavor>[\w.-]+)" supports only Topology'),
}
_UNCOVERED = re.compile(r"resource ([\w./-]+) unavailable in ClusterQueue")
_TOTAL_NODES = re.compile(r"Total nodes: (\d{1,9}); excluded: (.*)")
_EXCLUDED_BY_SPEC = re.compile(r'(?:nodeSelector|affinity|taint "([^"]*)"): (\d{1,9})')
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


@lru_cache(maxsize=256)
def hint_in(reason: str, message: str) -> MessageHint:
    text = f"{reason} {message}"
    hints = (hint for hint, pattern in _HINT_PATTERNS.items() if re.search(pattern, text))
    hint = next(hints, MessageHint.UNRECOGNISED)
    if hint == MessageHint.TOPOLOGY and _excludes_every_node(message):
        return MessageHint.NO_NODE_MATCHES
    return hint


def _excludes_every_node(message: str) -> bool:
    """Tell whether all nodes are ruled out for reasons that do not pass as other pods end."""
    if not (match := _TOTAL_NODES.search(message)):
        return False
    counts = _EXCLUDED_BY_SPEC.findall(match[2])
    lasting = sum(int(count) for taint, count in counts if not taint.startswith(_PASSING_TAINTS))
    return lasting >= int(match[1]) > 0


@lru_cache(maxsize=256)
def refused_flavors(message: str) -> tuple[FlavorRefusal, ...]:
    """Return the flavors that the message rules out, whatever quota they have."""
    _before, *parts = _POD_SET.split(message)
    return tuple(
        FlavorRefusal(pod_set, match["flavor"], reason, match.groupdict().get("taint", ""))
        for pod_set, reasons in zip(parts[::2], parts[1::2], strict=True)
        for reason, pattern in _REFUSAL_PATTERNS.items()
        for match in pattern.finditer(reasons)
    )


def refused_resources(message: str) -> tuple[str, ...]:
    """Return the resources that Kueue has counted, and has not found in the cluster queue."""
    return tuple(_UNCOVERED.findall(message))
