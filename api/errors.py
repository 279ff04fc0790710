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
from dashboard.queries.times import BadParameters


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, BadParameters):
        error = ValidationError(error.problems)
    # DRF refuses a stranger before it asks the throttles.
    elif isinstance(error, NotAuthenticated | AuthenticationFailed) and (
        wait := seconds_to_wait(context["request"])
    ):
        error = Throttled(wait)
    return exception_handler(error, context)
