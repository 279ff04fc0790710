"""An edit, as the request that carries it out and what there is to know before sending it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

from dashboard.domain.edits import BadField, Edit
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import MAX_QUANTITY, as_quantity, is_in_bytes, join_all, parse_amount
from dashboard.kube.kinds import Kind, Right

NONE = "none"
EVICTS_NOBODY = (
    "Lowering quota evicts nobody by itself: what runs keeps what it holds until it ends."
)
_MAX_NAMED = 12
Json = dict[str, Any]

FIELD_MANAGER = "queuedeck"


def read_amount(field: str, resource: str, text: str) -> Decimal:
    try:
        amount = parse_amount(resource, text)
    except ValueError:
        examples = (
            "64Gi or 2 TiB" if is_in_bytes(resource) else "8 or 500m" if resource == "cpu" else "8"
        )
        raise BadField(
            field, f"That is no amount of {resource}. Write one such as {examples}."
        ) from None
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
    """In the order of `fields`, and each as Kubernetes would write it."""
    for name in values:
        if name not in fields:
            raise BadField(name, f"This queue has no such setting. It has {join_all(fields)}.")
    return {
        name: None if text is None else as_quantity(resource, read_amount(name, resource, text))
        for name in fields
        if name in values
        for text in [values[name]]
    }


def require_known(field: str, name: str | None, known: Collection[str], lack: str) -> str:
    """`lack` takes the name, and says that there is no such thing."""
    if name and name in known:
        return name
    start = lack.format(name) if name else "Name one."
    if near := get_close_matches(name or "", known, 1):
        raise BadField(field, f"{start} Did you mean {near[0]}?")
    some = sorted(known)[:_MAX_NAMED] + ["more"] * (len(known) > _MAX_NAMED)
    raise BadField(field, f"{start} There is {join_all(some) or 'none'}.")


def say_values(values: Mapping[str, str | None]) -> str:
    """Beside a setting that names the fields."""
    if len(values) == 1:
        return next(iter(values.values())) or NONE
    return ", ".join(f"{name} {text or NONE}" for name, text in values.items())


class ObjectRef(NamedTuple):
    kind: Kind
    namespace: str = ""
    name: str = ""


class Form(StrEnum):
    MERGE_PATCH = "application/merge-patch+json"
    JSON_PATCH = "application/json-patch+json"
    APPLY_STATUS = "application/apply-patch+yaml"
    CREATE = "application/json"


@dataclass(frozen=True)
class WriteRequest:
    form: Form
    place: ObjectRef
    body: Json | list[Json]
    field_manager: str = FIELD_MANAGER
    if_not_found: str = ""  # What to do about a 404.

    @property
    def right(self) -> Right:
        """Return what RBAC must allow whoever sends it."""
        if self.form == Form.CREATE:  # The API server decides before it knows the name.
            return Right("create", self.place.kind, self.place.namespace)
        return Right("patch", *self.place, "status" if self.form == Form.APPLY_STATUS else "")


class Availability(NamedTuple):
    is_due: bool = False  # It is the one to offer as things stand.
    why_not: str = ""  # The subject does not have it at all.


class Judgement(NamedTuple):
    refusal: str = ""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Prerequisite:
    """What only the cluster itself can tell."""

    what: str
    lists: tuple[Kind, ...]
    may_be_served: tuple[Kind, ...]
    judge: Callable[[Mapping[Kind, Sequence[Json]], Sequence[Kind]], Judgement]


class Workaround(NamedTuple):
    """Edits around one that the scheduler would refuse as things stand."""

    first: Edit
    then: tuple[Edit, ...]


@dataclass(frozen=True)
class PlannedChange:
    setting: str
    before: str
    after: str
    is_in_force: bool  # The subject is already as the edit would leave it.
    result: str  # What it then is, such as "paused".
    request: WriteRequest
    proposed_change: ProposedChange = field(default_factory=ProposedChange)
    undo: Edit | None = None  # Of a workload's. A queue's undo follows from its intents.
    compared: str = ""  # Stands for `before` where that can change with no edit.
    effects: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    refusal: str = ""  # Why it must not be sent.
    is_harmful: bool = False  # The refusal is for harm that it would do, so a dry run fails too.
    # Why the scheduler's webhook is expected to refuse it. Only a dry run can tell for sure.
    expected_denial: str = ""
    is_delayed: bool = False  # A controller carries it out.
    shows_nothing: bool = False  # No read can tell whether it was carried out.
    trial: WriteRequest | None = None  # It is only dry-run, and must pass.
    detour: Workaround | None = None
    prerequisite: Prerequisite | None = None
    manifest: Json | None = None  # The fields as they would be kept in git, if they can be.

    @property
    def mark(self) -> str:
        """Differs once someone has changed the setting."""
        return self.compared or self.before
