"""How one scheduler is set up on one cluster: what its queues depend on, but do not show."""

from decimal import Decimal

from msgspec import Struct


class Priorities(Struct, frozen=True):
    by_class: dict[str, int]
    default: int


class Setup(Struct, frozen=True, omit_defaults=True):
    """None is unknown."""

    options: dict[str, str] = {}  # From our own settings.
    release: str | None = None  # As the tag of the scheduler's image has it.
    api_versions: dict[str, str] = {}  # By kind, as polls read the scheduler's own.
    policy: str | None = None  # The scheduler's label for how it shares.
    policy_fault: str = ""  # Why that is unknown.
    capacity: dict[str, Decimal] | None = None  # Of all nodes together.
    listed_at_zero: tuple[str, ...] = ()  # The resources that nodes list, but only as 0.
    priorities: Priorities | None = None
    tuning: dict[str, str] = {}  # The scheduler's own settings, as far as they are known.
    facts: dict[str, str] = {}  # For people, by title.
