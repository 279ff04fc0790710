"""Reads a namespace's ResourceQuotas, and tells how many new pods they allow.

They limit pods whatever their queue allows. The rules are those of Kubernetes' quota admission."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import Raw, json

from dashboard.domain.quantity import ZERO, format_number
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import PodResources
from dashboard.kube.kinds import RESOURCE_QUOTA
from dashboard.schedulers.base import Source, Table
from dashboard.schedulers.pods import Amounts, total_limits, total_requests
from dashboard.schedulers.wire import Metadata, Quantity, Wire, amounts_as_text, parse_amounts

RESOURCE_QUOTA_SOURCE = Source(
    RESOURCE_QUOTA,
    Table.SUPPORT,
    "whether a namespace has room for a job's pods",
    is_optional_in_dumps=True,
)

_COMPUTE = ("cpu", "memory")


class _Scope(Wire, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] | None = None


class _ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[_Scope, ...] | None = None


class _ResourceQuotaSpec(Wire, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] | None = None
    scope_selector: _ScopeSelector | None = None


class _ResourceQuotaStatus(Wire, frozen=True):
    used: dict[str, Quantity] = {}


class _NamespaceQuota(Wire, frozen=True):
    metadata: Metadata
    spec: _ResourceQuotaSpec = _ResourceQuotaSpec()
    status: _ResourceQuotaStatus = _ResourceQuotaStatus()


def parse_resource_quota(raw: bytes | Raw) -> SupportRecord:
    quota = json.decode(raw, type=_NamespaceQuota)
    selected = (quota.spec.scope_selector or _ScopeSelector()).match_expressions or ()
    scopes = [*map(_Scope, quota.spec.scopes or ()), *selected]
    facts = {
        "hard": amounts_as_text(quota.spec.hard),
        "used": amounts_as_text(quota.status.used),
        "scopes": [[scope.scope_name, scope.operator, [*(scope.values or ())]] for scope in scopes],
    }
    return SupportRecord(quota.metadata.namespaced_name, facts)


class NewPods(NamedTuple):
    """Describes identical pods that are yet to be created."""

    size: int
    pod: PodResources  # It has the namespace's defaults and its RuntimeClass's overhead.
    priority_class: str = ""
    has_deadline: bool = False  # The pod's own spec has `activeDeadlineSeconds`.


class QuotaExcess(NamedTuple):
    """Describes the entry of a ResourceQuota that does not allow what is needed."""

    quota: str
    entry: str  # This is a key of `spec.hard`, such as `requests.cpu`.
    needed: Decimal | None  # None means that a container lacks the value, which is then required.
    hard: Decimal
    used: Decimal

    @property
    def is_permanent(self) -> bool:
        """Tell whether it would remain if nothing else ran in the namespace."""
        return self.needed is None or self.needed > self.hard

    @property
    def text(self) -> str:
        subject = f"The namespace's ResourceQuota {self.quota}"
        if self.needed is None:
            return f"{subject} limits `{self.entry}`, so every container must set that."
        resource = self.entry.removeprefix("requests.").removeprefix("limits.")
        amounts = self.needed, self.hard, self.used
        needed, hard, used = (format_number(resource, amount) for amount in amounts)
        in_use = "" if self.is_permanent else f", of which {used} is in use"
        return f"{subject} allows {hard} for `{self.entry}`{in_use}. The job needs {needed}."


class QuotaRoom(NamedTuple):
    """Tells how many of some new pods, taken in their order, a namespace would accept."""

    now: int
    ever: int  # This many would be accepted if nothing else ran in the namespace.
    excess: QuotaExcess | None  # Why not all are accepted now. A permanent reason comes first.


def room_for(quotas: Sequence[SupportRecord], new_pods: Sequence[NewPods]) -> QuotaRoom:
    """Tell how many pods fit. `quotas` is `cluster_state.in_namespace(RESOURCE_QUOTA, NAME)`."""
    now, ever = ([pods.size for pods in new_pods] for _ in range(2))
    excesses = []
    for quota in quotas:
        usages = [_usage(pods.pod) if _is_in_scope(quota, pods) else {} for pods in new_pods]
        for name, entry, hard, used in _entries(quota):
            amounts = [usage.get(entry, ZERO) for usage in usages]
            for index, pods in enumerate(new_pods):
                if pods.size and usages[index] and _lacks_required(pods.pod, entry):
                    now[index] = ever[index] = 0
                    excesses.append(QuotaExcess(name, entry, None, hard, used))
            sizes = (pods.size for pods in new_pods)
            needed = sum((size * amount for size, amount in zip(sizes, amounts, strict=True)), ZERO)
            if needed and used + needed > hard:
                excesses.append(QuotaExcess(name, entry, needed, hard, used))
                now, ever = _within(hard - used, now, amounts), _within(hard, ever, amounts)
    return QuotaRoom(min(sum(now), sum(ever)), sum(ever), _worst(excesses))


def excess_of(
    quotas: Sequence[SupportRecord], amounts: Mapping[str, Decimal]
) -> QuotaExcess | None:
    """Compare amounts that are named as in `spec.hard` with every quota, whatever its scopes.

    Volcano's resourcequota plugin does that with a PodGroup's `minResources`."""
    excesses = [
        QuotaExcess(name, entry, amounts[entry], hard, used)
        for quota in quotas
        for name, entry, hard, used in _entries(quota)
        if entry in amounts and used + amounts[entry] > hard
    ]
    return _worst(excesses)


def _worst(excesses: Sequence[QuotaExcess]) -> QuotaExcess | None:
    return max(excesses, key=lambda excess: excess.is_permanent, default=None)


def _entries(quota: SupportRecord) -> Iterator[tuple[str, str, Decimal, Decimal]]:
    """Yield the quota's name with each of its entries, that entry's limit and its use."""
    used = parse_amounts(quota.facts["used"])
    for entry, hard in sorted(parse_amounts(quota.facts["hard"]).items()):
        yield quota.name.rpartition("/")[2], entry, hard, used.get(entry, ZERO)


def _within(room: Decimal, counts: Sequence[int], amounts: Sequence[Decimal]) -> list[int]:
    """Lower the counts of pods, the last ones first, until their amounts fit into the room."""
    allowed = []
    for count, amount in zip(counts, amounts, strict=True):
        fits = not amount or count * amount <= room
        allowed.append(count if fits else int(max(room, ZERO) // amount))
        room -= allowed[-1] * amount
    return allowed


def _usage(pod: PodResources) -> Amounts:
    """Return what one pod adds to each entry that a ResourceQuota may have."""
    usage = {"pods": Decimal(1), "count/pods": Decimal(1)}
    for resource, amount in total_requests(pod).items():
        usage[f"requests.{resource}"] = amount
        if "/" not in resource:  # An extended resource counts only under its prefix.
            usage[resource] = amount
    limits = total_limits(pod)
    for resource in limits.keys() & {*_COMPUTE, "ephemeral-storage"}:
        usage[f"limits.{resource}"] = limits[resource] + pod.overhead.get(resource, ZERO)
    return usage


def _lacks_required(pod: PodResources, entry: str) -> bool:
    """Tell whether a container lacks the cpu or memory that a quota with this entry requires."""
    prefix, _, resource = entry.rpartition(".")
    if resource not in _COMPUTE or prefix not in ("", "requests", "limits"):
        return False
    if pod.pod_level.requests or pod.pod_level.limits:
        return False
    return any(
        resource not in container.limits
        and (prefix == "limits" or resource not in container.requests)
        for container in pod.containers
    )


def _is_in_scope(quota: SupportRecord, pods: NewPods) -> bool:
    is_best_effort = not any(
        container.requests.get(resource) or container.limits.get(resource)
        for container in (*pods.pod.containers, pods.pod.pod_level)
        for resource in _COMPUTE
    )
    has_scope = {
        "Terminating": pods.has_deadline,
        "NotTerminating": not pods.has_deadline,
        "BestEffort": is_best_effort,
        "NotBestEffort": not is_best_effort,
    }
    for scope, operator, values in quota.facts.get("scopes", ()):
        if scope == "PriorityClass":
            is_listed = pods.priority_class in values
            matches = is_listed if operator in ("In", "NotIn") else bool(pods.priority_class)
            if matches == (operator in ("NotIn", "DoesNotExist")):
                return False
        elif not has_scope.get(scope):
            return False
    return True
