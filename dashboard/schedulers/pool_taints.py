"""Tells the taints that mark a pool of nodes from those that keep a flavor's pods away.

GPU pools often carry a taint that users tolerate in their own manifests, so that neither a flavor
nor a queue mentions it. The pod sets that run or wait on the flavor are then the evidence."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from dashboard.domain.capacity import JudgedTaint, TaintVerdict
from dashboard.domain.nodes import NodeRecord, NodeState
from dashboard.domain.placement import Placement, Taint
from dashboard.domain.quantity import is_gpu
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import PodSet

# These mark a fault, or a node that is coming or going. A job that tolerates one is an exception.
_NO_POOL = re.compile(
    r"^node\.kubernetes\.io/(unreachable|unschedulable|\w+-pressure|network-unavailable|out-of-)"
    r"|^node\.cloudprovider\.kubernetes\.io/|ToBeDeleted|/disrupt|/unregistered"
    r"|repair|maint(enance)?\b|drain|unhealthy|broken|(?<!de)fault|quarantine|not-?ready|terminat",
    re.IGNORECASE,
)


def marks_a_fault(taint: Taint) -> bool:
    return bool(_NO_POOL.search(f"{taint.key}={taint.value}"))


def blocking_taints(node: NodeRecord, flavor: FlavorRecord) -> list[Taint]:
    """Return the node's taints that the flavor's pods cannot be expected to tolerate.

    They tolerate what the flavor lists as its own taints, and what it adds a toleration for. A
    taint that is named after a device of the node only keeps away the pods that need none."""
    return [
        taint
        for taint in node.taints
        if taint.repels
        and taint not in flavor.taints
        and not any(toleration.tolerates(taint) for toleration in flavor.tolerations)
        and (taint.key not in node.allocatable or marks_a_fault(taint))
    ]


def judge_taints(
    flavor: FlavorRecord,
    nodes: Sequence[NodeRecord],
    earlier: Sequence[JudgedTaint],
    read_pod_sets: Callable[[], Iterable[PodSet]],
) -> tuple[JudgedTaint, ...]:
    """Judge the taints of a flavor's nodes. The workloads are read only if a taint is new.

    A verdict lasts while a node has the taint, so a pool stays usable when its last job ends."""
    carriers = Counter(taint for node in nodes for taint in set(blocking_taints(node, flavor)))
    known = {entry.taint: entry for entry in earlier if entry.taint in carriers}
    new = [taint for taint in carriers if taint not in known and not marks_a_fault(taint)]
    judged = list(known.values())
    if new:
        pool = [node for node in nodes if any(map(is_gpu, node.allocatable))] or nodes
        pool = [node for node in pool if node.state == NodeState.READY]
        first_guesses = [JudgedTaint(taint, _first_guess(taint, pool)) for taint in new]
        judged += with_evidence(first_guesses, nodes, read_pod_sets())
    return tuple(sorted(judged, key=lambda entry: str(entry.taint)))


def _first_guess(taint: Taint, pool: Sequence[NodeRecord]) -> TaintVerdict:
    is_on_all = len(pool) > 1 and all(taint in node.taints for node in pool)
    return TaintVerdict.PRESUMED if is_on_all else TaintVerdict.UNTOLERATED


def is_news(judged: Iterable[JudgedTaint], pod_sets: Sequence[PodSet]) -> bool:
    """Tell, without the nodes, whether these pod sets may change a verdict."""
    return any(
        entry.verdict == TaintVerdict.PRESUMED or _names(pod_set.placement, entry.taint)
        for entry in judged
        if entry.verdict != TaintVerdict.TOLERATED
        for pod_set in pod_sets
    )


def with_evidence(
    judged: Iterable[JudgedTaint], nodes: Sequence[NodeRecord], pod_sets: Iterable[PodSet]
) -> tuple[JudgedTaint, ...]:
    """Correct the verdicts by the pod sets that run or wait on the flavor."""
    pod_sets = list(pod_sets)
    return tuple(JudgedTaint(entry.taint, _verdict(entry, nodes, pod_sets)) for entry in judged)


def _verdict(
    entry: JudgedTaint, nodes: Sequence[NodeRecord], pod_sets: Sequence[PodSet]
) -> TaintVerdict:
    taint = entry.taint
    if entry.verdict == TaintVerdict.TOLERATED:
        return entry.verdict
    tainted = [node for node in nodes if taint in node.taints]
    for pod_set in pod_sets:
        if _names(pod_set.placement, taint) and any(_suits(node, pod_set) for node in tainted):
            return TaintVerdict.TOLERATED
    if entry.verdict == TaintVerdict.PRESUMED:
        others = [node for node in nodes if taint not in node.taints]
        for pod_set in pod_sets:
            if (
                not pod_set.placement.tolerates(taint)
                and not any(_suits(node, pod_set) for node in others)
                and any(_suits(node, pod_set) for node in tainted)
            ):
                return TaintVerdict.UNTOLERATED
    return entry.verdict


def _names(placement: Placement, taint: Taint) -> bool:
    """Tell whether a toleration is meant for this taint. One for every taint says nothing."""
    return any(entry.key and entry.tolerates(taint) for entry in placement.tolerations)


def _suits(node: NodeRecord, pod_set: PodSet) -> bool:
    gpus = (name for name, amount in pod_set.requests.items() if amount and is_gpu(name))
    return all(name in node.allocatable for name in gpus) and node.is_selected_by(pod_set.placement)
