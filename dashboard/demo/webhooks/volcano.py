"""Refuses the edits of a queue or a vcjob that Volcano's webhooks do. They answer 400."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from dashboard.demo.store import Json
from dashboard.demo.volcano.organisation import ROOT
from dashboard.demo.writes import StatusError, denial, invalid_value, parse_amount
from dashboard.domain.quantity import ZERO, add_up, parse_quantity

_EDITABLE_OF_A_JOB = ("minAvailable", "priorityClassName")


class _ParsedQuota(NamedTuple):
    guarantee: dict[str, Decimal]
    deserved: dict[str, Decimal]
    capability: dict[str, Decimal]


def _written_quota(queue: Json) -> dict[str, Json]:
    """Return the quantities of each field, as they are written."""
    spec = queue.get("spec", {})
    written = spec | {"guarantee": (spec.get("guarantee") or {}).get("resource")}
    return {field: written.get(field) or {} for field in _ParsedQuota._fields}


def _quota_of(queue: Json) -> _ParsedQuota:
    return _ParsedQuota._make(
        {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}
        for quantities in _written_quota(queue).values()
    )


def check_queue(old: Json, new: Json, queues: Iterable[Json]) -> None:
    _check_schema(new)
    name, quota = new["metadata"]["name"], _quota_of(new)
    faults = list(_spec_faults(quota))
    if (state := new.get("status", {}).get("state", "Open")) not in ("Open", "Closed"):
        reason = "queue state must be in [Open Closed]"
        faults.insert(0, invalid_value("requestBody.spec.state", state, reason))
    if not faults and quota != _quota_of(old):
        by_name = {queue["metadata"]["name"]: queue for queue in (*queues, new)}
        faults = list(_TreeRules(by_name).faults(name))[:1]
    if faults:
        raise denial(400, "validatequeue.volcano.sh", ", ".join(faults))


def check_job(old: Json, new: Json) -> None:
    def fixed(job: Json) -> Json:
        return {**job.get("spec", {}), **dict.fromkeys(_EDITABLE_OF_A_JOB)}

    if fixed(old) != fixed(new):
        reason = f"job updates may not change fields other than {' and '.join(_EDITABLE_OF_A_JOB)}"
        raise denial(400, "validatejob.volcano.sh", reason)


def _check_schema(queue: Json) -> None:
    for field, quantities in _written_quota(queue).items():
        for resource, quantity in quantities.items():
            parse_amount(f"spec.{field}.{resource}", quantity)
    if (weight := queue.get("spec", {}).get("weight", 1)) not in range(1, 65536):
        raise StatusError(422, invalid_value("spec.weight", weight, "must be from 1 to 65535"))


def _spec_faults(quota: _ParsedQuota) -> Iterator[str]:
    for field, amounts in quota._asdict().items():
        for resource, amount in amounts.items():
            path = f"requestBody.spec.{field}.{resource}"
            if amount < 0:
                yield invalid_value(path, amount, "must be greater than or equal to 0")
            elif "/" in resource and amount != int(amount):
                yield invalid_value(path, amount, "must be an integer")
    for resource in quota.guarantee | quota.deserved:
        guarantee, deserved, cap = (amounts.get(resource) for amounts in quota)
        if guarantee is not None and (deserved is None or deserved < guarantee):
            reason = f"deserved[{resource}] must be >= guarantee[{resource}]={guarantee}"
        elif cap is not None and deserved is not None and deserved > cap:
            reason = f"deserved[{resource}]={deserved} must be <= capability[{resource}]={cap}"
        else:
            continue
        shown = "<nil>" if deserved is None else deserved
        yield invalid_value(f"requestBody.spec.deserved.{resource}", shown, reason)


class _TreeRules:
    """Checks the rules between queues. None holds against the root, and a cap of 0 is ignored."""

    def __init__(self, queues: Mapping[str, Json]) -> None:
        self._quotas = {name: _quota_of(queue) for name, queue in queues.items()}
        self._parents = {name: queues[name].get("spec", {}).get("parent") for name in queues}

    def faults(self, name: str) -> Iterator[str]:
        if name == ROOT:
            yield "the root queue's capability, deserved and guarantee cannot be modified"
        for other in self._ancestors(name):
            yield from self._larger_caps(name, other, f"exceeds its ancestor {other}'s")
        for other in self._quotas:
            if name in self._ancestors(other):
                yield from self._larger_caps(other, name, f"would exceed its ancestor {name}'s")
        for parent in (*self._ancestors(name)[:1], name):
            yield from self._larger_sums(parent)

    def _ancestors(self, name: str) -> list[str]:
        ancestors: list[str] = []
        while (name := self._parents[name]) in self._parents and name not in (ROOT, *ancestors):
            ancestors.append(name)
        return ancestors

    def _larger_caps(self, lower: str, upper: str, fault: str) -> Iterator[str]:
        for resource, cap in self._quotas[lower].capability.items():
            if 0 < (limit := self._quotas[upper].capability.get(resource, ZERO)) < cap:
                yield f"queue {lower} capability[{resource}]={cap} {fault} capability={limit}"

    def _larger_sums(self, parent: str) -> Iterator[str]:
        children = [self._quotas[name] for name in self._parents if self._parents[name] == parent]
        for field in ("guarantee", "deserved"):
            limits = getattr(self._quotas[parent], field)
            for resource, total in add_up(getattr(child, field) for child in children).items():
                if total > (limit := limits.get(resource, ZERO)):
                    excess = f"({resource} {total}) exceeds parent's {field} limit"
                    problem = f"sum of children's {field} {excess} ({resource} {limit})"
                    yield f"parent queue {parent} validation failed: {problem}"
