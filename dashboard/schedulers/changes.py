"""Defines the plan for an edit: its request, and what there is to know before sending that."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

from dashboard.domain.edits import BadField, Edit
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import MAX_QUANTITY, as_quantity, is_in_bytes, join_all, parse_amount
from dashboard.domain.queues import FlavorResource
from dashboard.kube.kinds import Kind, Right

NONE = "none"
EVICTS_NOBODY = (
    "Lowering quota evicts nobody by itself: what runs keeps what it holds until it ends."
)
FIELD_MANAGER = "queuedeck"
_MAX_NAMED = 12
Json = dict[str, Any]
QuotaAmounts = dict[FlavorResource, dict[str, Decimal | None]]  # Inner keys are `quota_fields`.


def read_amount(field: str, resource: str, text: str) -> Decimal:
    """Parse an amount that someone has typed, or raise BadField for that field."""
    try:
        amount = parse_amount(resource, text)
    except ValueError:
        counts = "8 or 500m" if resource == "cpu" else "8"
        examples = "64Gi or 2 TiB" if is_in_bytes(resource) else counts
        message = f"That is no amount of {resource}. Write one such as {examples}."
        raise BadField(field, message) from None
    if amount < 0:
        raise BadField(field, "It cannot be negative.")
    if amount >= MAX_QUANTITY:
        raise BadField(field, "That is more than Kubernetes can count.")
    if amount % (Decimal("0.001") if resource == "cpu" else 1):
        unit = "thousandths" if resource == "cpu" else "whole units"
        raise BadField(field, f"{resource} is counted in {unit}, and that is {amount:f}.")
    return amount


def read_values(
    resource: str, values: Mapping[str, str | None], fields: Collection[str]
) -> dict[str, str | None]:
    """Return the values in the order of `fields`, each as Kubernetes would write it."""
    for name in values:
        if name not in fields:
            raise BadField(name, f"This queue has no such setting. It has {join_all(fields)}.")
    ordered = {name: values[name] for name in fields if name in values}
    return {
        name: None if text is None else as_quantity(resource, read_amount(name, resource, text))
        for name, text in ordered.items()
    }


def require_known(field: str, name: str | None, known: Collection[str], message: str) -> str:
    """Return the name if it is known. Otherwise raise BadField, with the name put in `message`."""
    if name and name in known:
        return name
    start = message.format(name) if name else "Name one."
    if similar := get_close_matches(name or "", known, 1):
        raise BadField(field, f"{start} Did you mean {similar[0]}?")
    names = [*sorted(known)[:_MAX_NAMED], "more"] if len(known) > _MAX_NAMED else sorted(known)
    raise BadField(field, f"{start} There is {join_all(names) or 'none'}.")


def format_values(values: Mapping[str, str | None]) -> str:
    """Format the values. A single one needs no name, because the setting beside it has that."""
    if len(values) == 1:
        return next(iter(values.values())) or NONE
    return ", ".join(f"{name} {text or NONE}" for name, text in values.items())


class ObjectRef(NamedTuple):
    kind: Kind
    namespace: str = ""
    name: str = ""


class BodyType(StrEnum):
    MERGE_PATCH = "application/merge-patch+json"
    JSON_PATCH = "application/json-patch+json"
    APPLY_STATUS = "application/apply-patch+yaml"
    CREATE = "application/json"


@dataclass(frozen=True)
class WriteRequest:
    form: BodyType
    ref: ObjectRef
    body: Json | list[Json]
    field_manager: str = FIELD_MANAGER
    if_not_found: str = ""  # This tells the user what to do about a 404.

    @property
    def right(self) -> Right:
        """Return what RBAC must allow whoever sends it."""
        if self.form == BodyType.CREATE:  # The API server decides before it knows the name.
            return Right("create", self.ref.kind, self.ref.namespace)
        return Right("patch", *self.ref, "status" if self.form == BodyType.APPLY_STATUS else "")


class Availability(NamedTuple):
    is_due: bool = False  # The operation suits the target's present state.
    why_not: str = ""  # This says why the target does not have the operation at all.


class CheckResult(NamedTuple):
    refusal: str = ""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Prerequisite:
    """Describes a condition of an edit that only the cluster itself can confirm."""

    what: str
    lists: tuple[Kind, ...]  # The check gets all objects of these kinds.
    may_be_served: tuple[Kind, ...]  # It also gets those of these kinds that the cluster serves.
    check: Callable[[Mapping[Kind, Sequence[Json]], Sequence[Kind]], CheckResult]


class Workaround(NamedTuple):
    """Gives the edits to make before and after one that the scheduler would refuse by itself."""

    first: Edit
    then: tuple[Edit, ...]


@dataclass(frozen=True)
class PlannedChange:
    setting: str
    before: str
    after: str
    is_in_force: bool  # The target is already as the edit would leave it.
    result: str  # This says what the target then is, such as "paused".
    request: WriteRequest
    proposed_change: ProposedChange = field(default_factory=ProposedChange)
    undo: Edit | None = None  # Only a workload has one. A queue's follows from its intents.
    compared: str = ""  # This stands in for `before` where that can change with no edit.
    effects: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    refusal: str = ""  # This says why it must not be sent.
    is_harmful: bool = False  # The refusal is for harm that it would do, so a dry run fails too.
    # This says why the scheduler's webhook should refuse it. Only a dry run can tell for sure.
    expected_denial: str = ""
    is_delayed: bool = False  # A controller carries it out.
    shows_nothing: bool = False  # No read can tell whether it was carried out.
    trial: WriteRequest | None = None  # It is only dry-run, and must pass.
    workaround: Workaround | None = None
    prerequisite: Prerequisite | None = None
    manifest: Json | None = None  # These are the fields as git would keep them, if it can.

    @property
    def mark(self) -> str:
        """Return a value that differs once someone has changed the setting."""
        return self.compared or self.before
