"""What pages call each action."""

from typing import NamedTuple
from urllib.parse import urlencode

from dashboard.actions.orders import Addressee, due_actions, may_ask, offers
from dashboard.domain.edits import Action
from dashboard.domain.queues import Level
from dashboard.domain.workloads import ENDED_STATES, UNSTARTED_STATES
from dashboard.models import AuditEntry, Queue, Workload, past
from dashboard.models.audit import UNDER_WAY
from dashboard.queries.access import Access
from dashboard.queries.addresses import address


class Words(NamedTuple):
    button: str
    verb: str  # Before the name of what it is done to.
    done: str
    lead: str = ""


WORDS: dict[str, Words] = {
    Action.PAUSE: Words("Pause queue", "Pause", "Paused"),
    Action.RESUME: Words("Resume queue", "Resume", "Resumed"),
    Action.CLOSE: Words("Close queue", "Close", "Closed"),
    Action.OPEN: Words("Open queue", "Open", "Opened"),
    Action.SET_QUOTA: Words(
        "Set quota",
        "Set the quota of",
        "Quota set",
        "An empty field stays as it is. Write `none` to remove a limit.",
    ),
    Action.SHRINK: Words(
        "Shrink safely",
        "Shrink",
        "Shrunk",
        "It is paused and given the lower quota. Once enough jobs have ended for it to fit in "
        "that, it is resumed by itself. Nothing that runs is killed.",
    ),
    Action.MOVE: Words(
        "Lend or move quota",
        "Move quota from",
        "Quota moved",
        "Give another queue some of this one's quota, for good or until a set time. This one is "
        "lowered first, and the other then raised. If that fails, it is put back.",
    ),
    Action.MAINTENANCE: Words(
        "Maintenance window",
        "Plan a window for",
        "Window",
        "The queues are paused for that time: they accept jobs, start none and evict none.",
    ),
    Action.DRAIN: Words("Drain queue", "Drain", "Drained"),
    Action.SET_PRIORITY: Words("Set priority", "Set the priority of", "Priority set"),
    Action.DEACTIVATE: Words("Deactivate", "Deactivate", "Deactivated"),
    Action.REACTIVATE: Words("Reactivate", "Reactivate", "Reactivated"),
    Action.UNDO: Words("Undo", "Undo", "Undone"),
    Action.CANCEL: Words("Cancel", "Cancel", "Cancelled"),
}
_UNKNOWN = Words("Change", "Change", "Changed")


class Toolbar(NamedTuple):
    url: str
    buttons: list[tuple[str, str]]  # Each an action and its label.
    why_not: list[str]


def toolbar(access: Access, addressee: Addressee) -> Toolbar:
    if past.shown():
        return Toolbar("", [], [])
    due, offered = due_actions(access, addressee), offers(addressee)
    missed: list[str] = []  # Those that one would look for.
    if isinstance(addressee, Queue) and addressee.level != Level.COHORT:
        missed = [Action.DRAIN]
    elif isinstance(addressee, Workload) and addressee.state not in ENDED_STATES:
        missed = [Action.DEACTIVATE, *[Action.SET_PRIORITY] * (addressee.state in UNSTARTED_STATES)]
    labels = {action: words.button for action, words in WORDS.items()}
    if isinstance(addressee, AuditEntry) and addressee.awaits_undo and Action.UNDO in due:
        labels |= {Action.UNDO: "Undo now", Action.CANCEL: "Cancel the undo"}
    return Toolbar(
        address(addressee, suffix="-action"),
        [(action, label) for action, label in labels.items() if action in due],
        [
            why
            for each in missed
            if may_ask(access, addressee, each) and (why := offered[each].why_not)
        ],
    )


class Shortcut(NamedTuple):
    action: str
    label: str
    url: str


def shortcuts(access: Access, queue: Queue, *actions: str, **fields: str) -> list[Shortcut]:
    """To those of these actions that are due, from another page than the queue's own."""
    due = [] if past.shown() else due_actions(access, queue)
    return [
        Shortcut(
            action,
            f"{WORDS[action].verb} {queue}",
            f"{address(queue, suffix='-action')}?{urlencode({'action': action, **fields})}",
        )
        for action in actions
        if action in due
    ]


def restarts(access: Access, queue: Queue) -> list[Shortcut]:
    return shortcuts(access, queue, Action.RESUME, Action.OPEN)


def heading(addressee: Addressee, action: str) -> dict[str, str]:
    words = WORDS.get(action, _UNKNOWN)
    if isinstance(addressee, AuditEntry):
        name = f"the {addressee.what}"
        whole = f"{name} of {addressee.subject}"
        if action == Action.CANCEL and addressee.outcome not in UNDER_WAY:
            name, whole = "the undo", f"the undo of {whole}"
    elif isinstance(addressee, Workload):
        name = addressee.job_name
        whole = f"the {addressee.job_title} {name}"
    else:
        name, whole = addressee.name, f"the {addressee.noun} {addressee}"
    return {
        "heading": f"{words.verb} {whole}",
        "button": f"{words.verb} {name}",
        "lead": words.lead,
    }
