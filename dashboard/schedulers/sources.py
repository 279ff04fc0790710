"""The kinds that a scheduler reads, and the settings that bear on that."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dashboard.kube.kinds import Kind

Options = Mapping[str, str]

# The pattern and the form of an option that names one object.
NAMED_OBJECT = r"none|[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*", "NAMESPACE/NAME, or none"


class Option(NamedTuple):
    """A setting, which may differ by cluster."""

    name: str
    default: str
    pattern: str
    form: str  # The pattern, for people.

    def variable(self, scheduler: str) -> str:
        return f"QUEUEDECK_{scheduler}_{self.name}".upper()


class Table(Enum):
    QUEUES = auto()
    WORKLOADS = auto()
    WORKLOAD_PARTS = auto()
    FLAVORS = auto()
    SUPPORT = auto()
    SETUP = auto()


@dataclass(frozen=True)
class Source:
    """A kind that a scheduler reads."""

    kind: Kind
    table: Table
    loss: str  # What is lost while it cannot be read.
    required: bool = False  # Where it is not served, the scheduler is not installed.
    named_by: Option | None = None  # Only one object is read, whose NAMESPACE/NAME this gives.
    is_quiet: bool = False  # Only `doctor` tells when it cannot be read.

    @property
    def is_work(self) -> bool:
        return self.table in (Table.WORKLOADS, Table.WORKLOAD_PARTS)

    @property
    def bears_on_stats(self) -> bool:
        return self.is_work or self.table == Table.QUEUES

    @property
    def is_extra_part(self) -> bool:
        """Workloads are made of their other parts while it cannot be read."""
        return self.table == Table.WORKLOAD_PARTS and not self.required

    @property
    def is_vital(self) -> bool:
        """Whether a poll fails when it is refused."""
        return self.bears_on_stats and not self.is_extra_part

    def the_one(self, options: Options) -> tuple[str, str] | None:
        """Its namespace and name, unless the option switches it off."""
        namespace, _, name = (
            options[self.named_by.name].partition("/") if self.named_by else [""] * 3
        )
        return (namespace, name) if name else None
