"""Signing in: with a password, or with a one-time link."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET
from django_htmx.http import HttpResponseClientRefresh


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """Every view needs a user unless it says otherwise."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers:  # Or the page would go on showing old data.
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)


class _LinkTokens(PasswordResetTokenGenerator):
    """A token holds until the user next signs in, however soon that is."""

    key_salt = "queuedeck.sign-in-link"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        return f"{user.pk} {user.password} {user.last_login} {timestamp}"


def sign_in_path(user: User) -> str:
    return reverse("sign-in-link", args=[user.pk, _LinkTokens().make_token(user)])


@login_not_required
@require_GET
@never_cache
@transaction.atomic
def sign_in_by_link(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    user = User.objects.select_for_update().filter(pk=user_id, is_active=True).first()
    if user and _LinkTokens().check_token(user, token):
        login(request, user)
    elif not request.user.is_authenticated:
        messages.error(
            request,
            "That link has been used, or has expired. `queuedeck link USER` prints a new one.",
        )
        return redirect("sign-in")
    elif request.user != user:
        messages.error(
            request, f"That link has been used, or has expired. You are still {request.user}."
        )
    return redirect("cascade")
