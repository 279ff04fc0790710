"""Sign-in by an authenticating proxy, such as oauth2-proxy."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from dashboard.accounts import claims
from dashboard.views.errors import refusal

_NEED_NO_USER = ("/readyz", "/metrics")


class ProxySignInMiddleware(MiddlewareMixin):
    """Takes the user from each request's headers. It starts no session that could outlast them.

    A session comes first, so that a local admin can still sign in behind the proxy."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if not (settings.PROXY_USER_HEADER and vars(request).get("is_from_trusted_proxy")):
            return None
        if request.path_info in _NEED_NO_USER or request.user.is_authenticated:
            return None
        try:
            if name := _header(request, settings.PROXY_USER_HEADER):
                listed = _header(request, settings.PROXY_GROUPS_HEADER).split(",")
                groups = [group.strip() for group in listed if group.strip()]
                request.user = claims.user_behind_proxy(name, groups)
                vars(request)["is_signed_in_by_proxy"] = True
        except claims.Refused as error:
            return refusal(request, 403, "Not allowed", str(error))
        return None


def _header(request: HttpRequest, name: str) -> str:
    """WSGI decodes a header as Latin-1, and a proxy writes UTF-8."""
    try:
        return request.headers.get(name, "").encode("latin-1").decode().strip()
    except UnicodeError as error:
        raise claims.Refused(f"The proxy's {name} is not UTF-8.") from error
