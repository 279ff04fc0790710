"""The actions. Each is one class, which the API, the form and validation all read."""

from dashboard.actions import rights
from dashboard.actions.catalog import holds, quota, undo, workloads
from dashboard.actions.catalog.base import Action, ActionTarget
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


def offers(action_target: ActionTarget) -> dict[type[Action], Availability]:
    """Return the actions for this type of object, each with whether it suits the object now."""
    operations = {}
    if not isinstance(action_target, AuditEntry):
        operations = action_target.adapter.actor.offers(
            action_target.record, action_target.installation.setup
        )
    return {
        action: action.offer(action_target, operations)
        for action in ACTIONS.values()
        if isinstance(action_target, action.applies_to)
    }


def has_role_for(access: Access, action_target: ActionTarget, name: object) -> bool:
    """Tell whether a grant allows it. The user sees `action_target`, and sent `name`."""
    if access.may_act(action_target.cluster):
        return True
    action = _named(action_target, name)
    if action is undo.Undo and isinstance(action_target, AuditEntry):
        action = ACTIONS[action_target.what]
    is_for_members = action is not None and action.is_for_members
    return is_for_members and access.is_member(action_target.cluster, action_target.namespace)


def may_ask(access: Access, action_target: ActionTarget, name: object) -> bool:
    try:
        require_right(access, action_target, name)
    except NotAllowed:
        return False
    return True


def require_right(access: Access, action_target: ActionTarget, name: object) -> None:
    """Where it is RBAC that allows the action, its plan is checked too, request by request."""
    if has_role_for(access, action_target, name):
        return
    action = _named(action_target, name) if action_target.cluster in access.rbac_clusters else None
    needed = action.needed_rights(action_target) if action else []
    if not needed:
        raise NotAllowed(
            f"Only an admin of {action_target.cluster} may do that. "
            "A member may deactivate and reactivate their own workloads."
        )
    rights.require_seen(access, (target for target, _ in needed))
    rights.require(access, action_target.cluster, (right for _, right in needed))


def _named(action_target: ActionTarget, name: object) -> type[Action] | None:
    action = ACTIONS.get(name) if isinstance(name, str) else None
    return action if action and isinstance(action_target, action.applies_to) else None


def find(access: Access, action_target: ActionTarget, name: str) -> type[Action]:
    """Return the action of that name, if the user may ask for it and the object has it."""
    require_right(access, action_target, name)
    offered = offers(action_target)
    if ACTIONS.get(name) not in offered:
        choices = say_all(action.name for action, offer in offered.items() if not offer.why_not)
        raise ActionError(f"There is no such action here. There is {choices}.")
    if why_not := offered[ACTIONS[name]].why_not:
        raise ActionError(why_not)
    return ACTIONS[name]
