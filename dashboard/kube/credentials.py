"""Finds a cluster's address and credentials, in a kubeconfig or a pod, and keeps them fresh."""

import base64
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from dashboard.kube.connections import Endpoint, basic_authorization, proxy_for, server_address
from dashboard.kube.errors import Confidential, NotConfigured, one_line
from dashboard.kube.exec_plugin import Credential, Plugin
from dashboard.kube.kubeconfig import ClusterConfig, Kubeconfig, UserConfig, read_kubeconfig
from dashboard.kube.threads import in_thread

IN_CLUSTER = "in-cluster"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
T = TypeVar("T")

_RENEW_EARLY_SECONDS = 10
_LEAST_USE_SECONDS = 1  # A plugin may give the same token until the very moment that it expires.


class Credentials(Confidential, frozen=True):
    endpoint: Endpoint
    headers: tuple[tuple[str, str], ...] = ()  # For basic authentication and impersonation.
    static: Credential = Credential()  # The token and certificate in the kubeconfig itself.
    token_file: Path | None = None
    plugin: Plugin | None = None
    cluster: dict[str, Any] | None = None  # The `spec.cluster` of an ExecCredential.
    password: str = ""

    @property
    def passwords(self) -> Iterator[str]:
        """Yield every password, both as it was written and as it is sent."""
        yield self.password
        yield dict(self.headers).get("Authorization", "").removeprefix("Basic ")
        for address in filter(None, (self.endpoint.server, self.endpoint.proxy)):
            yield address.password
            yield address.basic_authorization.removeprefix("Basic ")


class _JwtClaims(msgspec.Struct):
    exp: float


def default_context(kubeconfig: str) -> str:
    """Return the kubeconfig's current context or, in a pod that has none, the service account."""
    if _is_in_pod() and not read_kubeconfig(kubeconfig).current_context:
        return IN_CLUSTER
    return current_context(kubeconfig)


def current_context(kubeconfig: str) -> str:
    config = read_kubeconfig(kubeconfig)
    if config.contexts and not config.current_context:
        raise NotConfigured("The kubeconfig has no current context. Choose one with --context.")
    _require_defined(config, kubeconfig, config.current_context)
    return config.current_context


def require_context(kubeconfig: str, context: str) -> None:
    config = read_kubeconfig(kubeconfig)
    if not _is_service_account(config, context):
        _require_defined(config, kubeconfig, context)


def _require_defined(config: Kubeconfig, kubeconfig: str, context: str) -> None:
    if not config.has_files:
        raise NotConfigured(f"There is no kubeconfig at {kubeconfig}. Set KUBECONFIG to one.")
    if not config.contexts:
        problem = f"The kubeconfig {kubeconfig} is empty: it has no context."
        raise NotConfigured(f"{problem} Set KUBECONFIG to another.")
    if context not in config.contexts:
        names = ", ".join(config.contexts)
        raise NotConfigured(f"The kubeconfig has no context {context!r}, only: {names}.")


def _is_in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _is_service_account(config: Kubeconfig, context: str) -> bool:
    if context != IN_CLUSTER or context in config.contexts:
        return False
    return _is_in_pod() or not config.contexts


def load_credentials(kubeconfig: str, context: str) -> Credentials:
    """Load a context's credentials from files. This runs no plugin and sends no request."""
    config = read_kubeconfig(kubeconfig)
    if _is_service_account(config, context):
        return _service_account()
    _require_defined(config, kubeconfig, context)
    references = config.contexts[context].read()
    if references.cluster not in config.clusters:
        raise _missing_entry("cluster", references.cluster, context)
    cluster = config.clusters[references.cluster].read()
    endpoint = _endpoint(cluster, config.clusters[references.cluster].path.parent)
    # A server without TLS, such as `kubectl proxy`, may need no user.
    if references.user and references.user not in config.users and endpoint.server.is_secure:
        raise _missing_entry("user", references.user, context)
    entry = config.users.get(references.user)
    user, user_folder = (entry.read(), entry.path.parent) if entry else (UserConfig(), Path())
    headers = list(_impersonation_headers(user))
    for _, value in headers:
        _require_one_line(value, "A name to impersonate in the kubeconfig")
    if "://" not in cluster.server:
        # This means plain HTTP, which the author may not know, so send no credentials.
        user = UserConfig()
    basic_header = endpoint.server.basic_authorization
    if not basic_header and user.username and not (user.token or user.token_file):
        basic_header = basic_authorization(user.username.encode(), user.password.encode())
    if basic_header:
        headers.append(("Authorization", basic_header))
    credentials = Credentials(endpoint, tuple(headers), password=user.password)
    if plugin := _plugin(user, user_folder):
        return replace(credentials, plugin=plugin, cluster=_cluster_info(cluster, endpoint))
    token_file = _resolve(user_folder, user.token_file) if user.token_file else None
    token = _token(user, token_file, context)
    key_pair = _client_certificate(user, user_folder) if endpoint.server.is_secure else ("", "")
    return replace(credentials, static=Credential(token, *key_pair), token_file=token_file)


