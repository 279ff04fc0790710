"""`access-changes/`: the audit trail of access."""

from django.db.models import QuerySet
from rest_framework.serializers import CharField, DateTimeField

from api.base import VisibleRows
from api.fields import OptionalText, OwnUrl
from api.serializers import Serializer
from dashboard.accounts.trail import What
from dashboard.models import AccessChange
from dashboard.queries.filters import AccessChangeFilters


class AccessChangeSerializer(Serializer):
    url = OwnUrl()
    when = DateTimeField()
    who = CharField()
    what = CharField(help_text=", ".join(What))
    kind = CharField(help_text="user or group.")
    name = CharField()
    detail = OptionalText()
    cluster = OptionalText(help_text="Of a grant on one cluster.")


class AccessChanges(VisibleRows):
    """Changes to users, groups, grants and tokens, newest first. Only admins get rows."""

    queryset = AccessChange.objects.none()
    serializer_class = AccessChangeSerializer
    filterset_class = AccessChangeFilters

    def visible(self) -> QuerySet[AccessChange]:
        return self.access.access_changes().order_by("-pk")
