"""Fills an empty control plane.

Custom objects go straight into its etcd, as the JSON that the API server would have put there.
That is many times as fast as a request for each, and lets workloads be of any age.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import urllib3
from msgspec import json

from benchmarks.scale.processes import Failure
from benchmarks.servers.control_plane import KINDS, ControlPlane, Json

_BATCH = 100  # etcd takes 128 writes in a transaction.
_SERVERS_OWN = ("name", "namespace", "uid", "creationTimestamp", "generation")


def fill(plane: ControlPlane, etcd_port: int, objects: Iterable[Json]) -> None:
    """Before the first request for a custom kind, which is when the server fills its cache."""
    with ThreadPoolExecutor(4) as pool:
        writes = []
        for batch in _batches(objects):
            built_in = [each for each in batch if KINDS[each["kind"]].is_built_in]
            puts = [_put(each) for each in batch if not KINDS[each["kind"]].is_built_in]
            writes.append(pool.submit(plane.create, *built_in))
            writes.append(pool.submit(_transact, etcd_port, json.encode({"success": puts})))
        for write in writes:
            write.result()


def _batches(objects: Iterable[Json]) -> Iterator[list[Json]]:
    rest = iter(objects)
    while batch := list(islice(rest, _BATCH)):
        yield batch


def _transact(port: int, body: bytes) -> None:
    answer = urllib3.request("POST", f"http://127.0.0.1:{port}/v3/kv/txn", body=body, timeout=60)
    if answer.status != 200:
        raise Failure(f"etcd refused a write: {answer.data[:500]!r}")


def _put(made: Json) -> Json:
    kind, metadata = KINDS[made["kind"]], made["metadata"]
    key = ("/registry", kind.group, kind.plural, metadata.get("namespace"), metadata["name"])
    stored = made | {"metadata": metadata | {"managedFields": [_managed_fields(made)]}}
    return {
        "requestPut": {"key": "/".join(filter(None, key)).encode(), "value": json.encode(stored)}
    }


def _managed_fields(made: Json) -> Json:
    metadata = {name: part for name, part in made["metadata"].items() if name not in _SERVERS_OWN}
    written = {name: part for name, part in made.items() if name not in ("apiVersion", "kind")}
    return {
        "manager": "controller",
        "operation": "Update",
        "apiVersion": made["apiVersion"],
        "time": made["metadata"]["creationTimestamp"],
        "fieldsType": "FieldsV1",
        "fieldsV1": _fields(written | {"metadata": metadata}),
    }


def _fields(value: Any) -> Json:
    """Without a schema, a list is one field."""
    if not isinstance(value, dict):
        return {}
    below = {f"f:{name}": _fields(part) for name, part in value.items()}
    return {name: {".": {}} | fields if fields else {} for name, fields in below.items()}
