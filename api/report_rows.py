"""The shapes of the reports' answers."""

from decimal import Decimal

from drf_spectacular.utils import extend_schema_serializer
from rest_framework.serializers import (
    BooleanField,
    CharField,
    DictField,
    FloatField,
    IntegerField,
    ListField,
    SerializerMethodField,
    URLField,
)

from api.fields import Amount, OptionalText, count
from api.serializers import Serializer
from dashboard.queries.reports.frame import Frame


class Rounded(Amount):
    def to_representation(self, value: Decimal) -> float:  # type: ignore[override]
        return super().to_representation(Decimal(f"{value:.6f}"))


class _RowSerializer(Serializer):
    cluster = SerializerMethodField()
    scheduler = CharField()
    group = OptionalText(help_text="Null for what is in none, and in totals.")

    def get_cluster(self, _: object) -> str:
        return str(self.context["cluster"])


class UsageRowSerializer(_RowSerializer):
    flavor = OptionalText()
    resource = CharField()
    hours = Rounded(help_text="Allocated, in base units times hours.")
    borrowed_hours = Rounded(help_text="The part of that which was borrowed.")
    quota_hours = Rounded(help_text="Nominal, of the queues that this group alone used.")
    of_quota = Rounded(help_text="hours / quota_hours. Null if it also used a shared queue.")
    idle_hours = Rounded(
        help_text="Quota that nobody used while another queue waited for its like."
    )
    incomplete = BooleanField(source="is_partial", help_text="Some use or quota was unknown.")


class WaitRowSerializer(_RowSerializer):
    priority = count(help_text="Null if unknown, or not split by.")
    size = OptionalText()
    started = IntegerField()
    withdrawn = IntegerField(help_text="Deleted, deactivated or failed while it waited.")
    still_waiting = IntegerField(help_text="At the end of the period. They count in the times.")
    median_seconds = FloatField(source="median")
    p90_seconds = IntegerField(source="p90")
    longest_seconds = IntegerField(source="longest")
    longest_still_waiting_seconds = count(source="longest_still_waiting")


class LostSerializer(Serializer):
    flavor = OptionalText()
    resource = CharField()
    hours = Rounded(source="amount", allow_null=False)


class OutcomeRowSerializer(_RowSerializer):
    outcomes = DictField(child=IntegerField())
    evictions = DictField(child=IntegerField(), help_text="By the scheduler's reason.")
    lost_to_preemption = LostSerializer(
        many=True, allow_null=True, help_text="Null where preemption cannot be told apart."
    )
    lost_to_evictions = LostSerializer(many=True, help_text="For any reason.")


class PeriodSerializer(Serializer):
    cluster = CharField(source="cluster.name")
    start = SerializerMethodField()
    end = SerializerMethodField(help_text="Not included.")
    observed = FloatField(help_text="The share of the period that was polled, from 0 to 1.")
    observed_seconds = IntegerField()
    notes = ListField(child=CharField())

    def get_start(self, frame: Frame) -> str:
        return frame.local_start.isoformat()

    def get_end(self, frame: Frame) -> str:
        return frame.local_end.isoformat()


class _ReportSerializer(Serializer):
    next = URLField(allow_null=True, help_text="Always null: a report is whole.")
    observed = FloatField(allow_null=True, help_text="The least of the periods' shares.")
    periods = PeriodSerializer(many=True, help_text="One for each cluster.")


@extend_schema_serializer(many=False)
class UsageReportSerializer(_ReportSerializer):
    results = UsageRowSerializer(many=True)
    totals = UsageRowSerializer(many=True)


@extend_schema_serializer(many=False)
class WaitReportSerializer(_ReportSerializer):
    results = WaitRowSerializer(many=True)
    totals = WaitRowSerializer(many=True)
    by_priority = WaitRowSerializer(many=True)
    by_size = WaitRowSerializer(many=True)


@extend_schema_serializer(many=False)
class OutcomeReportSerializer(_ReportSerializer):
    results = OutcomeRowSerializer(many=True)
    totals = OutcomeRowSerializer(many=True)
