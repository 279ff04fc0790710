from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    OK = "ok"
    LIMITED = "limited"  # Polling works, and something else does not.
    FAILED = "FAILED"  # Polling cannot work.


class Check(NamedTuple):
    verdict: Verdict
    text: str


def has_failed(checks: Iterable[Check]) -> bool:
    return any(check.verdict == Verdict.FAILED for check in checks)
