"""Tests what is hidden of a manifest, and what counts as a pod's fault."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
import yaml

from dashboard.queries.lookups.faults import LivePod, pod_symptoms
from dashboard.queries.lookups.panel import clean_message
from dashboard.queries.lookups.redaction import MAX_CHARACTERS, redacted_yaml
from tests.support import jobs as k

ENV = [{"name": "TOKEN", "value": "hush"}]
CONTAINER = {
    "name": "main",
    "image": "example.com/train:1",
    "env": [*ENV, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}}],
    "command": ["hush"],
    "args": ["--token=hush"],
    "resources": {"limits": {"nvidia.com/gpu": "8"}},
    "lifecycle": {"postStart": {"exec": {"command": ["hush"]}}},
    "livenessProbe": {
        "httpGet": {"path": "/?key=hush", "httpHeaders": [{"name": "A", "value": "hush"}]}
    },
}
HIDING_PLACES = {
    "containers of all kinds": {
        "spec": {key: [CONTAINER] for key in ("containers", "initContainers", "ephemeral")}
    },
    "annotations": {
        "metadata": {
            "annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": json.dumps(ENV),
                "name": "hush",
                "provreq.kueue.x-k8s.io/token": "hush",
            }
        }
    },
    "managed fields": {"metadata": {"managedFields": [{"fieldsV1": {'k:{"name":"hush"}': {}}}]}},
    "Ray": {
        "spec": {
            "entrypoint": "run hush",
            "runtimeEnvYAML": "env_vars: {A: hush}",
            "serveConfigV2": "hush",
            "headGroupSpec": {"rayStartParams": {"redis-password": "hush", "name": "hush"}},
        },
        "status": {"message": "last available logs: hush"},
    },
    "Spark": {"spec": {"sparkConf": {"a.secret": "hush"}, "envVars": {"name": "hush"}}},
    "a wrapped Secret": {"template": {"data": {"name": "hush"}, "stringData": {"type": "hush"}}},
    "Volcano's plugins": {"spec": {"plugins": {"ssh": ["--ssh-private-key=hush"]}}},
    "volumes": {"volumes": [{"csi": {"volumeAttributes": {"name": "hush"}}}]},
    "a last message": {"status": {"state": {"terminated": {"message": "hush"}}}},
    "env as a map, or as words": {"a": {"env": {"name": "hush"}}, "b": {"env": ["A=hush"]}},
    "env below a harmless field": {"policies": [{"env": ENV}]},
    "a number": {"env": [{"name": "PIN", "value": 4711}]},
    "a field that nobody knows": {"spec": {"licence": "hush"}},
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_no_secret_is_left_in_a_manifest(place):
    text = redacted_yaml(HIDING_PLACES[place], str)

    assert "hush" not in text
    assert "4711" not in text


def test_what_bears_on_scheduling_is_left():
    marks = {"labels": {"env": "prod"}, "annotations": {"kueue.x-k8s.io/a": "b"}}
    pod = {"containers": [CONTAINER], "nodeSelector": {"gpu": "a100"}, "priorityClassName": "high"}
    job = k.job("train", pod=pod, **marks)

    shown = yaml.safe_load(redacted_yaml(job, str))

    container = CONTAINER | {
        "env": [{"name": "TOKEN", "value": "(hidden)"}, CONTAINER["env"][1]],
        "command": "(hidden)",
        "args": "(hidden)",
        "lifecycle": {"postStart": {"exec": {"command": "(hidden)"}}},
        "livenessProbe": {"httpGet": {"path": "(hidden)", "httpHeaders": "(hidden)"}},
    }
    assert shown == k.job("train", pod=pod | {"containers": [container]}, **marks)


def test_a_huge_or_deep_manifest_is_cut():
    deep = {}
    for _ in range(400):
        deep = {"spec": deep}

    assert redacted_yaml(deep, str).endswith("spec: (cut)\n")
    text = redacted_yaml({"items": [{"name": "a" * 50}] * 50_000}, str)
    assert (len(text) < MAX_CHARACTERS + 20, text[-8:]) == (True, "# (cut)\n")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('Readiness probe failed: Get "http://10.0.0.1/?key=hush": EOF', "Readiness probe failed"),
        ('Exec lifecycle hook ([sh -c hush]) for Container "main" failed', "Exec lifecycle hook"),
        (
            'spec.containers[0].env[0].name: Invalid value: "A=hush": not valid',
            "spec.containers[0].env[0].name: Invalid value: (hidden): not valid",
        ),
    ],
)
def test_a_message_does_not_quote_commands_or_values(message, shown):
    assert clean_message(message) == shown


def condition(kind, status, reason="", at="2026-03-01T08:00:00Z"):
    return {"type": kind, "status": status, "reason": reason, "lastTransitionTime": at}


def pending(*conditions):
    return {"phase": "Pending", "conditions": conditions}


def ended(code, reason):
    return {"terminated": {"exitCode": code, "reason": reason, "message": "hush"}}


STATUSES = [
    (k.waiting("ImagePullBackOff"), "image-pull"),
    (k.waiting("ErrImagePull", field="initContainerStatuses"), "image-pull"),
    (k.waiting("CreateContainerConfigError"), "bad-config"),
    (k.waiting("RunContainerError", 'exec: "run hush": not found'), "cannot-start"),
    (k.waiting("CrashLoopBackOff", lastState=ended(1, "Error")), "crash-loop"),
    (k.waiting("CrashLoopBackOff", lastState=ended(137, "OOMKilled")), "out-of-memory"),
    ({"containerStatuses": [{"state": ended(1, "Error"), "restartCount": 3}]}, "crash-loop"),
    ({"phase": "Failed", "containerStatuses": [{"state": ended(2, "Error")}]}, "failed"),
    ({"phase": "Failed", "reason": "DeadlineExceeded"}, "failed"),
    ({"phase": "Failed", "reason": "Evicted"}, "evicted"),
    ({"phase": "Unknown"}, "node-lost"),
    (pending(condition("PodScheduled", "False", "Unschedulable")), "unschedulable"),
    (pending(condition("PodScheduled", "False", "SchedulingGated")), None),
    (pending(condition("PodScheduled", "True")), "slow-start"),
    (pending(condition("PodScheduled", "True", at="2026-03-01T08:59:00Z")), None),
    ({"phase": "Running", "conditions": [condition("Ready", "False")]}, "not-ready"),
    ({"phase": "Running", "conditions": [condition("Ready", "True")]}, None),
    (k.waiting("ContainerCreating"), None),
    ({"phase": "Succeeded", "initContainerStatuses": [{"state": ended(143, "Error")}]}, None),
]


@pytest.mark.parametrize(("status", "fault"), STATUSES)
def test_a_pods_status_gives_its_fault_and_no_secret(status, fault):
    pod = msgspec.json.decode(json.dumps(k.pod("a", status)), type=LivePod)

    symptoms = pod_symptoms(pod, datetime(2026, 3, 1, 9, tzinfo=UTC))

    assert [symptom.label for symptom in symptoms] == ([fault] if fault else [])
    assert "hush" not in str(symptoms)
