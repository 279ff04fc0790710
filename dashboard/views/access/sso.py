"""Implements single sign-on: allauth speaks OpenID Connect, and `accounts.claims` keeps users."""

import logging
from datetime import timedelta
from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.providers.base import AuthProcess
from allauth.socialaccount.providers.openid_connect import views as protocol
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET
from requests import RequestException

from dashboard.accounts import claims
from dashboard.accounts.sign_in import next_page

logger = logging.getLogger(__name__)

_PROVIDER_FAILED = (
    "Single sign-on failed: the provider could not be reached, or its answer was not valid. "
    "Try again. Queuedeck's log has the details."
)
# All but the first are raised for a response that lacks a field or has an unexpected structure.
_PROVIDER_ERRORS = (RequestException, KeyError, TypeError, AttributeError)


@login_not_required
@require_GET
@never_cache
def redirect_to_provider(request: HttpRequest) -> HttpResponse:
    """Redirect to the provider on a GET, as the CSP's `form-action` blocks a form's redirect."""
    if not settings.OIDC_CLIENT:
        raise Http404
    provider = get_adapter().get_provider(request, settings.OIDC_CLIENT["provider_id"])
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


class Adapter(DefaultSocialAccountAdapter):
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
