from http import HTTPStatus


class ActionError(Exception):
    """Its message is for the user."""

    status = HTTPStatus.BAD_REQUEST


class NotAllowed(ActionError):
    status = HTTPStatus.FORBIDDEN


class Conflict(ActionError):
    status = HTTPStatus.CONFLICT


class ClusterFailed(ActionError):
    status = HTTPStatus.BAD_GATEWAY