def _missing_entry(what: str, name: str, context: str) -> NotConfigured:
    problem = f"The kubeconfig lacks the {what} {name!r} of the context {context}."
    return NotConfigured(f"{problem} Check it with `kubectl config get-contexts`.")


def _service_account() -> Credentials:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    token_file, authority = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    if not (host and port and token_file.exists()):
        problem = "The pod's service account cannot be used, as this is no pod or it has no token."
        raise NotConfigured(f"{problem} Mount its token, or set KUBECONFIG.")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    authority_file = authority.name if authority.exists() else ""
    cluster = ClusterConfig(server=server, certificate_authority=authority_file)
    endpoint, token = _endpoint(cluster, SERVICE_ACCOUNT), read_token(token_file)
    return Credentials(endpoint, static=Credential(token), token_file=token_file)


def _endpoint(cluster: ClusterConfig, folder: Path) -> Endpoint:
    server, authority = server_address(cluster.server), b""
    if server.is_secure:
        data, file = cluster.certificate_authority_data, cluster.certificate_authority
        authority = _data_or_file("certificate-authority", data, file, folder)
    proxy = proxy_for(server, cluster.proxy_url)
    tls = authority, cluster.tls_server_name, cluster.insecure_skip_tls_verify
    return Endpoint(server, proxy, *tls, cluster.disable_compression)


def _token(user: UserConfig, token_file: Path | None, context: str) -> str:
    """Return the user's token. As in kubectl, `token` is used only if the file cannot be read."""
    if token_file:
        try:
            return read_token(token_file)
        except NotConfigured:
            if not user.token:
                raise
    if user.token:
        return _checked_token(user.token, "The user's token in the kubeconfig")
    if user.auth_provider and not user.username:
        return _id_token(user.auth_provider.name, user.auth_provider.config, context)
    return ""


def read_token(path: Path) -> str:
    text = _read_file("tokenFile", path).decode("utf-8-sig", errors="replace")
    return _checked_token(text, f"The token file {path}")


def _checked_token(text: str, what: str) -> str:
    if not (token := text.strip()):  # The server would go on with us as nobody.
        raise NotConfigured(f"{what} is empty. Sign in to the cluster again.")
    _require_one_line(token, what)
    return token


def _id_token(provider: str, config: dict[str, str], context: str) -> str:
    """Return the OIDC token. Never renew it, as kubectl needs the single-use refresh token."""
    if provider != "oidc":
        raise NotConfigured(
            f"The auth-provider {provider!r} of the context {context} gave no token: like "
            "kubectl, Queuedeck knows only oidc. Change to an exec plugin, such as "
            "gke-gcloud-auth-plugin or kubelogin."
        )
    token = config.get("id-token", "")
    if not token or _has_expired(token):
        problem = "has expired" if token else "is missing"
        raise NotConfigured(
            f"The OIDC id-token of the context {context} {problem}. To renew it, run "
            f"`kubectl --context {shlex.quote(context)} auth whoami`. Queuedeck leaves that to "
            "kubectl, which would be signed out if another program spent its refresh token."
        )
    return _checked_token(token, "The user's id-token in the kubeconfig")


def _has_expired(token: str) -> bool:
    """Tell whether the JWT has expired. One that does not say is left to the server to judge."""
    with suppress(IndexError, ValueError, msgspec.DecodeError):
        claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
        return msgspec.json.decode(claims, type=_JwtClaims).exp <= time.time()
    return False


def _client_certificate(user: UserConfig, folder: Path) -> tuple[str, str]:
    data, file = user.client_certificate_data, user.client_certificate
    if not (certificate := _data_or_file("client-certificate", data, file, folder)):
        return "", ""
    key = _data_or_file("client-key", user.client_key_data, user.client_key, folder) or certificate
    return certificate.decode(errors="replace"), key.decode(errors="replace")


def _data_or_file(field: str, data: str, file: str, folder: Path) -> bytes:
    """Return what the kubeconfig has under `FIELD-data`, or else in the file that `FIELD` names."""
    if not data:
        return _read_file(field, _resolve(folder, file)) if file else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        problem = f"The {field}-data in the kubeconfig is not base64."
        raise NotConfigured(f"{problem} Get the kubeconfig anew.") from None


