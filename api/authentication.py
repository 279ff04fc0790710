"""Authenticates API requests, checks what their token allows, and limits their rate."""

from typing import Any

from django.contrib.auth.models import User
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.permissions import SAFE_METHODS, IsAuthenticated
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from dashboard.accounts import sign_in, tokens
from dashboard.models import ApiToken


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ApiToken] | None:
        secret = tokens.bearer_token(request.headers.get("Authorization", ""))
        if secret is None:
            return None
        try:
            token = tokens.authenticate(secret)
        except tokens.InvalidToken as error:
            raise AuthenticationFailed(str(error)) from error
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class IsAllowed(IsAuthenticated):
    """Refuses a read-only token's writes. A view whose POST only reads uses `IsAuthenticated`."""

    def has_permission(self, request: Request, view: Any) -> bool:
        is_read_only = isinstance(request.auth, ApiToken) and request.auth.is_read_only
        if is_read_only and request.method not in SAFE_METHODS:
            raise PermissionDenied({"detail": "This token is read-only.", "code": "not-allowed"})
        return super().has_permission(request, view)


class RateLimit(BaseThrottle):
    def allow_request(self, request: Request, view: Any) -> bool:
        self._wait = sign_in.seconds_to_wait(request)
        return not self._wait

    def wait(self) -> int:
        return self._wait


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"
    priority = 2

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        where = "From your account's page, or from `queuedeck token USER`."
        return {"type": "http", "scheme": "bearer", "description": where}
