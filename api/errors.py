"""Turns exceptions into the API's error responses, and lists those in the OpenAPI schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.views import exception_handler

from dashboard.accounts.sign_in import seconds_to_wait
from dashboard.domain.edits import BadField
from dashboard.queries.times import BadParameters

_UNAUTHENTICATED = (exceptions.NotAuthenticated, exceptions.AuthenticationFailed)
_PROPERTIES = {"detail": {"type": "string"}, "code": {"type": "string"}}
_REFUSAL = {"type": "object", "required": ["detail"], "properties": _PROPERTIES}
_BAD_REQUEST = {"type": "object", "description": "Messages by parameter or field, or a `detail`."}
_STATUSES = {
    "400": "A bad or unknown parameter or field.",
    "401": "No valid token or session.",
    "403": "Not yours to do.",
    "404": "No such object, or not yours to see.",
    "429": "Over the limit of requests. See `Retry-After`.",
    "503": "The database is down, busy or full.",
}
_STATUSES_WITH_BODY = {"415": "A body of a type that this endpoint does not take."}


def add_refusals(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Add the common error responses to each operation. This is a hook of drf-spectacular."""
    result["components"]["schemas"] |= {"Refusal": _REFUSAL, "BadRequest": _BAD_REQUEST}
    for path in result["paths"].values():
        for operation in path.values():
            statuses = _STATUSES | (_STATUSES_WITH_BODY if "requestBody" in operation else {})
            for status, description in statuses.items():
                name = "BadRequest" if status == "400" else "Refusal"
                body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
                response = {"description": description, "content": body}
                operation["responses"].setdefault(status, response)
    return result


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turn our own exceptions into DRF's, and let DRF build the response."""
    if isinstance(error, BadParameters):
        error = exceptions.ValidationError(error.problems)
    elif isinstance(error, BadField):
        error = exceptions.ValidationError({error.name: [str(error)]})
    # DRF refuses an unauthenticated request before it checks the throttles.
    elif isinstance(error, _UNAUTHENTICATED) and (wait := seconds_to_wait(context["request"])):
        error = exceptions.Throttled(wait)
    return exception_handler(error, context)


@contextmanager
def refusing_deep_bodies() -> Iterator[None]:
    """Answer 400 if parsing the request's body within this block exceeds the recursion limit."""
    try:
        yield
    except RecursionError as error:
        raise exceptions.ValidationError({"detail": "The body is nested too deeply."}) from error
