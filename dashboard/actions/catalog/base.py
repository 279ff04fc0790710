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

ActionTarget = Target | AuditEntry

MOST_REASON = 500


def right_for(operation: str, action_target: ActionTarget, subject: Subject) -> Right:
    adapter = action_target.adapter
    return adapter.actor.right_for(operation, subject, action_target.cluster.options(adapter))


@dataclass(frozen=True)
class Action:
    """An instance is one request for the action. Its own fields are the class's `Field`s."""

    action_target: ActionTarget
    data: Mapping[str, Any] = field(default_factory=dict)  # The values of those fields.
    reason: str = ""
    expected: str | None = None
    request_id: str = ""

    name: ClassVar[str]  # In the API and the audit trail.
    applies_to: ClassVar[type[ActionTarget]] = Queue
    operation: ClassVar[str] = ""  # The scheduler's main one for it, if that has another name.
    button: ClassVar[str]
    verb: ClassVar[str]  # It comes before the name of what the action is done to.
    lead: ClassVar[str] = ""  # It opens the form.
    caveat: ClassVar[str] = ""  # What its preview cannot tell.
    success: ClassVar[str] = ""  # It replaces the sentence that tells the one change.
    is_for_members: ClassVar[bool] = False
    is_long: ClassVar[bool] = False  # Its own page follows the form, and not its queue's.
    has_preview: ClassVar[bool] = True
    evicts: ClassVar[bool] = False  # It is confirmed only for the workloads that its preview named.

    @classmethod
    def fields(cls) -> list[Field[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Field)]

    @classmethod
    def offer(cls, action_target: Any, operations: Mapping[str, Availability]) -> Availability:
        """`operations` are what the scheduler offers for the object."""
        return operations[cls.name]

    @classmethod
    def needed_rights(cls, action_target: Any) -> list[tuple[Target, Right]]:
        """Return what RBAC must allow someone for it to be offered to them, with the objects."""
        return [
            (
                action_target,
                right_for(cls.operation or cls.name, action_target, action_target.record),
            )
        ]

    @classmethod
    def is_looked_for(cls, action_target: Any) -> bool:
        """Tell whether a page should say why the object does not have it."""
        return False

    @classmethod
    def label(cls, action_target: Any) -> str:
        return cls.button

    @classmethod
    def names_of(cls, action_target: Any) -> tuple[str, str]:
        """Return what the button calls the object, and what the heading does."""
        if isinstance(action_target, Workload):
            return action_target.job_name, f"the {action_target.job_title} {action_target.job_name}"
        return action_target.name, f"the {action_target.noun} {action_target}"

    @property
    def target(self) -> Target | None:
        return (
            self.action_target.target
            if isinstance(self.action_target, AuditEntry)
            else self.action_target
        )

    @property
    def queue(self) -> Queue:
        assert isinstance(self.action_target, Queue)
        return self.action_target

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

    def validate_for_real(self) -> None:
        """Raise BadField for what a preview can do without."""

    def parts(self, around: PlanningContext) -> list[StepSpec]:
        """Return its steps, for the objects as `around` has them. Raise BadField or Conflict."""
        raise NotImplementedError

    def prepare(self, planner: Planner) -> None:
        """Tell the planner what the action changes without a step."""

    def to_queue(self, around: PlanningContext) -> Queue | None:
        """Return the second queue that its audit entry names."""
        return None

    def objection(self, outlook: VisibleForecast) -> str:
        """Tell why it must not be done, given what its preview foresees."""
        return ""
