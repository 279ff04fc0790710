"""Signing in: with a password, or with a one-time link."""

from typing import Any

from allauth.account.adapter import get_adapter
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from dashboard.accounts.links import LinkTokens

CAME_BY_LINK = "came-by-link"  # In the session, which may then set a forgotten password.
_THROTTLED = "too_many_login_attempts"


class PasswordForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self.user_cache = get_adapter().authenticate(self.request, **self.cleaned_data)
            if self.user_cache is None:
                raise ValidationError("That name and password do not match.")
        return self.cleaned_data


class SignIn(LoginView):
    template_name = "access/sign_in.html"
    form_class = PasswordForm

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        provider = settings.OIDC_CLIENT and settings.OIDC_CLIENT["name"]
        return super().get_context_data(**context, provider=provider)

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        is_throttled = form.has_error("__all__", _THROTTLED)
        context = self.get_context_data(form=form, is_throttled=is_throttled)
        return self.render_to_response(context, status=429 if is_throttled else 200)


@login_not_required
@require_GET
@never_cache
@transaction.atomic
def sign_in_by_link(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    user = User.objects.select_for_update().filter(pk=user_id, is_active=True).first()
    if user and LinkTokens().check_token(user, token):
        if "ask" in request.GET:  # A chat's preview of the link must not use it up.
            return render(request, "access/sign_in_link.html", {"person": user})
        login(request, user)
        request.session[CAME_BY_LINK] = True
    elif not request.user.is_authenticated:
        messages.error(
            request,
            "That link has been used, or has expired. Ask an admin for a new one, or run "
            "`queuedeck link USER`.",
        )
        return redirect("sign-in")
    elif request.user != user:
        messages.error(
            request, f"That link has been used, or has expired. You are still {request.user}."
        )
    return redirect("cascade")
