"""Why an action was not carried out. Each message is for the user."""

from http import HTTPStatus

from dashboard.kube.errors import (
    Forbidden,
    KubeError,
    NoAnswer,
    NotConfigured,
    ServerFailed,
    Throttled,
    Unauthorized,
    Unreachable,
)
from dashboard.kube.kinds import Right
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.lookups.redaction import Discretion

_TRANSIENT_ERRORS = (NoAnswer, NotConfigured, ServerFailed, Throttled, Unauthorized, Unreachable)


class ActionError(Exception):
    status = HTTPStatus.BAD_REQUEST
    code = "not-offered"


class NotAllowed(ActionError):
    status = HTTPStatus.FORBIDDEN
    code = "not-allowed"


class Conflict(ActionError):
    status = HTTPStatus.CONFLICT
    code = "conflict"


class Changed(Conflict):
    """The setting is no longer as it was seen."""

    code = "changed"


class Gone(Conflict):
    """The object was deleted, and may have been made again."""

    code = "gone"


class Busy(Conflict):
    """Its status changes faster than we can patch it."""


class Reverted(Conflict):
    """Something reverts the change at once."""


class ClusterFailed(ActionError):
    """Its message may name our identity and other teams' objects. `summary` names neither."""

    status = HTTPStatus.BAD_GATEWAY
    code = "cluster-failed"
    summary = "The cluster did not carry it out."


class Unavailable(ClusterFailed):
    """Nothing was changed, and a later try may work."""

    code = "unavailable"
    summary = "The cluster cannot be reached."


class SchedulerDown(Unavailable):
    code = "scheduler-down"
    summary = "The scheduler does not answer."


class Denied(ClusterFailed):
    code = "denied"
    summary = "A webhook or policy of the cluster refused it."


class MissingRight(ClusterFailed):
    code = "missing-right"
    summary = "Queuedeck lacks a right on the cluster."


class OutcomeUnknown(ClusterFailed):
    code = "outcome-unknown"
    summary = "The outcome is unknown until a poll tells."


def as_action_error(
    error: KubeError, scheduler: str, identity: str = "", right: Right | None = None
) -> ClusterFailed:
    """A 403 is not always RBAC, and a 500 not always the API server's own."""
    words = error.words
    if "failed calling webhook" in words or "conversion webhook" in words:
        return SchedulerDown(
            "A webhook does not answer, so nothing was changed. Check that "
            f"{scheduler} is running. The cluster said: {words}"
        )
    if "denied the request" in words or "denied request" in words:
        return Denied(f"{Denied.summary} It said: {words}")
    if isinstance(error, Forbidden) and right:
        return MissingRight(f"Queuedeck lacks a right: grant {identity} {right}. {error}")
    return (Unavailable if isinstance(error, _TRANSIENT_ERRORS) else ClusterFailed)(str(error))


def message_for(error: ActionError, access: Access, cluster: Cluster) -> str:
    if isinstance(error, ClusterFailed) and not access.sees_all(cluster):
        return f"{error.summary} Ask an admin for the cause."
    return Discretion(access, cluster, "").without_queues(str(error))
