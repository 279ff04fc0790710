"""What every action has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from dashboard.actions.catalog.fields import Field, QuotaValues
from dashboard.actions.planner import Planner, PlanningContext, StepSpec
from dashboard.domain.edits import BadField, Subject
from dashboard.kube.kinds import Right
from dashboard.models import AuditEntry, Queue, Workload
from dashboard.models.audit import Target
from dashboard.queries.forecasts import VisibleForecast
from dashboard.schedulers.changes import Availability

Actionable = Target | AuditEntry

MOST_REASON = 500


def right_for(operation: str, obj: Actionable, subject: Subject) -> Right:
    adapter = obj.adapter
    return adapter.actor.right_for(operation, subject, obj.cluster.options(adapter))


@dataclass(frozen=True)
class Action:
    """An instance is one request for the action. Its own fields are the class's `Field`s."""

    obj: Actionable
    data: Mapping[str, Any] = field(default_factory=dict)  # The values of those fields.
    reason: str = ""
    expected: str | None = None
    request_id: str = ""

    name: ClassVar[str]  # In the API and the audit trail.
    applies_to: ClassVar[type[Actionable]] = Queue
    operation: ClassVar[str] = ""  # The scheduler's main one for it, if that has another name.
    button: ClassVar[str]
    verb: ClassVar[str]  # It comes before the name of what the action is done to.
    intro: ClassVar[str] = ""  # It opens the form.
    caveat: ClassVar[str] = ""  # What its preview cannot tell.
    success_message: ClassVar[str] = ""  # It replaces the sentence that tells the one change.
    is_for_members: ClassVar[bool] = False
    is_long_running: ClassVar[bool] = False  # Its own page follows the form, and not its queue's.
    has_preview: ClassVar[bool] = True
    evicts: ClassVar[bool] = False  # It is confirmed only for the workloads that its preview named.

    @classmethod
    def fields(cls) -> list[Field[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Field)]

    @classmethod
    def availability(cls, obj: Any, operations: Mapping[str, Availability]) -> Availability:
        """`operations` are what the scheduler offers for the object."""
        return operations[cls.name]

    @classmethod
    def needed_rights(cls, obj: Any) -> list[tuple[Target, Right]]:
        """Return what RBAC must allow someone for it to be offered to them, with the objects."""
        return [
            (
                obj,
                right_for(cls.operation or cls.name, obj, obj.record),
            )
        ]

    @classmethod
    def explains_absence(cls, obj: Any) -> bool:
        """Tell whether a page should say why the object does not have it."""
        return False

    @classmethod
    def label(cls, obj: Any) -> str:
        return cls.button

    @classmethod
    def object_names(cls, obj: Any) -> tuple[str, str]:
        """Return what the button calls the object, and what the heading does."""
        if isinstance(obj, Workload):
            return obj.job_name, f"the {obj.job_title} {obj.job_name}"
        return obj.name, f"the {obj.noun} {obj}"

    @property
    def target(self) -> Target | None:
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
        """Raise BadField for what is wrong whatever the cluster holds."""
        own = {name for declared in self.fields() for name in declared.names}
        for name, value in self.data.items():
            # Only for a quota's field does null mean something.
            if name not in own and (value or name in QuotaValues().names):
                raise BadField(name, f"{self.name.capitalize()} does not take this.")
        for declared in self.fields():
            declared.validate(self)

    def validate_final(self) -> None:
        """Raise BadField for what a preview can do without."""

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        """Return its steps, for the objects as `context` has them. Raise BadField or Conflict."""
        raise NotImplementedError

    def prepare(self, planner: Planner) -> None:
        """Tell the planner what the action changes without a step."""

    def to_queue(self, context: PlanningContext) -> Queue | None:
        """Return the second queue that its audit entry names."""
        return None

    def objection(self, forecast: VisibleForecast) -> str:
        """Tell why it must not be done, given what its preview foresees."""
        return ""
