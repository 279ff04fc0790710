"""The settings of a queue whose changes are listed. A pause shows as its state alone."""

from dashboard.domain.history.queue_settings import QueueSetting, SettingTopic, written_amount
from dashboard.domain.queues import QueueRecord

_AMOUNTS = {"deserved": "deserved", "capability": "capability", "guarantee": "guarantee.resource"}


def settings_of(queue: QueueRecord) -> dict[QueueSetting, str]:
    policies = {name: value for name, value in queue.policies.items() if name not in _AMOUNTS}
    policies["dequeueStrategy"] = "fifo" if queue.written.get("is_fifo") else "traverse"
    found = {QueueSetting(SettingTopic.COHORT, "parent", "spec.parent"): queue.parent}
    for each in queue.bounds:
        amounts = each.deserved, each.capability, each.guarantee or None
        for (name, path), amount in zip(_AMOUNTS.items(), amounts, strict=True):
            title, field = f"{each.resource} · {name}", f"spec.{path}.{each.resource}"
            found[QueueSetting(SettingTopic.QUOTA, title, field)] = written_amount(
                each.resource, amount
            )
    for name, value in policies.items():
        topic = SettingTopic.QUOTA if name == "weight" else SettingTopic.POLICY
        found[QueueSetting(topic, name, f"spec.{name}")] = value
    return found
