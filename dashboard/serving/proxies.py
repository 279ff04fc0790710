"""Works out who sent a request, and how, from what trusted proxies say of it."""

from collections.abc import Callable
from hashlib import sha256
from ipaddress import IPv4Address, IPv6Address, ip_address

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port

from dashboard.serving.monitoring import urlpatterns

_MONITORING_PATHS = {f"/{route.pattern}" for route in urlpatterns}


class ProxyMiddleware:
    """Applies the X-Forwarded headers of a trusted proxy to the request, and removes any others."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        meta = request.META
        names = ("HTTP_X_FORWARDED_FOR", "HTTP_X_FORWARDED_PROTO", "HTTP_X_FORWARDED_HOST")
        senders, scheme, host = (meta.pop(name, "") for name in names)
        is_trusted = _is_trusted(meta.get("REMOTE_ADDR", ""))
        vars(request)["is_from_trusted_proxy"] = is_trusted
        unverified = "" if is_trusted else senders
        if not is_trusted:
            senders = scheme = host = ""
        # Each proxy appends its own peer. Entries before the first untrusted one may be forged.
        for sender in map(_address, reversed(senders.split(","))):
            if sender is None or not _is_trusted(meta["REMOTE_ADDR"]):
                break
            meta["REMOTE_ADDR"] = str(sender)
        meta["queuedeck.client"] = _client_key(meta.get("REMOTE_ADDR", ""), unverified, is_trusted)
        if host:
            meta["HTTP_HOST"] = host.split(",")[0].strip()
        scheme = scheme.split(",")[0].strip().lower()
        if request.path_info in _MONITORING_PATHS:
            # The kubelet and Prometheus ask by an address that no setting can know beforehand.
            if _address(meta.get("HTTP_HOST", "")):
                meta["HTTP_HOST"] = "localhost"
            scheme = ""
        if scheme in ("http", "https"):
            meta["wsgi.url_scheme"] = scheme
        elif settings.BEHIND_TLS and not _is_direct_api_call(request):
            # Otherwise, a proxy that does not send the scheme would be redirected for ever.
            meta["wsgi.url_scheme"] = "https"
        return self.get_response(request)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    text = text.strip()
    try:
        address = ip_address(split_domain_port(text)[0].strip("[]") or text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_trusted(text: str) -> bool:
    sender = _address(text)
    return sender is not None and any(sender in network for network in settings.TRUSTED_PROXIES)


def _client_key(sender: str, forwarded_for: str, is_trusted: bool) -> str:
    """Return what tells this client from others in a rate limit, or nothing if nothing does.

    A peer that is not trusted may be an ingress that all users share, behind any number of load
    balancers. So its whole header is taken here. A lie in that gets round the limit for a client,
    but not round that for a user's name, and locks nobody else out."""
    peer = _address(sender)
    is_behind_proxy = bool(settings.PUBLIC_ORIGIN)
    if is_trusted or peer is None or (peer.is_global and not is_behind_proxy):
        return sender
    if forwarded_for:
        return sha256(f"{forwarded_for}, {peer}".encode()).hexdigest()
    return "" if is_behind_proxy else sender


def _is_direct_api_call(request: HttpRequest) -> bool:
    """Tell whether an API call bypassed the public URL, as by a Service. Its links must too."""
    host = split_domain_port(request.META.get("HTTP_HOST", ""))[0]
    public = split_domain_port(settings.SITE.netloc)[0]
    return request.path_info.startswith("/api/") and host != public
