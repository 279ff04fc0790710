"""Whether to restart this process, and whether to send it requests."""

from functools import cache

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.database.write_guard import WritesRefused, require_known, require_writable


class RefuseFormsMiddleware(MiddlewareMixin):
    """Their writes would be refused anyway, but a sign-in would blame too many attempts."""

    def process_request(self, request: HttpRequest) -> None:
        if request.method == "POST" and not request.path_info.startswith("/api/"):
            require_writable(connection)


@login_not_required
@require_safe
def liveness(request: HttpRequest) -> HttpResponse:
    return _answer("ok")


class LivenessMiddleware(MiddlewareMixin):
    """Answers `/healthz` before a later middleware can ask the database who the user is."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        return liveness(request) if request.path_info == "/healthz" else None


@login_not_required
@require_safe
@never_cache
def readiness(request: HttpRequest) -> HttpResponse:
    """A failing cluster or broker does not count: the pages are where that is told."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT app, name FROM django_migrations")
            applied = set(cursor.fetchall())
    except Error:
        return _answer("The database cannot be read.", 503)
    if not applied >= _newest_migrations():
        return _answer("The database is out of date. Run `queuedeck migrate`.", 503)
    try:
        require_known(applied)
    except WritesRefused as refusal:
        # In a rolling upgrade, the old pods serve pages until the new ones are ready.
        return _answer(f"ok, but read-only. {refusal}")
    return _answer("ok")


@cache
def _newest_migrations() -> set[tuple[str, str]]:
    return set(MigrationLoader(None).graph.leaf_nodes())


def _answer(text: str, status: int = 200) -> HttpResponse:
    return HttpResponse(f"{text}\n", content_type="text/plain", status=status)
