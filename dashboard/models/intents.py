from django.db import models

from dashboard.domain.intents import IntendedSetting, Settings
from dashboard.models.fields import record_field
from dashboard.models.queues import Queue


class QueueIntents(models.Model):
    """The holds, timed values and loans of one queue. They change as a step comes about."""

    queue = models.OneToOneField(Queue, models.CASCADE, primary_key=True, related_name="+")
    uid = models.TextField()  # They do not pass to another object of the same name.
    version = models.BigIntegerField(default=0)  # The object's, when they last changed.
    settings = record_field(list[IntendedSetting], default=list)

    class Meta:
        verbose_name_plural = "queue intents"

    def __str__(self) -> str:
        return f"The intents of {self.queue}"

    @property
    def by_key(self) -> Settings:
        return {setting.key: setting for setting in self.settings}
