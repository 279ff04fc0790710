"""Reads the files that KUBECONFIG names, and merges them as kubectl does. It never writes one."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from dashboard.kube.errors import NotConfigured
from dashboard.kube.exec_plugin import Plugin
from dashboard.kube.redaction import Confidential


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Confidential, rename="kebab", frozen=True):
    server: str = ""
    proxy_url: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class AuthProvider(Confidential, frozen=True):
    name: str = ""
    config: dict[str, str] = msgspec.field(default_factory=dict)


class User(Confidential, rename="kebab", frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""


class _Entry(Struct):
    """An item of `clusters`, `users` or `contexts`, which has the one field for its list."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: Context = Context()


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass
class Kubeconfig:
    """Each cluster and user has the folder of its file, where its relative paths start."""

    has_files: bool = False
    current_context: str = ""
    clusters: dict[str, tuple[Cluster, Path]] = field(default_factory=dict)
    users: dict[str, tuple[User, Path]] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)


def read_kubeconfig(paths: str) -> Kubeconfig:
    """Skip the files that are missing. Of the others, the first that has a name or value wins."""
    merged = Kubeconfig()
    for name in filter(None, paths.split(os.pathsep)):
        path = Path(name).expanduser().absolute()
        if (file := _read_file(path)) is None:
            continue
        merged.has_files = True
        merged.current_context = merged.current_context or file.current_context
        for entry in file.clusters:
            merged.clusters.setdefault(entry.name, (entry.cluster, path.parent))
        for entry in file.users:
            merged.users.setdefault(entry.name, (entry.user, path.parent))
        for entry in file.contexts:
            merged.contexts.setdefault(entry.name, entry.context)
    return merged


def _read_file(path: Path) -> _File | None:
    """The errors of PyYAML quote the file, which holds secrets, so none is shown or chained."""
    try:
        data = _read_pipe(path) if path.is_fifo() else path.read_bytes()
        file = msgspec.convert(next(yaml.load_all(data, _Loader), None) or {}, _File)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise NotConfigured(f"The kubeconfig {path} cannot be read ({error.strerror}).") from None
    except msgspec.ValidationError as error:
        raise NotConfigured(
            f"The kubeconfig {path} cannot be used ({error}). Check it with `kubectl config view`."
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}" if mark else ""
        raise NotConfigured(f"The kubeconfig {path} is not valid YAML{where}.") from None
    for entries in (file.clusters, file.users, file.contexts):
        _require_unique_names(path, entries)
    return file


@cache
def _read_pipe(path: Path) -> bytes:
    """A pipe, as from `KUBECONFIG=<(command)`, gives its content only once."""
    return path.read_bytes()


def _require_unique_names(path: Path, entries: tuple[_Entry, ...]) -> None:
    seen = set()
    for entry in entries:
        if entry.name in seen:
            raise NotConfigured(
                f"The kubeconfig {path} has two entries named {entry.name!r} in one list. "
                "Remove or rename one."
            )
        seen.add(entry.name)


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Reads YAML as kubectl does. Unlike in a dump, the last of a repeated key counts.

    Python's composer stands before the one in C, which deep nesting would crash."""

    def __init__(self, data: bytes) -> None:
        yaml.CSafeLoader.__init__(self, data)
        yaml.composer.Composer.__init__(self)

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        """Keep as text what only PyYAML gives a type: 2024-01-31, 12:30 and a lone =."""
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and (":" in value or tag.endswith((":timestamp", ":value"))):
            return self.DEFAULT_SCALAR_TAG
        return tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Take a field that is null as one that is absent."""
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items() if value is not None}
