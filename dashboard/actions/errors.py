"""Defines the errors that stop an action. Their messages are shown to the user."""

from http import HTTPStatus

from dashboard.kube import errors as kube
from dashboard.kube.kinds import Right
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.lookups.redaction import Redactor

_CONNECTION_ERRORS = (kube.NoAnswer, kube.NotConfigured, kube.Unauthorized, kube.Unreachable)
_TRANSIENT_ERRORS = (*_CONNECTION_ERRORS, kube.ServerFailed, kube.Throttled)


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
    """The setting has changed since the user or an earlier step saw it."""

    code = "changed"


class Gone(Conflict):
    """The object was deleted, and may have been created again."""

    code = "gone"


class Busy(Conflict):
    """The object's status changes faster than Queuedeck can patch it."""


class Reverted(Conflict):
    """The change was accepted, but something reverted it at once."""


class ClusterFailed(ActionError):
    """The message may name Queuedeck's identity and other teams' objects. `summary` does not."""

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
    error: kube.KubeError, scheduler: str, identity: str = "", right: Right | None = None
) -> ClusterFailed:
    """Classify a failure by its message, as a 403 or a 500 may come from a webhook or policy."""
    message = error.server_message
    if "failed calling webhook" in message or "conversion webhook" in message:
        return SchedulerDown(
            "A webhook does not answer, so nothing was changed. Check that "
            f"{scheduler} is running. The cluster said: {message}"
        )
    if "denied the request" in message or "denied request" in message:
        return Denied(f"{Denied.summary} It said: {message}")
    if isinstance(error, kube.Forbidden) and right:
        return MissingRight(f"Queuedeck lacks a right: grant {identity} {right}. {error}")
    return (Unavailable if isinstance(error, _TRANSIENT_ERRORS) else ClusterFailed)(str(error))


def message_for(error: ActionError, access: Access, cluster: Cluster) -> str:
    """Return the error's message without anything that this user may not see."""
    if isinstance(error, ClusterFailed) and not access.sees_all(cluster):
        return f"{error.summary} Ask an admin for the cause."
    return Redactor(access, cluster, "").without_queues(str(error))
