"""Signs users in with a password, a one-time link, an authenticating proxy or OpenID Connect."""

import logging
from datetime import timedelta
from typing import Any

from allauth.account.adapter import get_adapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount import adapter as social
from allauth.socialaccount.providers.base import AuthProcess
from allauth.socialaccount.providers.openid_connect import views as protocol
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods
from requests import RequestException

from dashboard.accounts import claims
from dashboard.accounts.sign_in import LinkTokens, next_page
from dashboard.views.errors import refusal

logger = logging.getLogger(__name__)

_ANONYMOUS_PATHS = ("/readyz", "/metrics")
# This session key lets the user set a new password without the old one.
CAME_BY_LINK = "came-by-link"
_THROTTLED = "too_many_login_attempts"
_PROVIDER_FAILED = (
    "Single sign-on failed: the provider could not be reached, or its answer was not valid. "
    "Try again. Queuedeck's log has the details."
)
# All but the first are raised for a response that lacks a field or has an unexpected structure.
_PROVIDER_ERRORS = (RequestException, KeyError, TypeError, AttributeError)


class ProxySignInMiddleware(MiddlewareMixin):
    """Takes the user from each request's headers. It starts no session that could outlast them.

    A session comes first, so that a local admin can still sign in behind the proxy."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if not (settings.PROXY_USER_HEADER and vars(request).get("is_from_trusted_proxy")):
            return None
        if request.path_info in _ANONYMOUS_PATHS or request.user.is_authenticated:
            return None
        try:
            if name := _header(request, settings.PROXY_USER_HEADER):
                listed = _header(request, settings.PROXY_GROUPS_HEADER).split(",")
                groups = [group.strip() for group in listed if group.strip()]
                request.user = claims.user_from_proxy(name, groups)
                vars(request)["is_signed_in_by_proxy"] = True
        except claims.SignInRefused as error:
            return refusal(request, 403, "Not allowed", str(error))
        return None


def _header(request: HttpRequest, name: str) -> str:
    """Return a header as UTF-8, which proxies write, though WSGI decodes it as Latin-1."""
    try:
        return request.headers.get(name, "").encode("latin-1").decode().strip()
    except UnicodeError as error:
        raise claims.SignInRefused(f"The proxy's {name} is not UTF-8.") from error


class PasswordForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self.user_cache = get_adapter().authenticate(self.request, **self.cleaned_data)
            if self.user_cache is None:
                raise ValidationError("That name and password do not match.")
        return self.cleaned_data


class SignInView(LoginView):
    template_name = "access/sign_in.html"
    form_class = PasswordForm

    def get_redirect_url(self, request: HttpRequest | None = None) -> str:
        return next_page(request or self.request)

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        provider = settings.OIDC_CLIENT and settings.OIDC_CLIENT["name"]
        return super().get_context_data(**context, provider=provider)

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        is_throttled = form.has_error("__all__", _THROTTLED)
        context = self.get_context_data(form=form, is_throttled=is_throttled)
        return self.render_to_response(context, status=429 if is_throttled else 200)


@login_not_required
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def sign_in_by_link(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    """Sign in only on a POST, since chats and mail scanners fetch the links that they see."""
    users = User.objects.filter(pk=user_id, is_active=True)
    if request.method != "POST":
        user = users.first()
        if not LinkTokens().check_token(user, token):
            return _refuse_link(request, user)
        response = render(request, "access/sign_in_link.html", {"person": user})
        # This keeps the token out of Referer headers. With `no-referrer`, the browser would send
        # the form with `Origin: null`, which fails the CSRF check.
        response["Referrer-Policy"] = "strict-origin"
        return response
    with transaction.atomic():
        user = users.select_for_update().first()
        if not LinkTokens().check_token(user, token):
            return _refuse_link(request, user)
        login(request, user)
    request.session[CAME_BY_LINK] = True
    return redirect("cascade")


def _refuse_link(request: HttpRequest, owner: User | None) -> HttpResponse:
    cause = "That link has been used, has expired, or was withdrawn. Only the newest link works."
    if not request.user.is_authenticated:
        advice = "Ask an admin for a new one, or run `queuedeck link USER`."
        messages.error(request, f"{cause} {advice}")
        return redirect("sign-in")
    if request.user != owner:
        messages.error(request, f"{cause} You are still {request.user}.")
    return redirect("cascade")


@login_not_required
@require_GET
@never_cache
def redirect_to_provider(request: HttpRequest) -> HttpResponse:
    """Redirect to the provider on a GET, as the CSP's `form-action` blocks a form's redirect."""
    if not settings.OIDC_CLIENT:
        raise Http404
    provider = social.get_adapter().get_provider(request, settings.OIDC_CLIENT["provider_id"])
    next_url = next_page(request) or None
    try:
        response: HttpResponse = provider.redirect(request, AuthProcess.LOGIN, next_url=next_url)
    except _PROVIDER_ERRORS as error:
        return _report_failure(request, _PROVIDER_FAILED, repr(error))
    return response


@login_not_required
@require_GET
@never_cache
def callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        response: HttpResponse = protocol.callback(request, provider_id)
    except _PROVIDER_ERRORS as error:
        return _report_failure(request, _PROVIDER_FAILED, repr(error))
    return response


class Adapter(social.DefaultSocialAccountAdapter):
    """Each hook ends the request, so allauth stores no claim and offers no sign-up."""

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        data = sociallogin.account.extra_data
        try:
            user = claims.user_from_oidc(data["id_token"], data.get("userinfo", {}))
        except claims.SignInRefused as error:
            raise ImmediateHttpResponse(_report_failure(request, str(error), str(error))) from error
        login(request, user)
        # Groups are read only at sign-in, so this bounds how long an old one counts.
        request.session.set_expiry(timedelta(hours=settings.OIDC_SESSION_HOURS))
        raise ImmediateHttpResponse(redirect(sociallogin.state.get("next") or "cascade"))

    def on_authentication_error(self, request: HttpRequest, provider: Any, **details: Any) -> None:
        error = details.get("exception")
        if request.GET.get("error") == "access_denied":
            message = "The provider did not let you in, or you cancelled."
        elif error or "error" in request.GET:
            message = _PROVIDER_FAILED
        else:
            message = "That sign-in has expired, or began in another browser. Try again."
        reported = [request.GET.get(name) for name in ("error", "error_description")]
        cause = [part for part in (error, error and error.__cause__, *reported) if part]
        raise ImmediateHttpResponse(_report_failure(request, message, repr(cause or message)))


def _report_failure(request: HttpRequest, message: str, cause: str) -> HttpResponse:
    logger.warning("Single sign-on failed: %.1000s", cause)
    messages.error(request, message)
    return redirect("sign-in")
