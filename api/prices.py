"""Lists prices, and lets admins add and delete them."""

from http import HTTPStatus
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiResponse, extend_schema, extend_schema_field
from rest_framework import fields
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, ChoiceField

from api.base import Serializer, StrictSerializer, VisibleRowsViewSet, refuse_unknown
from api.fields import Amount, ObjectUrl, OptionalText, optional_input, time
from dashboard.accounts import prices
from dashboard.actions.errors import ActionError
from dashboard.domain.edits import BadField
from dashboard.models import Price
from dashboard.queries.filters import PriceFilters
from dashboard.queries.prices import PriceState, visible_prices

PRICE_STATES = [state.value for state in PriceState]

_CONFLICT = OpenApiResponse(
    {"$ref": "#/components/schemas/Refusal"},
    "It would change a day that has ended, or that date already has a price.",
)


class PriceSerializer(Serializer):
    url = ObjectUrl()
    cluster = CharField(source="cluster.name")
    flavor = OptionalText(help_text="Null for any flavor that has no price of its own.")
    resource = CharField()
    price = Amount(source="amount", help_text="For one `unit`. Null ends the price before it.")
    unit = CharField(help_text="GPU-hour, core-hour, GiB-hour, pod-hour or unit-hour.")
    currency = CharField()
    tz = CharField(source="time_zone")
    starts_at = fields.DateTimeField(help_text="The midnight at which `from` begins in `tz`.")
    ends_at = time(help_text="When the next row of this flavor and resource begins, if any.")
    state = ChoiceField(PRICE_STATES)
    entered_at = fields.DateTimeField()
    entered_by = CharField()

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {"from": fields.DateField(source="start_date")}


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}]})
class _NumberOrText(CharField):
    """Takes a number as JSON has it, or as text."""


class NewPriceSerializer(StrictSerializer):
    cluster = CharField(max_length=prices.MAX_TEXT_LENGTH)
    flavor = CharField(
        default="",
        allow_blank=True,
        allow_null=True,
        max_length=prices.MAX_TEXT_LENGTH,
        help_text="Leave it out for any flavor that has no price of its own, and under Volcano.",
    )
    resource = CharField(max_length=prices.MAX_TEXT_LENGTH)
    price = _NumberOrText(
        allow_null=True,
        help_text="For one GPU, core or GiB for an hour. Null ends the price that is in force.",
    )
    currency = optional_input("Such as USD. Only the first price of all clusters needs it.")
    tz = optional_input("The time zone of `from`, such as Europe/Berlin. Default: UTC.")
    replace = BooleanField(default=False, help_text="Correct the price that begins on that date.")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {"from": CharField(help_text="A date such as 2026-03-01.")}


class PricesViewSet(VisibleRowsViewSet):
    """Lists the prices of each flavor and resource, in the order in which they begin."""

    queryset = Price.objects.none()
    serializer_class = PriceSerializer
    filterset_class = PriceFilters

    def visible_rows(self) -> QuerySet[Price]:
        return visible_prices(self.access)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, ActionError):
            return Response({"detail": str(exc), "code": exc.code}, exc.status)
        return super().handle_exception(exc)

    @extend_schema(request=NewPriceSerializer, responses={201: PriceSerializer, 409: _CONFLICT})
    def create(self, request: Request) -> Response:
        """Adds a price from a date, or ends one."""
        refuse_unknown(request)
        body = NewPriceSerializer.from_request(request).validated_data
        cluster = self.access.clusters().filter(name=body["cluster"]).first()
        if cluster is None:
            raise BadField("cluster", "No such cluster.")
        prices.require_admin(self.access, cluster)
        price = prices.PriceForm(cluster, body, is_end=body["price"] is None).unsaved_price()
        prices.add_price(self.access, price, replace=body["replace"])
        self.kwargs = {"id": price.pk}
        answer = self.get_serializer(self.get_object()).data
        return Response(answer, HTTPStatus.CREATED, headers={"Location": answer["url"]})

    @extend_schema(responses={204: None, 409: _CONFLICT})
    def destroy(self, request: Request, **_: Any) -> Response:
        """Deletes a price or an end, so that the one before it holds on."""
        price = self.get_object()
        refuse_unknown(request)
        prices.delete_price(self.access, price)
        return Response(status=HTTPStatus.NO_CONTENT)
