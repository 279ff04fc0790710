"""Kubernetes Events, which a cluster keeps for about an hour."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from dashboard.kube.kinds import EVENT, Time
from dashboard.kube.selecting import Selection
from dashboard.queries.lookups.visits import LookupProblem
from dashboard.schedulers.lookups import WorkloadObjectRef
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.wire import MOST_MESSAGE, Metadata, Wire

MOST_EVENTS = 50
FAILED_CREATE = "FailedCreate"

_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# The kubelet quotes a probe's or hook's command, address and output, and the API server a value
# that it refuses.
_QUOTED_SECRETS = (
    (re.compile(r"(\bprobe (failed|errored|warning)|\blifecycle hook)\b.*", re.DOTALL), r"\1"),
    (
        re.compile(r"""(\.(env|command|args)\b\S*: \w+ value: )("(\\.|[^"\\])*("|$)|\S+)"""),
        r"\1(hidden)",
    ),
)


class _Involved(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""


class _Series(Wire, frozen=True):
    count: int = 1
    last_observed_time: Time | None = None


class WireEvent(Wire, frozen=True):
    metadata: Metadata
    involved_object: _Involved = _Involved()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int | None = None
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None
    event_time: Time | None = None  # With `series`, what the newer events API writes instead.
    series: _Series | None = None

    @property
    def last_at(self) -> datetime | None:
        repeated = self.series.last_observed_time if self.series else None
        return (
            repeated or self.last_timestamp or self.event_time or self.metadata.creation_timestamp
        )

    def is_about(self, subject: WorkloadObjectRef) -> bool:
        """Not about an earlier object of that name, or another group's kind of that name."""
        involved, kind = self.involved_object, subject.kind
        return (
            (involved.kind, involved.name) == (kind.name, subject.name)
            and (not involved.api_version or involved.api_version.rpartition("/")[0] == kind.group)
            and (not subject.uid or involved.uid in ("", subject.uid))
        )


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    kind: str
    name: str
    times: int
    first_at: datetime | None
    last_at: datetime | None


@dataclass
class Events:
    problem: LookupProblem | None = None  # With some events, not all could be read.
    items: list[Event] = field(default_factory=list)
    is_cut: bool = False


def events_about(namespace: str, subject: WorkloadObjectRef) -> Selection:
    fields = f"involvedObject.kind={subject.kind.name},involvedObject.name={subject.name}"
    return Selection(EVENT, namespace, fields=fields)


def failures_to_create(namespace: str) -> Selection:
    """They are told on whatever makes the pods, such as a JobSet's Jobs."""
    return Selection(EVENT, namespace, fields=f"reason={FAILED_CREATE}")


def newest_first(events: Iterable[WireEvent], say: Callable[[str], str]) -> list[Event]:
    unique = {each.metadata.name: each for each in events}.values()
    ordered = sorted(unique, key=lambda each: each.last_at or _LONG_AGO, reverse=True)
    # A failure to create pods is never crowded out.
    kept = ordered[:MOST_EVENTS]
    kept += [each for each in ordered[MOST_EVENTS:] if each.reason == FAILED_CREATE][:1]
    return [
        Event(
            each.type or "Normal",
            each.reason[:MOST_MESSAGE],
            say(each.message),
            each.involved_object.kind,
            each.involved_object.name,
            each.series.count if each.series else each.count or 1,
            each.first_timestamp or each.event_time,
            each.last_at,
        )
        for each in kept
    ]


def plain(message: str) -> str:
    """Short, readable, and without the commands and values that it quotes."""
    message = message[:MOST_MESSAGE]
    for scheduler in SCHEDULERS.values():
        message = scheduler.lookups.tidy(message)
    for pattern, words in _QUOTED_SECRETS:
        message = pattern.sub(words, message)
    return message
