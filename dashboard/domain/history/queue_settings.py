"""Defines a queue's settings as people read them, and compares two versions of them."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.quantity import as_quantity


class SettingTopic(StrEnum):
    QUOTA = "quota"
    POLICY = "policy"
    STATE = "state"
    COHORT = "cohort"  # The queue's parent, which for a local queue is its cluster queue.


class QueueSetting(NamedTuple):
    topic: SettingTopic
    title: str
    path: str  # The path of its field, as deep as `managedFields` tracks it.
    is_private: bool = False  # It may name other teams.


SettingValues = Mapping[QueueSetting, str]
EXISTENCE = QueueSetting(SettingTopic.STATE, "object", "")
STATE = QueueSetting(SettingTopic.STATE, "state", "")


class SettingChange(NamedTuple):
    setting: QueueSetting
    before: str  # It is empty if the setting was not set, as is `after`.
    after: str


def quantity_or_empty(resource: str, amount: Decimal | None) -> str:
    return "" if amount is None else as_quantity(resource, amount)


def changed_settings(before: SettingValues, after: SettingValues) -> Iterator[SettingChange]:
    for setting in {**before, **after}:
        if (old := before.get(setting, "")) != (new := after.get(setting, "")):
            yield SettingChange(setting, old, new)


def field_manager_for(path: str, writers: Mapping[str, str]) -> str:
    """Return the field manager of the path or of its nearest parent. A removed field has none."""
    while path and path not in writers:
        path = path.rpartition(".")[0]
    return writers.get(path, "")
