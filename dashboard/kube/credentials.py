"""Finds the address and credentials of a cluster, in a kubeconfig or the pod's service account."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec
import yaml
from msgspec.structs import replace

from dashboard.kube.errors import NotConfigured
from dashboard.kube.exec_plugin import Plugin

if TYPE_CHECKING:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigMerger

IN_CLUSTER = "in-cluster"

# With one of these, kubectl does not run the user's exec plugin.
_OWN_CREDENTIALS = (
    ("token",),
    ("tokenFile",),
    ("username", "password"),
    *product(("client-certificate", "client-certificate-data"), ("client-key", "client-key-data")),
)


class Credentials(NamedTuple):
    configuration: Configuration
    impersonation: tuple[tuple[str, str], ...] = ()  # Headers, whose names may repeat.
    plugin: Plugin | None = None
    cluster: dict[str, Any] | None = None  # As a plugin is told of it.


def default_context(kubeconfig: str) -> str:
    """The kubeconfig's current context or, in a pod with no kubeconfig, the service account."""
    if not _exists(kubeconfig) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return IN_CLUSTER
    return current_context(kubeconfig)


def current_context(kubeconfig: str) -> str:
    with _reading(kubeconfig) as files:
        # Of several files, kubectl takes the first that names one, and the client the last.
        named = [each.get("current-context") for each in files.config_files.values()]
        context = next((str(name) for name in named if name), None)
        if context is None:
            raise NotConfigured("The kubeconfig has no current context. Choose one with --context.")
        _require_in(files, context)
    return context


def require_context(kubeconfig: str, context: str) -> None:
    if context == IN_CLUSTER and not _exists(kubeconfig):
        return
    with _reading(kubeconfig) as files:
        _require_in(files, context)


def _require_in(files: KubeConfigMerger, context: str) -> None:
    names = [str(each["name"]) for each in files.config["contexts"].value]
    if context not in names:
        raise NotConfigured(f"The kubeconfig has no context {context!r}, only: {', '.join(names)}.")


def load_credentials(kubeconfig: str, context: str) -> Credentials:
    from kubernetes import client, config  # Takes a second, so only those who need it import it.

    configuration = client.Configuration()
    if context == IN_CLUSTER and not _exists(kubeconfig):
        try:
            config.load_incluster_config(configuration)
        except (config.ConfigException, OSError) as error:
            raise NotConfigured(
                f"The pod's service account cannot be used ({error}). "
                "Mount its token, or set KUBECONFIG."
            ) from error
        return Credentials(configuration)
    with _reading(kubeconfig) as files:
        user, folder = _entry(files, context, "user")
        plugin = _plugin(user, folder)
        user.pop("exec", None)
        loader = config.kube_config.KubeConfigLoader(files.config, context, config_base_path=None)
        loader.load_and_set(configuration)
        configuration.refresh_api_key_hook = None  # It has no time limit, and each poll loads anew.
        if user.keys() & {"auth-provider", "tokenFile"} and not configuration.api_key:
            raise NotConfigured(
                f"The user of the context {context} gave no token. Sign in to the cluster again."
            )
        headers = tuple((name, _as_header(value)) for name, value in _impersonation(user))
        cluster = (
            _for_plugin(_entry(files, context, "cluster")[0], configuration) if plugin else None
        )
        return Credentials(configuration, headers, plugin, cluster)


def _entry(files: KubeConfigMerger, context: str, what: str) -> tuple[dict[str, Any], Path]:
    """The context's user or cluster, and the folder of the file that has it."""
    name = files.config["contexts"].get_with_name(context)["context"].safe_get(what)
    if not name:  # As behind `kubectl proxy`.
        return {}, Path()
    entry = files.config[f"{what}s"].get_with_name(name, safe=True)
    if entry is None:  # The client would go on as nobody.
        raise ValueError(f"it lacks the {what} {name!r} of the context {context}")
    return entry.safe_get(what) or {}, Path(entry.path).absolute().parent


def _plugin(user: dict[str, Any], folder: Path) -> Plugin | None:
    if not user.get("exec") or any(all(map(user.get, each)) for each in _OWN_CREDENTIALS):
        return None
    try:
        plugin = msgspec.convert(user["exec"], Plugin)
    except msgspec.ValidationError as error:
        raise ValueError(f"in the user's exec: {error}") from error
    return (
        replace(plugin, command=str(folder / plugin.command))
        if os.sep in plugin.command
        else plugin
    )


def _for_plugin(cluster: dict[str, Any], configuration: Configuration) -> dict[str, Any]:
    fields = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    told = {field: cluster[field] for field in fields if field in cluster}
    if configuration.ssl_ca_cert:
        authority = Path(configuration.ssl_ca_cert).read_bytes()
        told["certificate-authority-data"] = base64.b64encode(authority).decode()
    for each in cluster.get("extensions") or ():
        if each["name"] == "client.authentication.k8s.io/exec":
            told["config"] = each["extension"]
    return told


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The client ignores `as`, and so would act with more rights than kubectl does."""
    for field, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(field):
            yield header, str(user[field])
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", str(group)
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", str(value)


def _as_header(value: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise ValueError("a name to impersonate has a control character")
    return value.encode().decode("latin-1")  # Python sends Latin-1, and the server reads UTF-8.


def _exists(kubeconfig: str) -> bool:
    return any(Path(path).expanduser().is_file() for path in kubeconfig.split(os.pathsep))


@contextmanager
def _reading(kubeconfig: str) -> Iterator[KubeConfigMerger]:
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import KubeConfigMerger

    if not _exists(kubeconfig):
        raise NotConfigured(f"There is no kubeconfig at {kubeconfig}. Set KUBECONFIG to one.")
    try:
        yield KubeConfigMerger(kubeconfig)
    except yaml.YAMLError as error:
        # The parser's message quotes the file, which holds secrets.
        raise NotConfigured(f"The kubeconfig {kubeconfig} is not valid YAML.") from error
    except (ConfigException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise NotConfigured(
            f"The kubeconfig cannot be used ({error}). Check it with `kubectl config get-contexts`."
        ) from error
