"""The answer to an action, with its preview."""

from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.serializers import BooleanField, CharField, IntegerField, ListField

from api.audit import AuditEntrySerializer
from api.fields import OptionalText, count, time
from api.serializers import QuotaSerializer, Serializer
from dashboard.actions.apply import Result
from dashboard.actions.previews import Preview
from dashboard.queries.access import Access


def _texts(help_text: str, **options: Any) -> ListField:
    return ListField(child=CharField(), help_text=help_text, **options)


class LossSerializer(Serializer):
    workload = CharField(source="*")
    seconds = count(source="seconds_run", help_text="For how long it has run.")


class OthersSerializer(Serializer):
    starts = IntegerField(source="starts.others")
    evicts = IntegerField(source="evicts.others")
    releases = IntegerField(source="releases.others")


class ShiftSerializer(Serializer):
    level = CharField(source="queue.level")
    name = CharField(source="queue.name")
    before = QuotaSerializer()
    after = QuotaSerializer()


class NewFindingSerializer(Serializer):
    rule = CharField()
    severity = CharField()
    kind = CharField(source="about.kind")
    namespace = OptionalText(source="about.namespace")
    name = CharField(source="about.name")
    field = CharField()
    message = CharField(source="full_message")
    fix = CharField()


class PreviewSerializer(Serializer):
    starts = _texts("Each is NAMESPACE/NAME. These gain quota.", source="outlook.starts.named")
    evicts = _texts("These were admitted, and are stopped.", source="outlook.evicts.named")
    releases = _texts("These lose a reservation.", source="outlook.releases.named")
    stranded = _texts("These would no longer ever fit.", source="outlook.stranded.named")
    unwoken = _texts("These would fit, but may not be woken.", source="outlook.unwoken.named")
    others = OthersSerializer(source="outlook", help_text="How many more, that you may not see.")
    lost = LossSerializer(source="outlook.evicts.named", many=True, help_text="Running time.")
    quotas = ShiftSerializer(source="outlook.shifts", many=True, help_text="Those that change.")
    findings = NewFindingSerializer(many=True, help_text="Those that the change would bring about.")
    warnings = _texts("What may surprise, those findings included.", source="all_warnings")
    doubts = _texts("Where the simulation is unsure.", source="caveats")
    as_of = time(help_text="The poll that it rests on.")
    age_seconds = serializers.SerializerMethodField()
    kubectl = _texts("The same, as commands.", source="commands")
    manifest = OptionalText(help_text="YAML to commit, where a tool would put the change back.")

    def get_age_seconds(self, preview: Preview) -> int | None:
        return int((timezone.now() - preview.as_of).total_seconds()) if preview.as_of else None


class AnswerSerializer(Serializer):
    action = CharField()
    dry_run = BooleanField()
    cluster = CharField()
    identity = OptionalText(help_text="Null if the cluster was not asked, and for a member.")
    setting = CharField()
    before = CharField()
    after = CharField()
    effects = _texts("The warnings, and what the action means.")
    reaches = _texts("The queues that change with it.")
    expected = OptionalText()
    obstacle = CharField(allow_null=True, help_text="Why it cannot be applied.")
    preview = PreviewSerializer(allow_null=True, help_text="Null where nothing was planned.")
    polled = BooleanField(help_text="The lists show the result.")
    audit = AuditEntrySerializer(allow_null=True, help_text="Null for a dry run.")


def answer_of(access: Access, result: Result) -> dict[str, Any]:
    entry, plan, preview, is_polled = result
    answer = {"dry_run": entry is None, "audit": entry, "preview": preview, "polled": is_polled}
    if plan and preview:
        cluster, change = plan.cluster, plan.change
        return answer | {
            "action": plan.action.name,
            "cluster": cluster.name,
            "identity": plan.identity if access.sees_all(cluster) else None,
            "setting": change.setting,
            "before": change.before,
            "after": change.after,
            "effects": [*preview.all_warnings, *preview.effects],
            "reaches": list(map(str, plan.reaches)),
            "expected": preview.expected,
            "obstacle": plan.obstacle,
        }
    told = {name: getattr(entry, name) for name in ("setting", "before", "after")}
    named = {"action": entry.what, "cluster": entry.cluster.name} if entry else {}
    return (
        answer
        | told
        | named
        | {"effects": [], "reaches": []}
        | dict.fromkeys(("identity", "expected", "obstacle"))
    )
