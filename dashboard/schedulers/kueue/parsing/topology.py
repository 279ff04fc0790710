"""Parses what a pod set requests of a topology, and the domains that Kueue has assigned to it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

from msgspec import DecodeError, Meta, json
from msgspec.structs import replace

from dashboard.domain.workloads import PodSet, TopologyAssignment, TopologyRequest
from dashboard.schedulers.wire import Count, Wire

MAX_DOMAINS = 150_000  # In one assignment. No cluster has that many nodes.
_MAX_LEVELS = 16  # This is Kueue's own limit.
_ANNOTATION = "kueue.x-k8s.io/podset-"

_LabelValue = Annotated[str, Meta(max_length=63)]


class _SliceLayer(Wire, frozen=True):
    topology: str = ""
    size: Count = 0


class RequestSpec(Wire, frozen=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: Count | None = None
    podset_slice_required_topology_constraints: tuple[_SliceLayer, ...] = ()
    pod_set_group_name: str = ""


class _Domain(Wire, frozen=True):
    values: tuple[str, ...] = ()
    count: Count = 0


class _IndividualValues(Wire, frozen=True):
    prefix: _LabelValue = ""
    suffix: _LabelValue = ""
    roots: tuple[str, ...] = ()


class _LevelValues(Wire, frozen=True):
    universal: _LabelValue = ""
    individual: _IndividualValues | None = None


class _PodCounts(Wire, frozen=True):
    universal: Count = 0
    individual: tuple[Count, ...] | None = None


class _AssignmentSlice(Wire, frozen=True):
    domain_count: Count = 0
    values_per_level: Annotated[tuple[_LevelValues, ...], Meta(max_length=_MAX_LEVELS)] = ()
    pod_counts: _PodCounts = _PodCounts()


class AssignmentSpec(Wire, frozen=True):
    levels: tuple[str, ...] = ()
    domains: tuple[_Domain, ...] = ()  # v1beta1
    slices: tuple[_AssignmentSlice, ...] = ()


def with_request(pod_set: PodSet, spec: RequestSpec) -> PodSet:
    """Return the pod set with the level, the slices and the group that it requests."""
    if spec == _NO_REQUEST:
        return pod_set
    layers = spec.podset_slice_required_topology_constraints
    slices = tuple((layer.topology, layer.size) for layer in layers)
    if spec.pod_set_slice_required_topology and not slices:
        slices = ((spec.pod_set_slice_required_topology, spec.pod_set_slice_size or 0),)
    level = spec.required or spec.preferred or (slices[0][0] if slices else None)
    if level is None and spec.unconstrained is not None:
        level = ""
    request = TopologyRequest(bool(spec.required), bool(spec.preferred), slices)
    return replace(pod_set, topology=level, topology_request=request, group=spec.pod_set_group_name)


_NO_REQUEST = RequestSpec()


def request_in_annotations(read_annotation: Callable[[str], str]) -> RequestSpec:
    """Return the request that Kueue makes of a pod template's annotations."""

    def annotation(name: str) -> str:
        return read_annotation(f"{_ANNOTATION}{name}")

    size = annotation("slice-size")
    layers: tuple[_SliceLayer, ...] = ()
    with suppress(DecodeError):
        written = annotation("slice-required-topology-constraints")
        layers = json.decode(written, type=tuple[_SliceLayer, ...])
    return RequestSpec(
        annotation("required-topology") or None,
        annotation("preferred-topology") or None,
        True if annotation("unconstrained-topology") else None,
        annotation("slice-required-topology") or None,
        int(size) if size.isdecimal() and len(size) < 10 else None,
        layers,
        annotation("group-name"),
    )


def parse_assignment(spec: AssignmentSpec) -> TopologyAssignment:
    if len(spec.domains) + sum(part.domain_count for part in spec.slices) > MAX_DOMAINS:
        raise ValueError(f"its topologyAssignment has more than {MAX_DOMAINS:,} domains")
    pods: Counter[str] = Counter()
    for domain in spec.domains:
        pods[",".join(domain.values)] += domain.count
    for part in spec.slices:
        for name, count in _domains_in(part):
            pods[name] += count
    return TopologyAssignment(spec.levels, dict(pods))


def _domains_in(part: _AssignmentSlice) -> Iterator[tuple[str, int]]:
    """Yield each domain of a slice of an assignment, with its number of pods."""
    size, counts = part.domain_count, part.pod_counts
    columns: list[Sequence[str]] = []
    for level in part.values_per_level:
        if values := level.individual:
            columns.append([f"{values.prefix}{root}{values.suffix}" for root in values.roots])
        else:
            columns.append([level.universal] * size)
    pods = [counts.universal] * size if counts.individual is None else counts.individual
    if not columns or any(len(column) != size for column in (*columns, pods)):
        raise ValueError("a slice of its topologyAssignment does not match its domainCount")
    return zip(map(",".join, zip(*columns, strict=True)), pods, strict=True)
