"""What someone asks for, and whether they may."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from dashboard.actions.errors import ActionError, Conflict, NotAllowed
from dashboard.domain.edits import Action, BadField
from dashboard.domain.queues import Level
from dashboard.domain.units import say_all
from dashboard.models import AuditEntry, Cluster, Queue, Workload
from dashboard.models.audit import Target
from dashboard.queries.access import Access
from dashboard.queries.audit import undoable
from dashboard.schedulers.changes import Offer

Addressee = Target | AuditEntry

MOST_REASON = 500
MOST_QUEUES = 1000
MOST_AHEAD = timedelta(days=366)

_OF_MEMBERS = (Action.DEACTIVATE, Action.REACTIVATE)
_OF_QUOTA = ("flavor", "resource", "values")
FIELDS: Mapping[str, tuple[str, ...]] = {
    Action.PAUSE: ("until",),
    Action.DRAIN: ("confirm",),
    Action.CLOSE: ("until",),
    Action.SET_QUOTA: (*_OF_QUOTA, "until"),
    Action.SHRINK: _OF_QUOTA,
    Action.MOVE: ("flavor", "resource", "to", "amount", "setting", "until"),
    Action.MAINTENANCE: ("queues", "starts_at", "until"),
    Action.SET_PRIORITY: ("priority_class",),
}


@dataclass(frozen=True)
class Order:
    action: str
    reason: str = ""
    expected: str | None = None
    request_id: str = ""
    # The actions' own fields.
    flavor: str | None = None
    resource: str = ""
    values: Mapping[str, str | None] = field(default_factory=dict)
    priority_class: str = ""
    to: str = ""
    amount: str = ""
    setting: str = ""
    queues: Sequence[str] = ()
    starts_at: datetime | None = None
    until: datetime | None = None
    confirm: str | None = None


def offers(addressee: Addressee) -> dict[str, Offer]:
    """The scheduler's own actions, and those that are made of them."""
    if isinstance(addressee, AuditEntry):
        has_future = getattr(addressee, "is_upcoming", False)  # See `with_future`.
        return {Action.UNDO: Offer(bool(undoable(addressee))), Action.CANCEL: Offer(has_future)}
    own = addressee.adapter.actor.offers(addressee.record, addressee.installation.setup)
    if isinstance(addressee, Workload):
        return own
    no_quota, no_pause = own[Action.SET_QUOTA].why_not, own[Action.PAUSE].why_not
    no_shrink = no_quota or (no_pause and "Only a queue that can be paused can be shrunk safely.")
    return own | {
        Action.SHRINK: Offer(not no_shrink, no_shrink),
        Action.MOVE: Offer(not no_quota, no_quota),
        Action.MAINTENANCE: Offer(addressee.level == Level.COHORT or not no_pause),
    }


def may_ask(access: Access, addressee: Addressee, action: object) -> bool:
    """`addressee` is one that the user sees."""
    if access.may_act(addressee.cluster):
        return True
    if isinstance(addressee, AuditEntry):
        is_theirs = addressee.what in _OF_MEMBERS and action == Action.UNDO
    else:
        is_theirs = isinstance(addressee, Workload) and action in _OF_MEMBERS
    return is_theirs and access.is_member(addressee.cluster, addressee.namespace)


def due_actions(access: Access, addressee: Addressee) -> list[str]:
    """Those to put before this user."""
    return [
        action
        for action, offer in offers(addressee).items()
        if offer.is_due and may_ask(access, addressee, action)
    ]


def require_right(access: Access, addressee: Addressee, action: object) -> None:
    if not may_ask(access, addressee, action):
        raise NotAllowed(
            f"Only an admin of {addressee.cluster} may do that. "
            "A member may deactivate and reactivate their own workloads."
        )


def require_offered(addressee: Addressee, action: str) -> None:
    offered = offers(addressee)
    if action not in offered:
        choices = say_all(name for name, each in offered.items() if not each.why_not)
        raise ActionError(f"There is no such action here. There is {choices}.")
    if why_not := offered[action].why_not:
        raise ActionError(why_not)


def check_fields(order: Order, addressee: Addressee) -> None:
    """Those that need no knowledge of the scheduler."""
    for name in (each.name for each in fields(Order)[4:]):
        if getattr(order, name) and name not in FIELDS.get(order.action, ()):
            name = next(iter(order.values)) if name == "values" else name
            raise BadField(name, f"{order.action.capitalize()} does not take this.")
    now = timezone.now()
    for name, time in (("starts_at", order.starts_at), ("until", order.until)):
        if time and time <= now:
            raise BadField(name, "That time is in the past.")
        if time and time > now + MOST_AHEAD:
            raise BadField(name, "That is more than a year from now.")
    if order.starts_at and order.until and order.until <= order.starts_at:
        raise BadField("until", "It must end after it starts.")
    if isinstance(addressee, Queue) and order.confirm not in (None, addressee.name):
        raise BadField("confirm", f"Type the queue's name, {addressee.name}.")


def obstacle(cluster: Cluster) -> ActionError | None:
    """Why nothing can be applied there."""
    if cluster.is_dump:
        return Conflict(f"{cluster} was loaded from a dump, so it cannot be changed.")
    if not settings.ALLOW_ACTIONS:
        return NotAllowed(
            "Queuedeck only reads. To let it change queues, start it with "
            "`queuedeck serve --allow-actions`, or set QUEUEDECK_ALLOW_ACTIONS=true."
            + " It also takes rights that Kueue's `batch-user` lacks."
            * bool(cluster.namespace)
        )
    if cluster.context not in settings.SERVED_CONTEXTS:
        return NotAllowed(
            f"Queuedeck was not started for {cluster}, so it only shows what is stored. "
            "To change its queues, name its context in `--context` or QUEUEDECK_CONTEXTS."
        )
    return None
