"""Writes the feed of changes to queues, whoever made them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from dashboard.collect.bulk import upsert
from dashboard.collect.history.revisions import Revised
from dashboard.collect.readings import PollScope
from dashboard.domain.figures import QueueStats
from dashboard.domain.history.queue_settings import (
    EXISTENCE,
    STATE,
    Difference,
    differences,
    writer_of,
)
from dashboard.domain.queues import QueueState
from dashboard.domain.records import storable
from dashboard.models import Queue, QueueChange


def note_settings(
    scope: PollScope, revised: Iterable[Revised], first_read: Collection[str]
) -> None:
    """What is found of the kinds that this poll was the first to read is no change."""
    rows = []
    for each in revised:
        writers = each.after.writers if each.after else {}
        for found in _differences(scope, each) if each.queue.kind not in first_read else ():
            rows.append(_row(scope, each.queue, found, writer_of(found.setting.path, writers)))
    upsert(QueueChange, rows)


def _differences(scope: PollScope, revised: Revised) -> Iterator[Difference]:
    _, before, after = revised
    was_there, is_there = (bool(each and not each.implicit) for each in (before, after))
    is_another = before and after and before.uid != after.uid
    if was_there and (is_another or not is_there):
        yield Difference(EXISTENCE, "exists", "")
    if is_there and (is_another or not was_there):
        yield Difference(EXISTENCE, "", "exists")
    if before and after:
        yield from differences(scope.adapter.settings_of(before), scope.adapter.settings_of(after))


def note_states(scope: PollScope, changed: Mapping[Queue, QueueStats | None]) -> None:
    """A queue that only follows the one above it has no change of its own."""
    rows = []
    for queue, new in changed.items():
        old = queue.stats
        if not new or new.unconfirmed or old == QueueStats():
            continue
        if old.unconfirmed and old.state == QueueState.UNKNOWN:
            earlier = queue.snapshots.order_by("-at").values_list("stats", flat=True)[1:2]
            old = next(filter(None, earlier), new)
        is_inherited = old.is_inherited if new.state == QueueState.OPEN else new.is_inherited
        if old.state != new.state and not is_inherited:
            rows.append(_row(scope, queue, Difference(STATE, old.state, new.state), ""))
    upsert(QueueChange, rows)


def _row(scope: PollScope, queue: Queue, difference: Difference, manager: str) -> dict[str, Any]:
    texts = {"field": difference.setting.title, "before": difference[1], "after": difference[2]}
    return {
        **scope.columns,
        **{name: getattr(queue, name) for name in ("kind", "namespace", "name")},
        **{name: storable(str(text)) for name, text in texts.items()},
        "queue_id": queue.pk,
        "at": scope.at,
        "not_before": scope.cluster.polled_at or scope.at,
        "topic": difference.setting.topic.value,
        "manager": manager,
        "is_private": difference.setting.is_private,
    }
