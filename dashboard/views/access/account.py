"""Shows a user their own roles, and lets them manage their API tokens and password."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts import tokens
from dashboard.accounts.trail import What, note
from dashboard.views.access.forms import TokenForm, is_resubmitted, render_form_page
from dashboard.views.access.origins import grant_origins, rbac_origins
from dashboard.views.access.sign_in import CAME_BY_LINK
from dashboard.views.frame import access_of


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def account_page(request: HttpRequest) -> HttpResponse:
    access, action, secret = access_of(request), request.POST.get("action"), ""
    user = access.user
    form = TokenForm(user, request.POST if action == "token" else None)
    if form.is_valid():
        name, days, scope = (form.cleaned_data[field] for field in ("name", "days", "scope"))
        with transaction.atomic():
            if is_resubmitted(request):
                messages.warning(request, "That form has made its token already, and no other.")
                return redirect("account")
            # No redirect follows, as the token would have to be kept for it.
            secret = tokens.make(str(user), user, name, days, scope == "read")
        form = TokenForm(user, None)
    password = _password_form(request, request.POST if action == "password" else None)
    if password and password.is_valid():
        with transaction.atomic():
            password.save()
            note(str(user), What.PASSWORD_SET, user)
        update_session_auth_hash(request, user)
        request.session.pop(CAME_BY_LINK, None)
        messages.success(request, "Your password is set. Your other browsers are signed out.")
        return redirect("account")
    context = {
        "form": form,
        "password": password,
        "secret": secret,
        "origins": grant_origins(access) + rbac_origins(access),
        "tokens": user.tokens.order_by("-pk"),
        "revoking": "token-revoke",
        "api": request.build_absolute_uri(reverse("api:clusters")),
    }
    return render_form_page(request, "account", context)


def _password_form(request: HttpRequest, data: Any) -> "SetPasswordForm[Any] | None":
    """Return the form that sets the user's password, or None if they sign in by a provider."""
    user = access_of(request).user
    if hasattr(user, "identity"):  # A password would outlast their removal at the provider.
        return None
    needs_old = user.has_usable_password() and CAME_BY_LINK not in request.session
    form = (PasswordChangeForm if needs_old else SetPasswordForm)(user, data)
    for field in form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)
    form.fields["new_password2"].label = "Once more"
    return form


@require_POST
def revoke_token(request: HttpRequest, id: int) -> HttpResponse:
    user = access_of(request).user
    token = get_object_or_404(user.tokens, pk=id)
    tokens.revoke(str(user), token)
    messages.success(request, f"The token “{token}” is revoked.")
    return redirect("account")


@require_safe
@never_cache
def wait_for_access(request: HttpRequest) -> HttpResponse:
    """Reload the page that says that the user has no role, or no cluster, once they have one."""
    access = access_of(request)
    has_access = access.grants if "role" in request.GET else access.visible_clusters
    return HttpResponseClientRefresh() if has_access else HttpResponse()
