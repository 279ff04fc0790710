"""Refuses forms once the database has moved past this release."""

from django.db import connection
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin

from dashboard.database.write_guard import require_writable


class RefuseFormsMiddleware(MiddlewareMixin):
    """Their writes would be refused anyway, but a sign-in would blame too many attempts."""

    def process_request(self, request: HttpRequest) -> None:
        if request.method == "POST" and not request.path_info.startswith("/api/"):
            require_writable(connection)
