"""Reads the Kubernetes objects in a file of `kubectl get -o json` or `-o yaml` output."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dashboard.kube.documents import parse_item, read_documents
from dashboard.kube.errors import DumpError

_NOT_A_DUMP = "is not the output of `kubectl get -o json` or `-o yaml`"


class DumpedObject(NamedTuple):
    group: str
    version: str
    kind: str
    namespace: str
    name: str
    uid: str
    json: bytes
    is_closed: bool  # The file itself shows that the object is whole.


def read_dump(path: Path) -> Iterator[DumpedObject]:
    is_empty = True
    for document, is_whole in read_documents(path):
        if document is not None:
            is_empty = False
            yield from _objects(document, {}, is_whole)
    if is_empty:
        raise DumpError("is empty")


def _objects(document: Any, defaults: dict[str, Any], is_whole: bool) -> Iterator[DumpedObject]:
    match document:
        case msgspec.Raw():
            yield from _objects(parse_item(document), defaults, is_whole)
        case list():
            for item in document:
                yield from _objects(item, defaults, is_whole)
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            # The items of a raw list of a built-in kind do not repeat it.
            defaults = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects(items or [], defaults, is_whole or list(document)[-1] != "items")
        case {"apiVersion": _, "items": _}:
            # kubectl writes the kind last, so YAML that was cut is valid but lacks it.
            raise DumpError("is cut short: its list of items does not end in `kind: List`")
        case dict():
            yield _object(defaults | document, is_whole)
        case _:
            raise DumpError(_NOT_A_DUMP)


def _object(document: dict[str, Any], is_whole: bool) -> DumpedObject:
    match document:
        case {"apiVersion": str(api), "kind": str(kind), "metadata": {"name": str(name)}} if name:
            group, _, version = api.rpartition("/")
            try:
                json = msgspec.json.encode(document)
            except UnicodeEncodeError as error:
                raise DumpError(f"has broken Unicode in {kind} {name!r}") from error
            metadata = document["metadata"]
            namespace, uid = str(metadata.get("namespace") or ""), str(metadata.get("uid") or "")
            return DumpedObject(group, version, kind, namespace, name, uid, json, is_whole)
    raise DumpError(f"is cut short or {_NOT_A_DUMP}: an object lacks its apiVersion, kind or name")