def _read_file(field: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "It is no path"
        # A token or key that was put in the field for its file would be shown as the path.
        named = "" if field in ("tokenFile", "client-key") else f" {one_line(str(path))}"
        problem = f"The kubeconfig's {field}{named} cannot be read ({reason})."
        advice = "It must name a file, and a relative path starts at the kubeconfig's folder."
        raise NotConfigured(f"{problem} {advice}") from None


def _resolve(folder: Path, name: str) -> Path:
    """Resolve a relative path as kubectl does, which takes out `..` without following links."""
    return Path(name) if Path(name).is_absolute() else Path(os.path.normpath(folder / name))


def _plugin(user: UserConfig, folder: Path) -> Plugin | None:
    """Return the exec plugin to run. kubectl runs none for a user who has other credentials."""
    has_key = user.client_key or user.client_key_data
    has_certificate = has_key and (user.client_certificate or user.client_certificate_data)
    if not user.exec or user.token or user.token_file or user.username or has_certificate:
        return None
    if not (user.exec.command and user.exec.api_version):
        problem = "The user's exec in the kubeconfig needs a `command` and an `apiVersion`."
        raise NotConfigured(problem)
    if os.sep in user.exec.command:
        return replace(user.exec, command=str(_resolve(folder, user.exec.command)))
    return user.exec


def _cluster_info(cluster: ClusterConfig, endpoint: Endpoint) -> dict[str, Any]:
    """Return the `spec.cluster` of the ExecCredential that an exec plugin is given."""
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(endpoint.certificate_authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    info: dict[str, Any] = {name: value for name, value in fields.items() if value}
    for extension in cluster.extensions:
        if extension.name == "client.authentication.k8s.io/exec":
            info["config"] = extension.extension
    return info


def _impersonation_headers(user: UserConfig) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", value


def _require_one_line(value: str, what: str) -> None:
    """Refuse here what `http.client` would refuse with an error that quotes the value."""
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise NotConfigured(f"{what} has a line break or another control character in it.")


class SharedSignIn(Generic[T]):
    """Runs one sign-in at a time. Callers share the one under way, and so its failure too."""

    def __init__(self) -> None:
        self._run: Future[T] | None = None
        self._lock = Lock()

    def result(self, sign_in: Callable[[], T]) -> T:
        with self._lock:
            if self._run is None or self._run.done():
                self._run = in_thread(sign_in)
            run = self._run
        wait([run])
        return run.result()


class FileSession:
    """Returns the credential of the kubeconfig, with the token that its token file has now."""

    def __init__(self, credential: Credential, token_file: Path | None) -> None:
        self._credential = credential
        self._token_file = token_file

    def credential(self, timeout: float) -> Credential:
        if self._token_file:
            with suppress(NotConfigured):  # While the file is being replaced, the last token holds.
                self._credential = replace(self._credential, token=read_token(self._token_file))
        return self._credential

    def reject(self, credential: Credential) -> bool:
        """Tell whether there may be another credential to try."""
        return self.credential(0) != credential


class PluginSession:
    """Keeps a plugin's credential until it expires or is rejected, as kubectl does."""

    def __init__(self, plugin: Plugin, cluster: dict[str, Any]) -> None:
        self._plugin = plugin
        self._cluster = cluster
        self._renewal = SharedSignIn[Credential]()
        self._cached: tuple[Credential, float] | None = None  # With the time when it is stale.

    def credential(self, timeout: float) -> Credential:
        return self._current() or self._renewal.result(partial(self._renew, timeout))

    def reject(self, credential: Credential) -> bool:
        """Tell whether there may be another credential to try."""
        cached = self._cached
        if cached and cached[0] is credential:
            self._cached = None
        return True

    def _current(self) -> Credential | None:
        cached = self._cached
        return cached[0] if cached and time.time() < cached[1] else None

    def _renew(self, timeout: float) -> Credential:
        if renewed_meanwhile := self._current():
            return renewed_meanwhile
        credential = self._plugin.run(self._cluster, timeout)
        expiry = credential.expiration_timestamp
        good_until = expiry.timestamp() - _RENEW_EARLY_SECONDS if expiry else float("inf")
        self._cached = credential, max(good_until, time.time() + _LEAST_USE_SECONDS)
        return credential


_sessions: dict[bytes, PluginSession] = {}


def session_for(credentials: Credentials) -> FileSession | PluginSession:
    """Return the source of credentials. A plugin's is cached, so that not every poll runs it."""
    if credentials.plugin is None:
        return FileSession(credentials.static, credentials.token_file)
    arguments = credentials.plugin, credentials.cluster or {}
    return _sessions.setdefault(msgspec.json.encode(arguments), PluginSession(*arguments))
