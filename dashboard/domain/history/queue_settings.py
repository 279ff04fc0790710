"""A queue's settings as people read them, and how two states of them differ."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.quantity import as_quantity


class SettingTopic(StrEnum):
    QUOTA = "quota"
    POLICY = "policy"
    STATE = "state"
    COHORT = "cohort"  # Of a local queue: its cluster queue.


class QueueSetting(NamedTuple):
    topic: SettingTopic
    title: str
    path: str  # Of the field that holds it, as far as an object tracks who wrote that.
    is_private: bool = False  # It may name other teams.


EXISTENCE = QueueSetting(SettingTopic.STATE, "object", "")
STATE = QueueSetting(SettingTopic.STATE, "state", "")


class Difference(NamedTuple):
    setting: QueueSetting
    before: str  # Empty where it is not set.
    after: str


def written_amount(resource: str, amount: Decimal | None) -> str:
    return "" if amount is None else as_quantity(resource, amount)


def differences(
    before: Mapping[QueueSetting, str], after: Mapping[QueueSetting, str]
) -> Iterator[Difference]:
    for setting in {**before, **after}:
        if (old := before.get(setting, "")) != (new := after.get(setting, "")):
            yield Difference(setting, old, new)


def writer_of(path: str, writers: Mapping[str, str]) -> str:
    """Of the field, or of one above it that is written whole. A removed field has none."""
    while path and path not in writers:
        path = path.rpartition(".")[0]
    return writers.get(path, "")
