"""What every page's request passes. The API has guards of its own."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts.rates import seconds_to_wait
from dashboard.views.errors import refusal


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """Every view needs a user unless it says otherwise."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers:  # Or the page would go on showing old data.
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)


class RateLimitMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if request.path_info.startswith(("/api/", "/readyz")):
            return None
        if not (wait := seconds_to_wait(request)):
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
            response["Warning"] = (
                '299 - "A cluster could not be asked what RBAC allows you, and so gives no rights."'
            )
        return response
