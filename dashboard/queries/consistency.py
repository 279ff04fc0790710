"""One state of the database for a whole request, and what requests of one state share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from threading import Lock
from typing import Any, TypeVar, cast

from django.db import connections, transaction

from dashboard.models import Installation, past
from dashboard.models.data_versions import CHANGING, DataVersion

T = TypeVar("T")
_Results = dict[tuple[Callable[..., Any], str], Any]  # By function and scheduler.

_MOST_CLUSTERS = 8


@dataclass
class _Reading:
    is_snapshot: bool  # Another's transaction may have written, or may see later commits.
    results: dict[tuple[int, Any], _Results] = field(default_factory=dict)  # By cluster and time.


_READING: ContextVar[_Reading | None] = ContextVar("reading", default=None)
_data_versions: dict[int, tuple[str, _Results]] = {}  # By cluster, the least recently used first.
_data_versions_lock = Lock()


@contextmanager
def one_moment() -> Iterator[None]:
    """All queries inside see the same committed polls, and never half of one. For reading only."""
    connection = connections["default"]
    connection.ensure_connection()
    is_begun = connection.in_atomic_block or getattr(connection.connection, "in_transaction", False)
    with ExitStack() as stack:
        if is_begun:
            pass
        elif connection.vendor == "postgresql":
            stack.enter_context(transaction.atomic())
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        else:
            # Not `atomic`, which here begins IMMEDIATE and so would wait for a poll to commit.
            cursor = stack.enter_context(connection.cursor())
            cursor.execute("BEGIN DEFERRED")
            stack.callback(cursor.execute, "ROLLBACK")
        stack.callback(_READING.reset, _READING.set(_READING.get() or _Reading(not is_begun)))
        yield


def per_data_version(read: Callable[[Installation], T]) -> Callable[[Installation], T]:
    """Inside `one_moment`, all requests that see the same edition of a cluster get one result.

    So it must be the same for every user, and callers must not change it. It may rest only on
    rows whose writing renews the edition, which the cluster's own is not. A past moment's result
    lasts for one request."""

    @wraps(read)
    def shared(installation: Installation) -> T:
        results, key = _results_of(installation.cluster.pk), (read, installation.adapter.name)
        if key not in results:
            results.setdefault(key, read(installation))
        return cast(T, results[key])

    return shared


def _results_of(cluster: int) -> _Results:
    if (reading := _READING.get()) is None:
        return {}
    then = past.shown()
    key = cluster, then and then.at
    if key not in reading.results:
        reading.results[key] = _of_data_version(cluster) if reading.is_snapshot and not then else {}
    return reading.results[key]


def _of_data_version(cluster: int) -> _Results:
    marks = DataVersion.objects.filter(pk=cluster).values_list("token", flat=True)
    if (mark := next(iter(marks), CHANGING)) == CHANGING:
        return {}
    with _data_versions_lock:
        known = _data_versions.pop(cluster, None)
        _data_versions[cluster] = data_version = known if known and known[0] == mark else (mark, {})
        if len(_data_versions) > _MOST_CLUSTERS:
            del _data_versions[next(iter(_data_versions))]
    return data_version[1]
