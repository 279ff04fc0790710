"""Finds the address and credentials of a cluster, in a kubeconfig or the pod's service account."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import yaml

from dashboard.kube.errors import NotConfigured

if TYPE_CHECKING:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigMerger

IN_CLUSTER = "in-cluster"


class Credentials(NamedTuple):
    configuration: Configuration
    impersonation: tuple[tuple[str, str], ...] = ()  # Headers, whose names may repeat.


def default_context(kubeconfig: str) -> str:
    """The kubeconfig's current context or, in a pod with no kubeconfig, the service account."""
    if not _exists(kubeconfig) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return IN_CLUSTER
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
        config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
        user = _user(files, context)
        # The client only logs a failed command, and goes on as nobody.
        if user.get("exec") and not (configuration.api_key or configuration.cert_file):
            raise NotConfigured(
                f"The kubeconfig's sign-in command, {user['exec']['command']}, gave no "
                "credentials. Sign in to the cluster again; `kubectl auth whoami` shows its error."
            )
        headers = tuple((name, _as_header(value)) for name, value in _impersonation(user))
        return Credentials(configuration, headers)


def _user(files: KubeConfigMerger, context: str) -> dict[str, Any]:
    name = files.config["contexts"].get_with_name(context)["context"].safe_get("user")
    entry = files.config["users"].get_with_name(name, safe=True)
    return (entry and entry.safe_get("user")) or {}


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
