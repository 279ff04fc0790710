"""What a case of a rule holds."""

from typing import NamedTuple

FIRST = "spec.resourceGroups[0].flavors[0]"

AMOUNT = f"{FIRST}.resources[0]"


class Case(NamedTuple):
    """`around` is there both times. `finds` has the severity, name and field of each finding."""

    rule: str
    around: list
    fires: list
    near: list
    finds: list
    says: str
    only: str = ""  # "files" or "cluster"
