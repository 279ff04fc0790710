"""The buttons and links with which pages offer actions."""

from typing import NamedTuple
from urllib.parse import urlencode

from dashboard.actions import catalog
from dashboard.actions.catalog.base import Action, Actionable
from dashboard.actions.catalog.holds import Open, Resume
from dashboard.models import Queue, past
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.queries.temporary import TemporaryChanges


class Toolbar(NamedTuple):
    url: str
    buttons: list[tuple[str, str]]  # Each an action and its label.
    why_not: list[str]


def toolbar(access: Access, obj: Actionable) -> Toolbar:
    if past.shown():
        return Toolbar("", [], [])
    offered = [
        (action, availability)
        for action, availability in catalog.availabilities(obj).items()
        if (availability.is_due or availability.why_not)
        and catalog.is_permitted(access, obj, action.name)
    ]
    return Toolbar(
        address(obj, suffix="-action"),
        [
            (action.name, action.label(obj))
            for action, availability in offered
            if availability.is_due
        ],
        [
            availability.why_not
            for action, availability in offered
            if availability.why_not and action.explains_absence(obj)
        ],
    )


class Shortcut(NamedTuple):
    action: str
    label: str
    url: str


def shortcuts(
    access: Access, queue: Queue, *actions: type[Action], **fields: str
) -> list[Shortcut]:
    """Link to those of these actions that are due, from another page than the queue's own."""
    own = toolbar(access, queue)
    return [
        Shortcut(
            action.name,
            f"{action.verb} {queue}",
            f"{own.url}?{urlencode({'action': action.name, **fields})}",
        )
        for action in actions
        if action.name in dict(own.buttons)
    ]


def restarts(access: Access, queue: Queue, temporary: TemporaryChanges) -> list[Shortcut]:
    """Nobody is told to resume a queue that is shrinking, as that can get its jobs evicted."""
    actions = (Open,) if temporary.of(queue).is_shrinking else (Resume, Open)
    return shortcuts(access, queue, *actions)
