"""Reads LimitRanges and RuntimeClasses, which add to what a pod requests or refuse it."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import Raw, convert, json, to_builtins
from msgspec.structs import replace

from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.quantity import format_amount
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import PodResources
from dashboard.kube.kinds import LIMIT_RANGE, RUNTIME_CLASS
from dashboard.schedulers.base import Source, Table
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.pods import Amounts, total_limits, total_requests
from dashboard.schedulers.wire import Metadata, Quantity, Wire, amounts_as_text

LIMIT_RANGE_SOURCE = Source(
    LIMIT_RANGE,
    Table.SUPPORT,
    "the default and the allowed requests of a namespace",
    is_optional_in_dumps=True,
)
RUNTIME_CLASS_SOURCE = Source(
    RUNTIME_CLASS,
    Table.SUPPORT,
    "what a runtime adds to a pod's requests",
    is_optional_in_dumps=True,
)


class _LimitRangeItem(Wire, frozen=True):
    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire, frozen=True):
    limits: tuple[_LimitRangeItem, ...] | None = None


class _LimitRange(Wire, frozen=True):
    metadata: Metadata
    spec: _LimitRangeSpec = _LimitRangeSpec()


def parse_limit_range(raw: bytes | Raw) -> SupportRecord:
    limit_range = json.decode(raw, type=_LimitRange)
    limits = []
    for item in limit_range.spec.limits or ():
        fields = {"max": item.max, "min": item.min, "default": item.default}
        fields["default_request"] = item.default_request
        if item.max_limit_request_ratio:
            fields["max_ratio"] = item.max_limit_request_ratio
        limits.append(
            {"type": item.type} | {name: amounts_as_text(fields[name]) for name in fields}
        )
    return SupportRecord(limit_range.metadata.namespaced_name, {"limits": limits})


class _Overhead(Wire, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Wire, frozen=True):
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None


class _RuntimeClass(Wire, frozen=True):
    metadata: Metadata
    scheduling: _Scheduling | None = None
    overhead: _Overhead | None = None


def parse_runtime_class(raw: bytes | Raw) -> SupportRecord:
    runtime_class = json.decode(raw, type=_RuntimeClass)
    overhead = (runtime_class.overhead or _Overhead()).pod_fixed
    facts = {"overhead": amounts_as_text(overhead)}
    if runtime_class.scheduling:
        facts["scheduling"] = to_builtins(runtime_class.scheduling)
    return SupportRecord(runtime_class.metadata.name, facts)


class _Limits(NamedTuple):
    """Sums up a namespace's LimitRanges for one type: Container or Pod."""

    max: Amounts
    min: Amounts
    default: Amounts
    default_request: Amounts
    max_ratio: Amounts


