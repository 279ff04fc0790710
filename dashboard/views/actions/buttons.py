"""Builds the buttons and links with which pages offer actions."""

from typing import NamedTuple
from urllib.parse import urlencode

from dashboard.actions import catalog
from dashboard.actions.catalog.base import Action, Actionable
from dashboard.actions.catalog.queues import Open, Resume
from dashboard.models import Queue, past
from dashboard.queries.access import Access
from dashboard.queries.audit import TemporaryChanges
from dashboard.queries.routes import object_url


class Toolbar(NamedTuple):
    url: str
    buttons: list[tuple[str, str]]  # Pairs of an action's name and its label.
    why_not: list[str]  # The reasons why expected buttons are missing.


def toolbar(access: Access, obj: Actionable) -> Toolbar:
    """Return the actions that suit the object now, and that the user may do."""
    if past.shown():
        return Toolbar("", [], [])
    buttons, reasons = [], []
    for action, (is_due, why_not) in catalog.availabilities(obj).items():
        if (is_due or why_not) and catalog.is_permitted(access, obj, action.name):
            if is_due:
                buttons.append((action.name, action.label(obj)))
            if why_not and action.explains_absence(obj):
                reasons.append(why_not)
    return Toolbar(object_url(obj, suffix="-action"), buttons, reasons)


class Shortcut(NamedTuple):
    action: str
    label: str
    url: str


def shortcuts(
    access: Access, obj: Actionable, *actions: type[Action], **query: str
) -> list[Shortcut]:
    """Return links, for other pages, to those of these actions that the object's toolbar has."""
    url, buttons, _ = toolbar(access, obj)
    links = []
    for action in actions:
        if action.name in dict(buttons):
            link = f"{url}?{urlencode({'action': action.name, **query})}"
            links.append(Shortcut(action.name, f"{action.verb} {obj}", link))
    return links


def resume_shortcuts(access: Access, queue: Queue, temporary: TemporaryChanges) -> list[Shortcut]:
    """Link to resuming or opening the queue. Resuming during a shrink could evict, so omit it."""
    actions = (Open,) if temporary.of(queue).is_shrinking else (Resume, Open)
    return shortcuts(access, queue, *actions)
