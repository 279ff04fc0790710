"""Tests what the fit check takes, and what it refuses."""

import json

import pytest
import yaml

from tests.support.fit import ask

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  namespace: ours
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  parallelism: 5
  completions: 2
  template:
    spec:
      containers:
      - name: main
        resources:
          limits: {cpu: 500m}
"""

POD = yaml.safe_load(JOB)["spec"]["template"]


@pytest.mark.parametrize(
    "typed",
    [
        JOB,
        JOB.replace("\n", "\r\n"),
        f"\ufeff{JOB}",
        JOB.replace("  ", "\xa0 "),
        f"```yaml\n{JOB}```\n",
        f"---\napiVersion: v1\nkind: ConfigMap\n---\n{JOB}---\n",
        json.dumps(yaml.safe_load(JOB), indent="\t"),
        "".join(f"    {line}\n" for line in JOB.splitlines()),
    ],
    ids=["plain", "crlf", "bom", "nbsp", "fenced", "among-others", "json", "indented"],
)
def test_a_manifest_is_read_however_people_paste_it(member, busy, typed):
    answer = ask(member, manifest=typed).json()

    assert (answer["outcome"], answer["pods"], answer["requests"]) == ("starts", 2, {"cpu": 1})


@pytest.mark.parametrize(
    ("api", "kind", "spec", "pods"),
    [
        ("v1", "Pod", POD["spec"], 1),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            {
                "replicatedJobs": [
                    {
                        "name": "a",
                        "replicas": 3,
                        "template": {"spec": {"parallelism": 2, "template": POD}},
                    }
                ]
            },
            6,
        ),
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            {
                "pytorchReplicaSpecs": {
                    "Master": {"template": POD},
                    "Worker": {"replicas": 3, "template": POD},
                }
            },
            4,
        ),
        (
            "ray.io/v1",
            "RayCluster",
            {
                "headGroupSpec": {"template": POD},
                "workerGroupSpecs": [{"replicas": 2, "numOfHosts": 2, "template": POD}],
            },
            5,
        ),
    ],
)
def test_other_kinds_count_all_their_pods(member, busy, api, kind, spec, pods):
    manifest = json.dumps({"apiVersion": api, "kind": kind, "spec": spec})

    answer = ask(member, manifest=manifest, namespace="ours", local_queue="main").json()

    assert (answer["pods"], answer["requests"]) == (pods, {"cpu": pods / 2})


BAD_MANIFESTS = {
    "broken": (JOB + "  x: [", "not valid"),
    "prose": ("my job", "no Kubernetes object"),
    "unknown kind": (JOB.replace("kind: Job", "kind: Task"), "Task (batch/v1)"),
    "other group": (JOB.replace("batch/v1", "example.com/v1"), "Job (example.com/v1)"),
    "quantity": (JOB.replace("500m", "2GB"), "'2GB' is not a Kubernetes quantity"),
    "negative": (JOB.replace("500m", "-1"), "negative"),
    "count": (JOB.replace("parallelism: 5", "parallelism: many"), "parallelism"),
    "no containers": (JOB.replace("containers", "container"), "no `containers`"),
    "class": (
        JOB.replace("labels:", "labels:\n    kueue.x-k8s.io/priority-class: hihg"),
        "Did you mean high?",
    ),
    "misspelt": (JOB.replace("limits", "limit"), "unknown field `limit`"),
    "misplaced": (
        JOB.replace("          limits", "        limits").replace("resources:", "image: x"),
        "belong under",
    ),
    "above its limit": (JOB + "          requests: {cpu: 2}", "above its limit"),
    "half a device": (JOB.replace("cpu", "nvidia.com/gpu"), "whole number"),
    "no pods": (JOB.replace("completions: 2", "completions: 0"), "no pods"),
    "tabs": (JOB.replace("  ", "\t"), "not tabs"),
    "surrogate": ('{"kind": "\\ud800"}', "not valid"),
    "two": (f"{JOB}---\n{JOB}", "2 jobs"),
    "deep": ("a: " + "[" * 5000, "nest"),
    "large": (JOB + "#" * 300_000, "256 KiB"),
    "huge": (JOB + "#" * 3_000_000, "256 KiB"),
}


@pytest.mark.parametrize("name", BAD_MANIFESTS)
def test_a_bad_manifest_gets_a_message_at_its_field(member, busy, name):
    manifest, words = BAD_MANIFESTS[name]

    answer, form = ask(member, manifest=manifest), member.post("/fit/", {"manifest": manifest})

    assert (answer.status_code, form.status_code) == (400, 400)
    assert words in answer.json()["manifest"][0]
    assert dict(form.context["form"].errors) == answer.json()


@pytest.mark.parametrize(
    ("question", "field"),
    [
        ({"requests": {"cpu": "lots"}}, "requests"),
        ({"requests": {"c p u": "1"}}, "requests"),
        ({"requests": {}}, "requests"),
        ({"priority": "99999999999"}, "priority"),
        ({"pods": 0}, "pods"),
        ({"flavor": "gold"}, "flavor"),
        ({"local_queue": ""}, "local_queue"),
        ({"manifest": JOB}, "manifest"),
        ({"manifest": JOB, "requests": {}, "pods": 9}, "manifest"),
        ({"prority": 1}, "prority"),
    ],
)
def test_any_other_mistake_gets_one_at_its_own(member, busy, question, field):
    answer = ask(
        member, **{"namespace": "ours", "local_queue": "main", "requests": {"cpu": 1}} | question
    )

    assert (answer.status_code, list(answer.json())) == (400, [field])
