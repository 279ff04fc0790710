"""Lists a few objects by selectors. Even one object is listed, so `list` is the only right used."""

from typing import NamedTuple

from msgspec import Raw

from dashboard.kube.client import Client, Query
from dashboard.kube.kinds import Kind
from dashboard.kube.sync import ListPage

MAX_OBJECTS = 1000
_PAGE_SIZE = 250
_MAX_BYTES = 16 << 20  # The limit for one page. Paging stops once half as much has come.


class Selection(NamedTuple):
    kind: Kind
    namespace: str = ""
    name: str = ""
    labels: str = ""
    fields: str = ""


class Selected(NamedTuple):
    items: list[Raw]
    is_cut: bool  # The cluster has more.


def list_selected(client: Client, version: str, selection: Selection) -> Selected:
    """List up to MAX_OBJECTS matching objects, and tell whether the cluster has more."""
    kind, namespace, name, labels, fields = selection
    if kind.namespaced != bool(namespace):
        raise ValueError(f"{kind.plural} cannot be selected in the namespace {namespace!r}")
    path = kind.collection_path(version, namespace)
    fields = f"metadata.name={name}" if name else fields
    query: Query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE_SIZE}
    items: list[Raw] = []
    bytes_read = 0
    for _ in range(MAX_OBJECTS // _PAGE_SIZE):
        given = {key: value for key, value in query.items() if value}
        data = client.get_at_most(_MAX_BYTES, path, given)
        page = client.decode(ListPage, data)
        items += page.items or ()
        bytes_read += len(data)
        query["continue"] = page.metadata.token
        if not page.metadata.token or bytes_read > _MAX_BYTES // 2:
            break
    return Selected(items[:MAX_OBJECTS], bool(query["continue"]) or len(items) > MAX_OBJECTS)
