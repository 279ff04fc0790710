"""Stores flavors, the objects that support queues, and those that cannot be read."""

from collections.abc import Sequence
from itertools import chain

from dashboard.collect.bulk import BATCH_SIZE, batched
from dashboard.collect.history.revisions import revise_objects
from dashboard.collect.readings import PollScope, Reading
from dashboard.collect.storing.by_name import Row, changed_records, gone_rows, name_of, stored_rows
from dashboard.domain.records import Unreadable
from dashboard.models import Flavor, SupportObject, UnreadableObject


def store_plain(
    scope: PollScope, reading: Reading, model: type[Flavor | SupportObject]
) -> set[str]:
    """For objects with no history. Gives the names of those that came, changed or went."""
    kind = reading.source.kind.name
    stored = stored_rows(scope.rows(model).filter(kind=kind), reading)
    changed = changed_records(stored, reading.changes.present)
    replaced = [stored[name] for name in map(name_of, changed) if name in stored]
    new = [model(**scope.columns, kind=kind, name=each.name, record=each) for each in changed]
    old = gone_rows(stored, reading) + replaced
    _replace(model, old, new)
    revise_objects(
        scope, kind, dict.fromkeys(row.name for row in old) | {each.name: each for each in changed}
    )
    return {row.name for row in (*old, *new)}


def store_unreadable(scope: PollScope, reading: Reading) -> bool:
    """Tells whether anything changed."""
    kind, changes = reading.source.kind.name, reading.changes
    stored = {name_of(row): row for row in scope.rows(UnreadableObject).filter(kind=kind)}
    found = {name_of(each): each.message for each in changes.present.of(Unreadable)}
    read = chain(changes.present, changes.gone) if stored and not changes.complete else ()
    seen = set(map(name_of, read))
    outdated = [
        row
        for name, row in stored.items()
        if (changes.complete or name in seen) and found.get(name) != row.message
    ]
    new = [
        UnreadableObject(
            **scope.columns, kind=kind, namespace=name[0], name=name[1], message=message
        )
        for name, message in found.items()
        if name not in stored or stored[name].message != message
    ]
    _replace(UnreadableObject, outdated, new)
    return bool(outdated or new)


def _replace(model: type[Row], old: Sequence[Row], new: Sequence[Row]) -> None:
    for batch in batched(row.pk for row in old):
        model._default_manager.filter(pk__in=batch).delete()
    model._default_manager.bulk_create(new, batch_size=BATCH_SIZE)
