from typing import Any

from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from dashboard.queries.times import BadParameters


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    told = ValidationError(error.problems) if isinstance(error, BadParameters) else error
    return exception_handler(told, context)
