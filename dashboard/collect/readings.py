"""What a poll or a dump hands over to be stored."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from django.db.models import Model, QuerySet

from dashboard.domain.records import Record, Unreadable
from dashboard.kube.sync import Cursor, KindChanges
from dashboard.models import Installation
from dashboard.schedulers.base import Scheduler, Source

M = TypeVar("M", bound=Model)

Parsed = Record | Unreadable


@dataclass
class Reading:
    """Of one kind."""

    scheduler: Scheduler
    source: Source
    changes: KindChanges[Parsed] = field(default_factory=KindChanges)
    cursor: Cursor | None = None
    refusal: str = ""  # Why it could not be read. What is stored then stays.
    is_forbidden: bool = False  # The refusal is no passing fault.
    is_left_out: bool = False  # With all of its scheduler, because of the refusal.
    is_served: bool = True


@dataclass(frozen=True)
class PollScope(Installation):
    """At the time of one poll."""

    at: datetime

    def rows(self, model: type[M]) -> QuerySet[M]:
        """A poll asks many times, and a copy costs far less than building the filter."""
        if model not in self._rows:
            self._rows[model] = model._default_manager.filter(**self.columns)
        return self._rows[model].all()

    @cached_property
    def _rows(self) -> dict[type[Model], QuerySet[Any]]:
        return {}
