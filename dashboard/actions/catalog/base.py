"""What every action has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from dashboard.actions.catalog.fields import Field, QuotaValues
from dashboard.actions.planner import Part, Planner, Surroundings
from dashboard.domain.edits import BadField, Subject
from dashboard.kube.kinds import Right
from dashboard.models import AuditEntry, Queue, Workload
from dashboard.models.audit import Target
from dashboard.queries.forecasts import Outlook
from dashboard.schedulers.changes import Offer

Addressee = Target | AuditEntry

MOST_REASON = 500


def right_for(operation: str, addressee: Addressee, subject: Subject) -> Right:
    adapter = addressee.adapter
    return adapter.actor.right_for(operation, subject, addressee.cluster.options(adapter))


@dataclass(frozen=True)
class Action:
    """An instance is one request for the action. Its own fields are the class's `Field`s."""

    addressee: Addressee
    data: Mapping[str, Any] = field(default_factory=dict)  # The values of those fields.
    reason: str = ""
    expected: str | None = None
    request_id: str = ""

    name: ClassVar[str]  # In the API and the audit trail.
    applies_to: ClassVar[type[Addressee]] = Queue
    operation: ClassVar[str] = ""  # The scheduler's main one for it, if that has another name.
    button: ClassVar[str]
    verb: ClassVar[str]  # It comes before the name of what the action is done to.
    lead: ClassVar[str] = ""  # It opens the form.
    doubt: ClassVar[str] = ""  # What its preview cannot tell.
    success: ClassVar[str] = ""  # It replaces the sentence that tells the one change.
    is_for_members: ClassVar[bool] = False
    is_long: ClassVar[bool] = False  # Its own page follows the form, and not its queue's.
    has_preview: ClassVar[bool] = True
    evicts: ClassVar[bool] = False  # It is confirmed only for the workloads that its preview named.

    @classmethod
    def fields(cls) -> list[Field[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Field)]

    @classmethod
    def offer(cls, addressee: Any, operations: Mapping[str, Offer]) -> Offer:
        """`operations` are what the scheduler offers for the object."""
        return operations[cls.name]

    @classmethod
    def needed_rights(cls, addressee: Any) -> list[tuple[Target, Right]]:
        """Return what RBAC must allow someone for it to be offered to them, with the objects."""
        return [(addressee, right_for(cls.operation or cls.name, addressee, addressee.record))]

    @classmethod
    def is_looked_for(cls, addressee: Any) -> bool:
        """Tell whether a page should say why the object does not have it."""
        return False

    @classmethod
    def label(cls, addressee: Any) -> str:
        return cls.button

    @classmethod
    def names_of(cls, addressee: Any) -> tuple[str, str]:
        """Return what the button calls the object, and what the heading does."""
        if isinstance(addressee, Workload):
            return addressee.job_name, f"the {addressee.job_title} {addressee.job_name}"
        return addressee.name, f"the {addressee.noun} {addressee}"

    @property
    def target(self) -> Target | None:
        return self.addressee.target if isinstance(self.addressee, AuditEntry) else self.addressee

    @property
    def queue(self) -> Queue:
        assert isinstance(self.addressee, Queue)
        return self.addressee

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

    def parts(self, around: Surroundings) -> list[Part]:
        """Return its steps, for the objects as `around` has them. Raise BadField or Conflict."""
        raise NotImplementedError

    def prepare(self, planner: Planner) -> None:
        """Tell the planner what the action changes without a step."""

    def to_queue(self, around: Surroundings) -> Queue | None:
        """Return the second queue that its audit entry names."""
        return None

    def objection(self, outlook: Outlook) -> str:
        """Tell why it must not be done, given what its preview foresees."""
        return ""
