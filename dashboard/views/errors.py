"""Refuses requests that may not pass, and shows refusals and failures as a page or as JSON."""

import sys
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.sessions.exceptions import SessionInterrupted
from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent
from django.db import Error, InterfaceError, OperationalError, ProgrammingError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts.sign_in import seconds_to_wait
from dashboard.database.write_guard import WritesRefused, require_writable
from dashboard.views.base import render_page

_BEING_UPGRADED = "Queuedeck is being upgraded"
_BAD_REQUESTS: dict[type, str] = {
    DisallowedHost: "Queuedeck is not set up for this host name. Its admins can name it in "
    "QUEUEDECK_URL or QUEUEDECK_ALLOWED_HOSTS.",
    RequestDataTooBig: "The request is larger than the limit of 8 MiB.",
    TooManyFieldsSent: "The request has more than 2,000 fields.",
}


def refusal(request: HttpRequest, status: int, title: str, detail: str) -> HttpResponse:
    """Return an error as a page, or as JSON for the API. This needs no database and no user."""
    if request.path_info.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status)
    page = render_to_string("errors/refusal.html", {"title": title, "detail": detail})
    return HttpResponse(page, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    # Django takes any failure to save a session for a sign-out in another request.
    if isinstance(exception, SessionInterrupted) and (response := _upgrade_response(request)):
        return response
    detail = _BAD_REQUESTS.get(type(exception), "The request is malformed.")
    return refusal(request, 400, "Bad request", detail)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    context = {"title": "Not allowed", "detail": str(exception)}
    return render(request, "errors/refusal.html", context, status=403)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    detail = (
        "Nothing was done, as the form may not have come from this site. Load it anew, and send "
        f"it again. Behind a proxy, QUEUEDECK_URL must be the address in the browser. ({reason})"
    )
    return refusal(request, 403, "The form was refused", detail)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith("/api/"):
        return JsonResponse({"detail": "Not found."}, status=404)
    if request.user.is_authenticated:
        return render_page(request, "errors/not_found.html", [], {}, 404)
    return render(request, "errors/not_found.html", status=404)


def server_error(request: HttpRequest) -> HttpResponse:
    error = sys.exception()
    if isinstance(error, WritesRefused):
        return _unavailable(request, _BEING_UPGRADED, str(error))
    # A later release's migration may have dropped a column that this one reads.
    is_missing_column = isinstance(error, ProgrammingError) or "no such" in str(error)
    if is_missing_column and (response := _upgrade_response(request)):
        return response
    if isinstance(error, OperationalError | InterfaceError):
        detail = "The database is down, busy or full. Try again in a moment."
        if request.method == "POST":
            detail += " If this was to change something, check first whether it did."
        return _unavailable(request, "Queuedeck cannot use its database", detail)
    detail = "Try again in a moment. The server's log has the details."
    return refusal(request, 500, "Queuedeck failed to answer", detail)


def _upgrade_response(request: HttpRequest) -> HttpResponse | None:
    """Return a 503 response if a later release has migrated the database, or else None."""
    try:
        require_writable(connection)
    except WritesRefused as error:
        return _unavailable(request, _BEING_UPGRADED, str(error))
    except Error:
        pass
    return None


def _unavailable(request: HttpRequest, title: str, detail: str) -> HttpResponse:
    response = refusal(request, 503, title, detail)
    response["Retry-After"] = "5"
    return response


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """Every view needs a user unless it says otherwise."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers:  # After a redirect, the page would keep its old data.
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)


class RateLimitMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        is_exempt = request.path_info.startswith(("/api/", "/readyz"))
        if is_exempt or not (wait := seconds_to_wait(request)):
            return None
        detail = f"The limit is {settings.REQUESTS_PER_MINUTE:,} a minute. Try again in {wait} s."
        response = refusal(request, 429, "Too many requests", detail)
        response["Retry-After"] = str(wait)
        return response


class ReviewWarningMiddleware(MiddlewareMixin):
    """Adds a Warning header, as Kubernetes does, if a failed review may have left rows out."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        access = vars(request).get("access")
        if access and "rbac_visibility" in vars(access) and access.has_failed_review:
            text = "A cluster could not be asked what RBAC allows you, and so gives no rights."
            response["Warning"] = f'299 - "{text}"'
        return response
