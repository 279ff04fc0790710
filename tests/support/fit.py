"""Asks the fit check, and builds the manifests to ask about."""

import yaml

from tests.support.builders import deployment

LABEL = "kueue.x-k8s.io/queue-name"


def ask(client, **question):
    return client.post("/api/v1/fit/", question, content_type="application/json")


def fit(client, cpu, **more):
    answer = ask(
        client, **{"namespace": "ours", "local_queue": "main", "requests": {"cpu": cpu}} | more
    )
    assert answer.status_code == 200, answer.content
    return answer.json()


def check(client, *manifests, **question):
    """Ask about these objects, pasted as one YAML text."""
    answer = ask(client, manifest=yaml.safe_dump_all(manifests), **question)
    assert answer.status_code == 200, answer.content
    return answer.json()


def pod(cpu, **more):
    return {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}], **more}


def template(cpu, **more):
    return {"spec": pod(cpu, **more)}


def job(api, kind, spec, labels=None, annotations=None):
    """Build a manifest that, unless it is given other labels, goes to ours/main."""
    labels = {LABEL: "main"} if labels is None else labels
    metadata = {"namespace": "ours", "labels": labels, "annotations": annotations}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}


def kueue_release(tag):
    return deployment(("manager", f"example.com/kueue/kueue:{tag}"))
