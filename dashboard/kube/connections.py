"""Opens connections to an API server, with the TLS rules and the proxy that kubectl would use."""

import os
import re
import ssl
import tempfile
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

import urllib3
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import parse_url

from dashboard.kube.errors import Confidential, NotConfigured

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_PROXY_SCHEMES = tuple(_DEFAULT_PORTS)
_MAX_IDLE_CONNECTIONS = 32
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


class Address(Confidential, frozen=True):
    """Holds the parsed URL of an API server or a proxy."""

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
        """Return the Authorization header, or an empty string if the URL names no user."""
        username, _, password = map(unquote_to_bytes, self.userinfo.partition(":"))
        return basic_authorization(username, password) if self.userinfo else ""


def basic_authorization(username: bytes, password: bytes) -> str:
    return f"Basic {b64encode(username + b':' + password).decode()}"


def server_address(text: str) -> Address:
    return _parse_url(text, "The cluster's server in the kubeconfig", ("https", "http"))


def proxy_for(server: Address, proxy_url: str) -> Address | None:
    """Return the cluster's `proxy-url`, or else the proxy that the environment names, if any."""
    if proxy_url:
        return _parse_url(proxy_url, "The cluster's proxy-url in the kubeconfig", _PROXY_SCHEMES)
    variable = f"{server.scheme.upper()}_PROXY"
    if not _proxy_variable(variable) or _is_reached_directly(server):
        return None
    return _parse_url(_proxy_variable(variable), variable, _PROXY_SCHEMES)


def _parse_url(text: str, what: str, schemes: tuple[str, ...]) -> Address:
    """Parse the URL that `what` describes. It may hold a password, so no error quotes it."""
    text = text.strip()
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        userinfo, _, host_and_port = parts.netloc.rpartition("@")
        if parts.scheme in schemes and parts.hostname and not _may_have_cut_password(parts):
            path = parts.path.rstrip("/").replace("%40", "@")  # kubectl sends it so.
            url = f"{parts.scheme}://{host_and_port}{path}"
            port = parse_url(url).port or _DEFAULT_PORTS[parts.scheme]
            return Address(url, parts.scheme, parts.hostname, port, userinfo)
    problem = f"{what} is not a valid URL. Its scheme must be one of {', '.join(schemes)}"
    encoding = "a password in it must be percent-encoded, as must an @ in its path (%40)"
    raise NotConfigured(f"{problem}, and {encoding}.")


def _may_have_cut_password(parts: SplitResult) -> bool:
    """Tell whether a / or # in a password may have ended the host early.

    `me:12/34@host` parses with a port and a path, which messages would show. An IP address, or a
    name with a dot that has a port, is taken for a real host."""
    host = parts.hostname or ""
    is_host = host == "localhost" or _parse_ip(host) or ("." in host and parts.port)
    has_later_at = "@" in parts.path + parts.query + parts.fragment
    return has_later_at and ":" in parts.netloc and ("@" in parts.netloc or not is_host)


def _proxy_variable(variable: str) -> str:
    return os.environ.get(variable) or os.environ.get(variable.lower(), "")


def _is_reached_directly(server: Address) -> bool:
    """Tell whether to bypass the proxy, by Go's rules. Those of Python's libraries differ."""
    ip = _parse_ip(server.host)
    if server.host == "localhost" or (ip and ip.is_loopback):
        return True
    rules = (rule.strip() for rule in _proxy_variable("NO_PROXY").lower().split(","))
    return any(_matches_no_proxy(rule, server) for rule in rules if rule)


def _matches_no_proxy(rule: str, server: Address) -> bool:
    """Match a NO_PROXY rule: `*`, a CIDR block, or an address or domain with an optional port."""
    if rule == "*":
        return True
    ip = _parse_ip(server.host)
    if "/" in rule:
        with suppress(ValueError):
            return ip is not None and ip in ip_network(rule, strict=False)
        return False
    if with_port := re.fullmatch(r"(\[.+\]|[^:]+):(\d+)", rule):
        if with_port[2] != str(server.port):
            return False
        rule = with_port[1].strip("[]")
    if ip:
        return ip == _parse_ip(rule)
    if rule.startswith((".", "*.")):  # It stands for the subdomains alone.
        return server.host.endswith(rule.removeprefix("*"))
    return server.host == rule or server.host.endswith(f".{rule}")


