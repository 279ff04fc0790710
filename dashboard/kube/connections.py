"""Opens connections to an API server, with the TLS rules and the proxy that kubectl would use."""

import re
import ssl
import tempfile
from collections.abc import Iterable
from typing import Any

import urllib3
from urllib3.contrib.socks import SOCKSProxyManager

from dashboard.kube.addresses import Address
from dashboard.kube.errors import NotConfigured
from dashboard.kube.redaction import Confidential

_MOST_KEPT_OPEN = 32
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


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
    """`certificate` and `key` are the client's, in PEM. They are empty if it has none."""
    options: dict[str, Any] = {"maxsize": _MOST_KEPT_OPEN, "retries": False}
    if endpoint.server.is_secure:
        context = _tls_context(endpoint, certificate, key)
        options |= {
            "ssl_context": context,
            "cert_reqs": context.verify_mode,
            "server_hostname": endpoint.tls_server_name or None,
        }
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
            raise NotConfigured(
                "The cluster's certificate-authority is not a certificate in PEM. "
                "Get the kubeconfig anew."
            ) from None
    else:
        context.load_default_certs()
    if certificate and (problem := load_client_certificate(context, certificate, key)):
        raise NotConfigured(
            "The user's client-certificate and client-key in the kubeconfig cannot be used. "
            + problem
        )
    return context


def load_client_certificate(context: ssl.SSLContext, certificate: str, key: str) -> str:
    """Return the reason why they cannot be used, if there is one.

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
                return (
                    f"The certificate is too weak for OpenSSL ({error.reason}). Get one with an "
                    "elliptic-curve key or an RSA key of 2048 bits or more, signed with SHA-256."
                )
            return "They must be a pair in PEM, and the key must not be encrypted."
    return ""
