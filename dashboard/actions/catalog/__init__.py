"""The actions. Each is one class, which the API, the form and validation all read."""

from dashboard.actions import rights
from dashboard.actions.catalog import holds, quota, undo, workloads
from dashboard.actions.catalog.base import Action, Actionable
from dashboard.actions.errors import ActionError, NotAllowed
from dashboard.domain.quantity import say_all
from dashboard.models import AuditEntry
from dashboard.queries.access import Access
from dashboard.schedulers.changes import Availability

# Pages offer them in this order.
ACTIONS: dict[str, type[Action]] = {
    action.name: action
    for action in (
        *(holds.Pause, holds.Resume, holds.Close, holds.Open),
        *(quota.SetQuota, quota.Shrink, quota.Move),
        *(holds.Maintenance, holds.Drain),
        *(workloads.SetPriority, workloads.Deactivate, workloads.Reactivate),
        *(undo.Undo, undo.Cancel),
    )
}


def availabilities(obj: Actionable) -> dict[type[Action], Availability]:
    """Return the actions for this type of object, each with whether it suits the object now."""
    operations = {}
    if not isinstance(obj, AuditEntry):
        operations = obj.adapter.actor.offers(obj.record, obj.installation.setup)
    return {
        action: action.availability(obj, operations)
        for action in ACTIONS.values()
        if isinstance(obj, action.applies_to)
    }


def has_role_for(access: Access, obj: Actionable, name: object) -> bool:
    """Tell whether a grant allows it. The user sees `obj`, and sent `name`."""
    if access.may_act(obj.cluster):
        return True
    action = _action_named(obj, name)
    if action is undo.Undo and isinstance(obj, AuditEntry):
        action = ACTIONS[obj.what]
    is_for_members = action is not None and action.is_for_members
    return is_for_members and access.is_member(obj.cluster, obj.namespace)


def is_permitted(access: Access, obj: Actionable, name: object) -> bool:
    try:
        require_right(access, obj, name)
    except NotAllowed:
        return False
    return True


def require_right(access: Access, obj: Actionable, name: object) -> None:
    """Where it is RBAC that allows the action, its plan is checked too, request by request."""
    if has_role_for(access, obj, name):
        return
    action = _action_named(obj, name) if obj.cluster in access.rbac_clusters else None
    needed = action.needed_rights(obj) if action else []
    if not needed:
        raise NotAllowed(
            f"Only an admin of {obj.cluster} may do that. "
            "A member may deactivate and reactivate their own workloads."
        )
    rights.require_visible(access, (target for target, _ in needed))
    rights.require(access, obj.cluster, (right for _, right in needed))


def _action_named(obj: Actionable, name: object) -> type[Action] | None:
    action = ACTIONS.get(name) if isinstance(name, str) else None
    return action if action and isinstance(obj, action.applies_to) else None


def find(access: Access, obj: Actionable, name: str) -> type[Action]:
    """Return the action of that name, if the user may ask for it and the object has it."""
    require_right(access, obj, name)
    offered = availabilities(obj)
    if ACTIONS.get(name) not in offered:
        choices = say_all(
            action.name for action, availability in offered.items() if not availability.why_not
        )
        raise ActionError(f"There is no such action here. There is {choices}.")
    if why_not := offered[ACTIONS[name]].why_not:
        raise ActionError(why_not)
    return ACTIONS[name]
