"""Gives a whole request one state of the database, and lets requests of one state share results."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from threading import Lock
from typing import Any, TypeVar, TypeVarTuple, cast

from django.db import connections, transaction

from dashboard.models import Installation, past
from dashboard.models.data_versions import CHANGING, DataVersion

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_Results = dict[tuple[Any, ...], Any]  # By function, scheduler and further arguments.

_MAX_CLUSTERS = 8


@dataclass
class _RequestCache:
    # This is false inside a caller's transaction, which may have written, or see later commits.
    is_snapshot: bool
    results: dict[tuple[int, Any], _Results] = field(default_factory=dict)  # By cluster, time.


_REQUEST_CACHE: ContextVar[_RequestCache | None] = ContextVar("reading", default=None)
_data_versions: dict[int, tuple[str, _Results]] = {}  # By cluster, the least recently used first.
_data_versions_lock = Lock()


@contextmanager
def read_transaction() -> Iterator[None]:
    """Have all queries inside see the same committed polls, never half of one. None may write."""
    connection = connections["default"]
    connection.ensure_connection()
    is_begun = connection.in_atomic_block or getattr(connection.connection, "in_transaction", False)
    with ExitStack() as stack:
        if not is_begun and connection.vendor == "postgresql":
            stack.enter_context(transaction.atomic())
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        elif not is_begun:
            # On SQLite, `atomic` would begin IMMEDIATE, and so wait for a poll to commit.
            cursor = stack.enter_context(connection.cursor())
            cursor.execute("BEGIN DEFERRED")
            stack.callback(cursor.execute, "ROLLBACK")
        cache = _REQUEST_CACHE.get() or _RequestCache(is_snapshot=not is_begun)
        stack.callback(_REQUEST_CACHE.reset, _REQUEST_CACHE.set(cache))
        yield


def per_data_version(
    read: Callable[[Installation, *Arguments], T],
) -> Callable[[Installation, *Arguments], T]:
    """Cache a function's result for all requests that see the same data version of a cluster.

    The cache works inside `read_transaction`. The result must be the same for every user and never
    be changed. It may rest only on rows whose writing renews the data version, which the
    cluster's own row does not. A past moment's result lasts for one request."""

    @wraps(read)
    def shared(installation: Installation, *arguments: *Arguments) -> T:
        results = _cached_results(installation.cluster.pk)
        key = read, installation.adapter.name, *arguments
        if key not in results:
            results.setdefault(key, read(installation, *arguments))
        return cast(T, results[key])

    return shared


def _cached_results(cluster_id: int) -> _Results:
    """Return this request's cache for the cluster. Only reads of the present share theirs."""
    if (cache := _REQUEST_CACHE.get()) is None:
        return {}
    moment = past.shown()
    key = cluster_id, moment and moment.at
    if key not in cache.results:
        cache.results[key] = _shared_results(cluster_id) if cache.is_snapshot and not moment else {}
    return cache.results[key]


def _shared_results(cluster_id: int) -> _Results:
    """Return this process's results for the cluster's data version, and drop any older ones."""
    tokens = DataVersion.objects.filter(pk=cluster_id).values_list("token", flat=True)
    if (token := next(iter(tokens), CHANGING)) == CHANGING:
        return {}
    with _data_versions_lock:
        cached_token, results = _data_versions.pop(cluster_id, (None, {}))
        if cached_token != token:
            results = {}
        _data_versions[cluster_id] = token, results
        if len(_data_versions) > _MAX_CLUSTERS:
            del _data_versions[next(iter(_data_versions))]  # The least recently used cluster.
    return results
