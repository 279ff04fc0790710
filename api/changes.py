"""`changes/`, of all queues or under one."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework.exceptions import NotFound
from rest_framework.serializers import CharField, DateTimeField

from api.base import VisibleRows
from api.fields import OptionalText, OwnUrl
from api.moments import documented
from api.serializers import Serializer
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.queues import Level
from dashboard.models import QueueChange
from dashboard.queries.addresses import lookup
from dashboard.queries.filters import ChangeFilters
from dashboard.queries.history.changes import attach_actions, feed
from dashboard.queries.times import RangeParameters


class ChangeSerializer(Serializer):
    url = OwnUrl()
    cluster = CharField(source="cluster.name")
    scheduler = CharField()
    kind = OptionalText()
    level = CharField(source="queue.level")
    namespace = OptionalText()
    name = CharField()
    at = DateTimeField(help_text="The poll that found it.")
    not_before = DateTimeField(help_text="The good poll before that.")
    topic = CharField(help_text=", ".join(SettingTopic))
    field = CharField()
    before = OptionalText(help_text="Null if it was not set.")
    after = OptionalText()
    manager = OptionalText(help_text="The field manager that wrote it, where known.")
    audit = OwnUrl(
        "action",
        read_only=True,
        allow_null=True,
        help_text="The URL of the action in Queuedeck that made it.",
    )


@extend_schema_view(list=extend_schema(parameters=documented(RangeParameters)))
class Changes(VisibleRows):
    """Changes to quota, policy, state and cohort, whoever made them, newest first."""

    queryset = QueueChange.objects.none()
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilters
    also_takes = ("from", "to", "tz")

    def visible(self) -> QuerySet[QueueChange]:
        return feed(self.access)

    def complete(self, rows: Sequence[Any]) -> None:
        attach_actions(self.access, rows)


class QueueChanges(Changes):
    """The changes to this queue, newest first."""

    level = Level.CLUSTER_QUEUE

    def visible(self) -> QuerySet[QueueChange]:
        queue = self.access.queues_ever().filter(level=self.level, **lookup(self.kwargs)).first()
        if queue is None:
            raise NotFound
        return feed(self.access).filter(queue=queue)
