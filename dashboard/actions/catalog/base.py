"""Defines the base class of all actions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from dashboard.actions.catalog.fields import Field, QuotaValues
from dashboard.actions.planner import Planner, PlanningContext, StepSpec
from dashboard.domain.edits import BadField, TargetRecord
from dashboard.kube.kinds import Right
from dashboard.models import AuditEntry, Queue, Workload
from dashboard.models.audit import Target
from dashboard.queries.forecasts import VisibleForecast
from dashboard.schedulers.changes import Availability

Actionable = Target | AuditEntry

MAX_REASON_LENGTH = 500


def right_for(operation: str, obj: Actionable, subject: TargetRecord) -> Right:
    """Return the RBAC right that the operation's usual request needs on `subject`."""
    adapter = obj.adapter
    return adapter.actor.right_for(operation, subject, obj.cluster.options(adapter))


@dataclass(frozen=True)
class Action:
    """A subclass defines an action and its `Field`s. An instance is one request for it."""

    obj: Actionable  # What the user acts on.
    data: Mapping[str, Any] = field(default_factory=dict)  # The values of the action's fields.
    reason: str = ""
    expected: str | None = None  # The `Preview.expected` that the user has confirmed.
    request_id: str = ""  # The client's idempotency key.

    name: ClassVar[str]  # Its name in the API and the audit trail.
    applies_to: ClassVar[type[Actionable]] = Queue
    operation: ClassVar[str] = ""  # Its main `Operation`, if that differs from `name`.
    button: ClassVar[str]
    icon: ClassVar[str]  # The name of a Lucide icon.
    verb: ClassVar[str]  # The start of its heading, before the object's name.
    intro: ClassVar[str] = ""  # The text above its form.
    caveat: ClassVar[str] = ""  # What its preview cannot tell.
    success_message: ClassVar[str] = ""  # By default, the message names the changed setting.
    is_for_members: ClassVar[bool] = False
    is_long_running: ClassVar[bool] = False  # The form redirects to its audit entry.
    has_preview: ClassVar[bool] = True
    evicts: ClassVar[bool] = False  # It is confirmed only for the workloads that its preview named.

    @classmethod
    def fields(cls) -> list[Field[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Field)]

    @classmethod
    def availability(cls, obj: Any, operations: Mapping[str, Availability]) -> Availability:
        """Tell whether the object has this action, given the scheduler's `operations` for it."""
        return operations[cls.operation or cls.name]

    @classmethod
    def needed_rights(cls, obj: Any) -> list[tuple[Target, Right]]:
        """Return each object that the action changes, with the RBAC right that this needs."""
        return [(obj, right_for(cls.operation or cls.name, obj, obj.record))]

    @classmethod
    def explains_absence(cls, obj: Any) -> bool:
        """Tell whether the object's page should say why this action is not available."""
        return False

    @classmethod
    def label(cls, obj: Any) -> str:
        return cls.button

    @classmethod
    def object_names(cls, obj: Any) -> tuple[str, str]:
        """Return the object's short name, for the button, and its full one, for the heading."""
        if isinstance(obj, Workload):
            return obj.job_name, f"the {obj.job_title} {obj.job_name}"
        return obj.name, f"the {obj.noun} {obj}"

    @property
    def target(self) -> Target | None:
        """Return the queue or workload. For an audit entry, that is the one that it changed."""
        return self.obj.target if isinstance(self.obj, AuditEntry) else self.obj

    @property
    def queue(self) -> Queue:
        assert isinstance(self.obj, Queue)
        return self.obj

    @property
    def start(self) -> datetime | None:
        return self.data.get("starts_at")

    @property
    def end(self) -> datetime | None:
        return self.data.get("until")

    def validate(self) -> None:
        """Raise BadField for the errors that do not depend on the cluster's state."""
        accepted = {name for declared in self.fields() for name in declared.names}
        for name, value in self.data.items():
            # An empty value is ignored, except in a quota's field, where null removes a limit.
            if name not in accepted and (value or name in QuotaValues().names):
                raise BadField(name, f"{self.name.capitalize()} does not take this.")
        for declared in self.fields():
            declared.validate(self)

    def validate_final(self) -> None:
        """Raise BadField for a missing value that a preview does not need, but applying does."""

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        """Return the action's steps for the objects in `context`. Raise BadField or Conflict."""
        raise NotImplementedError

    def prepare(self, planner: Planner) -> None:
        """Tell the planner what the action changes without a step."""

    def to_queue(self, context: PlanningContext) -> Queue | None:
        """Return the second queue that its audit entry names."""
        return None

    def objection(self, forecast: VisibleForecast) -> str:
        """Return why the forecast forbids the action, or an empty string if it does not."""
        return ""
