from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from typing import NamedTuple


class CheckStatus(StrEnum):
    OK = "ok"
    LIMITED = "limited"  # Polling works, and something else does not.
    FAILED = "FAILED"  # Polling cannot work.


class Check(NamedTuple):
    verdict: CheckStatus
    text: str


ok = partial(Check, CheckStatus.OK)
limited = partial(Check, CheckStatus.LIMITED)
failed = partial(Check, CheckStatus.FAILED)


def has_failed(checks: Iterable[Check]) -> bool:
    return any(check.verdict == CheckStatus.FAILED for check in checks)
