"""An edit, as the request that carries it out and what there is to know before sending it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from dashboard.domain.edits import Edit
from dashboard.domain.forecasts import ProposedChange
from dashboard.kube.kinds import Kind, Right

Json = dict[str, Any]

FIELD_MANAGER = "queuedeck"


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


class Detour(NamedTuple):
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
    detour: Detour | None = None
    prerequisite: Prerequisite | None = None
    manifest: Json | None = None  # The fields as they would be kept in git, if they can be.

    @property
    def mark(self) -> str:
        """Differs once someone has changed the setting."""
        return self.compared or self.before
