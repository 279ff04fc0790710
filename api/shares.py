"""`shares/` under a cohort."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from api.base import refuse_unknown
from api.fields import Amount, OptionalText, count
from api.lists import Cohorts
from api.serializers import QueueReferenceSerializer, Serializer
from dashboard.queries.consistency import one_moment
from dashboard.queries.queues.fair_shares import shares_in


class MemberShareSerializer(QueueReferenceSerializer):
    weight = serializers.FloatField(source="share.weight")
    share = count(source="finite_share", help_text="Kueue's weightedShare.")
    share_is_infinite = serializers.BooleanField(help_text="It borrows with a weight of 0.")
    resource = OptionalText(source="share.resource", help_text="Of which it borrows most.")
    borrowed_part = Amount(source="share.part", help_text="Of all that the cohort could give.")
    gains_next = serializers.BooleanField(source="share.gains_next")
    loses_next = serializers.BooleanField(source="share.loses_next")


class SharesSerializer(Serializer):
    fair_sharing = serializers.BooleanField(source="is_on", allow_null=True)
    members = MemberShareSerializer(many=True, help_text="From the lowest share.")
    hidden = serializers.IntegerField(help_text="Members that you may not see.")


class Shares(Cohorts):
    """The weight and share of each member of a Kueue cohort, and who gains and loses next."""

    @extend_schema(responses=SharesSerializer)
    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        cohort = self.get_object()
        refuse_unknown(request)
        if not (shares := shares_in(self.access, cohort)):
            raise NotFound(f"{cohort.adapter.title} has no fair sharing of this kind.")
        return Response(SharesSerializer(shares, context=self.get_serializer_context()).data)
