"""Defines a test case of a rule."""

from typing import NamedTuple

FIRST = "spec.resourceGroups[0].flavors[0]"
AMOUNT = f"{FIRST}.resources[0]"


class Case(NamedTuple):
    """The rule fires on `shared` with `fires`, and no rule fires on `shared` with `near`."""

    rule: str
    shared: list
    fires: list
    near: list
    finds: list  # This has the severity, name and field of each finding.
    says: str  # Each finding's message contains this.
    only: str = ""  # "files" or "cluster"
