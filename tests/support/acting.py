"""Requests actions, and simulates the passing of time, a crash, and the background loop."""

import json
from contextlib import contextmanager, suppress
from datetime import timedelta
from unittest import mock

import pytest
import yaml
from django.db.models import F
from django.utils import timezone

from dashboard.actions import timers
from dashboard.actions.live import LiveCluster
from dashboard.actions.running import ActionRunner
from dashboard.domain.edits import Edit
from dashboard.models import AuditEntry
from tests.support.processes import ROOT


class Crash(BaseException):
    pass


def act(client, url, action, **fields):
    body = {"action": action, "reason": "upgrade"} | fields
    return client.post(f"{url}actions/", body, content_type="application/json")


def preview(client, url, action, **fields):
    answer = act(client, url, action, dry_run=True, **fields)
    assert answer.status_code == 200, answer.content
    return answer.json()["preview"]


def in_hours(hours):
    return (timezone.now() + timedelta(hours=hours)).isoformat()


def pass_hours(hours):
    span = timedelta(hours=hours)
    AuditEntry.objects.update(starts_at=F("starts_at") - span, until=F("until") - span)


def tick(fake, times=1):
    """Poll and run the timers, as the background loop does."""
    for _ in range(times):
        timers.run_due_actions(fake.poll())


def audit_entry(queue, **fields):
    names = {
        name: getattr(queue, name) for name in ("cluster", "scheduler", "kind", "namespace", "name")
    }
    entry = AuditEntry.objects.create(queue=queue, **names | {"outcome": "succeeded"} | fields)
    entry.add_step(0, queue, Edit(entry.what), outcome=entry.outcome, message=entry.message)


def trail():
    return list(AuditEntry.objects.order_by("pk").values_list("what", "outcome"))


def sent(answer):
    """Return the path and body of each request that was no dry run, without resourceVersions."""
    steps = answer.json()["audit"]["steps"]
    requests = [request for step in steps for request in step["requests"] if not request["dry_run"]]
    return [(request["path"], unguarded(request["body"])) for request in requests]


def unguarded(body):
    """Remove the resourceVersion precondition from a JSON patch or a merge patch."""
    if isinstance(body, list):
        return [operation for operation in body if operation["path"] != "/metadata/resourceVersion"]
    metadata = dict(body.get("metadata", {}))
    metadata.pop("resourceVersion", None)
    return {name: value for name, value in (body | {"metadata": metadata}).items() if value}


def changes(fake):
    return [request for request in fake.asked("PATCH") if "dryRun" not in request]


def edit(fake, kind, name, change, namespace=""):
    """Change an object outside Queuedeck, as someone with kubectl would."""
    copy = json.loads(json.dumps(fake.store.get(kind, namespace, name)))
    change(copy)
    fake.put(copy)


def closing_policies():
    return list(yaml.safe_load_all((ROOT / "deploy/closing-policies.yaml").read_text()))


@contextmanager
def crash_at(number, moment, is_reached=True):
    """Simulate a crash at this request, counted from 1 and without dry runs."""
    send, run_step, sum_up, sent_so_far = (
        LiveCluster.send,
        ActionRunner._run_step,
        AuditEntry.sum_up,
        [],
    )

    def unless_dead(method):
        def guarded(*arguments):
            if len(sent_so_far) == number:
                raise Crash
            return method(*arguments)

        return guarded

    def sending(live, call):
        if not call.is_dry:
            sent_so_far.append(call)
        is_due = len(sent_so_far) == number
        if not (is_due and moment == "before sending"):
            send(live, call)
        if is_due and moment != "after the step":
            raise Crash

    with (
        mock.patch.object(LiveCluster, "send", sending),
        mock.patch.object(ActionRunner, "_run_step", unless_dead(run_step)),
        mock.patch.object(AuditEntry, "sum_up", unless_dead(sum_up)),
        pytest.raises(Crash) if is_reached else suppress(Crash),
    ):
        yield
