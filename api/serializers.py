"""Serializes the rows of the lists. No field may be removed, because programs rely on them."""

from decimal import Decimal
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.serializers import BooleanField, CharField, DictField, IntegerField

from api.base import Serializer
from api.fields import Amount, ObjectUrl, OptionalText, count, texts, time
from dashboard.domain.quantity import as_number
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.stalls import StallReason
from dashboard.domain.stats import ResourceUsage
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Cluster, Flavor
from dashboard.queries.audit import ActiveHold, Loan, TimedValue
from dashboard.queries.queues.quotas import flavor_usage
from dashboard.queries.routes import object_url

QUEUE_STATES = [state.value for state in QueueState]
WORKLOAD_STATES = [state.value for state in WorkloadState]
_NULLABLE_LIST: dict[str, Any] = {"many": True, "allow_null": True, "default": None}


class TightestSerializer(Serializer):
    scheduler = CharField()
    flavor = OptionalText()
    resource = CharField()
    allocated = Amount(allow_null=False)
    capacity = Amount(allow_null=False, help_text="Kueue: all quota. Volcano: the nodes' total.")


class StallingWorkloadSerializer(Serializer):
    uid = CharField()
    namespace = CharField()
    name = CharField()
    job_name = CharField()
    evicts_at = time(help_text="When the scheduler's timeout evicts it. Null if unknown or never.")


class StallSerializer(Serializer):
    scheduler = CharField()
    reason = CharField(source="stall.reason", help_text=f"{', '.join(StallReason)}.")
    certain = BooleanField(source="stall.is_certain", help_text="False for a suspicion.")
    since = time(source="stall.since")
    title = CharField(source="stall.title")
    text = CharField()
    fix = CharField(source="stall.fix")
    workloads = StallingWorkloadSerializer(
        source="named", many=True, help_text="The first workloads behind it that you may see."
    )
    other_workloads = IntegerField(source="others", help_text="How many more are behind it.")


class ClusterSerializer(Serializer):
    url = ObjectUrl()
    cluster = CharField(source="name")
    name = CharField()
    schedulers = texts()
    versions = DictField(
        child=CharField(allow_null=True),
        help_text="Each scheduler's release, as the tag of its image has it. Null if unknown.",
    )
    configuration = serializers.SerializerMethodField(
        help_text="Each scheduler's main settings, as its pages word them. Null if unknown."
    )
    polled_at = time(help_text="When its queues and workloads were last current.")
    error = serializers.SerializerMethodField(
        help_text="What went wrong in the last poll, and what to do."
    )
    warnings = serializers.SerializerMethodField()
    stalls = StallSerializer(many=True, help_text="What keeps a scheduler from starting work.")
    stale = BooleanField(source="is_stale")
    only_namespace = OptionalText(source="namespace", help_text="Set if nothing else is read.")
    from_dump = BooleanField(source="is_dump")
    pending = count(source="counts.pending", help_text="Of the workloads that you may see.")
    reserved = count(source="counts.reserved")
    admitted = count(source="counts.admitted")
    tightest = TightestSerializer(allow_null=True, help_text="The resource that is fullest.")

    def get_configuration(self, cluster: Cluster) -> dict[str, dict[str, str] | None]:
        setups = {entry.adapter.name: entry.setup for entry in cluster.installations}
        return {
            name: setup.facts if setup.facts or setup.configuration else None
            for name, setup in setups.items()
        }

    def get_error(self, cluster: Cluster) -> str | None:
        return self.context["access"].poll_error(cluster) or None

    def get_warnings(self, cluster: Cluster) -> list[str]:
        return list(self.context["access"].poll_warnings(cluster))


class ObjectSerializer(Serializer):
    url = ObjectUrl()
    cluster = CharField(source="cluster.name")
    scheduler = CharField()


class FlavorResourceSerializer(Serializer):
    flavor = OptionalText()
    resource = CharField()


class UsageSerializer(FlavorResourceSerializer):
    nominal = Amount()
    allocated = Amount(help_text="Reserved by unfinished workloads.")
    borrowed = Amount(help_text="Allocated above nominal, inside a cohort.")
    demand = Amount(help_text="Asked for by the pending workloads that this flavor suits.")
    borrowing_limit = Amount()
    lending_limit = Amount()
    capability_limit = Amount(source="capability", help_text="Volcano's capability.")
    guarantee = Amount(help_text="Volcano's. Null for Kueue.")


class QuotaSerializer(UsageSerializer):
    busy = Amount(help_text="Allocated GPUs times their utilization. Null if unknown.")
    measured = Amount(help_text="If that is less than `allocated`, `busy` means at least.")
    lent = Amount(help_text="Its own idle quota that it cannot have now.")
    available = Amount(help_text="What it could take now without preempting.")
    maximum = Amount(help_text="The most that it could ever get.")


