"""The actions. Each is one class, which the API, the form and validation all read."""

from dashboard.actions import rights
from dashboard.actions.catalog import holds, quota, undo, workloads
from dashboard.actions.catalog.base import Action, Addressee
from dashboard.actions.errors import ActionError, NotAllowed
from dashboard.domain.units import say_all
from dashboard.models import AuditEntry
from dashboard.queries.access import Access
from dashboard.schedulers.changes import Offer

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


def offers(addressee: Addressee) -> dict[type[Action], Offer]:
    """Return the actions for this type of object, each with whether it suits the object now."""
    operations = {}
    if not isinstance(addressee, AuditEntry):
        operations = addressee.adapter.actor.offers(addressee.record, addressee.installation.setup)
    return {
        action: action.offer(addressee, operations)
        for action in ACTIONS.values()
        if isinstance(addressee, action.applies_to)
    }


def has_role_for(access: Access, addressee: Addressee, name: object) -> bool:
    """Tell whether a grant allows it. The user sees `addressee`, and sent `name`."""
    if access.may_act(addressee.cluster):
        return True
    action = _named(addressee, name)
    if action is undo.Undo and isinstance(addressee, AuditEntry):
        action = ACTIONS[addressee.what]
    is_for_members = action is not None and action.is_for_members
    return is_for_members and access.is_member(addressee.cluster, addressee.namespace)


def may_ask(access: Access, addressee: Addressee, name: object) -> bool:
    try:
        require_right(access, addressee, name)
    except NotAllowed:
        return False
    return True


def require_right(access: Access, addressee: Addressee, name: object) -> None:
    """Where it is RBAC that allows the action, its plan is checked too, request by request."""
    if has_role_for(access, addressee, name):
        return
    action = _named(addressee, name) if addressee.cluster in access.rbac_clusters else None
    needed = action.needed_rights(addressee) if action else []
    if not needed:
        raise NotAllowed(
            f"Only an admin of {addressee.cluster} may do that. "
            "A member may deactivate and reactivate their own workloads."
        )
    rights.require_seen(access, (target for target, _ in needed))
    rights.require(access, addressee.cluster, (right for _, right in needed))


def _named(addressee: Addressee, name: object) -> type[Action] | None:
    action = ACTIONS.get(name) if isinstance(name, str) else None
    return action if action and isinstance(addressee, action.applies_to) else None


def find(access: Access, addressee: Addressee, name: str) -> type[Action]:
    """Return the action of that name, if the user may ask for it and the object has it."""
    require_right(access, addressee, name)
    offered = offers(addressee)
    if ACTIONS.get(name) not in offered:
        choices = say_all(action.name for action, offer in offered.items() if not offer.why_not)
        raise ActionError(f"There is no such action here. There is {choices}.")
    if why_not := offered[ACTIONS[name]].why_not:
        raise ActionError(why_not)
    return ACTIONS[name]
