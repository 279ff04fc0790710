"""Lists the actions, and decides who may request which.

Each action is one class, from which its form, its API fields and its button are derived. A class is
registered by being defined in one of the modules that `ACTIONS` lists."""

from dashboard.actions import rights
from dashboard.actions.catalog import queues, undo, workloads
from dashboard.actions.catalog.base import Action, Actionable
from dashboard.actions.errors import ActionError, NotAllowed
from dashboard.domain.quantity import join_all
from dashboard.models import AuditEntry
from dashboard.queries.access import Access
from dashboard.schedulers.changes import Availability

# Pages show the buttons in the order of these modules, and of the classes within each.
ACTIONS: dict[str, type[Action]] = {
    action.name: action
    for module in (queues, workloads, undo)
    for action in vars(module).values()
    if isinstance(action, type) and issubclass(action, Action) and hasattr(action, "name")
}


def availabilities(obj: Actionable) -> dict[type[Action], Availability]:
    """Return the actions for this type of object, each with whether it suits the object now."""
    operations = {}
    if not isinstance(obj, AuditEntry):
        operations = obj.adapter.actor.operations_for(obj.record, obj.installation.setup)
    applicable = (action for action in ACTIONS.values() if isinstance(obj, action.applies_to))
    return {action: action.availability(obj, operations) for action in applicable}


def has_role_for(access: Access, obj: Actionable, name: object) -> bool:
    """Tell whether the user's role allows the action. The user must already see `obj`.

    `name` is what the client sent, and may be of any type."""
    if access.may_act(obj.cluster):
        return True
    action = _action_named(obj, name)
    if action is undo.Undo and isinstance(obj, AuditEntry):
        action = ACTIONS[obj.what]
    is_for_members = action is not None and action.is_for_members
    return is_for_members and access.is_member(obj.cluster, obj.namespace)


def is_permitted(access: Access, obj: Actionable, name: object) -> bool:
    """Tell whether the user's role or Kubernetes RBAC allows the action."""
    try:
        require_permission(access, obj, name)
    except NotAllowed:
        return False
    return True


def require_permission(access: Access, obj: Actionable, name: object) -> None:
    """Raise NotAllowed unless a role or RBAC allows the action.

    For RBAC, this checks only the action's usual requests. Its plan is later checked in full."""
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
    rights.require_rbac(access, obj.cluster, (right for _, right in needed))


def _action_named(obj: Actionable, name: object) -> type[Action] | None:
    action = ACTIONS.get(name) if isinstance(name, str) else None
    return action if action and isinstance(obj, action.applies_to) else None


def find_action(access: Access, obj: Actionable, name: str) -> type[Action]:
    """Return the named action. Raise ActionError if it is forbidden or does not suit `obj`."""
    require_permission(access, obj, name)
    available = availabilities(obj)
    if ACTIONS.get(name) not in available:
        choices = join_all(action.name for action in available if not available[action].why_not)
        raise ActionError(f"There is no such action here. There is {choices}.")
    if why_not := available[ACTIONS[name]].why_not:
        raise ActionError(why_not)
    return ACTIONS[name]