class HoldingSerializer(FlavorResourceSerializer):
    allocated = Amount(source="amount", allow_null=False)


class ReportedSerializer(Serializer):
    active = BooleanField(allow_null=True)
    state = OptionalText()
    reason = OptionalText()
    message = OptionalText()
    pending = count()
    reserved = count()
    admitted = count()
    quotas = HoldingSerializer(source="allocated", many=True, allow_null=True)


class _TemporarySerializer(Serializer):
    who = CharField(source="entry.who", allow_null=True, default=None)
    why = CharField(source="entry.why", allow_null=True, default=None)
    since = time()
    audit = serializers.SerializerMethodField(help_text="Its audit entry. Null for a member.")

    def get_audit(self, change: ActiveHold | Loan | TimedValue) -> str | None:
        if not (change.entry and self.context["access"].sees_all(change.queue.cluster)):
            return None
        return str(self.context["request"].build_absolute_uri(object_url(change.entry, "api:")))


class HoldSerializer(_TemporarySerializer):
    state = CharField(help_text="paused, drained or closed.")
    until = time(help_text="Null if it has no end, or is a shrink.")
    shrink = BooleanField(source="is_shrink", help_text="It ends once the queue fits its quota.")


class _TemporaryQuotaSerializer(_TemporarySerializer):
    flavor = OptionalText(source="key.flavor")
    resource = OptionalText(source="key.resource")
    setting = CharField(source="key.name")
    until = time(source="entry.until")


class LoanSerializer(_TemporaryQuotaSerializer):
    amount = Amount(allow_null=False)
    lent = BooleanField(source="is_lent", help_text="If not, it is borrowed.")
    queue = OptionalText(source="other", help_text="The other one. Null if you may not see it.")


class TimedValueSerializer(_TemporaryQuotaSerializer):
    value = OptionalText(help_text="A quantity, without loans. Null is not set.")
    original = OptionalText(source="lasting_value", help_text="What it finally goes back to.")
    applies = BooleanField(help_text="No later timed value is in force.")


def _stats_by_name(field: str, child: Any, help_text: str) -> DictField:
    return DictField(source=f"stats.{field}", child=child, allow_null=True, help_text=help_text)


class _QueueSerializer(ObjectSerializer):
    name = CharField()
    state = serializers.ChoiceField(QUEUE_STATES)
    state_reason = OptionalText(source="stats.state_reason")
    pending = count()
    reserved = count(help_text="Hold quota, but are not yet admitted.")
    admitted = count()
    demand = _stats_by_name("demand", Amount(), "Of pending workloads, each counted once.")
    causes = _stats_by_name("causes", IntegerField(), "How many wait for each.")
    quotas = QuotaSerializer(many=True)
    quota_notes = texts("Why figures in `quotas` are unknown, or more than the nodes have.")
    holds = HoldSerializer(source="temporary.holds", **_NULLABLE_LIST)
    loans = LoanSerializer(source="temporary.loans", **_NULLABLE_LIST)
    timed_values = TimedValueSerializer(source="temporary.timed_values", **_NULLABLE_LIST)
    weight = count(source="record.weight", help_text="Volcano's. Null for Kueue.")
    settings = DictField(
        source="record.policies", child=CharField(), help_text="Fields of its spec, as text."
    )


class CohortSerializer(_QueueSerializer):
    parent = OptionalText()  # type: ignore[assignment]
    implicit = BooleanField(source="record.implicit", help_text="It is named, but has no object.")


class WorkerSerializer(Serializer):
    name = CharField(help_text="The manager's name for the worker cluster.")
    connected = BooleanField(source="is_connected", allow_null=True)
    reason = OptionalText(help_text="Why it is not connected.")


class ClusterQueueSerializer(_QueueSerializer):
    dispatches = BooleanField(help_text="Its workloads hold quota here, but run on its workers.")
    workers = WorkerSerializer(many=True)
    cohort = OptionalText(source="parent")
    stop_policy = OptionalText()
    reported = ReportedSerializer(source="record.reported", help_text="The scheduler's own status.")


class LocalQueueSerializer(_QueueSerializer):
    namespace = CharField()
    cluster_queue = OptionalText(source="parent")
    stop_policy = OptionalText()
    reported = ReportedSerializer(source="record.reported", help_text="The scheduler's own status.")


class JobSerializer(Serializer):
    kind = CharField(source="job_kind")
    name = CharField(source="job_name")


class GangSerializer(Serializer):
    started = IntegerField(help_text="Pods that run or have succeeded.")
    needed = IntegerField(help_text="The PodGroup's minMember.")


class PodCountsSerializer(Serializer):
    wanted = IntegerField(help_text="Until it has ended, without those that have succeeded.")
    placed = count(help_text="Those that have a node. Null if its pods are unknown, or it ended.")
    ready = count()


