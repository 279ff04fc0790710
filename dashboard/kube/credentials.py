"""Finds the address and credentials of a cluster, in a kubeconfig or the pod's service account."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from dashboard.kube.errors import NotConfigured

if TYPE_CHECKING:
    from kubernetes.client import Configuration

IN_CLUSTER = "in-cluster"


def default_context(kubeconfig: str) -> str:
    """The kubeconfig's current context or, in a pod with no kubeconfig, the service account."""
    if not _exists(kubeconfig) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return IN_CLUSTER
    from kubernetes import config  # Takes a second, so only those who need it import it.

    with _reading(kubeconfig):
        return str(config.list_kube_config_contexts(kubeconfig)[1]["name"])


def require_context(kubeconfig: str, context: str) -> None:
    if context == IN_CLUSTER and not _exists(kubeconfig):
        return
    from kubernetes.config.kube_config import KubeConfigMerger

    with _reading(kubeconfig):
        names = [each["name"] for each in KubeConfigMerger(kubeconfig).config["contexts"].value]
    if context not in names:
        raise NotConfigured(f"The kubeconfig has no context {context!r}, only: {', '.join(names)}.")


def load_credentials(kubeconfig: str, context: str) -> Configuration:
    from kubernetes import client, config

    configuration = client.Configuration()
    if context == IN_CLUSTER and not _exists(kubeconfig):
        try:
            config.load_incluster_config(configuration)
        except (config.ConfigException, OSError) as error:
            raise NotConfigured(
                f"The pod's service account cannot be used ({error}). "
                "Mount its token, or set KUBECONFIG."
            ) from error
    else:
        with _reading(kubeconfig):
            config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
    return configuration


def _exists(kubeconfig: str) -> bool:
    return any(Path(path).expanduser().is_file() for path in kubeconfig.split(os.pathsep))


@contextmanager
def _reading(kubeconfig: str) -> Iterator[None]:
    from kubernetes.config import ConfigException

    if not _exists(kubeconfig):
        raise NotConfigured(f"There is no kubeconfig at {kubeconfig}. Set KUBECONFIG to one.")
    try:
        yield
    except yaml.YAMLError as error:
        # The parser's message quotes the file, which holds secrets.
        raise NotConfigured(f"The kubeconfig {kubeconfig} is not valid YAML.") from error
    except (ConfigException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise NotConfigured(
            f"The kubeconfig cannot be used ({error}). Check it with `kubectl config get-contexts`."
        ) from error
