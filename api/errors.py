from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rest_framework.exceptions import (
    AuthenticationFailed,
    NotAuthenticated,
    Throttled,
    ValidationError,
)
from rest_framework.response import Response
from rest_framework.views import exception_handler

from dashboard.accounts.rates import seconds_to_wait
from dashboard.domain.edits import BadField
from dashboard.queries.times import BadParameters


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, BadParameters):
        error = ValidationError(error.problems)
    elif isinstance(error, BadField):
        error = ValidationError({error.name: [str(error)]})
    # DRF refuses a stranger before it asks the throttles.
    elif isinstance(error, NotAuthenticated | AuthenticationFailed) and (
        wait := seconds_to_wait(context["request"])
    ):
        error = Throttled(wait)
    return exception_handler(error, context)


@contextmanager
def refusing_deep_bodies() -> Iterator[None]:
    """Around whatever reads the request's body."""
    try:
        yield
    except RecursionError as error:
        raise ValidationError({"detail": "The body is nested too deeply."}) from error
