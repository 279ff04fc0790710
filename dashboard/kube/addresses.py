"""The addresses of an API server and of the proxy, if any, through which kubectl would reach it."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from urllib3.util import parse_url

from dashboard.kube.errors import NotConfigured
from dashboard.kube.redaction import Confidential

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Address(Confidential, frozen=True):
    url: str  # It has no user or password, and so may be shown.
    scheme: str
    host: str
    port: int
    userinfo: str  # As in the URL: `user:password`, percent-encoded.

    @property
    def is_secure(self) -> bool:
        return self.scheme == "https"

    @property
    def username(self) -> str:
        return unquote(self.userinfo.partition(":")[0])

    @property
    def password(self) -> str:
        return unquote(self.userinfo.partition(":")[2])

    @property
    def basic_authorization(self) -> str:
        """It is empty if the URL names no user."""
        username, _, password = map(unquote_to_bytes, self.userinfo.partition(":"))
        return basic_authorization(username, password) if self.userinfo else ""


def basic_authorization(username: bytes, password: bytes) -> str:
    return f"Basic {b64encode(username + b':' + password).decode()}"


def server_address(text: str) -> Address:
    return _parse(text, "The cluster's server in the kubeconfig", ("https", "http"))


def proxy_for(server: Address, proxy_url: str) -> Address | None:
    """A cluster's `proxy-url` holds for any server. Without one, the environment decides."""
    if proxy_url:
        return _parse(proxy_url, "The cluster's proxy-url in the kubeconfig", tuple(_DEFAULT_PORTS))
    variable = f"{server.scheme.upper()}_PROXY"
    if not _environment(variable) or _is_reached_directly(server):
        return None
    return _parse(_environment(variable), variable, tuple(_DEFAULT_PORTS))


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> Address:
    """The text may hold a password, so no error quotes it."""
    text = text.strip()
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        userinfo, _, host_and_port = parts.netloc.rpartition("@")
        if parts.scheme in schemes and parts.hostname and not _may_have_cut_password(parts):
            path = parts.path.rstrip("/").replace("%40", "@")  # kubectl sends it so.
            url = f"{parts.scheme}://{host_and_port}{path}"
            port = parse_url(url).port or _DEFAULT_PORTS[parts.scheme]
            return Address(url, parts.scheme, parts.hostname, port, userinfo)
    raise NotConfigured(
        f"{what} is not a valid URL. Its scheme must be one of {', '.join(schemes)}, "
        "and a password in it must be percent-encoded, as must an @ in its path (%40)."
    )


def _may_have_cut_password(parts: SplitResult) -> bool:
    """A / or # in a password ends the host early, so `me:12/34@host` has a port and a path.

    They would be shown. An address, or a name with a dot before a port, is taken for a host."""
    host = parts.hostname or ""
    is_host = host == "localhost" or _ip(host) is not None or bool("." in host and parts.port)
    has_later_at = "@" in parts.path + parts.query + parts.fragment
    return has_later_at and ":" in parts.netloc and ("@" in parts.netloc or not is_host)


def _environment(variable: str) -> str:
    return os.environ.get(variable) or os.environ.get(variable.lower(), "")


def _is_reached_directly(server: Address) -> bool:
    """Follow Go's rules, from which those of Python's own libraries differ."""
    ip = _ip(server.host)
    if server.host == "localhost" or (ip and ip.is_loopback):
        return True
    rules = (rule.strip() for rule in _environment("NO_PROXY").lower().split(","))
    return any(_matches(rule, server) for rule in rules if rule)


def _matches(rule: str, server: Address) -> bool:
    """A rule of NO_PROXY is `*`, a CIDR block, or an address or domain with an optional port."""
    if rule == "*":
        return True
    ip = _ip(server.host)
    if "/" in rule:
        with suppress(ValueError):
            return ip is not None and ip in ip_network(rule, strict=False)
        return False
    if with_port := re.fullmatch(r"(\[.+\]|[^:]+):(\d+)", rule):
        if with_port[2] != str(server.port):
            return False
        rule = with_port[1].strip("[]")
    if ip:
        return ip == _ip(rule)
    if rule.startswith((".", "*.")):  # It stands for the subdomains alone.
        return server.host.endswith(rule.removeprefix("*"))
    return server.host == rule or server.host.endswith(f".{rule}")


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        ip = ip_address(host)
    except ValueError:
        return None
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip
