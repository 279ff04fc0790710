"""Checks that RBAC would let a user send an action's requests themselves."""

from collections.abc import Iterable

from dashboard.actions.errors import NotAllowed, Unavailable
from dashboard.domain.quantity import join_few
from dashboard.kube.kinds import Right
from dashboard.models import ActionStep, Cluster, Queue
from dashboard.models.audit import Target
from dashboard.queries import rbac
from dashboard.queries.access import Access
from dashboard.schedulers.changes import WriteRequest


def require_rbac(
    access: Access, cluster: Cluster, rights: Iterable[Right], max_age: float = rbac.RENEW_SECONDS
) -> None:
    """Raise NotAllowed unless the cluster has lately said that the user has all these rights."""
    try:
        _review(access, cluster, rights, max_age)
    except rbac.ReviewFailed as error:
        raise NotAllowed(str(error)) from error


def lacks_rights(access: Access, cluster: Cluster, rights: Iterable[Right]) -> bool:
    """Tell whether the user is known to lack a right. A review that fails does not show that."""
    user = access.kubernetes_user(cluster)
    try:
        return user is None or bool(rbac.missing_rights(cluster, user, rights))
    except rbac.ReviewFailed:
        return False


def require_visible(access: Access, targets: Iterable[Target]) -> None:
    """Raise NotAllowed unless the user sees every queue, since the preview names them all."""
    if not all(access.sees_queue(target) for target in targets if isinstance(target, Queue)):
        raise NotAllowed("That also changes queues that you do not see. Ask an admin to do it.")


def require_for_step(step: ActionStep, requests: Iterable[WriteRequest]) -> None:
    """Review the user's rights again just before a step is sent, which may be days later.

    A step that only reverts this action's own change is sent without a review."""
    entry = step.entry
    if not entry.kubernetes_user or step.is_workaround or step.tidies_up:
        return
    if entry.user is None:
        raise NotAllowed(f"{entry.who} is no longer a user.")
    access = Access(entry.user)
    if not access.may_act(entry.cluster):
        try:
            _review(access, entry.cluster, (request.right for request in requests), max_age=0)
        except rbac.ReviewFailed as error:
            raise Unavailable(str(error)) from error


def _review(access: Access, cluster: Cluster, rights: Iterable[Right], max_age: float) -> None:
    user = access.kubernetes_user(cluster)
    if user is None:
        raise NotAllowed(f"{access.user} has no rights from Kubernetes RBAC on {cluster}.")
    if missing := rbac.missing_rights(cluster, user, rights, max_age=max_age):
        named = join_few(map(str, missing), most=3)
        raise NotAllowed(
            f"On {cluster}, the Kubernetes user {user.username} lacks {named}. "
            "This action takes that right, or an admin's role in Queuedeck."
        )
