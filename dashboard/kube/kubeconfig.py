"""Reads the files that KUBECONFIG names, and merges them as kubectl does. It never writes one."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import yaml
from msgspec import Struct

from dashboard.kube.errors import Confidential, NotConfigured
from dashboard.kube.exec_plugin import Plugin

T = TypeVar("T")

_CHECK_IT = "Check it with `kubectl config view`."
_BOOLEAN_FIELDS = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo")
# Unlike kubectl, PyYAML takes y and n for text. The other two may have been put in quotes.
_BOOLEANS = {"y": True, "n": False, "true": True, "false": False}


class Extension(Struct):
    name: str = ""
    extension: Any = None


class ClusterConfig(Confidential, rename="kebab", frozen=True):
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


class UserConfig(Confidential, rename="kebab", frozen=True):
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


class _ListItem(Struct):
    """Holds an item of `clusters`, `users` or `contexts`. Only the field for its list is set."""

    name: str | int | float | bool = ""
    cluster: Any = msgspec.field(default_factory=dict)
    user: Any = msgspec.field(default_factory=dict)
    context: Any = msgspec.field(default_factory=dict)


class _KubeconfigFile(Struct, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_ListItem | None, ...] = ()
    users: tuple[_ListItem | None, ...] = ()
    contexts: tuple[_ListItem | None, ...] = ()


class NamedEntry(Confidential, Generic[T], frozen=True):
    """Holds a cluster, user or context. Only `read` checks it, so a broken one stops no other."""

    entry_type: type[T]
    name: str
    path: Path  # Relative paths in the entry start at this file's folder.
    contents: list[Any]  # It has several if the file repeats the name.

    def read(self) -> T:
        if len(self.contents) > 1:
            problem = f"The kubeconfig {self.path} has two entries named {self.name!r} in one list."
            raise NotConfigured(f"{problem} Remove or rename one.")
        try:
            return msgspec.convert(self.contents[0], self.entry_type)
        except msgspec.ValidationError as error:
            entry = f"The {_noun(self.entry_type)} {self.name!r} in the kubeconfig {self.path}"
            raise NotConfigured(f"{entry} cannot be used ({error}). {_CHECK_IT}") from None


@dataclass
class Kubeconfig:
    has_files: bool = False
    current_context: str = ""
    clusters: dict[str, NamedEntry[ClusterConfig]] = field(default_factory=dict)
    users: dict[str, NamedEntry[UserConfig]] = field(default_factory=dict)
    contexts: dict[str, NamedEntry[Context]] = field(default_factory=dict)


def read_kubeconfig(paths: str) -> Kubeconfig:
    """Merge the files that exist. The first one that has a name or value wins."""
    merged = Kubeconfig()
    for name in filter(None, paths.split(os.pathsep)):
        path = Path(name).expanduser().absolute()
        if (file := _read_file(path)) is None:
            continue
        merged.has_files = True
        merged.current_context = merged.current_context or file.current_context
        _add_entries(merged.clusters, file.clusters, ClusterConfig, path)
        _add_entries(merged.users, file.users, UserConfig, path)
        _add_entries(merged.contexts, file.contexts, Context, path)
    return merged


def _add_entries(
    merged: dict[str, NamedEntry[T]], items: Iterable[_ListItem | None], schema: type[T], path: Path
) -> None:
    contents: dict[str, list[Any]] = {}
    for item in filter(None, items):
        contents.setdefault(str(item.name), []).append(getattr(item, _noun(schema)))
    for name, content in contents.items():
        merged.setdefault(name, NamedEntry(schema, name, path, content))


def _read_file(path: Path) -> _KubeconfigFile | None:
    """Parse a kubeconfig, if it exists. No error is chained, as PyYAML's would quote secrets."""
    try:
        data = _read_pipe(path) if path.is_fifo() else path.read_bytes()
        return msgspec.convert(next(yaml.load_all(data, _Loader), None) or {}, _KubeconfigFile)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise NotConfigured(f"The kubeconfig {path} cannot be read ({error.strerror}).") from None
    except msgspec.ValidationError as error:
        problem = f"The kubeconfig {path} cannot be used ({error})."
        raise NotConfigured(f"{problem} {_CHECK_IT}") from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}" if mark else ""
        raise NotConfigured(f"The kubeconfig {path} is not valid YAML{where}.") from None


@cache
def _read_pipe(path: Path) -> bytes:
    """Read a pipe, as from `KUBECONFIG=<(command)`, which gives its content only once."""
    return path.read_bytes()


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Reads YAML as kubectl does. Unlike in a dump, the last of a repeated key counts.

    Python's composer stands before the one in C, which deep nesting would crash."""

    def __init__(self, data: bytes) -> None:
        yaml.CSafeLoader.__init__(self, data)
        yaml.composer.Composer.__init__(self)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Let an anchor take the place of an earlier one of its name."""
        event = self.peek_event()
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent) and event.anchor:
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Ignore a tag that is unknown, such as `!vault`."""
        if node.tag not in self.yaml_constructors:
            node.tag = self.resolve(type(node), node.value, (False, False))
        return super().construct_object(node, deep)

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        """Keep as text what only PyYAML gives a type: 2024-01-31, 12:30 and a lone =."""
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and (":" in value or tag.endswith((":timestamp", ":value"))):
            return self.DEFAULT_SCALAR_TAG
        return tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Take a field that is null as one that is absent."""
        mapping = super().construct_mapping(node, deep)
        for name in mapping.keys() & _BOOLEAN_FIELDS:
            if isinstance(text := mapping[name], str):
                mapping[name] = _BOOLEANS.get(text.lower(), text)
        return {str(key): value for key, value in mapping.items() if value is not None}


def _noun(entry_type: type) -> str:
    """Return what a kubeconfig calls such an entry: a cluster, a user or a context."""
    return entry_type.__name__.removesuffix("Config").lower()
