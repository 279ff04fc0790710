"""Names the settings of a queue whose changes are listed. A pause shows only as a state."""

from dashboard.domain.history.queue_settings import QueueSetting, SettingTopic, quantity_or_empty
from dashboard.domain.queues import QueueRecord

_PATHS = {"deserved": "deserved", "capability": "capability", "guarantee": "guarantee.resource"}


def settings_of(queue: QueueRecord) -> dict[QueueSetting, str]:
    policies = {name: value for name, value in queue.policies.items() if name not in _PATHS}
    policies["dequeueStrategy"] = "fifo" if queue.raw_fields.get("is_fifo") else "traverse"
    settings = {QueueSetting(SettingTopic.COHORT, "parent", "spec.parent"): queue.parent}
    for bounds in queue.bounds:
        amounts = bounds.deserved, bounds.capability, bounds.guarantee or None
        for (name, path), amount in zip(_PATHS.items(), amounts, strict=True):
            title, field = f"{bounds.resource} · {name}", f"spec.{path}.{bounds.resource}"
            setting = QueueSetting(SettingTopic.QUOTA, title, field)
            settings[setting] = quantity_or_empty(bounds.resource, amount)
    for name, value in policies.items():
        topic = SettingTopic.QUOTA if name == "weight" else SettingTopic.POLICY
        settings[QueueSetting(topic, name, f"spec.{name}")] = value
    return settings