class NamespaceLimits:
    """Applies the LimitRanges of one namespace, and the cluster's RuntimeClasses, to pods."""

    def __init__(self, cluster_state: ClusterState, namespace: str) -> None:
        self._runtime_classes = cluster_state.support.get(RUNTIME_CLASS.name, {})
        limit_ranges = cluster_state.in_namespace(LIMIT_RANGE, namespace)
        self.has_limit_ranges = bool(limit_ranges)
        self._container = _summary(limit_ranges, "Container")
        self._pod = _summary(limit_ranges, "Pod")

    def with_defaults(self, pod: PodResources, *, limits_first: bool) -> PodResources:
        """Return the pod with default requests and limits, and with its runtime's overhead.

        Kubernetes takes a missing request from the container's own limit before it looks at the
        default, which is `limits_first`. Older releases of Kueue do it the other way round."""
        defaults, containers = self._container, []
        for container in pod.containers:
            own = container.limits | container.requests if limits_first else container.requests
            requests, limits = defaults.default_request | own, defaults.default | container.limits
            containers.append(replace(container, requests=requests, limits=limits))
        overhead = pod.overhead
        if not overhead and (runtime_class := self._runtime_classes.get(pod.runtime_class)):
            overhead = _decimals(runtime_class.facts["overhead"])
        return replace(pod, containers=tuple(containers), overhead=overhead)

    def with_runtime(self, placement: Placement, pod: PodResources) -> Placement:
        """Add the node selector and the tolerations that the pod's RuntimeClass gives it."""
        runtime_class = self._runtime_classes.get(pod.runtime_class)
        if not (runtime_class and "scheduling" in runtime_class.facts):
            return placement
        scheduling = convert(runtime_class.facts["scheduling"], _Scheduling)
        return placement.extended(scheduling.node_selector or {}, scheduling.tolerations or ())

    def violation(self, pod: PodResources) -> str:
        """Say which bound Kueue finds a pod with its defaults to break, or return ""."""
        totals = total_requests(pod).items()
        return self._container_violation(pod) or _out_of_bounds("a pod", totals, self._pod)

    def refusal(self, pod: PodResources) -> str:
        """Say why the API server would not create a pod with its defaults, or return "".

        Unlike Kueue, it leaves the overhead out, and also checks ratios and the pod's limits."""
        requests, limits = total_requests(replace(pod, overhead={})), total_limits(pod)
        faults = [
            self._container_violation(pod),
            _out_of_bounds("a pod", [*requests.items(), *limits.items()], self._pod),
            _unset_or_out_of_ratio("a pod", requests, limits, self._pod),
            *(
                _unset_or_out_of_ratio("a container", own.requests, own.limits, self._container)
                for own in pod.containers
            ),
        ]
        return next(filter(None, faults), "")

    def _container_violation(self, pod: PodResources) -> str:
        for container in pod.containers:
            for name, request in container.requests.items():
                if request > (limit := container.limits.get(name, request)):
                    amounts = format_amount(name, request), format_amount(name, limit)
                    return "a container requests {}, but its limit is {}".format(*amounts)
            written = [*container.requests.items(), *container.limits.items()]
            if fault := _out_of_bounds("a container", written, self._container):
                return fault
        return ""


def _summary(limit_ranges: Sequence[SupportRecord], limit_type: str) -> _Limits:
    """Keep the narrowest bounds, and the first default of each resource."""
    summary = _Limits({}, {}, {}, {}, {})
    items = (item for limit_range in limit_ranges for item in limit_range.facts["limits"])
    for item in (item for item in items if item["type"] == limit_type):
        highest, lowest = _decimals(item["max"]), _decimals(item["min"])
        for name, amount in highest.items():
            summary.max[name] = min(amount, summary.max.get(name, amount))
        for name, amount in lowest.items():
            summary.min[name] = max(amount, summary.min.get(name, amount))
        for name, ratio in _decimals(item.get("max_ratio", {})).items():
            summary.max_ratio[name] = min(ratio, summary.max_ratio.get(name, ratio))
        # The API server fills these in when a LimitRange is made, but a manifest lacks them.
        default = highest | _decimals(item["default"])
        for name, amount in default.items():
            summary.default.setdefault(name, amount)
        for name, amount in (lowest | default | _decimals(item["default_request"])).items():
            summary.default_request.setdefault(name, amount)
    return summary


def _out_of_bounds(who: str, amounts: Iterable[tuple[str, Decimal]], limits: _Limits) -> str:
    for name, amount in amounts:
        if amount > limits.max.get(name, amount):
            bound = f"at most {format_amount(name, limits.max[name])}"
        elif amount < limits.min.get(name, amount):
            bound = f"no less than {format_amount(name, limits.min[name])}"
        else:
            continue
        return f"{who} asks for {format_amount(name, amount)}, and the LimitRange allows {bound}"
    return ""


def _unset_or_out_of_ratio(who: str, requests: Amounts, limits: Amounts, bounds: _Limits) -> str:
    if unset := sorted(bounds.min.keys() - requests.keys()):
        return f"the LimitRange has a minimum of {unset[0]}, so {who} must request that"
    if unset := sorted(bounds.max.keys() - limits.keys()):
        return f"the LimitRange has a maximum of {unset[0]}, so {who} must have a limit for that"
    for name, ratio in bounds.max_ratio.items():
        request, limit = requests.get(name), limits.get(name)
        if not (request and limit) or limit > request * ratio:
            needed = (
                f"a request for {name}, and a limit of at most {ratio.normalize():f} times that"
            )
            return f"by the LimitRange, {who} must have {needed}"
    return ""


def _decimals(amounts: Mapping[str, str]) -> Amounts:
    return {name: Decimal(amount) for name, amount in amounts.items()}
