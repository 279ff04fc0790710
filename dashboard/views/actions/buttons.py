"""The buttons and links with which pages offer actions."""

from typing import NamedTuple
from urllib.parse import urlencode

from dashboard.actions import catalog
from dashboard.actions.catalog.base import Action, ActionTarget
from dashboard.actions.catalog.holds import Open, Resume
from dashboard.models import Queue, past
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.queries.temporary import TemporaryChanges


class Toolbar(NamedTuple):
    url: str
    buttons: list[tuple[str, str]]  # Each an action and its label.
    why_not: list[str]


def toolbar(access: Access, action_target: ActionTarget) -> Toolbar:
    if past.shown():
        return Toolbar("", [], [])
    offered = [
        (action, offer)
        for action, offer in catalog.offers(action_target).items()
        if (offer.is_due or offer.why_not) and catalog.may_ask(access, action_target, action.name)
    ]
    return Toolbar(
        address(action_target, suffix="-action"),
        [(action.name, action.label(action_target)) for action, offer in offered if offer.is_due],
        [
            offer.why_not
            for action, offer in offered
            if offer.why_not and action.is_looked_for(action_target)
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