def _parse_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        ip = ip_address(host)
    except ValueError:
        return None
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip


class Endpoint(Confidential, frozen=True):
    server: Address
    proxy: Address | None = None
    certificate_authority: bytes = b""  # Without one, the system's are trusted.
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    disable_compression: bool = False


class _SharedContext(ssl.SSLContext):
    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """Do nothing. urllib3 calls this for each connection, and OpenSSL does not allow a change
        to a context while another thread opens a connection with it."""


def open_pool(endpoint: Endpoint, certificate: str, key: str) -> urllib3.PoolManager:
    """Open a pool with the client's `certificate` and `key` in PEM, which may be empty."""
    options: dict[str, Any] = {"maxsize": _MAX_IDLE_CONNECTIONS, "retries": False}
    if endpoint.server.is_secure:
        context = _tls_context(endpoint, certificate, key)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options["server_hostname"] = endpoint.tls_server_name or None
    proxy = endpoint.proxy
    if proxy is None:
        return urllib3.PoolManager(**options)
    if proxy.scheme.startswith("socks5"):
        # kubectl always has the proxy resolve the server's name, which urllib3 calls socks5h.
        url = f"socks5h://{proxy.url.partition('://')[2]}"
        return SOCKSProxyManager(url, proxy.username, proxy.password, **options)
    if proxy.userinfo:
        options["proxy_headers"] = {"Proxy-Authorization": proxy.basic_authorization}
    if proxy.is_secure:  # kubectl applies the cluster's TLS settings to the proxy too.
        options["proxy_ssl_context"] = _tls_context(endpoint, certificate, key)
        options["proxy_assert_hostname"] = endpoint.tls_server_name or None
    return urllib3.ProxyManager(proxy.url, **options)


def _tls_context(endpoint: Endpoint, certificate: str, key: str) -> ssl.SSLContext:
    # From Python 3.13 on, the default contexts of `ssl` and urllib3 set VERIFY_X509_STRICT. That
    # refuses certificates with no Authority Key Identifier, as older EKS and GKE clusters have.
    context = _SharedContext(ssl.PROTOCOL_TLS_CLIENT)
    ssl.SSLContext.set_alpn_protocols(context, ["http/1.1"])
    # Go trusts whichever certificate it is given: a root, an intermediate or the server's own.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if endpoint.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif endpoint.certificate_authority:
        # A bundle may have comments between its certificates, and `ssl` takes only ASCII.
        certificates = b"\n".join(_CERTIFICATE.findall(endpoint.certificate_authority))
        try:
            context.load_verify_locations(cadata=certificates.decode())
        except (ssl.SSLError, ValueError):
            problem = "The cluster's certificate-authority is not a certificate in PEM."
            raise NotConfigured(f"{problem} Get the kubeconfig anew.") from None
    else:
        context.load_default_certs()
    if certificate and (problem := load_client_certificate(context, certificate, key)):
        pair = "The user's client-certificate and client-key in the kubeconfig"
        raise NotConfigured(f"{pair} cannot be used. {problem}")
    return context


def load_client_certificate(context: ssl.SSLContext, certificate: str, key: str) -> str:
    """Load the pair into the context. Return why it cannot be used, or an empty string.

    `ssl` takes them only from files. These have no name, so not even a kill leaves a key behind."""
    with tempfile.TemporaryFile() as certificate_file, tempfile.TemporaryFile() as key_file:
        for file, text in ((certificate_file, certificate), (key_file, key)):
            file.write(text.encode(errors="replace"))
            file.seek(0)
        paths = f"/dev/fd/{certificate_file.fileno()}", f"/dev/fd/{key_file.fileno()}"
        try:
            # With no password given, OpenSSL would ask at the terminal for an encrypted key's.
            context.load_cert_chain(*paths, password="")
        except ssl.SSLError as error:
            # OpenSSL has one security level for both sides, so to allow these would also let a
            # server with a weak certificate pass.
            if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
                problem = f"The certificate is too weak for OpenSSL ({error.reason})."
                strong_key = "an elliptic-curve key or an RSA key of 2048 bits or more"
                return f"{problem} Get one with {strong_key}, signed with SHA-256."
            return "They must be a pair in PEM, and the key must not be encrypted."
    return ""