class LinkedWorkloadSerializer(Serializer):
    url = ObjectUrl()
    cluster = CharField(source="cluster.name")
    state = serializers.ChoiceField(WORKLOAD_STATES)
    stale = BooleanField(source="is_outdated", help_text="That cluster's data is old.")


class WorkloadCopySerializer(LinkedWorkloadSerializer):
    cause = OptionalText()
    blocked = BooleanField(source="is_blocked")


class WorkloadSerializer(ObjectSerializer):
    name = CharField()
    namespace = CharField()
    uid = CharField()
    job = JobSerializer(source="*")
    job_group = OptionalText(help_text="The API group of the job's kind.")
    submitter = OptionalText(help_text="From a label or annotation, which anyone can write.")
    local_queue = OptionalText()
    cluster_queue = OptionalText()
    state = serializers.ChoiceField(WORKLOAD_STATES)
    detail = OptionalText(help_text="Such as succeeded, failed or waiting-for-pods.")
    priority = count()
    priority_class = OptionalText()
    position = count(help_text="Its place in its cluster queue's line, from 1.")
    local_position = count(help_text="The same, among those of its local queue.")
    cause = OptionalText(help_text="Why it waits, also for a node. Null if not, or if unknown.")
    blocked = BooleanField(source="is_blocked", help_text="Waiting alone will never start it.")
    pods = PodCountsSerializer(source="pod_counts")
    requests = DictField(child=Amount(allow_null=False), allow_null=True)
    holds = HoldingSerializer(
        source="known_held", many=True, allow_null=True, help_text="The quota that it takes now."
    )
    gpu_utilization = serializers.FloatField(
        source="gpu_reading.utilization",
        allow_null=True,
        help_text="The mean over its GPUs, from 0 to 1. Null if unknown, or if it does not run.",
    )
    idle_since = time(
        source="gpu_reading.idle_since", help_text="Set once all its GPUs have been at 0 for 1 h."
    )
    gang = GangSerializer(allow_null=True)
    pod_group = OptionalText(source="progress.member_of")
    occupies_queue = BooleanField(source="is_occupying", help_text="It keeps a queue Closing.")
    evictions = DictField(source="progress.evictions", child=IntegerField(), help_text="By reason.")
    worker_cluster = OptionalText(help_text="MultiKueue's name for the worker that has taken it.")
    nominated_workers = texts("While it waits for a worker, those that are offered a copy.")
    copies = WorkloadCopySerializer(many=True, help_text="On the workers that you may see.")
    manager = LinkedWorkloadSerializer(allow_null=True, help_text="What it is a worker's copy of.")
    created_at = time()
    reserved_at = time()
    admitted_at = time()
    finished_at = time()
    deleted_at = time(help_text="The poll that found it gone.")


class QueueLinkSerializer(Serializer):
    url = ObjectUrl(source="queue")
    level = CharField(source="queue.level", help_text="cohort or cluster-queue.")
    name = CharField(source="queue.name")


class FlavorQuotaSerializer(Serializer):
    resource = CharField()
    nominal = Amount(help_text="A cohort's is its own, without its members'.")
    allocated = Amount(help_text="A cohort's is that of all below it.")


class FlavorUserSerializer(QueueLinkSerializer):
    quotas = FlavorQuotaSerializer(many=True)


class FlavorSerializer(ObjectSerializer):
    name = CharField()
    used_by = serializers.SerializerMethodField(help_text="Names of cluster queues.")
    used_by_cohorts = serializers.SerializerMethodField(help_text="Those with quota on it.")
    users = serializers.SerializerMethodField(help_text="Both, with their figures on it.")
    terminating = BooleanField(source="record.terminating")
    if_deleted = CharField(help_text="What deleting it would do.")
    node_labels = DictField(source="record.node_labels", child=CharField())

    def get_used_by(self, flavor: Flavor) -> list[str]:
        return [queue.name for queue in flavor.used_by if queue.level == Level.CLUSTER_QUEUE]

    def get_used_by_cohorts(self, flavor: Flavor) -> list[str]:
        return [queue.name for queue in flavor.used_by if queue.level == Level.COHORT]

    @extend_schema_field(FlavorUserSerializer(many=True))
    def get_users(self, flavor: Flavor) -> Any:
        # A flavor may have thousands of users, and the serializer would take twice as long.
        link, users = self.fields["url"].to_representation, []
        for queue in flavor.used_by:
            quotas = [_flavor_quota(usage) for usage in flavor_usage(flavor, queue)]
            user = {"url": link(queue), "level": queue.level, "name": queue.name, "quotas": quotas}
            users.append(user)
        return users


def _flavor_quota(usage: ResourceUsage) -> dict[str, Any]:
    nominal, allocated = _number(usage.nominal), _number(usage.allocated)
    return {"resource": usage.resource, "nominal": nominal, "allocated": allocated}


def _number(amount: Decimal | None) -> float | None:
    return None if amount is None else as_number(amount)
