"""Installs the chart on a real kube-apiserver, and runs its containers as local processes."""

import json
import os
import secrets
import time

import pytest

from tests.support import servers
from tests.support.chart import ON_POSTGRES, OURS, Release, pod_templates
from tests.support.pods import Pod
from tests.support.processes import until

pytestmark = pytest.mark.services

CHECK = "queuedeck", "check", "--deploy", "--fail-level", "WARNING"
METRICS_TOKEN = "only-for-this-test"


def polled(web, host, token):
    """Return the names of the clusters, once each has been polled."""

    def once_all_are():
        rows = web.get("/api/v1/clusters/", host, token).json()["results"]
        return all(row["polled_at"] for row in rows) and rows

    rows = until(once_all_are)
    assert [(row["error"], row["warnings"]) for row in rows] == [(None, [])] * len(rows)
    return {row["name"] for row in rows}


def test_one_pod_on_sqlite_polls_its_cluster_and_its_data_outlives_it(plane, tmp_path):
    release = Release(plane, "small")
    release.install({"url": "https://queues.example.com", "ingress": {"enabled": True}})
    (template,) = pod_templates(release.deployments()).values()
    web = Pod(release, template, tmp_path)

    with web.started():
        web.wait_until_ready()
        token = web.run("queuedeck", "token", "ci").stdout.strip()

        assert web.passes("startup")
        assert web.passes("liveness")
        assert polled(web, "queuedeck.small.svc", token) == {"in-cluster"}
        assert web.get("/sign-in/", "queues.example.com").status == 200
        assert web.get("/sign-in/", "other.example.com").status == 400
        web.run(*CHECK)
    assert "/sign-in/" not in web.log.read_text()

    template["spec"]["containers"][0]["securityContext"].pop("capabilities")
    with pytest.raises(OSError, match="violates PodSecurity"):
        release.admit(template)

    release.helm("uninstall", "queuedeck")
    claim = release.call("GET", "persistentvolumeclaims/queuedeck")
    assert (release.deployments(), claim["metadata"].get("deletionTimestamp")) == ([], None)
    assert (tmp_path / "queuedeck/queuedeck.sqlite3").is_file()


def test_web_worker_and_beat_poll_two_clusters_and_serve_under_a_prefix(
    plane, tmp_path, database_url
):
    release = Release(plane, "large")
    values = ON_POSTGRES | {
        "secrets": ON_POSTGRES["secrets"] | {"metricsToken": OURS, "oidcClientSecret": OURS},
        "url": "https://example.com/queues",
        "ingress": {"enabled": True, "className": "any", "tlsSecret": "tls"},
        "trustedProxies": ["10.0.0.0/8"],
        "oidc": {"issuer": "https://127.0.0.1:1", "clientId": "queuedeck", "name": "Campus ID"},
        "ownCluster": {"name": "prod"},
        "clusters": [{"name": "lab", "kubeconfig": {"name": "lab"}}],
        "logFormat": "json",
        "extraEnv": [{"name": "QUEUEDECK_POLL_SECONDS", "value": "2"}],
    }

    def migrate(template):
        assert release.deployments() == []
        Pod(release, template, tmp_path).run()

    release.add_secret("lab", {"kubeconfig": plane.kubeconfig().read_text()})
    with servers.redis(tmp_path) as redis_port:
        texts = {
            "database-url": database_url,
            "redis-url": f"redis://127.0.0.1:{redis_port}",
            "secret-key": secrets.token_urlsafe(50),
            "metrics-token": METRICS_TOKEN,
            "oidc-client-secret": "not-sent-anywhere",
        }
        release.add_secret("queuedeck", texts)
        release.install(values, migrate)
        templates = pod_templates(release.deployments())
        web, worker, beat = (
            Pod(release, templates[name], tmp_path) for name in ("web", "worker", "beat")
        )
        with web.started(), worker.started(), beat.started():
            for pod in (web, worker, beat):
                pod.wait_until_ready()
                assert pod.passes("liveness")
            token = web.run("queuedeck", "token", "ci").stdout.strip()

            assert polled(web, "queuedeck.large.svc.cluster.local", token) == {"prod", "lab"}
            for path in (
                "/queues/sign-in/",
                "/sign-in/",
            ):  # A proxy keeps the prefix, or strips it.
                page = web.get(path, "example.com").data.decode()
                assert 'href="/queues/static/' in page
                assert "Campus ID" in page
            metrics = web.get("/metrics", "10.1.2.3:8000", METRICS_TOKEN).data.decode()
            assert 'queuedeck_poll_failing{cluster="lab"} 0' in metrics
            web.run(*CHECK)

        logs = "".join(pod.log.read_text() for pod in (web, worker, beat))
        # Celery writes this from its signal handler, past all logging.
        lines = logs.replace("\nworker: Warm shutdown (MainProcess)\n", "").splitlines()
        messages = [json.loads(line)["message"] for line in lines]
        assert "Queuedeck is at https://example.com/queues/" in messages
        for pod in (worker, beat):
            (sign_of_life,) = pod.volumes["data"].glob("*-alive")
            os.utime(sign_of_life, (0, time.time() - 180))
            assert (pod.passes("readiness"), pod.passes("liveness")) == (False, False)

    for pod in (worker, beat):  # Without Redis, a restart would not help.
        assert (pod.passes("readiness"), pod.passes("liveness")) == (False, True)
