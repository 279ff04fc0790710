"""Refusals and failures: a page for people, and JSON under `/api/`."""

import sys

from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from dashboard.views.frame import render_page

_BAD_REQUESTS: dict[type, str] = {
    DisallowedHost: "Queuedeck is not set up for this host name. Its admins can name it in "
    "QUEUEDECK_URL or QUEUEDECK_ALLOWED_HOSTS.",
    RequestDataTooBig: "The request is larger than the limit of 8 MiB.",
    TooManyFieldsSent: "The request has more than 2,000 fields.",
}


def refusal(request: HttpRequest, status: int, title: str, detail: str) -> HttpResponse:
    """It needs neither the database nor a user."""
    if request.path_info.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status)
    page = render_to_string("errors/refusal.html", {"title": title, "detail": detail})
    return HttpResponse(page, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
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
    if isinstance(sys.exception(), OperationalError | InterfaceError):
        detail = "The database is down, busy or full. Try again in a moment."
        if request.method == "POST":
            detail += " If this was to change something, check first whether it did."
        response = refusal(request, 503, "Queuedeck cannot use its database", detail)
        response["Retry-After"] = "5"
        return response
    detail = "Try again in a moment. The server's log has the details."
    return refusal(request, 500, "Queuedeck failed to answer", detail)
